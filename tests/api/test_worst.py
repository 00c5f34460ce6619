import numpy as np
import pytest

from riskmc.results.storage import read_table
from support.helpers import assert_risk_close, make_fixed_theta, make_spike_theta, run_one_row, run_rows


@pytest.fixture
def run_worst(cli, tmp_path):
    def run_search(settings_toml, theta_toml, *estimator_names):
        estimators_toml = "".join(f'[[estimator]]\nname = "{name}"\n' for name in estimator_names)
        config_text = f"replicates = 1e5\n{settings_toml}\n[theta]\n{theta_toml}\n{estimators_toml}"
        (tmp_path / "study.toml").write_text(config_text)
        result = cli("worst", "study.toml")
        return read_table(tmp_path / "results" / "study-worst.parquet").to_pylist(), result.stdout

    return run_search


def test_worst_finds_the_maximum_risk_of_the_pretest_estimator(run_worst):
    (pretest, james_stein), stdout = run_worst(
        'model = "normal"\nk = 5', 'shape = "spike"\nnorm = 0', "pretest", "james_stein"
    )
    risk_curve = run_rows(
        k=5, theta=make_spike_theta({"from": 0, "to": 8, "steps": 801}), estimator="pretest", method="exact"
    )
    assert pretest["exact_risk"] == pytest.approx(max(row["risk"] for row in risk_curve), rel=1e-3)
    assert pretest["theta_norm"] == pytest.approx(np.linalg.norm(pretest["worst_theta"]))
    assert (pretest["verdict"], james_stein["verdict"]) == ("worse", "better")
    assert [line.endswith("counterexample") for line in stdout.splitlines()[1:3]] == [True, False]
    assert "no proof of dominance" in stdout


def test_worst_finds_a_counterexample_for_clevenson_zidek_under_squared_loss(run_worst):
    settings_toml = 'model = "poisson"\nk = 10\nloss = ["squared", "normalized"]'
    (squared, normalized), _ = run_worst(settings_toml, 'shape = "constant"\nvalue = 1', "clevenson_zidek")
    assert squared["risk_ratio"] > 2.31  # The ratio at one mean of 9.1 and nine of 0.1.
    assert (squared["verdict"], normalized["verdict"]) == ("worse", "better")


def test_worst_finds_an_outlier_in_the_highest_variance_coordinate_for_eb_ml(run_worst):
    sigma = [1, 1, 1, 4, 1, 1, 1, 1]
    (row,), _ = run_worst(
        f'model = "normal"\n[sigma]\nvalues = {sigma}', 'shape = "constant"\nvalue = 0', "eb_ml"
    )
    assert row["verdict"] == "worse"
    assert abs(row["worst_theta"] - np.median(row["worst_theta"])).argmax() == 3
    independent_row = run_one_row(
        theta=make_fixed_theta(row["worst_theta"]), sigma=make_fixed_theta(sigma), estimator="eb_ml", seed=9
    )
    assert_risk_close(row, independent_row["risk"], independent_row["risk_se"])
