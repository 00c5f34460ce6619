"""The files that the user's functions read when they are called.

They are known only after the calls, so they cannot be part of a fingerprint. Instead, stored work has a
*manifest* of them, which is verified before the work is reused.
"""

import importlib.util
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from riskmc.simulation.checkpoint.environment import MISSING_FILE, FileHasher, is_library_path
from riskmc.simulation.checkpoint.function_digest import get_source_snapshots
from riskmc.user_functions.function import UserFunction

NUMBA_CACHE_SUFFIXES = (".nbi", ".nbc")
TIME_ZONE_DIRECTORY_NAME = "zoneinfo"
"""The directory of the system's time zones, one of which pandas reads when it is imported."""


class Manifest(NamedTuple):
    """The files that a run's functions have read."""

    working_directory: str
    """The directory against which they resolved any relative path."""
    file_digests: dict[str, dict[str, str]]
    """The digest of each file by its path, for each function by its digest."""


def _get_source_path(path: Path) -> Path:
    """Return the source file of cached bytecode, and any other path unchanged."""
    try:
        return Path(importlib.util.source_from_cache(str(path)))
    except ValueError:
        return path


def _select_inputs(paths: Iterable[Path]) -> set[str]:
    """Return the paths of the files that are neither a library's nor a cache."""
    return {
        str(path)
        for path in map(_get_source_path, paths)
        if not (
            path.suffix in NUMBA_CACHE_SUFFIXES
            or TIME_ZONE_DIRECTORY_NAME in path.parts
            or is_library_path(path)
        )
    }


class InputFiles:
    """The files of a run's functions.

    A file that any function first opens in a call counts for them all, since they may share a cache of it.

    Args:
        function_digests: The digest of each function, which has not yet been validated or simulated.
        file_hasher: The source of the digests of files.
    """

    def __init__(self, function_digests: Mapping[UserFunction, str], file_hasher: FileHasher) -> None:
        self._file_hasher = file_hasher
        self._initial_paths = {function: set(function.files) for function in function_digests}
        self._functions_by_digest: dict[str, list[UserFunction]] = {}
        for function, digest in function_digests.items():
            self._functions_by_digest.setdefault(digest, []).append(function)
        self._source_paths = set(get_source_snapshots())
        self._ignored_paths = {
            function: {path for path in paths if path in self._source_paths or not path.is_file()}
            for function, paths in self._initial_paths.items()
        }
        """The sources that each function's digest covers, and the files that its import failed to open."""
        self._working_directory = str(Path.cwd())
        self._shared_paths: set[Path] = set()
        self._inherited_inputs: dict[str, set[str]] = {digest: set() for digest in self._functions_by_digest}

    def add_paths(self, paths: Iterable[Path]) -> None:
        """Record files that some function has read."""
        self._shared_paths.update(paths)

    @property
    def unlisted_paths(self) -> set[Path]:
        """The files read on workers or by reused work, which `Study.input_files` may lack."""
        return self._shared_paths.union(*(map(Path, paths) for paths in self._inherited_inputs.values()))

    def _list_own_inputs(self, function_digest: str) -> set[str]:
        """Return the files that a function has read in this process, except `_ignored_paths`."""
        return _select_inputs(
            path
            for function in self._functions_by_digest[function_digest]
            for path in function.files - self._ignored_paths[function]
        )

    def build_manifest(self) -> Manifest:
        """Return the manifest of the work so far."""
        for function, initial_paths in self._initial_paths.items():
            self.add_paths(function.files - initial_paths)
        shared_inputs = _select_inputs(self._shared_paths - self._source_paths)
        file_digests = {
            function_digest: {
                path: self._file_hasher.hash_file(Path(path))
                for path in shared_inputs | inherited_inputs | self._list_own_inputs(function_digest)
            }
            for function_digest, inherited_inputs in self._inherited_inputs.items()
        }
        return Manifest(self._working_directory, file_digests)

    def is_unchanged(self, manifest: Manifest, function_digest: str) -> bool:
        """Return whether a function's files match a stored manifest, and it has read no other.

        A file that is missing both times does not match, as only a worker on another machine could read it.
        """
        file_digests = manifest.file_digests.get(function_digest)
        if file_digests is None or not file_digests.keys() >= self._list_own_inputs(function_digest):
            return False
        if file_digests and manifest.working_directory != self._working_directory:
            return False
        return all(
            MISSING_FILE != digest == self._file_hasher.hash_file(Path(path))
            for path, digest in file_digests.items()
        )

    def inherit(self, manifest: Manifest, function_digests: Collection[str]) -> None:
        """Record the files of reused work, which this run may never read itself."""
        for function_digest in function_digests:
            self._inherited_inputs[function_digest].update(manifest.file_digests[function_digest])
