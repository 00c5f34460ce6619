"""Estimators that a config defines by a formula."""

import pytest

from support.helpers import assert_risk_close, make_fixed_theta, run_one_row, run_rows

THETA = make_fixed_theta([0.5, -1, 2, 0, 3])
POISSON_THETA = make_fixed_theta([1e-6, 2, 2, 2, 2])
FORMULAS = {
    "ordinary": {"rule": "x"},
    "james_stein": {"phi": "k - 2"},
    "james_stein_plus": {"rule": "x * max(0, 1 - (k - 2) * sigma**2 / s2)"},
    "efron_morris": {"rule": "x - (k - 3) * (x - mean) / (s2 - k * mean**2)", "units": "sigma"},
    "efron_morris_plus": {"phi": "min(c, s2)", "c": "k-3", "toward": "mean"},
    "pretest": {"phi": "s2 * (s2 <= t)", "t": "chi2_quantile(0.95, k)"},
    "norm_matching": {"phi": "s2 * (1 - sqrt(max(0, 1 - k / s2)))"},
    "bayes": {"rule": "x / (1 + sigma**2)"},
    "soft_threshold": {"rule": "sign(x) * max(0, abs(x) - sqrt(2 * log(k)))", "units": "sigma"},
    "hard_threshold": {"rule": "x if abs(x) > t else 0", "t": "sqrt(2*log(k))", "units": "sigma"},
}


def assert_same_risk(row, expected):
    assert (row["risk"], row["risk_se"]) == pytest.approx((expected["risk"], expected["risk_se"]), rel=1e-7)


@pytest.mark.parametrize("name", FORMULAS)
def test_formula_matches_equivalent_builtin(name):
    builtin, formula = run_rows(theta=THETA, sigma=1.5, estimator=[name, FORMULAS[name]], method="full")
    assert_same_risk(formula, builtin)
    if "s2" not in FORMULAS[name].get("rule", ""):
        assert formula["exact_risk"] == pytest.approx(builtin["exact_risk"], rel=1e-9)


def test_formula_uses_importance_sampling_for_rare_counts():
    estimators = ["clevenson_zidek", {"phi": "4 * total / (total + 4)"}, {"rule": "x * total / (total + 4)"}]
    builtin, phi, rule = run_rows(model="poisson", theta=POISSON_THETA, estimator=estimators, method="full")
    assert_same_risk(phi, builtin)
    assert_same_risk(rule, builtin)
    assert phi["exact_risk"] == pytest.approx(3.465, abs=5e-4)
    separable = run_one_row(model="poisson", theta=POISSON_THETA, estimator={"rule": "x / 2"})
    assert separable["exact_risk"] == pytest.approx((5 + 8.000001) / 4, rel=1e-12)
    assert_risk_close(separable, separable["exact_risk"])
