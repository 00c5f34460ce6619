"""Studies with user-defined Python functions against scripts, as whole processes, excluding start-up time."""

import os
import sys
from functools import partial
from typing import NamedTuple

from timing import BENCHMARK_DIRECTORY, RISKMC_COMMAND, time_process

from riskmc.results.storage import read_table

SCRIPT = BENCHMARK_DIRECTORY / "user_functions.py"
CONFIGS = {
    "linked": f'data = "{SCRIPT}:draw_linked_means"\nestimator = ["sure_linear", "npmle"]',
    "slow": f'data = "{SCRIPT}:draw_normal_means"\nestimator = "{SCRIPT}:run_gibbs_sampler"',
    "trivial": (
        f'data = "{SCRIPT}:draw_normal_means"\n'
        f'estimator = {{ name = "{SCRIPT}:shrink_by_half", compile = false }}'
    ),
}


class Case(NamedTuple):
    study: str
    k: int
    riskmc_replicates: int
    script_replicates: int


CASES = [
    Case("linked", 100, 200_000, 4000),
    Case("linked", 1600, 20_000, 600),
    Case("slow", 50, 6000, 6000),
    Case("trivial", 10, 2_000_000, 1_000_000),
    Case("trivial", 1000, 500_000, 200_000),
]


def _run_riskmc(directory, study, k, replicates):
    """Return the elapsed seconds, and the mean squared error of the study's last estimator."""
    config_path = directory / "study.toml"
    output_path = directory / "out.parquet"
    config_path.write_text(f'model = "normal"\nmetric = "mse"\n{CONFIGS[study]}')
    seconds, _ = time_process(
        *RISKMC_COMMAND, "run", config_path, "-k", k, "-n", replicates, "-o", output_path
    )
    return seconds, read_table(output_path)["mse"][-1].as_py()


def _run_script(study, k, replicates):
    """Return the same values as `_run_riskmc`, for the script."""
    seconds, mse = time_process(sys.executable, SCRIPT, study, k, replicates)
    return seconds, float(mse)


def _measure_microseconds(run, replicates):
    """Return the microseconds per replicate and the mean squared error.

    The start-up time is that of a minimal run, which starts no process pool. The pool's start is thus timed.
    """
    min_replicates = max(2, len(os.sched_getaffinity(0)))
    startup_seconds = min(run(min_replicates)[0] for _ in range(2))
    seconds, mse = run(replicates)
    return (seconds - startup_seconds) / (replicates - min_replicates) * 1e6, mse


def compare_studies(directory):
    """Print the time per replicate of riskmc and of the script, for each of CASES."""
    print(f"{'µs a replicate':20} {'riskmc':>9} {'script':>9} {'ratio':>6}")
    for study, k, riskmc_replicates, script_replicates in CASES:
        riskmc_time, mse = _measure_microseconds(partial(_run_riskmc, directory, study, k), riskmc_replicates)
        script_time, expected_mse = _measure_microseconds(partial(_run_script, study, k), script_replicates)
        assert abs(mse / expected_mse - 1) < 0.03, (study, k, mse, expected_mse)
        title = f"{study}, k = {k}"
        print(
            f"{title:20} {riskmc_time:9.1f} {script_time:9.1f} {script_time / riskmc_time:5.2f}x", flush=True
        )
