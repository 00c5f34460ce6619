"""The first `riskmc shrink`, with an empty compilation cache, beside `Rscript` with ashr.

Both are whole processes that read a CSV file and write one. R's time is that of its fastest call, and never
includes intervals, because `ashr::ashci` would multiply it.
"""

import os
import shutil
import subprocess
import tempfile
from typing import NamedTuple

import numpy as np
from timing import RISKMC_COMMAND, measure_min_process_time, time_process

ROW_COUNTS = (8, 2833, 12_625)
REPEAT_COUNT = 2
R_SCRIPT = """
paths <- commandArgs(TRUE)
d <- read.csv(paths[1])
d$estimate <- ashr::get_pm({call})
write.csv(d, paths[2], row.names = FALSE)
"""


class Case(NamedTuple):
    """One kind of data: the flags of `riskmc shrink`, and the calls of ashr that accept it."""

    flags: str
    r_calls: tuple[str, ...]


CASES = {
    "normal": Case(
        "--value x --se se", ("ashr::ash(d$x, d$se)", "ashr::ash(d$x, d$se, mixcompdist = 'normal')")
    ),
    "poisson": Case("--value events --exposure size", ("ashr::ash_pois(d$events, d$size)",)),
    "binomial": Case(
        "--value successes --trials size",
        ("ashr::ash(rep(0, nrow(d)), 1, lik = ashr::lik_binom(d$successes, d$size))",),
    ),
}


def write_data(path, row_count, group_count=1):
    """Write heavy-tailed estimates with standard errors, and counts with sizes, in groups of equal size."""
    rng = np.random.default_rng(0)
    standard_errors = np.sqrt(rng.uniform(0.1, 1, row_count))
    sizes = np.ceil(30 * rng.lognormal(0, 1, row_count))
    rates = rng.beta(5, 15, row_count)
    columns = {
        "group": np.arange(row_count) % group_count,
        "x": rng.normal(rng.standard_t(3, row_count), standard_errors),
        "se": standard_errors,
        "size": sizes,
        "events": rng.poisson(sizes * rates),
        "successes": rng.binomial(sizes.astype(int), rates),
    }
    np.savetxt(path, np.column_stack([*columns.values()]), "%.7g", ",", header=",".join(columns), comments="")


def _has_ashr():
    if not shutil.which("Rscript"):
        return False
    return not subprocess.run(["Rscript", "-e", "library(ashr)"], capture_output=True, check=False).returncode


def _measure_first_run(*arguments):
    """Return the minimum time of a command, each run of which starts with an empty compilation cache."""
    times = []
    for _ in range(REPEAT_COUNT):
        with tempfile.TemporaryDirectory() as cache_directory:
            environment = os.environ | {"NUMBA_CACHE_DIR": cache_directory}
            times.append(time_process(*RISKMC_COMMAND, *arguments, env=environment)[0])
    return min(times)


def compare_with_r(directory):
    """Print the seconds of ashr, and those of `shrink` without and with intervals, with the ratios."""
    if not _has_ashr():
        print("Skipped: this requires Rscript on the PATH, and the R package ashr.")
        return
    data_path = directory / "data.csv"
    print(f"{'seconds':9} {'rows':>6} {'ashr':>6} {'shrink':>13} {'--interval':>13}")
    for name, case in CASES.items():
        for row_count in ROW_COUNTS:
            write_data(data_path, row_count)
            r_seconds = min(
                measure_min_process_time(
                    "Rscript",
                    "-e",
                    R_SCRIPT.format(call=call),
                    data_path,
                    directory / "r.csv",
                    repeats=REPEAT_COUNT,
                )
                for call in case.r_calls
            )
            arguments = ("shrink", data_path, *case.flags.split(), "-o", directory / "shrunk.csv")
            times = [_measure_first_run(*arguments), _measure_first_run(*arguments, "--interval", "0.95")]
            cells = [f"{seconds:6.2f} ({r_seconds / seconds:3.1f}x)" for seconds in times]
            print(f"{name:9} {row_count:6,} {r_seconds:6.2f}", *cells, flush=True)
