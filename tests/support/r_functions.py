"""Markers for the tests that need R, and functions that load and run R code."""

import importlib.util
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from riskmc.config.function_loading import load_table_function
from support.helpers import run_rows

RSCRIPT = shutil.which("Rscript", path=Path(os.environ["R_HOME"], "bin") if "R_HOME" in os.environ else None)
HAS_R = bool(RSCRIPT and importlib.util.find_spec("rpy2"))
requires_r = pytest.mark.skipif(not HAS_R, reason="requires R and the extra [r]")
SMALL_STUDY = {"model": "normal", "k": 5, "replicates": 40, "theta": {"shape": "spike", "norm": 2}}


def skip_without_package(package):
    """Skip the current test unless an R package is installed."""
    command = [RSCRIPT, "-e", f'quit(status = !nzchar(system.file(package = "{package}")))']
    if subprocess.run(command, check=False).returncode:
        pytest.skip(f"requires the R package {package}")


def load_r(name, directory=Path(), **keys):
    """Return the `UserFunction` of a table."""
    return load_table_function({"name": name, **keys}, directory, ("name",))[0]


def call_r(function, *arguments, **keywords):
    """Call a `UserFunction` directly, with a fixed generator."""
    return function.function(*arguments, rng=np.random.default_rng(0), **keywords)


def run_small_study(**keys):
    """Run SMALL_STUDY with these keys replaced, and return its rows. `data` replaces `theta`."""
    study = SMALL_STUDY | keys
    if "data" in keys:
        del study["theta"]
    return run_rows(**study)
