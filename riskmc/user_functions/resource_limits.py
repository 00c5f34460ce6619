"""Limit the time and memory of diagnostic calls.

A diagnostic call evaluates a user's function on an extreme input that no simulated replicate would have, such
as an x with almost no spread. A correct function may then request a huge array, or never converge.
"""

import ctypes
import math
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
lazy import resource

MIN_TIMEOUT_SECONDS = 2.0
TIMEOUT_FACTOR = 50
"""A diagnostic call may take this many times as long as a call on a typical replicate."""
MIN_ALLOWANCE_BYTES = 2**29
"""The memory that a diagnostic call may always allocate."""
POLL_INTERVAL_SECONDS = 0.05


class _Timeout(BaseException):
    """An expired time limit. It does not derive from Exception, so that user code does not catch it."""


class _Watchdog:
    """A timer for one `limit_time` block at a time. Its thread is reused until it finds no active block."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._monitored_thread_id: int | None = None
        self._deadline = math.inf

    @property
    def is_monitoring_current_thread(self) -> bool:
        return self._monitored_thread_id == threading.get_ident()

    def _set_pending_exception(self, exception: object) -> None:
        """Schedule an exception in the monitored thread, or cancel it if `exception` is None."""
        ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(self._monitored_thread_id or 0), exception)

    def _poll_deadline(self) -> None:
        """Interrupt the monitored thread at its deadline, and return when no thread is monitored."""
        while True:
            time.sleep(POLL_INTERVAL_SECONDS)
            with self._lock:
                if self._monitored_thread_id is None:
                    self._thread = None
                    return
                if time.monotonic() > self._deadline:
                    self._deadline = math.inf
                    self._set_pending_exception(ctypes.py_object(_Timeout))

    @contextmanager
    def limit_time(self, seconds: float) -> Iterator[None]:
        """Raise _Timeout in this thread after `seconds`. It interrupts Python code, but not a native call."""
        with self._lock:
            self._monitored_thread_id = threading.get_ident()
            self._deadline = time.monotonic() + seconds
            if not (self._thread and self._thread.is_alive()):
                self._thread = threading.Thread(
                    target=self._poll_deadline, name="riskmc-watchdog", daemon=True
                )
                self._thread.start()
        try:
            yield
        finally:
            with self._lock:
                self._set_pending_exception(None)
                self._monitored_thread_id = None

    @contextmanager
    def pause(self) -> Iterator[None]:
        """Exclude the block from the time limit of this thread, if it has one."""
        if not self.is_monitoring_current_thread:
            yield
            return
        with self._lock:
            remaining_seconds = self._deadline - time.monotonic()
            self._deadline = math.inf
        try:
            yield
        finally:
            with self._lock:
                self._deadline = time.monotonic() + remaining_seconds


_watchdog = _Watchdog()
pause_time_limit = _watchdog.pause


@contextmanager
def _limit_memory() -> Iterator[None]:
    """Raise MemoryError if the block allocates too much, on Linux only.

    It may allocate MIN_ALLOWANCE_BYTES, plus twice the memory that the process has released since its peak
    resident size, which includes the temporary arrays of any earlier call on a typical replicate.
    """
    if sys.platform != "linux":
        yield
        return
    page_counts = Path("/proc/self/statm").read_text().split()  # Field 1 is resident; 5 is data and stack.
    resident_bytes = int(page_counts[1]) * resource.getpagesize()
    data_bytes = int(page_counts[5]) * resource.getpagesize()
    peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024  # ru_maxrss is in KiB.
    released_bytes = max(peak_bytes - resident_bytes, 0)
    limit = data_bytes + MIN_ALLOWANCE_BYTES + 2 * released_bytes
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_DATA)
    if soft_limit != resource.RLIM_INFINITY:
        limit = min(limit, soft_limit)
    resource.setrlimit(resource.RLIMIT_DATA, (limit, hard_limit))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, (soft_limit, hard_limit))


_limits_lock = threading.Lock()
"""The memory limit and the watchdog belong to the process, so only one thread uses them at a time."""


@dataclass(frozen=True)
class ResourceLimits:
    """Time and memory limits for the diagnostic calls of one function."""

    seconds_per_call: float
    """The time that the function took on a typical replicate."""

    @staticmethod
    def from_calibration_call(call: Callable[[], object]) -> ResourceLimits:
        """Calibrate the time limit by timing `call`, which runs the function on a typical replicate."""
        start = time.perf_counter()
        call()
        return ResourceLimits(time.perf_counter() - start)

    def run[Result](self, compute: Callable[[], Result], call_count: int = 1) -> Result | None:
        """Return `compute()`, which calls the function `call_count` times, or None if it exceeds a limit."""
        if _watchdog.is_monitoring_current_thread:  # A user's function called riskmc: the outer limits apply.
            return compute()
        timeout = MIN_TIMEOUT_SECONDS + TIMEOUT_FACTOR * call_count * self.seconds_per_call
        with _limits_lock, _limit_memory(), suppress(_Timeout, MemoryError), _watchdog.limit_time(timeout):
            return compute()
        return None
