"""The risk estimates, output and errors of `compare`."""

from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose
from real_data_samples import SIGMA, SPARSE_RNG, SPARSE_X

import riskmc
from support.calibration import compare_accuracy
from support.helpers import MAX_STANDARD_ERRORS

ROW_PERMUTATION = SPARSE_RNG.permutation(200)
SUCCESS_COUNTS = SPARSE_RNG.binomial(30, np.r_[[0.3] * 60, SPARSE_RNG.random(60)])


def halve(x):
    return x / 2


@pytest.mark.parametrize(
    ("noise", "expected_training_data"),
    [
        ({"sigma": 1}, "data with 10% more variance than yours"),
        ({"model": "poisson"}, "data with 10% more variance than yours"),
        (
            {"trials": 30},
            "a subset of each unit's trials: about 9% (at least 1 trial) were held out for scoring",
        ),
    ],
)
def test_compare_describes_the_training_data(noise, expected_training_data):
    table = riskmc.compare(SUCCESS_COUNTS, estimators="ordinary", **noise)
    assert table.schema.metadata[b"noise"].decode() == (
        "Squared error relative to that of the raw values, on 120 units. "
        f"Estimators were fitted to {expected_training_data}."
    )


def test_compare_gives_the_exact_unbiased_risk_estimate_of_a_linear_rule():
    """At the variance 1.1v, x/2 has the risk (θ² + 1.1v)/4, and x² − v is unbiased for θ²."""
    rows = riskmc.compare(SPARSE_X, SIGMA, [halve, "ordinary"]).to_pylist()
    risk_ratios = {row["estimator"]: row["risk_ratio"] for row in rows}
    expected = (SPARSE_X @ SPARSE_X + 0.1 * SIGMA @ SIGMA) / (4.4 * SIGMA @ SIGMA)
    assert risk_ratios["halve"] == pytest.approx(expected)


@pytest.mark.slow
@pytest.mark.parametrize("model", ["normal", "poisson", "binomial"])
def test_compare_is_unbiased_and_its_intervals_cover(model, monkeypatch):
    monkeypatch.setitem(
        compare_accuracy.ESTIMATORS_BY_MODEL, model, compare_accuracy.ESTIMATORS_BY_MODEL[model][:1]
    )
    scores, _, coverage = compare_accuracy.measure_accuracy(model, 30, "smooth", True, 300)
    assert abs(scores).max() < MAX_STANDARD_ERRORS
    assert coverage.min() > 0.9


def test_compare_depends_only_on_the_data_and_the_seed():
    names = ["npmle", "eb_adm"]
    table = riskmc.compare(SPARSE_X, SIGMA, names)
    assert table.equals(riskmc.compare(SPARSE_X, SIGMA, names))
    assert not table.equals(riskmc.compare(SPARSE_X, SIGMA, names, seed=2))
    rescaled_table = riskmc.compare(1e3 * SPARSE_X[ROW_PERMUTATION], 1e3 * SIGMA[ROW_PERMUTATION], names)
    assert_allclose(rescaled_table["risk_ratio"], table["risk_ratio"], rtol=1e-6)
    assert table["estimator"].to_pylist() == ["npmle", "eb_adm", "ordinary"]
    assert table.schema.metadata[b"conclusion"].startswith(b"npmle is clearly the best")


def test_compare_command_ranks_each_group_separately(cli):
    Path("mine.py").write_text("def pooled(x, trials):\n    return 0 * x + x.sum() / trials.sum()\n")
    lines = [f"{count},30,{'ab'[index // 60]}\n" for index, count in enumerate(SUCCESS_COUNTS)]
    Path("data.csv").write_text("z,n,group\n" + "".join(lines))
    command = "compare data.csv --value z --trials n --by group -e mine.py:pooled -o out.parquet"
    assert "group=b: Squared error" in cli(*command.split()).stdout
    rows = pq.read_table("out.parquet").to_pylist()
    expected_labels = {"mine.py:pooled", "beta_eb", "location_scale", "npmle", "ordinary"}
    assert {row["estimator"] for row in rows} == expected_labels
    worst_by_group = [(row["group"], row["estimator"]) for row in rows[4::5]]
    assert worst_by_group == [("a", "ordinary"), ("b", "mine.py:pooled")]


@pytest.mark.parametrize(
    ("x", "arguments", "message"),
    [
        ([1, 2, 3], {"sigma": 1}, "requires at least 5 observations; got 3"),
        ([0] * 9, {"model": "poisson"}, "sampling variance is 0"),
        ([0, 1] * 9, {"trials": 1}, "sampling variance is 0"),
        ([1] * 9, {"trials": [1] * 6 + [4] * 3}, "5 observations that can be split.*got 3"),
        (range(9), {"sigma": 1, "independent_se": "no"}, "expected true or false"),
        (range(9), {"sigma": 1, "estimators": [{"rule": "log(x)"}, "ordinary"]}, "on a split of the data"),
    ],
)
def test_compare_rejects_insufficient_data_and_failing_estimators(x, arguments, message):
    with pytest.raises(riskmc.RiskmcError, match=message):
        riskmc.compare(x, **arguments)
