"""Checkpoints of a study with `seconds`, `empirical_se`, `quantiles` and kept vectors."""

import pyarrow.parquet as pq

import riskmc

TIMING_COLUMNS = ["seconds", "seconds_se"]


def halve(x):
    return x / 2


STUDY = {
    "k": 4,
    "theta": {"shape": "spike", "norm": [0, 2]},
    "estimator": ["james_stein_plus", {"name": halve, "compile": False}],
    "metric": ["seconds", "empirical_se", "estimate"],
    "quantiles": [0.1, 0.9],
    "replicates": 3000,
}


def test_resumed_run_differs_only_in_seconds(run_until_interrupted):
    expected = riskmc.run(STUDY).drop_columns(TIMING_COLUMNS)
    output_path = run_until_interrupted(STUDY, 0.7)
    resumed = riskmc.run(STUDY, output_path)
    assert resumed.drop_columns(TIMING_COLUMNS).equals(expected)
    assert min(resumed["seconds"].to_pylist()) > 0


def test_rows_without_kept_vectors_are_not_reused_for_keep(run_until_interrupted, tmp_path):
    keep_path = tmp_path / "kept.parquet"
    riskmc.run(STUDY, run_until_interrupted(STUDY, 0.7), keep=keep_path)
    assert pq.read_table(keep_path)["estimate"].null_count == 0
