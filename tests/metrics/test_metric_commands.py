"""`check`, `show` and `plot` accept metric columns, and `worst` rejects metrics."""

import numpy as np
import pytest

import riskmc
from riskmc.results.regression_check import compare_tables
from support.study_functions import FULL_STUDY


@pytest.mark.slow
def test_check_accepts_other_seeds_and_detects_a_changed_metric():
    baseline = riskmc.run(FULL_STUDY)
    assert compare_tables(riskmc.run(FULL_STUDY), baseline).same_draw_count == 24
    for seed in (1, 2, 3):
        assert compare_tables(riskmc.run(FULL_STUDY, seed=seed), baseline).changes == []

    def compute_max_error(estimate, theta):
        """Return the baseline's metric of the same name, plus 0.2."""
        return np.max(estimate - theta) + 0.2

    for seed in (1, 2):
        shifted = riskmc.run(FULL_STUDY, seed=seed, metric=["mse", "coverage", "bias", compute_max_error])
        changes = compare_tables(shifted, baseline).changes
        assert [change.column for change in changes] == ["compute_max_error"] * 24
    without_bias = riskmc.run(FULL_STUDY, seed=2, metric=["mse", "coverage", compute_max_error])
    assert len(compare_tables(without_bias, baseline).changes) == 24


def test_show_and_plot_accept_metric_columns(cli):
    row = riskmc.run(FULL_STUDY, "table.parquet").to_pylist()[0]
    csv_text = cli(
        "show", "table.parquet", "--value", "compute_max_error,bias", "--se", "-f", "csv", "--columns", ""
    ).stdout
    assert repr(row["compute_max_error"]) in csv_text
    assert repr(row["compute_max_error_se"]) in csv_text
    assert "0.9" in cli("show", "table.parquet", "--value", "coverage,bias", "--se").stdout
    for column in ("coverage", "excess", "risk_ratio", "bias"):
        assert cli("plot", "table.parquet", "--value", column, "--dpi", 30).exit_code == 0


def test_worst_rejects_a_config_with_a_metric(cli, tmp_path):
    (tmp_path / "study.toml").write_text(
        'model="normal"\nestimator="ordinary"\nmetric="bias"\ntheta={values=[1]}'
    )
    assert "takes no data function" in cli("worst", "study.toml").stderr
