"""Paths, tolerances, and functions that run riskmc and check its result rows."""

import subprocess
import sys
from pathlib import Path

import numpy as np

import riskmc
from riskmc.simulation.execution.local_executor import LocalExecutor
from riskmc.simulation.runner import Simulation

ROOT = Path(__file__).parents[2]
"""The root directory of the repository."""
DATA_DIRECTORY = ROOT / "tests" / "data"
FORMAT_1_TABLE = (DATA_DIRECTORY / "format_1.parquet").read_bytes()
"""The bytes of a result table in format version 1."""
RISKMC_COMMAND = [sys.executable, "-m", "riskmc"]
"""The command that starts riskmc with this interpreter."""

DEFAULT_REPLICATES = 100_000
PROCESS_TIMEOUT_SECONDS = 120
MAX_STANDARD_ERRORS = 4.5
"""The tolerance of a statistical comparison, in standard errors: a false positive rate of 1 in 150,000."""
ROUNDING_RTOL = 1e-12
"""The tolerance for rounding error in a risk, relative to the ordinary risk."""
NORMAL_CRITICAL_VALUE = 1.96
"""The half-width of a 95% normal interval, in standard errors."""


def run_rows(**config):
    """Run a study, by default with DEFAULT_REPLICATES, and return its rows as dicts."""
    return riskmc.run({"replicates": DEFAULT_REPLICATES, **config}).to_pylist()


def run_one_row(**config):
    """Run a study that has exactly one row, and return that row."""
    (row,) = run_rows(**config)
    return row


def make_spike_theta(norm):
    """Return the `theta` setting for one nonzero coordinate, equal to `norm`, which may be a grid."""
    return {"shape": "spike", "norm": norm}


def make_fixed_theta(theta):
    """Return the setting for an explicit vector. It is valid for `sigma` as well as for `theta`."""
    return {"values": np.asarray(theta, float)}


def assert_risk_close(row, risk, error=0.0):
    """Assert that the risk of a row is within MAX_STANDARD_ERRORS of an expected value.

    Args:
        row: A row of a result table, as a dict.
        risk: The expected risk, which may be infinite.
        error: The standard error of `risk`, if it is itself an estimate.
    """
    sampling_tolerance = MAX_STANDARD_ERRORS * np.hypot(row["risk_se"], error)
    rounding_tolerance = ROUNDING_RTOL * (row["ordinary_risk"] or risk)
    tolerance = sampling_tolerance + rounding_tolerance
    assert row["risk"] == risk or abs(row["risk"] - risk) <= tolerance, (row, risk, error)


def run_process(*arguments, **options):
    """Run the command line with `subprocess.run(**options)`, and capture its output as text."""
    return subprocess.run(
        [*RISKMC_COMMAND, *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=PROCESS_TIMEOUT_SECONDS,
        **options,
    )


def plan_jobs(study):
    """Return the jobs of a study, without running them."""
    return Simulation(study, LocalExecutor(1), None).jobs
