"""The times of `shrink`, `show` and `plot` on large inputs, each as a whole process."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
from timing import RISKMC_COMMAND, measure_min_process_time

import riskmc

ROW_COUNT = 10**6
STUDY = {
    "k": [3, 5, 10, 30, 100],
    "theta": {"shape": "spike", "norm": {"from": 0, "to": 10, "steps": 200}},
    "estimator": {"name": "james_stein", "c": {"from": 0, "to": "2*k", "steps": 100}},
    "replicates": 1000,
}
COMMANDS = {
    "shrink, 1e6 rows, equal variances": "shrink units.csv --value x --sigma 1 -o shrunk.csv",
    "shrink, 1e6 rows, unequal variances": "shrink units.csv --value x --se se -o shrunk.csv",
    "shrink, 1,000 groups of 30": "shrink groups.csv --value x --se se --by group -o shrunk.csv",
    "shrink, 1e5 rows, 20 covariates": "shrink covariates.csv --value x --se se -o shrunk.csv"
    + "".join(f" --covariate c{i}" for i in range(20)),
    "show, 1e5 rows": "show table.parquet",
    "plot, 1e5 rows": "plot table.parquet",
}


def _write_inputs(directory: Path) -> None:
    """Write the data files and the result table that COMMANDS read."""
    rng = np.random.default_rng(1)
    se = rng.uniform(0.5, 2, ROW_COUNT)
    units = {"unit": [f"u{i:07}" for i in range(ROW_COUNT)], "x": rng.normal(0, np.hypot(se, 1)), "se": se}
    pyarrow.csv.write_csv(pa.table(units), directory / "units.csv")
    groups = pa.table(units)[:30_000].append_column("group", [np.arange(30_000) % 1000])
    pyarrow.csv.write_csv(groups, directory / "groups.csv")
    covariates = {f"c{i}": rng.normal(size=10**5) for i in range(20)}
    first_units = {name: values[: 10**5] for name, values in units.items()}
    pyarrow.csv.write_csv(pa.table(first_units | covariates), directory / "covariates.csv")
    riskmc.run(STUDY, directory / "table.parquet")


def measure_reports(directory: Path) -> None:
    """Print each command's minimum time over two runs, because the first may include compilation."""
    _write_inputs(directory)
    for title, command in COMMANDS.items():
        seconds = measure_min_process_time(*RISKMC_COMMAND, *command.split(), repeats=2, cwd=directory)
        print(f"{title:40} {seconds:6.1f} s")
