"""An advisory lock between processes, so that one waits for a function that another is compiling."""

import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO
lazy import fcntl

LOCK_TIMEOUT_SECONDS = 60
"""The time after which a process stops waiting, because the one that holds the lock may be suspended."""
POLL_INTERVAL_SECONDS = 0.01


def _wait_for_lock(file: IO[bytes]) -> None:
    """Lock `file` until it is closed, or return without the lock after LOCK_TIMEOUT_SECONDS."""
    deadline = time.monotonic() + LOCK_TIMEOUT_SECONDS
    while sys.platform != "win32" and time.monotonic() < deadline:
        try:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)  # A forked process does not inherit this lock.
            return
        except BlockingIOError, PermissionError:
            time.sleep(POLL_INTERVAL_SECONDS)


@contextmanager
def hold_file_lock(path: Path) -> Iterator[None]:
    """Create and lock the file at `path` for the block. The block also runs if that is not possible."""
    with ExitStack() as stack:
        with suppress(OSError):
            _wait_for_lock(stack.enter_context(path.open("ab")))
        try:
            yield
        finally:
            with suppress(OSError):
                path.unlink()
