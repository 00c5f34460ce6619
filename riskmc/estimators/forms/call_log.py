"""The record of the exceptions and warnings that a user's estimator raises on a batch."""

import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

_recorded_warnings: ContextVar[list[str] | None] = ContextVar("recorded_warnings", default=None)


@dataclass(frozen=True)
class CallLog:
    """The messages of a batch's replicates, by their index in the batch."""

    exceptions: dict[int, str] = field(default_factory=dict)
    warnings: dict[int, str] = field(default_factory=dict)
    """The first warning of each replicate that has any."""

    def set_messages(self, index: int, exception: str | None, warning: str | None) -> None:
        """Replace the messages of one replicate.

        Args:
            index: The replicate's index in the batch.
            exception, warning: The messages, each None if the latest call raised none.
        """
        for messages, message in ((self.exceptions, exception), (self.warnings, warning)):
            if message is None:
                messages.pop(index, None)
            else:
                messages[index] = message

    def merge_subset(self, indices: Sequence[int], subset_log: CallLog) -> None:
        """Replace the messages at `indices` by those of a batch that has only these replicates."""
        for position, index in enumerate(indices):
            self.set_messages(index, subset_log.exceptions.get(position), subset_log.warnings.get(position))


class _WarningHook:
    """A context manager that routes each warning to the list of the thread that raised it.

    The state of the module `warnings` is global, and batched functions run on several threads. So the first
    thread to enter installs the hook, and the last to exit removes it.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._entry_count = 0
        self._installation = ExitStack()

    def _install(self) -> None:
        """Replace the filters and `warnings.showwarning`, until `_installation` is closed."""
        show_unrecorded = warnings.showwarning

        def route_warning(message: Warning | str, category: type[Warning], *args: Any, **kwargs: Any) -> None:
            recorded = _recorded_warnings.get()
            if recorded is None:
                show_unrecorded(message, category, *args, **kwargs)
            else:
                recorded.append(f"{category.__name__}: {message}")

        # The caller's filters are overridden, because a worker process does not have them.
        self._installation.enter_context(warnings.catch_warnings(action="always"))
        warnings.simplefilter("ignore", ResourceWarning)  # Garbage collection raises it at arbitrary times.
        warnings.showwarning = route_warning

    def __enter__(self) -> None:
        with self._lock:
            if not self._entry_count:
                self._install()
            self._entry_count += 1

    def __exit__(self, *exception_details: object) -> None:
        with self._lock:
            self._entry_count -= 1
            if not self._entry_count:
                self._installation.close()


_WARNING_HOOK = _WarningHook()


@contextmanager
def record_warnings() -> Iterator[list[str]]:
    """Yield a list that receives the warnings of this thread, which are then not displayed."""
    recorded: list[str] = []
    with _WARNING_HOOK, _recorded_warnings.set(recorded):
        yield recorded
