"""A progress bar for Jupyter, displayed as an HTML `<progress>` element.

The progress bar of rich is not used here because in Jupyter it requires ipywidgets. Without that package
it displays only a warning.
"""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import copy_context
from datetime import timedelta
from typing import NamedTuple

DISPLAY_DELAY_SECONDS = 1.0
"""The time before the bar appears."""
REFRESH_INTERVAL_SECONDS = 0.5
MAX_REMAINING_SECONDS = 1e12
"""The cap on the estimated remaining time, within the range of `timedelta`."""


def is_in_notebook() -> bool:
    """Return whether this process is a Jupyter kernel."""
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


class _ProgressSample(NamedTuple):
    """The completed fraction at one time of the monotonic clock."""

    time: float
    fraction: float


class _ProgressBar:
    """The state of a progress bar, which one thread updates and another displays."""

    def __init__(self, description: str) -> None:
        self.description = description
        self.finished = threading.Event()
        self.fraction = 0.0
        self.first_sample: _ProgressSample | None = None
        """The first update. The rate is measured from it, which excludes the time spent compiling."""

    def set_fraction(self, fraction: float) -> None:
        """Record the completed `fraction`, from 0 to 1."""
        if self.first_sample is None:
            self.first_sample = _ProgressSample(time.monotonic(), fraction)
        self.fraction = fraction

    def _render_mime_bundle(self) -> dict[str, str]:
        """Return the HTML and plain-text representations of the bar."""
        value_attribute = ""  # Without a value, a <progress> element is indeterminate.
        status = "preparing"
        if self.first_sample is not None:
            fraction = self.fraction
            value_attribute = f' value="{fraction:.3f}"'
            status = f"{fraction:.0%}"
            if fraction > self.first_sample.fraction:
                elapsed_seconds = time.monotonic() - self.first_sample.time
                remaining_seconds = elapsed_seconds * (1 - fraction) / (fraction - self.first_sample.fraction)
                status += f", {timedelta(seconds=round(min(remaining_seconds, MAX_REMAINING_SECONDS)))} left"
        return {
            "text/html": f"{self.description} <progress{value_attribute}></progress> {status}",
            "text/plain": f"{self.description}: {status}",
        }

    def display_until_finished(self) -> None:
        """Display the bar after a delay, refresh it until `finished` is set, and then clear it."""
        if self.finished.wait(DISPLAY_DELAY_SECONDS):
            return
        handle = sys.modules["IPython"].display.display(self._render_mime_bundle(), raw=True, display_id=True)
        while not self.finished.wait(REFRESH_INTERVAL_SECONDS):
            handle.update(self._render_mime_bundle(), raw=True)
        handle.update({"text/html": "", "text/plain": ""}, raw=True)


@contextmanager
def show_progress(description: str) -> Iterator[Callable[[float], None]]:
    """Display a progress bar, and yield a function that takes the completed fraction.

    A separate thread refreshes the bar, so that it is visible while numba compiles. That thread runs in a
    copy of the caller's context, from which the Jupyter kernel identifies the notebook cell.
    """
    bar = _ProgressBar(description)
    thread = threading.Thread(target=copy_context().run, args=(bar.display_until_finished,), daemon=True)
    thread.start()
    try:
        yield bar.set_fraction
    finally:
        bar.finished.set()
        thread.join()
