"""Load an R function, and compute a digest of everything on which its results may depend."""

import hashlib
import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from riskmc.errors import RiskmcError, make_unknown_name_error
from riskmc.user_functions.file_tracking import hash_data_files
from riskmc.user_functions.loader import LoadedFunction
from riskmc.user_functions.r.adapter import Formal, RFunction, RInterface
from riskmc.user_functions.r.process import HOST_PATH, RError
from riskmc.user_functions.r.references import R_FILE_EXTENSIONS, split_r_reference
from riskmc.user_functions.r.session import LoadReport, Requirements, RSource, get_session
from riskmc.user_functions.r.source_cache import get_or_load

MAX_SNAPSHOT_DATA_BYTES = 2**20
"""The size above which a data file is not sent to workers, which must then have it."""
STARTUP_FILES = (".Rprofile", ".Renviron")
STARTUP_FILE_VARIABLES = ("R_PROFILE_USER", "R_ENVIRON_USER", "R_PROFILE", "R_ENVIRON")


class _LoadedSource(NamedTuple):
    """A source that R has loaded, with the fields of `LoadedFunction` that its functions share."""

    source: RSource
    digest: str
    files: set[Path]
    global_functions: list[str]


def _find_named_files(directory: Path, names: Iterable[str]) -> set[Path]:
    """Return the files that any of `names` refers to. Unlike pathlib, os.path accepts any text."""
    paths = (os.path.join(directory, os.path.expanduser(name)) for name in names)  # noqa: PTH111, PTH118
    return {Path(path).resolve() for path in paths if os.path.isfile(path)}  # noqa: PTH113


def _find_startup_files(directory: Path) -> set[Path]:
    """Return the user's files that R may read when it starts."""
    names = [*STARTUP_FILES, *(f"~/{name}" for name in STARTUP_FILES)]
    return _find_named_files(directory, names + [os.getenv(name, "") for name in STARTUP_FILE_VARIABLES])


def _hash_installed_packages(libraries: Iterable[str]) -> str:
    """Return a digest of the version and build time of every package that R can load.

    Which packages a function uses cannot be known: a rare branch may load one, or test whether it exists.
    """
    digests = [hash_data_files(Path(library).glob("*/DESCRIPTION")) for library in libraries]
    return hashlib.sha256(repr(digests).encode()).hexdigest()


def _take_snapshot(source: RSource, report: LoadReport) -> RSource:
    """Return `source` with the .R files that it names and the small files that it read in its snapshot."""
    snapshot = dict(source.snapshot)
    other_files = []
    code_names = (name for name in report.strings if name.endswith(R_FILE_EXTENSIONS))
    paths = _find_named_files(source.directory, code_names).union(filter(Path.is_file, report.files))
    for path in sorted(paths - snapshot.keys()):
        if path.suffix in R_FILE_EXTENSIONS or path.stat().st_size <= MAX_SNAPSHOT_DATA_BYTES:
            snapshot[path] = path.read_bytes()
        else:
            other_files.append(path)
    requirements = Requirements(tuple(report.versions), tuple(other_files), hash_data_files(other_files))
    return replace(source, snapshot=snapshot, requirements=requirements)


def _load_source(directory: Path, path: Path | None, expression: str) -> _LoadedSource:
    """Load a file or an expression in a new R process."""
    source = RSource(directory, path, expression, snapshot={path: path.read_bytes()} if path else {})
    session = get_session(source)
    report = session.load()
    source = _take_snapshot(source, report)
    session.update_source(source)
    # A string constant may name a file that native code reads, or that only a rare branch does.
    files = _find_named_files(directory, report.strings) | _find_startup_files(directory) | set(report.files)
    description = (
        list(source.snapshot.values()),
        hash_data_files(files - source.snapshot.keys()),
        [(name, os.environ[name]) for name in report.strings if name.isascii() and name in os.environ],
        report.versions,
        report.native_libraries,
        _hash_installed_packages(report.libraries),
        HOST_PATH.with_name("runtime.R").read_bytes(),
    )
    digest = hashlib.sha256(repr(description).encode()).hexdigest()
    return _LoadedSource(source, digest, files | source.snapshot.keys(), report.global_functions)


def load_r_function(reference: str, directory: Path, interface: RInterface) -> LoadedFunction:
    """Load an R function.

    Args:
        reference: "file.R:function", or "r:" and an expression such as "package::function".
        directory: The directory against which a file is resolved.
        interface: The names under which the function receives its arguments and returns its outputs.
    """
    file_name, code = split_r_reference(reference)
    location: tuple[Path, Path | None, str] = (directory.resolve(), None, code)
    if file_name:
        path = (directory / file_name).resolve()
        if not path.is_file():
            raise RiskmcError(f"there is no file {directory / file_name}.")
        location = (path.parent, path, "")
    try:
        loaded = get_or_load(location, lambda: _load_source(*location))
        if file_name and code.replace(".", "_").isidentifier() and code not in loaded.global_functions:
            raise make_unknown_name_error(f"function in {file_name}:", code, loaded.global_functions)
        formals = tuple(Formal(**formal) for formal in get_session(loaded.source).describe_function(code))
    except RError as error:
        raise RiskmcError(f"loading {reference} failed with RError: {error}") from None
    function = RFunction(reference, loaded.source, code, formals, interface)
    digest = hashlib.sha256(repr((loaded.digest, code, interface)).encode()).hexdigest()
    return LoadedFunction(function, digest, set(loaded.files))
