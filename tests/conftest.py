"""Hypothesis profiles and the fixtures that all tests share."""

import gc
import logging
import shutil
import sys

import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, settings

import riskmc.models
from riskmc.cli import GC_THRESHOLD, main
from riskmc.errors import logger
from riskmc.models import get_models
from support.helpers import DATA_DIRECTORY

_COMMON_SETTINGS = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("long", max_examples=30_000, derandomize=False, **_COMMON_SETTINGS)
settings.register_profile("quick", max_examples=150, derandomize=True, **_COMMON_SETTINGS)
settings.load_profile("quick")


def pytest_configure():
    """Collect garbage as rarely as the command line does."""
    gc.set_threshold(GC_THRESHOLD)


@pytest.fixture(scope="session", autouse=True)
def isolate_output_records(tmp_path_factory):
    """Redirect the user's cache directory, where riskmc records its output files, to a temporary one."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Provide a function that runs the command line in this process and returns click's `Result`.

    The working directory is `tmp_path`. An uncaught exception propagates and fails the test. The exception
    hooks and the logger, which the command line configures, are restored afterwards.
    """

    def invoke_cli(*arguments):
        return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)

    monkeypatch.chdir(tmp_path)
    # Patching each hook with its current value makes monkeypatch restore it at teardown.
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)
    monkeypatch.setattr(sys, "unraisablehook", sys.unraisablehook)
    yield invoke_cli
    logger.handlers = []
    logger.propagate = True
    logger.setLevel(logging.NOTSET)


@pytest.fixture
def exponential_model(tmp_path_factory, monkeypatch):
    """Add one file to the package `riskmc.models`, with no other change."""
    directory = tmp_path_factory.mktemp("models")
    shutil.copy(DATA_DIRECTORY / "exponential_model.py", directory)
    monkeypatch.setattr(riskmc.models, "__path__", [*riskmc.models.__path__, str(directory)])
    get_models.cache_clear()
    yield
    get_models.cache_clear()
    del sys.modules["riskmc.models.exponential_model"]
