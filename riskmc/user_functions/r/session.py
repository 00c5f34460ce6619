"""The R processes of this Python process, each of which has loaded one source."""

import atexit
import hashlib
import threading
import time
import uuid
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from riskmc.errors import RiskmcError
from riskmc.user_functions.file_tracking import hash_data_files, record_file_reads
from riskmc.user_functions.r.process import GENERATOR_STATE_BYTES, RError, Response, RProcess, RWarning
from riskmc.user_functions.r.values import decode_value
from riskmc.user_functions.resource_limits import pause_time_limit

MAX_IDLE_SECONDS = 120
"""The time without a call after which a session is closed, when another one starts."""
FIXED_GENERATOR_STATE = hashlib.shake_128(b"riskmc").digest(GENERATOR_STATE_BYTES)
"""The state of R's generator while code is loaded, and in a call without `rng`."""


class Requirements(NamedTuple):
    """What must be the same in each process that loads a source, besides its snapshot."""

    versions: tuple[str, ...]
    """The versions of R and of the loaded packages."""
    files: tuple[Path, ...]
    """The files that it reads on loading, and that are too large for the snapshot."""
    file_digest: str


@dataclass(frozen=True, eq=False)
class RSource:
    """An R file or expression, with all that a worker needs to load it."""

    directory: Path
    """R's working directory."""
    path: Path | None
    """The file to source, or None for an expression."""
    expression: str = ""
    snapshot: Mapping[Path, bytes] = field(default_factory=dict, repr=False)
    """The contents that R reads in place of these files."""
    requirements: Requirements | None = None
    """None until the source has been loaded once."""
    identity: str = field(default_factory=lambda: uuid.uuid4().hex)
    """The key of its session. Each run has new ones, so that no state remains from an earlier run."""

    @property
    def location(self) -> tuple[object, ...]:
        """A key that all versions of the source share."""
        return self.directory, self.path, self.expression

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Load the source when it is unpickled, so that a worker that cannot reports the reason."""
        vars(self).update(state)
        get_session(self).load()


class LoadReport(NamedTuple):
    """What `load_source` in runtime.R found."""

    strings: list[str]
    """The string constants of the code."""
    versions: list[str]
    libraries: list[str]
    """The directories from which R may load packages."""
    native_libraries: list[str]
    """The paths of BLAS and LAPACK."""
    global_functions: list[str]
    files: tuple[Path, ...]
    """The files that the code read, except those of the snapshot."""


class CallerDefinition(NamedTuple):
    """The arguments of `define_caller` in runtime.R."""

    key: str
    code: str
    """An expression whose value is the function."""
    output_names: tuple[str, ...]
    output_codes: tuple[str, ...]


def _unpack_response(response: Response) -> Any:
    """Record the files and issue the warnings of a response, and then return its value or raise its error."""
    record_file_reads(map(Path, response.files))
    for message in response.warnings:
        warnings.warn(message, RWarning, stacklevel=1)
    if response.errors:
        raise RError(response.errors[0])
    return decode_value(response.value)


def _encode_snapshot(source: RSource) -> tuple[tuple[str, ...], list[bytes]]:
    """Return the paths and the contents of the snapshot's files."""
    return tuple(path.as_posix() for path in source.snapshot), list(source.snapshot.values())


def _check_requirements(requirements: Requirements, report: LoadReport) -> None:
    """Raise RiskmcError if a new process differs from the first that loaded the source."""
    if missing_versions := [version for version in requirements.versions if version not in report.versions]:
        raise RiskmcError(f"the run started with {', '.join(missing_versions)}, which R no longer loads.")
    if hash_data_files(requirements.files) != requirements.file_digest:
        paths = ", ".join(map(str, requirements.files))
        raise RiskmcError(f"a file that the R code reads on loading is missing or has changed: {paths}.")


class RSession:
    """A source in an R process, which starts on demand, and again after it exits. It is thread-safe."""

    def __init__(self, source: RSource) -> None:
        self.source = source
        self.last_use_time = time.monotonic()
        self._lock = threading.RLock()
        self._process: RProcess | None = None
        self._report: LoadReport | None = None
        """None until `_process` has loaded the source."""
        self._caller_keys: set[str] = set()

    def _load_source(self, process: RProcess) -> LoadReport:
        """Load the source in a new process."""
        source = self.source
        process.wait_until_ready()
        response = process.request(
            "load_source",
            FIXED_GENERATOR_STATE,
            (source.directory.as_posix(),),
            (source.path.as_posix(),) if source.path else None,
            (source.expression,),
            *_encode_snapshot(source),
        )
        files = tuple(map(Path, response.files))
        if source.requirements:  # The first load has reported the same warnings and files.
            response = response._replace(warnings=(), files=())
        report = LoadReport(**_unpack_response(response), files=files)
        if source.requirements:
            _check_requirements(source.requirements, report)
        return report

    def load(self) -> LoadReport:
        """Start R and load the source, unless that is done."""
        with self._lock:
            if self._report is None or self._process is None or not self._process.is_running:
                self.close()
                try:
                    with pause_time_limit():  # Starting R can take longer than a diagnostic call may.
                        self._process = RProcess(self.source.directory)
                        self._report = self._load_source(self._process)
                except BaseException:
                    self.close()
                    raise
            return self._report

    def _request(self, function_name: str, generator_state: bytes, *arguments: object) -> Any:
        """Return the decoded result of a function of runtime.R."""
        with self._lock:
            self.load()
            assert self._process is not None
            return _unpack_response(self._process.request(function_name, generator_state, *arguments))

    def update_source(self, source: RSource) -> None:
        """Replace the source with one that has a complete snapshot, as each later process will."""
        self.source = source
        self._request("extend_snapshot", FIXED_GENERATOR_STATE, *_encode_snapshot(source))

    def describe_function(self, code: str) -> list[dict[str, Any]]:
        """Return the name, kind and default value of each formal of the function that `code` evaluates to."""
        formals: list[dict[str, Any]] = self._request("describe_function", FIXED_GENERATOR_STATE, (code,))
        return formals

    def call_function(
        self, definition: CallerDefinition, generator_state: bytes, arguments: Mapping[str, object]
    ) -> Any:
        """Call a function, and return its decoded result.

        Args:
            definition: The function, and the outputs to select from its result.
            generator_state: The state of R's generator.
            arguments: The encoded arguments, by their names in R.
        """
        key, code, output_names, output_codes = definition
        with self._lock:
            self.load()
            if key not in self._caller_keys:
                self._request(
                    "define_caller", FIXED_GENERATOR_STATE, (key,), (code,), output_names, output_codes
                )
                self._caller_keys.add(key)
            return self._request("call_function", generator_state, (key, *arguments), *arguments.values())

    def close(self) -> None:
        """End the process, if there is one."""
        process = self._process
        self._process = None
        self._report = None
        self._caller_keys = set()
        if process is not None:
            process.close()

    def close_if_idle(self) -> bool:
        """End the process unless another thread is using it, and return whether it has ended."""
        if not self._lock.acquire(blocking=False):
            return False
        try:
            self.close()
        finally:
            self._lock.release()
        return True


_sessions: dict[str, RSession] = {}
"""The sessions by the identity of their source."""
_sessions_lock = threading.Lock()


def _close_unneeded_sessions(new_source: RSource) -> None:
    """Close the sessions that have long been idle and, at a source's first load, its earlier versions."""
    is_first_load = new_source.requirements is None
    for identity, session in list(_sessions.items()):
        is_replaced = is_first_load and session.source.location == new_source.location
        has_expired = time.monotonic() - session.last_use_time > MAX_IDLE_SECONDS
        if (is_replaced or has_expired) and session.close_if_idle():
            del _sessions[identity]


def get_session(source: RSource) -> RSession:
    """Return this process's session for `source`."""
    with _sessions_lock:
        session = _sessions.get(source.identity)
        if session is None:
            _close_unneeded_sessions(source)
            session = RSession(source)
            _sessions[source.identity] = session
        session.last_use_time = time.monotonic()
        return session


@atexit.register
def close_sessions() -> None:
    """End each idle R process. A later call starts a new one."""
    with _sessions_lock:
        for session in _sessions.values():
            session.close_if_idle()
