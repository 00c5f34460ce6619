"""Atomic file replacement: a write either completes or leaves the existing file unchanged."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from riskmc.errors import RiskmcError

MAX_TEMPORARY_PREFIX_LENGTH = 50
"""The number of characters of the target's name that the name of its temporary file includes."""


@contextmanager
def use_temporary_sibling(path: Path) -> Iterator[tuple[Path, Path]]:
    """Yield an unused temporary path and the target (`path` with links resolved), in the same directory.

    An OSError in the block becomes a RiskmcError, and the temporary file is removed on exit.
    """
    target_path = path.resolve()
    prefix = target_path.name[:MAX_TEMPORARY_PREFIX_LENGTH]
    temporary_path = target_path.parent / f".{prefix}.{secrets.token_hex(4)}.tmp"
    try:
        is_existing_path = path.exists() or target_path.exists(follow_symlinks=False)
        if is_existing_path and not target_path.is_file():
            raise RiskmcError("cannot be written: the path is not a regular file.", (str(path),))
        if not target_path.parent.exists():
            target_path.parent.mkdir(parents=True, exist_ok=True)
        yield temporary_path, target_path
    except OSError as error:
        raise RiskmcError(f"cannot be written: {error.strerror or error}.", (str(path),)) from None
    finally:
        with suppress(OSError):
            temporary_path.unlink()


@contextmanager
def open_synced(temporary_path: Path, target_path: Path) -> Iterator[BinaryIO]:
    """Create `temporary_path` with the permissions of `target_path`, and sync it to disk on exit."""
    with temporary_path.open("xb") as file:
        if target_path.exists():
            temporary_path.chmod(target_path.stat().st_mode)
        yield file
        file.flush()
        os.fsync(file.fileno())


def check_writable(path: Path) -> None:
    """Raise if `path` cannot be written, by creating a temporary file beside it."""
    with use_temporary_sibling(path) as (temporary_path, _):
        temporary_path.touch()


@contextmanager
def open_replacement(path: Path) -> Iterator[BinaryIO]:
    """Yield a file that replaces `path` if the block raises no exception.

    This is for checkpoints. A path that the user chooses goes through `output_policy.open_output`.
    """
    with use_temporary_sibling(path) as (temporary_path, target_path):
        with open_synced(temporary_path, target_path) as file:
            yield file
        temporary_path.replace(target_path)
