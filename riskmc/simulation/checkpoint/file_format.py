"""The contents of a checkpoint file, which is never modified once it is written.

A file is a signature and a sequence of *records*, each a length, a checksum and a pickle. The first is the
version of riskmc and Python, the second is the `Header`, and each other is the value of one *entry*. A
pickle can hold only arrays and the types in this module's lists, so reading one runs no stored code.
"""

import io
import os
import pickle
import struct
import zlib
from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, override

from riskmc.arrays import IntArray
from riskmc.io.writing.atomic import open_replacement
from riskmc.kernels.series_layout import SeriesLayout
from riskmc.simulation.checkpoint.environment import get_runtime_version
from riskmc.simulation.checkpoint.input_files import Manifest

SIGNATURE = b"riskmc checkpoint\n"
RECORD_PREFIX = struct.Struct("<QI")
"""The length and the CRC-32 of a record's content."""
PICKLE_PROTOCOL = 5
ALLOWED_GLOBALS = {
    "builtins": ("slice",),
    "numpy": ("dtype", "ndarray"),
    "numpy._core.multiarray": ("_reconstruct", "scalar"),
    "numpy._core.numeric": ("_frombuffer",),
    "riskmc.kernels.row_set": ("Sums",),
    "riskmc.kernels.series_layout": ("SeriesLayout",),
    Manifest.__module__: ("Manifest",),
    __name__: ("Entry", "Header", "SumsIndex"),
}


class DamagedFileError(Exception):
    """A checkpoint file is truncated or corrupt."""


class SumsIndex(NamedTuple):
    """The description of stored block sums, from which all or some of their rows can be reused."""

    layout: SeriesLayout
    variant_indices: IntArray
    """Each row's sampling variant. A variant's rows share θ, data and control variates."""
    replicate_count: int
    log2_group_size: int
    is_finished: bool
    """False if the run was to simulate further replicates."""


class Entry(NamedTuple):
    """The description of a stored value: a job's estimates, a part's sums, or the result of a call."""

    keys: Sequence[bytes]
    """The key of each row of the sums; or the one key of another value."""
    seconds: float
    """The time that the value took to compute, on one core."""
    sums_index: SumsIndex | None = None


class Header(NamedTuple):
    """The inputs that all the entries of a file were computed from, and the list of those entries."""

    libraries: dict[str, str]
    manifest: Manifest
    entries: list[Entry]
    offsets: list[int]
    """The position of each entry's value, relative to the end of the header."""


class _RestrictedUnpickler(pickle.Unpickler):
    """An unpickler of data alone."""

    @override
    def find_class(self, module_name: str, name: str, /) -> Any:
        if name not in ALLOWED_GLOBALS.get(module_name, ()):
            raise pickle.UnpicklingError(f"{module_name}.{name} is not allowed in a checkpoint")
        return super().find_class(module_name, name)


def encode_record(value: object) -> bytes:
    """Return the binary form of a value."""
    content = pickle.dumps(value, PICKLE_PROTOCOL)
    return RECORD_PREFIX.pack(len(content), zlib.crc32(content)) + content


def _read_record(file: BinaryIO) -> Any:
    """Read the record at the current position, or raise DamagedFileError."""
    try:
        length, checksum = RECORD_PREFIX.unpack(file.read(RECORD_PREFIX.size))
        content = file.read(min(length, os.fstat(file.fileno()).st_size))
        if len(content) == length and zlib.crc32(content) == checksum:
            return _RestrictedUnpickler(io.BytesIO(content)).load()
    except struct.error, pickle.UnpicklingError, EOFError:
        pass
    raise DamagedFileError


class CheckpointFile(NamedTuple):
    """A file whose header has been read. Its values are read on demand."""

    path: Path
    header: Header
    values_offset: int

    @staticmethod
    def read(path: Path) -> CheckpointFile | None:
        """Read a file's header, or return None if another version of riskmc or Python wrote it."""
        with path.open("rb") as file:
            if file.read(len(SIGNATURE)) != SIGNATURE:
                raise DamagedFileError
            if _read_record(file) != get_runtime_version():
                return None
            return CheckpointFile(path, _read_record(file), file.tell())

    def read_value(self, entry_index: int) -> Any:
        """Read the value of an entry."""
        with self.path.open("rb") as file:
            file.seek(self.values_offset + self.header.offsets[entry_index])
            return _read_record(file)


def write_checkpoint_file(
    path: Path, libraries: dict[str, str], manifest: Manifest, items: Sequence[tuple[Entry, object]]
) -> None:
    """Create a file atomically.

    Args:
        path: The file to create.
        libraries: The version of each installed library.
        manifest: The files that the user's functions have read.
        items: Each entry, with its value.
    """
    records = [encode_record(value) for _, value in items]
    offsets = list(accumulate(map(len, records), initial=0))
    header = Header(libraries, manifest, [entry for entry, _ in items], offsets)
    with open_replacement(path) as file:
        file.writelines([SIGNATURE, encode_record(get_runtime_version()), encode_record(header), *records])
