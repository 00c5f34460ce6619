"""The output policy, which every command and function that writes a file applies.

- An output path that is also one of the command's input files is an error.
- A file that riskmc wrote as the same `OutputKind` is replaced, if it is unmodified and was cheap to compute.
- Any other non-empty file is first moved to a backup, with a warning, unless the content is the same.

An `OutputRecord` in the user's cache directory stores the kind and the digest of each file written.
"""

import filecmp
import glob
import itertools
import os
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from riskmc.errors import RiskmcError, logger
from riskmc.io.writing.atomic import check_writable, open_synced, use_temporary_sibling
from riskmc.io.writing.output_records import OutputRecord, compute_file_digest, load_record, save_record

MAX_REPLACEABLE_SECONDS = 60
"""An output that took longer than this to compute is backed up before different content replaces it."""
MAX_BACKUP_STEM_BYTES = 200
"""A length that leaves room for the timestamp within the common limit of 255 bytes for a file name."""
BACKUP_TIMESTAMP_FORMAT = "%Y%m%d-%H%M%S"
BACKUP_TIMESTAMP_GLOB = "[0-9]" * 8 + "-" + "[0-9]" * 6
STANDARD_STREAM_DESCRIPTORS = {"standard output": 1, "standard error": 2}


def has_same_bytes(first: Path, second: Path) -> bool:
    """Return whether two files are identical."""
    filecmp.clear_cache()  # Its key is the size and modification time, which a rewrite can preserve.
    return filecmp.cmp(first, second, shallow=False)


@dataclass(frozen=True)
class OutputKind:
    """A class of files that riskmc writes."""

    purpose: str
    """A noun phrase that identifies the kind in records and messages, such as "a result of shrink"."""
    extensions: Collection[str] = ()
    """The permitted file extensions, in lower case. If empty, any is permitted."""
    have_same_content: Callable[[Path, Path], bool] = has_same_bytes
    """A test of whether two files of this kind are equivalent, in which case no backup is needed."""


def is_same_file(first: Path, second: Path) -> bool:
    """Return whether two paths, which need not exist, refer to one file, including through links."""
    first = first.resolve()  # Unlike the operating system, this also resolves "missing/../file".
    second = second.resolve()
    try:
        return first.samefile(second)
    except OSError:
        return first == second


def _reject_input(path: Path, input_paths: Iterable[Path]) -> None:
    """Raise if `path` is an existing file among `input_paths`."""
    if path.resolve().is_file() and any(is_same_file(path, input_path) for input_path in input_paths):
        raise RiskmcError(
            "cannot be written: it is an input, and would be overwritten. Choose another output path.",
            (str(path),),
        )


def _reject_standard_stream(path: Path) -> None:
    """Raise for a path such as /dev/stdout, which resolves to a regular file if the stream is redirected."""
    for stream_name, descriptor in STANDARD_STREAM_DESCRIPTORS.items():
        with suppress(OSError):
            if os.path.samestat(path.stat(), os.fstat(descriptor)):
                raise RiskmcError(
                    f"cannot be written: it is this process's {stream_name}. Choose another output "
                    "path. Without -o, show and shrink write to standard output.",
                    (str(path),),
                )


def validate_output_path(path: Path, kind: OutputKind, input_paths: Iterable[Path]) -> None:
    """Validate an output path. Call this before the computation, so that an error costs no work.

    Args:
        path: The output path. A symbolic link stands for its target.
        kind: The kind of output, which may restrict the file extension.
        input_paths: The files that the command reads, directly or through a study or a user's function.

    Raises:
        RiskmcError: If `path` is an input, is not a writable regular file, or has another extension.
    """
    if kind.extensions and path.suffix.lower() not in kind.extensions:
        extensions = ", ".join(kind.extensions)
        raise RiskmcError(f'the file name must end in one of {extensions}; got "{path.name}".', (str(path),))
    _reject_input(path, input_paths)
    _reject_standard_stream(path)
    check_writable(path)


def list_dependencies(path: Path | None) -> list[Path]:
    """Return `path` and, if riskmc wrote it, the files that it was computed from."""
    if path is None:
        return []
    record = load_record(path)
    return [path, *map(Path, record.input_paths if record else ())]


def _get_backup_reason(path: Path, kind: OutputKind) -> str | None:
    """Return why the existing file at `path` must be preserved, or None if it may be replaced."""
    record = load_record(path)
    if record is None:
        return "is not a recorded output of riskmc"
    if record.content_digest != compute_file_digest(path):
        return "has changed since riskmc wrote it"
    if record.purpose != kind.purpose:
        return f"was {record.purpose}"
    if record.compute_seconds > MAX_REPLACEABLE_SECONDS:
        return f"took {record.compute_seconds:,.0f} s to compute"
    return None


def _move_to_backup(path: Path) -> Path:
    """Move a file to stem.<modification time>.suffix, unless an identical backup exists. Return its path."""
    stem = os.fsencode(path.stem)[:MAX_BACKUP_STEM_BYTES].decode(errors="ignore")
    pattern = f"{glob.escape(stem)}.{BACKUP_TIMESTAMP_GLOB}*{glob.escape(path.suffix)}"
    for backup_path in sorted(path.parent.glob(pattern)):
        if backup_path.is_file(follow_symlinks=False) and has_same_bytes(backup_path, path):
            return backup_path
    timestamp = time.strftime(BACKUP_TIMESTAMP_FORMAT, time.localtime(path.stat().st_mtime))
    for attempt in itertools.count():
        counter = f"-{attempt}" if attempt else ""
        backup_path = path.with_name(f"{stem}.{timestamp}{counter}{path.suffix}")
        with suppress(FileExistsError):
            backup_path.touch(exist_ok=False)  # Reserves the name atomically.
            break
    return path.replace(backup_path)


def _preserve_existing_file(path: Path, replacement_path: Path, kind: OutputKind) -> None:
    """Move the file at `path` to a backup, if replacing it would lose content."""
    target_path = path.resolve()
    if not (target_path.exists() and target_path.stat().st_size):
        return
    reason = _get_backup_reason(target_path, kind)
    if reason and not kind.have_same_content(target_path, replacement_path):
        backup_path = _move_to_backup(target_path)
        displayed_path = backup_path if path.is_symlink() else path.with_name(backup_path.name)
        logger.warning(f"The existing {path} {reason}, so it was moved to the backup {displayed_path}.")


@contextmanager
def open_output(
    path: Path, kind: OutputKind, input_paths: Collection[Path], compute_seconds: float = 0
) -> Iterator[BinaryIO]:
    """Yield a binary file that replaces `path`, under the output policy, if the block raises no exception.

    Args:
        path: The output path. A symbolic link stands for its target.
        kind: The kind of output. An existing file of another kind is backed up.
        input_paths: The files that the content was computed from.
        compute_seconds: The time that the content took to compute: see MAX_REPLACEABLE_SECONDS.
    """
    validate_output_path(path, kind, input_paths)
    with use_temporary_sibling(path) as (temporary_path, target_path):
        with open_synced(temporary_path, target_path) as file:
            yield file
        content_digest = compute_file_digest(temporary_path)
        _preserve_existing_file(path, temporary_path, kind)
        temporary_path.replace(target_path)
    resolved_inputs = sorted({str(input_path.resolve()) for input_path in input_paths})
    save_record(path, OutputRecord(kind.purpose, content_digest, compute_seconds, resolved_inputs))
