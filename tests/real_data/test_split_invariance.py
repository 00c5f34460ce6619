"""`compare` on users' rules that contain a fixed mean or threshold."""

import numpy as np
import pytest

import riskmc
from support.helpers import MAX_STANDARD_ERRORS


def assert_risk_ratio(row, expected):
    tolerance = MAX_STANDARD_ERRORS * row["risk_ratio_se"]
    assert abs(row["risk_ratio"] - expected) < tolerance < 0.3


@pytest.mark.parametrize("units", [{"units": "data"}, {}])
def test_compare_preserves_the_fixed_mean_of_a_rule(units):
    """All means are 100, so halving the distance leaves a quarter of the risk."""
    x = np.random.default_rng(1).normal(100, 1, 2000)
    rule = {"rule": "100 + 0.5*(x-100)", "label": "fixed_mean"}
    row = riskmc.compare(x, 1, ["ordinary", rule | units]).to_pylist()[0]
    assert row["estimator"] == "fixed_mean"
    assert_risk_ratio(row, 0.25)


@pytest.mark.parametrize("exposure", [1, 1e4])
def test_compare_preserves_the_fixed_rate_of_a_rule(exposure):
    """The split has 1/1.1 of the exposure, so the rule retains the fraction 1/2.1 of its error."""
    x = np.random.default_rng(1).poisson(5000, 2000)
    rule = {"rule": "(x + 5000)/(exposure + e)", "e": exposure}
    row = riskmc.compare(x, exposure=exposure, estimators=["ordinary", rule]).to_pylist()[0]
    assert_risk_ratio(row, 2.1**-2)


@pytest.mark.parametrize("arguments", [{"model": "poisson"}, {"exposure": 1}])
def test_compare_rejects_poisson_rule_that_is_not_scale_equivariant(arguments):
    x = np.random.default_rng(1).poisson(50, 2000)
    for rule in ("(x + 50)/2", "(x + 30)/2", "x if x > 34 else 0", "50 if abs(mean - 50) < 1 else x"):
        with pytest.raises(riskmc.RiskmcError, match=r"fewer counts .* does not receive `exposure`"):
            riskmc.compare(x, estimators=["ordinary", {"rule": rule}], **arguments)
    row = riskmc.compare(x, estimators=["ordinary", {"rule": "(x + mean)/2"}], **arguments).to_pylist()[0]
    assert_risk_ratio(row, 0.25)


def test_compare_rejects_fixed_threshold_unless_the_rule_receives_sigma():
    x = np.random.default_rng(4).normal(size=5000)
    for rule, units, offset in (("0 if s2 < 1.05 * k else x", "data", 0), ("x/2 + 50", "sigma", 100)):
        with pytest.raises(riskmc.RiskmcError, match=r"more variance .* does not receive `sigma`"):
            riskmc.compare(x + offset, 1, ["ordinary", {"rule": rule, "units": units}])
    row = riskmc.compare(x, 1, ["ordinary", {"rule": "0 if s2 < 1.05 * k * sigma**2 else x"}]).to_pylist()[0]
    assert_risk_ratio(row, 0)


@pytest.mark.parametrize(("shape", "rule"), [(10, "0.5 * x + 5"), (4, "0.5 * x + 2")])
@pytest.mark.parametrize("k", [2000, 50_000])
def test_exact_bayes_rule_for_counts_ties_with_gamma_eb(shape, rule, k):
    """Under a Gamma(shape, 1) prior, the posterior mean is (x + shape)/2."""
    rng = np.random.default_rng(47)
    for _ in range(5):
        x = rng.poisson(rng.gamma(shape, 1, k))
        table = riskmc.compare(x, estimators=["gamma_eb", {"rule": rule}], model="poisson")
        behind = [row["estimator"] for row in table.to_pylist() if row["clearly_behind"]]
        assert behind == ["ordinary"]


def test_poor_rule_for_counts_is_clearly_behind_despite_its_bias_allowance():
    rng = np.random.default_rng(47)
    x = rng.poisson(rng.gamma(10, 1, 2000))
    table = riskmc.compare(x, estimators=["gamma_eb", {"rule": "0.8 * x + 2"}], model="poisson")
    assert table["clearly_behind"].to_pylist() == [False, True, True]


def test_compare_reports_the_bias_allowance():
    rng = np.random.default_rng(47)
    x = rng.poisson(rng.gamma(10, 1, 2000))
    table = riskmc.compare(x, estimators=["gamma_eb", {"rule": "0.5 * x + 5"}], model="poisson")
    assert b"0.5 * x + 5 does not receive `exposure`" in table.schema.metadata[b"conclusion"]
