"""The time and peak memory of the default estimator and its summaries, as the number of rows grows."""

import tracemalloc
from pathlib import Path

import numpy as np
from against_r import write_data
from timing import RISKMC_COMMAND, time_call, time_process

import riskmc

ROW_COUNTS = (10**3, 10**4, 10**5, 10**6)
GROUPINGS = ((1000, 5), (10_000, 5), (1000, 30), (1000, 200))
"""The numbers of groups, and of rows in each."""
SUMMARIES = {
    "interval": lambda fit: (fit.quantile(0.025), fit.quantile(0.975)),
    "lfsr": lambda fit: fit.lfsr,
    "prob_top": lambda fit: fit.prob_top(0.1),
    "rank": lambda fit: fit.rank,
}


def _draw_inputs(row_count: int) -> dict[str, dict[str, object]]:
    """Return the arguments of `riskmc.fit` for each kind of data."""
    rng = np.random.default_rng(0)
    sigma = np.sqrt(rng.uniform(0.1, 1, row_count))
    theta = rng.standard_t(3, row_count)
    sizes = np.ceil(30 * rng.lognormal(0, 1, row_count))
    rates = rng.beta(5, 15, row_count)
    return {
        "unequal sigma": {"x": rng.normal(theta, sigma), "sigma": sigma},
        "equal sigma": {"x": rng.normal(theta), "sigma": 1},
        "counts": {"x": rng.poisson(10 * rates), "model": "poisson"},
        "exposures": {"x": rng.poisson(sizes * rates), "exposure": sizes},
        "trials": {"x": rng.binomial(sizes.astype(int), rates), "trials": sizes},
    }


def measure_posteriors(directory: Path) -> None:
    """Print the seconds and the peak MB of `riskmc.shrink`, and the seconds of each summary."""
    for row_count in ROW_COUNTS:
        inputs = _draw_inputs(row_count)
        print(f"{row_count:,} rows")
        for name, arguments in inputs.items():
            tracemalloc.start()
            riskmc.shrink(**arguments)
            _, peak_bytes = tracemalloc.get_traced_memory()
            tracemalloc.stop()
            seconds, _ = time_call(riskmc.shrink, **arguments)
            print(f"  {name:14} {seconds:7.2f} s {peak_bytes / 1e6:6.0f} MB")
        fit = riskmc.fit(**inputs["unequal sigma"], level=None)
        for name, summarize in SUMMARIES.items():
            print(f"  + {name:12} {time_call(summarize, fit)[0]:7.2f} s", flush=True)


def measure_groups(directory: Path) -> None:
    """Print the time of `riskmc shrink --by` as a whole process, with a warm compilation cache."""
    data_path = directory / "data.csv"
    command = (*RISKMC_COMMAND, "shrink", data_path, "--value", "x", "--se", "se", "--by", "group")
    write_data(data_path, 10_000, 1000)
    time_process(*command)  # This compiles the estimator of small groups.
    for group_count, group_size in GROUPINGS:
        write_data(data_path, group_count * group_size, group_count)
        seconds, _ = time_process(*command)
        milliseconds = 1e3 * seconds / group_count
        print(f"{group_count:6,} groups of {group_size:3}: {seconds:5.1f} s, {milliseconds:5.2f} ms each")
