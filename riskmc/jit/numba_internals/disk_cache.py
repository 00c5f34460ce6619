"""numba's disk cache, extended with checksums, recovery from corrupt files, and a size limit.

numba stores each function as an index file (.nbi) and one data file (.nbc) for each signature.
"""

import hashlib
import os
import pickle
from contextlib import suppress
from pathlib import Path
from types import FunctionType

from numba.core import caching
from numba.core.base import BaseContext
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys

from riskmc.jit.numba_internals.dispatchers import CFunction, Dispatcher, Signature

CHECKSUM_BYTES = 32
"""The size of the SHA-256 hash that ends each data file."""
MAX_DIRECTORY_BYTES = 2**26
"""The size limit of a cache directory, of which there is one for each directory of compiled source.

Each edit of a user's estimator adds an entry.
"""


def evict_least_recently_used(directory: Path) -> None:
    """Delete the least recently used functions until `directory` fits in MAX_DIRECTORY_BYTES."""
    file_stats = {path: path.stat() for path in directory.glob("*.nbc")}
    total_bytes = 0
    for data_path in sorted(file_stats, key=lambda path: -file_stats[path].st_mtime):
        total_bytes += file_stats[data_path].st_size
        if total_bytes > MAX_DIRECTORY_BYTES:
            index_path = data_path.with_suffix("").with_suffix(".nbi")
            index_path.unlink(missing_ok=True)
            data_path.unlink(missing_ok=True)


class _ChecksummedCacheFile(caching.IndexDataCacheFile):  # type: ignore[misc]
    """The files of one function. A corrupt file counts as a miss, so it is compiled and written again."""

    def _load_index(self) -> dict[object, str]:
        """Return the index, or an empty one if it cannot be read."""
        try:
            return dict(super()._load_index())
        except Exception:
            return {}

    def _save_data(self, name: str, data: object) -> None:
        """Write a data file, followed by its checksum."""
        content = self._dump(data)
        with self._open_for_write(self._data_path(name)) as file:
            file.write(content + hashlib.sha256(content).digest())

    def _load_data(self, name: str) -> object:
        """Return the contents of a data file, or None if its checksum does not match."""
        data_path = self._data_path(name)
        file_bytes = Path(data_path).read_bytes()
        with suppress(OSError):
            os.utime(data_path)  # `evict_least_recently_used` reads the modification time.
        content = file_bytes[:-CHECKSUM_BYTES]
        checksum = file_bytes[-CHECKSUM_BYTES:]
        # Machine code with one wrong bit would load without an error, and give wrong numbers.
        if hashlib.sha256(content).digest() != checksum:
            return None
        return pickle.loads(content)


class DiskCache(caching.FunctionCache):  # type: ignore[misc]
    """The disk cache of one function that `jit.linker` copied and renamed for compilation."""

    def __init__(self, function: FunctionType) -> None:
        super().__init__(function)
        # The function's name holds a digest of its code, so the timestamp of its source file is irrelevant.
        self._cache_file = _ChecksummedCacheFile(self.cache_path, self._impl.filename_base, source_stamp=None)

    @property
    def is_empty(self) -> bool:
        """True if no signature of the function has been saved."""
        return not Path(self._cache_file._index_path).exists()

    @property
    def lock_path(self) -> Path:
        """The file that a process locks while it compiles the function."""
        return Path(self._cache_file._index_path).with_suffix(".lock")

    def load_overload(self, signature: Signature, context: BaseContext) -> CompileResult | None:
        """Return the saved machine code, if any. numba's version first imports its whole compiler."""
        rtsys.initialize(context)  # The code may call numba's memory allocator.
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)
        return None

    def save_overload(self, signature: Signature, result: CompileResult) -> None:
        """Save the machine code for one signature, and enforce the size limit."""
        with suppress(OSError):  # A full disk only makes the next run compile again.
            super().save_overload(signature, result)
            evict_least_recently_used(Path(self.cache_path))

    def attach_to(self, compiled: Dispatcher | CFunction) -> None:
        """Make `compiled` load and save its machine code here."""
        compiled._cache = self  # type: ignore[union-attr]


def open_disk_cache(function: FunctionType) -> DiskCache | None:
    """Return the disk cache of `function`, or None if no directory for it is writable."""
    try:
        return DiskCache(function)
    except RuntimeError:
        return None
