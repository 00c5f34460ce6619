"""Result tables for the tests of `show`, `plot` and the summary of a run."""

from functools import cache

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import riskmc

MARKUP_LABEL = "=$a^2$ & [red]b_ 50% #θ|<x>\\ *{~}"
"""A label with the characters that are special in CSV, Markdown, HTML, LaTeX, rich and matplotlib."""
SPIKE_THETAS = {"shape": "spike", "norm": [0, 2, 5]}
CONFIGS = {
    "spikes": {"k": [4, 10], "theta": SPIKE_THETAS, "estimator": ["james_stein", "pretest", "oracle_origin"]},
    "one": {"k": 10, "theta": {"shape": "spike", "norm": 0}, "estimator": "james_stein"},
    "constants": {
        "k": 10,
        "theta": {"shape": "spike", "norm": 0},
        "estimator": [{"name": "james_stein", "c": list(range(21))}, "pretest"],
        "method": "exact",
    },
    "many": {
        "k": 10,
        "theta": SPIKE_THETAS,
        "estimator": {"name": "james_stein", "c": list(range(50))},
        "method": "exact",
    },
    "mixed": {
        "k": [2, 10],
        "sigma": [1, 1e4],
        "theta": [SPIKE_THETAS, {"shape": "normal", "sd": [1, 2]}, {"shape": "linear", "low": 0, "high": 1}],
        "estimator": [
            {"name": "james_stein", "c": ["k-2", "k"]},
            {"name": "james_stein_plus", "label": MARKUP_LABEL},
        ],
        "baseline": MARKUP_LABEL,
    },
    "counts": {
        "model": "poisson",
        "k": 5,
        "loss": ["squared", "normalized"],
        "theta": {"shape": "constant", "total": [0.1, 1, 10, 100]},
        "estimator": "clevenson_zidek",
        "method": "exact",
    },
}
SAMPLE_TABLE_NAMES = [*CONFIGS, "worst"]


@cache
def get_sample_table(name):
    if name == "worst":  # As in a search, each estimator and k has a different θ.
        selected_rows = get_sample_table("spikes").take([0, 4, 12, 16])
        return selected_rows.append_column("worst_theta", pa.array([[1.0, 0.0]] * 4))
    return riskmc.run({"replicates": 2000, **CONFIGS[name]})


def save_sample_table(name):
    path = f"{name}.parquet"
    pq.write_table(get_sample_table(name), path)
    return path


def get_single_theta_table():
    return get_sample_table("spikes").filter((pc.field("k") == 10) & (pc.field("theta_norm") == 2))


@cache
def get_theta_grid_table():
    theta = {"shape": "sparse", "count": [1, 5], "value": [3, 4, 7]}
    return riskmc.run({"k": 10, "theta": theta, "estimator": ["james_stein", "pretest"]}, method="exact")


@cache
def get_metrics_table():
    """Return a table with metrics and a baseline. Its first estimator has no intervals."""
    config = {
        "k": 3,
        "theta": {"shape": "normal", "sd": [1, 2, 3]},
        "estimator": [{"rule": "x / 3", "label": "third"}, "bayes", "ordinary"],
        "metric": ["mse", "coverage", "bias"],
        "baseline": "bayes",
        "coordinates": True,
        "level": 0.9,
    }
    return riskmc.run(config, replicates=300)


def run_exact_study(**overrides):
    config = {"k": 10, "theta": {"shape": "spike", "norm": [0, 2]}, "estimator": "james_stein"}
    return riskmc.run(config | overrides, method="exact")


def repeat_with_noise(table, *noise_cases):
    """Concatenate a copy of `table` for each case, which sets `sigmas` and any of trials, exposure and df."""
    copies = []
    for case in noise_cases:
        copy = table.drop_columns([name for name in case if name in table.column_names])
        for name, value in case.items():
            column_type = "string" if name == "sigmas" else "double"
            copy = copy.append_column(name, pa.repeat(pa.scalar(value, column_type), len(table)))
        copies.append(copy)
    return pa.concat_tables(copies)


def fill_columns(table, **value_by_column):
    """Return `table` with each given column set to one value."""
    for name, value in value_by_column.items():
        table = table.set_column(table.column_names.index(name), name, pa.repeat(value, len(table)))
    return table
