"""Track the files that user code reads. They affect its results, but no digest of the code shows them."""

import hashlib
import os
import site
import sys
import sysconfig
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

LIBRARY_DIRECTORIES = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
NON_DATA_DIRECTORIES = (*LIBRARY_DIRECTORIES, "/proc/", "/sys/", "/dev/")
CODE_EXTENSIONS = (".py", ".pyc", ".nbi", ".nbc")
"""Python's source and bytecode, and numba's cache files."""

_thread_state = threading.local()


def _handle_audit_event(event: str, arguments: tuple[Any, ...]) -> None:
    """Record a file that is opened read-only, if this thread is tracking files."""
    if event != "open":
        return
    files = getattr(_thread_state, "files", None)
    if files is None:
        return
    name, _, flags = arguments
    if isinstance(name, int) or flags & (os.O_WRONLY | os.O_RDWR):  # An int is a file descriptor.
        return
    path = Path(os.fsdecode(name)).absolute()
    if not str(path).startswith(NON_DATA_DIRECTORIES):
        files.add(path)


@cache
def _install_audit_hook() -> None:
    """Install the hook, once per process."""
    sys.addaudithook(_handle_audit_event)


@contextmanager
def track_file_reads() -> Iterator[set[Path]]:
    """Yield a set that collects each file, other than a library's, that this thread opens for reading."""
    _install_audit_hook()
    outer_files = getattr(_thread_state, "files", None)
    files: set[Path] = set()
    _thread_state.files = files
    try:
        yield files
    finally:
        _thread_state.files = outer_files
        if outer_files is not None:
            outer_files |= files


def record_file_reads(paths: Iterable[Path]) -> None:
    """Record files that another process has read for this thread, if this thread is tracking files."""
    files = getattr(_thread_state, "files", None)
    if files is not None:
        files.update(paths)


def hash_data_files(files: Iterable[Path]) -> str:
    """Return a digest of the contents of `files`, ignoring code and files that do not exist."""
    digest = hashlib.sha256()
    for path in sorted(files):
        if path.suffix not in CODE_EXTENSIONS and path.is_file():
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()
