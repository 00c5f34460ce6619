"""The directory of checkpoint files beside a result table, and the limit on its size.

Every file has a random name and is written once, so concurrent runs need no lock. Only regular files with
such names are ever deleted.
"""

import glob
import os
import re
import time
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from riskmc.errors import logger
from riskmc.simulation.checkpoint.file_format import (
    CheckpointFile,
    DamagedFileError,
    Entry,
    write_checkpoint_file,
)
from riskmc.simulation.checkpoint.input_files import Manifest

DIRECTORY_SUFFIX = ".checkpoints"
FILE_SUFFIX = ".riskmc"
FILE_NAME_PATTERN = re.compile(rf"[0-9a-f]{{32}}{re.escape(FILE_SUFFIX)}")
TEMPORARY_NAME_PATTERN = re.compile(rf"\.{FILE_NAME_PATTERN.pattern}\.[0-9a-f]{{8}}\.tmp")
"""The name that `open_replacement` gives a checkpoint file until it is complete."""
GITIGNORE_CONTENT = b"# Created by riskmc, which can compute these files again.\n*\n"
MAX_DIRECTORY_BYTES = 2**29
MIN_FILE_BYTES = 2**15
"""The size that is counted for a smaller file, which bounds the number of files too."""


class StoredEntry(NamedTuple):
    """An entry of a file."""

    file: CheckpointFile
    entry_index: int

    @property
    def entry(self) -> Entry:
        return self.file.header.entries[self.entry_index]


class CheckpointDirectory:
    """The checkpoint files of all runs to `output_path`. The directory is created by the first write."""

    def __init__(self, output_path: Path) -> None:
        self._output_path = output_path
        self.path = output_path.with_name(output_path.name + DIRECTORY_SUFFIX)
        self._start_timestamp = time.time()
        self.initial_paths = self._list_files(FILE_NAME_PATTERN)
        """The files that existed when this run started."""
        self._sizes: dict[Path, int] = {}
        """The counted size of each file, from the least to the most recently used."""
        self._used_paths: set[Path] = set()
        self._damaged_paths: set[Path] = set()
        for path in self.initial_paths:
            self._count_file(path)

    @property
    def is_blocked(self) -> bool:
        """True if something other than a directory has the directory's path."""
        return os.path.lexists(self.path) and not self.path.is_dir()

    def _list_files(self, pattern: re.Pattern[str]) -> list[Path]:
        """Return the regular files whose names match, from the least to the most recently used."""
        timestamps = {}
        with suppress(OSError), os.scandir(self.path) as directory_entries:
            for file in directory_entries:
                with suppress(OSError):  # Another run may have deleted it.
                    if pattern.fullmatch(file.name) and file.is_file(follow_symlinks=False):
                        timestamps[Path(file.path)] = file.stat().st_mtime_ns
        return sorted(timestamps, key=timestamps.__getitem__)

    def _count_file(self, path: Path) -> None:
        """Record the size of a file, as the most recently used."""
        self._sizes.pop(path, None)
        with suppress(OSError):
            self._sizes[path] = max(MIN_FILE_BYTES, path.stat().st_size)

    def _discard_damaged_file(self, path: Path) -> None:
        """Delete a damaged file, with a notice."""
        if path not in self._damaged_paths:
            self._damaged_paths.add(path)
            logger.warning(f"{path} is damaged, so its work is computed again.")
            self.delete_files([path])

    def read_files(self, paths: Iterable[Path]) -> Iterator[CheckpointFile]:
        """Yield those of the files that are intact, and of this version of riskmc."""
        for path in paths:
            try:
                file = CheckpointFile.read(path)
            except DamagedFileError:
                self._discard_damaged_file(path)
            except OSError:
                continue
            else:
                if file is not None:
                    yield file

    def read_value(self, stored: StoredEntry) -> Any:
        """Return the value of an entry, or None if its file is damaged or another run has deleted it."""
        try:
            value = stored.file.read_value(stored.entry_index)
        except DamagedFileError:
            self._discard_damaged_file(stored.file.path)
            return None
        except OSError:
            return None
        self.mark_used(stored.file.path)
        return value

    def mark_used(self, path: Path) -> None:
        """Make a file the last to be evicted."""
        if path not in self._used_paths:
            self._used_paths.add(path)
            with suppress(OSError):
                os.utime(path)
            self._count_file(path)

    def write_file(
        self, libraries: dict[str, str], manifest: Manifest, items: Sequence[tuple[Entry, object]]
    ) -> Path:
        """Write a new file, with the arguments of `write_checkpoint_file`, and return its path."""
        path = self.path / f"{uuid.uuid4().hex}{FILE_SUFFIX}"
        is_new_directory = not self.path.exists()
        write_checkpoint_file(path, libraries, manifest, items)
        if is_new_directory:
            with suppress(OSError), (self.path / ".gitignore").open("xb") as file:
                file.write(GITIGNORE_CONTENT)
        self._used_paths.add(path)
        self._count_file(path)
        return path

    def delete_files(self, paths: Iterable[Path]) -> None:
        """Delete checkpoint files, if they still exist."""
        for path in paths:
            self._sizes.pop(path, None)
            with suppress(OSError):
                path.unlink()

    def evict_files(self, protected_path: Path | None) -> None:
        """Delete files until the rest fit in MAX_DIRECTORY_BYTES, but never `protected_path`.

        Those that this run has not used go first, least recently used first. Then the largest go, which are
        sums, so that the estimates from which an interrupted run resumes remain.
        """
        excess_bytes = sum(self._sizes.values()) - MAX_DIRECTORY_BYTES
        if excess_bytes <= 0:
            return
        unused_paths = [path for path in self._sizes if path not in self._used_paths]
        used_paths = sorted(self._used_paths & self._sizes.keys(), key=self._sizes.__getitem__, reverse=True)
        for path in [*unused_paths, *used_paths]:
            if excess_bytes > 0 and path != protected_path:
                excess_bytes -= self._sizes[path]
                self.delete_files([path])

    def clean_up(self) -> None:
        """Apply the size limit to all runs' files, and delete temporary files and an empty directory."""
        for path in self._list_files(FILE_NAME_PATTERN):
            if path not in self._sizes:
                self._count_file(path)
        self.evict_files(protected_path=None)

        # `open_replacement` names a temporary file ".<target name>.<8 characters>.tmp".
        output_pattern = f".{glob.escape(self._output_path.name)}.{'[0-9a-f]' * 8}.tmp"
        for path in [
            *self._list_files(TEMPORARY_NAME_PATTERN),
            *self._output_path.parent.glob(output_pattern),
        ]:
            with suppress(OSError):
                if path.stat().st_mtime < self._start_timestamp:  # A killed run left it.
                    path.unlink()

        gitignore_path = self.path / ".gitignore"
        with suppress(OSError):
            if (
                list(self.path.iterdir()) == [gitignore_path]
                and gitignore_path.read_bytes() == GITIGNORE_CONTENT
            ):
                gitignore_path.unlink()
                self.path.rmdir()
