"""The configs of the thirty published studies in docs/studies.md: each runs and yields its columns."""

import tomllib

import numpy as np
import pyarrow.parquet as pq
import pytest

import riskmc
from support.helpers import ROOT
from support.r_functions import requires_r

CONFIG_DIRECTORY = ROOT / "configs"
REPORTED_COLUMNS = {
    "literature/robert_casella": ["risk"],
    "literature/donoho_johnstone": ["mse"],
    "literature/johnstone_silverman": ["risk"],
    "literature/ghosh": ["mse", "baseline_excess"],
    "xie_kou_brown": ["mse"],
    "split_season": ["risk_ratio", "net_error_ratio"],
    "literature/stephens": ["pi0", "true_pi0", "coverage"],
    "literature/ebnm": ["rmse", "coverage"],
    "literature/ignatiadis_wager": ["mse"],
    "aurora": ["mse"],
    "literature/chen": ["mse"],
    "literature/nest": ["mse"],
    "literature/banerjee_counts": ["risk"],
    "literature/asus": ["risk", "threshold_below", "threshold_above", "split"],
    "literature/jana_polyanskiy_wu": ["rmse"],
    "literature/efron": ["prior"],
    "horseshoe": ["risk", "true_positive_rate", "true_negative_rate"],
    "fay_herriot": ["area_mse", "mse_estimate_bias", "bias"],
    "winners_curse": ["coverage_by_rank", "width_by_rank"],
    "literature/robinson": ["mse", "coverage", "false_discovery_share"],
    "literature/prediction_powered": ["mse", "improved_share"],
    "literature/cv_and_sure": ["baseline_ratio"],
    "literature/best_subset": ["risk", "nonzero_count", "seconds"],
    "literature/think_before_shrink": ["loss_quantiles"],
    "covariance": ["risk", "baseline_excess"],
    "literature/gerard_hoff": ["risk"],
    "literature/soloff": ["mse"],
    "literature/zou_hastie": ["risk"],
    "literature/minimum_sample_size": ["loss_quantiles"],
    "literature/ridge_benchmark": ["bias", "empirical_se"],
}
"""The columns that each study reports, in the order of the study numbers."""
VECTOR_LENGTHS = {
    "literature/efron": 32,
    "fay_herriot": 20,
    "winners_curse": 10,
    "literature/think_before_shrink": 2,
    "literature/minimum_sample_size": 3,
    "literature/ridge_benchmark": 6,
}
"""The length of the reported columns, for the studies that report vectors."""
USER_DEFINED_COLUMNS = {
    "threshold_below",
    "threshold_above",
    "split",
    "mse_estimate_bias",
    "false_discovery_share",
}
"""The columns that depend on an output that only the study's user-defined estimator returns."""


def test_published_studies_are_all_tested_and_documented():
    documentation = (ROOT / "docs" / "studies.md").read_text(encoding="utf-8")
    literature_studies = {f"literature/{path.stem}" for path in CONFIG_DIRECTORY.glob("literature/*.toml")}
    assert len(REPORTED_COLUMNS) == 30
    assert all(f"(../configs/{name}.toml)" in documentation for name in REPORTED_COLUMNS)
    assert literature_studies <= REPORTED_COLUMNS.keys()


R_STUDIES = {"literature/think_before_shrink", "literature/gerard_hoff", "literature/zou_hastie"}
REPLICATE_COUNTS = {
    "literature/cv_and_sure": 20,
    "literature/think_before_shrink": 80,
    "literature/minimum_sample_size": 200,
    "literature/ridge_benchmark": 20,
}
"""The studies whose standard errors require more than a few replicates."""


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[requires_r] if name in R_STUDIES else []) for name in REPORTED_COLUMNS]
)
def test_published_study_yields_finite_values_in_its_reported_columns(name, tmp_path):
    replicates = REPLICATE_COUNTS.get(name, 4)
    config_path = CONFIG_DIRECTORY / f"{name}.toml"
    keeps_replicates = "keep" in tomllib.loads(config_path.read_text(encoding="utf-8"))
    replicates_path = tmp_path / "replicates.parquet"
    rows = riskmc.run(
        config_path, threads=1, replicates=replicates, keep=str(replicates_path) if keeps_replicates else None
    ).to_pylist()

    expected_shape = (VECTOR_LENGTHS[name],) if name in VECTOR_LENGTHS else ()
    for column in REPORTED_COLUMNS[name]:
        applicable_rows = [row for row in rows if not (row["builtin"] and column in USER_DEFINED_COLUMNS)]
        values = np.array([[row[column], row[f"{column}_se"]] for row in applicable_rows], float)
        assert applicable_rows
        assert np.isfinite(values).all(), column
        assert values.shape[2:] == expected_shape
        if keeps_replicates:
            replicate_values = pq.read_table(replicates_path)[
                "loss_value" if column == "risk" else column
            ].to_numpy()
            assert replicate_values.size == replicates * len(rows)
            assert np.isfinite(replicate_values).all()
