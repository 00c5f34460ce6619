"""Time whole runs that extend a finished one-minute study. Run this on an otherwise idle machine."""

import tempfile
from pathlib import Path

import pyarrow.parquet as pq
from timing import RISKMC_COMMAND, time_process

TARGET_SECONDS = 60
CALIBRATION_REPLICATES = 500
PLUGIN_SOURCE = '''\
import numpy as np


def fit_mixture(x, iterations=300):
    """Return posterior means under a prior on a grid, fitted by EM."""
    grid = np.linspace(x.min(), x.max(), 100)
    likelihood = np.exp(-0.5 * (x[:, None] - grid) ** 2)
    weights = np.full(grid.size, 1 / grid.size)
    for _ in range(iterations):
        weights *= (1 / (likelihood @ weights)) @ likelihood / x.size
    return likelihood @ (weights * grid) / (likelihood @ weights)
'''
CONFIG_TEMPLATE = """\
model = "normal"
k = 200
estimator = {estimators}
[theta]
shape = "sparse"
count = 10
value = [1, 3, 5, 7]
"""
ESTIMATORS = ["mixture.py:fit_mixture", "james_stein"]
FAST_ESTIMATOR = "sure_soft"


def time_run(directory, output_name, estimators, replicate_count, *options):
    """Return the seconds that `riskmc run` takes as a process."""
    config_path = directory / "study.toml"
    config_path.write_text(CONFIG_TEMPLATE.format(estimators=estimators))
    arguments = [config_path, "-o", directory / output_name, "-n", replicate_count, *options]
    seconds, _ = time_process(*RISKMC_COMMAND, "run", *arguments)
    return seconds


def calibrate_replicate_count(directory):
    """Return the replicate count at which the study takes about TARGET_SECONDS, after compiling it."""
    time_run(directory, "calibration.parquet", [*ESTIMATORS, FAST_ESTIMATOR], 10)
    short_seconds, long_seconds = (
        time_run(directory, "calibration.parquet", ESTIMATORS, multiple * CALIBRATION_REPLICATES, "--fresh")
        for multiple in (1, 4)
    )
    seconds_per_replicate = (long_seconds - short_seconds) / (3 * CALIBRATION_REPLICATES)
    return CALIBRATION_REPLICATES + round((TARGET_SECONDS - short_seconds) / seconds_per_replicate)


def measure_reuse(directory):
    """Print the cost of adding a fast estimator, and of doubling the replicates."""
    (directory / "mixture.py").write_text(PLUGIN_SOURCE)
    count = calibrate_replicate_count(directory)
    estimators = [*ESTIMATORS, FAST_ESTIMATOR]

    first_seconds = time_run(directory, "reused.parquet", ESTIMATORS, count)
    print(f"first run, {count:,} replicates: {first_seconds:.1f} s", flush=True)
    added_seconds = time_run(directory, "reused.parquet", estimators, count)
    print(
        f"with {FAST_ESTIMATOR} added: {added_seconds:.2f} s, or {added_seconds / first_seconds:.1%} of that"
    )

    doubled_seconds = time_run(directory, "reused.parquet", estimators, 2 * count)
    fresh_seconds = time_run(directory, "fresh.parquet", estimators, 2 * count)
    print(
        f"twice the replicates: {doubled_seconds:.1f} s, or {doubled_seconds / fresh_seconds:.0%} of a fresh "
        f"run's {fresh_seconds:.1f} s"
    )
    reused_table, fresh_table = (pq.read_table(directory / f"{name}.parquet") for name in ("reused", "fresh"))
    print(f"identical to the fresh run: {reused_table.equals(fresh_table)}")
    byte_count = sum(path.stat().st_size for path in directory.glob("reused.parquet.checkpoints/*"))
    print(f"checkpoints: {byte_count / 1e6:.1f} MB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        measure_reuse(Path(temporary_directory))
