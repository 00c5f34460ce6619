"""The progress bar in a Jupyter notebook."""

import sys
import time
from types import SimpleNamespace

from riskmc.reporting import notebook
from riskmc.reporting.terminal import show_progress

TIMEOUT_SECONDS = 10


def test_notebook_progress_is_displayed_only_after_the_delay(monkeypatch):
    displayed_html = []

    def display(state, **options):
        displayed_html.append(state["text/html"])
        return SimpleNamespace(update=display)

    shell = SimpleNamespace(kernel=None)
    ipython = SimpleNamespace(get_ipython=lambda: shell, display=SimpleNamespace(display=display))
    monkeypatch.setitem(sys.modules, "IPython", ipython)
    monkeypatch.setattr(notebook, "DISPLAY_DELAY_SECONDS", 60)
    with show_progress("Simulating") as report_progress:
        report_progress(1)
    assert not displayed_html

    monkeypatch.setattr(notebook, "DISPLAY_DELAY_SECONDS", 0)
    monkeypatch.setattr(notebook, "REFRESH_INTERVAL_SECONDS", 0.001)
    deadline = time.monotonic() + TIMEOUT_SECONDS
    with show_progress("Simulating") as report_progress:
        report_progress(0.25)
        while not (displayed_html and "25%" in displayed_html[-1]) and time.monotonic() < deadline:
            time.sleep(0.001)
    assert displayed_html[-2:] == ['Simulating <progress value="0.250"></progress> 25%', ""]
