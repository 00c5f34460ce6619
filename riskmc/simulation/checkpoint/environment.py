"""The inputs of a run that are outside its config and functions: riskmc, Python, libraries and data files."""

import hashlib
import os
import sys
import time
import uuid
from contextlib import suppress
from functools import cache
from pathlib import Path

from riskmc import __version__
from riskmc.user_functions.file_tracking import LIBRARY_DIRECTORIES

PACKAGE_DIRECTORY = Path(__file__).parents[2]
SOURCE_DIGEST_LENGTH = 12
SITE_DIRECTORY_NAMES = frozenset({"site-packages", "dist-packages"})
METADATA_FILE_NAMES = {".dist-info": "RECORD", ".egg-info": "PKG-INFO"}
"""The file that identifies an installed build, by the suffix of its directory. RECORD hashes every file."""
MISSING_FILE = "missing"
"""The digest of a path that is not a readable file."""


def hash_bytes(content: bytes) -> str:
    """Return the SHA-256 digest of `content`."""
    return hashlib.sha256(content).hexdigest()


@cache
def get_code_version() -> str:
    """Return riskmc's version number, followed by a digest of all its source files."""
    paths = sorted(PACKAGE_DIRECTORY.rglob("*.py"))
    source = b"".join(path.read_bytes().replace(b"\r", b"") for path in paths)
    return f"{__version__}+{hash_bytes(source)[:SOURCE_DIGEST_LENGTH]}"


def get_runtime_version() -> str:
    """Return the versions of riskmc and Python, with the optimisation level that removes assertions."""
    return f"{get_code_version()} {sys.version} {sys.flags.optimize}"


@cache
def is_library_path(path: str | Path) -> bool:
    """Return whether a file belongs to the standard library, an installed package or riskmc."""
    text = str(path)
    return text.startswith((*LIBRARY_DIRECTORIES, f"{PACKAGE_DIRECTORY}{os.sep}")) or (
        not SITE_DIRECTORY_NAMES.isdisjoint(Path(path).parts)
    )


def list_libraries() -> dict[str, str]:
    """Return the version and build of each installed distribution, by name.

    All are listed, since a library may import any other. It reads less than `importlib.metadata` does.
    """
    libraries: dict[str, str] = {}
    for directory in sys.path:
        for suffix, file_name in METADATA_FILE_NAMES.items():
            for metadata_path in sorted(Path(directory).glob(f"*{suffix}")):
                name, _, version = metadata_path.stem.partition("-")
                content = b""
                with suppress(OSError):
                    content = (metadata_path / file_name).read_bytes()
                libraries.setdefault(name.lower(), f"{version} {hash_bytes(content)[:SOURCE_DIGEST_LENGTH]}")
    libraries.pop("riskmc", None)  # `get_code_version` covers it, however it is installed.
    return libraries


@cache
def _list_initial_libraries() -> dict[str, str]:
    """Return the libraries at the first run in this process, which may have loaded them."""
    return list_libraries()


def describe_libraries() -> dict[str, str]:
    """Return `list_libraries()`, marking any that has changed since this process may have loaded it."""
    initial = _list_initial_libraries()
    return {
        name: version if initial.get(name, version) == version else f"{initial[name]}, then {version}"
        for name, version in list_libraries().items()
    }


class FileHasher:
    """The digests that files had throughout one run. Create it before the run reads them."""

    def __init__(self) -> None:
        self._start_nanoseconds = time.time_ns()
        self._digests: dict[Path, tuple[object, str]] = {}
        """The status of each file when it was hashed, and its digest."""

    def hash_file(self, path: Path) -> str:
        """Return the file's digest or, if it was modified during the run, a text that equals no other."""
        try:
            status = path.stat()
            signature = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
            if path not in self._digests and status.st_ctime_ns < self._start_nanoseconds:
                with path.open("rb") as file:
                    self._digests[path] = signature, hashlib.file_digest(file, "sha256").hexdigest()
        except OSError:
            return MISSING_FILE
        hashed_signature, digest = self._digests.get(path, (None, ""))
        return digest if signature == hashed_signature else uuid.uuid4().hex
