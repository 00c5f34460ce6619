"""Exact risks compared with SciPy's quadrature, and their invalidation when the simulation disagrees."""

from itertools import pairwise

import numpy as np
import pytest
from scipy import integrate, stats

from support.helpers import assert_risk_close, make_fixed_theta, run_one_row, run_rows


def integrate_window_risk(centre, half_width):
    """Return the risk at θ = 0 of the rule that is 0 within `half_width` of `centre`, and x elsewhere."""
    saved_loss, _ = integrate.quad(
        lambda x: x * x * stats.norm.pdf(x), centre - half_width, centre + half_width
    )
    return 1 - saved_loss


def integrate_bayes_excess(shrinkage_factor, breakpoint_s2, dimension, prior_sd):
    """Return the Bayes excess of the estimator φ(‖X‖²)·X under the prior N(0, prior_sd²).

    The posterior mean is bX, so the excess is E[((φ − b)² − (1 − b)²)·‖X‖²], where ‖X‖ is a scaled χ.

    Args:
        shrinkage_factor: The function φ.
        breakpoint_s2: The value of ‖X‖² at which φ is not smooth.
        dimension: The number of coordinates of X.
        prior_sd: The standard deviation of the prior.
    """
    marginal_variance = 1 + prior_sd * prior_sd
    marginal_sd = marginal_variance**0.5
    b = 1 - 1 / marginal_variance

    def compute_weighted_excess(norm):
        coefficient = (shrinkage_factor(norm * norm) - b) ** 2 - (1 - b) ** 2
        return coefficient * norm * norm * stats.chi.pdf(norm, dimension, scale=marginal_sd)

    edges = np.union1d([0, breakpoint_s2**0.5], np.geomspace(1, 12 * marginal_sd, 12))
    return sum(
        integrate.quad(compute_weighted_excess, *bounds, epsabs=1e-15)[0] for bounds in pairwise(edges)
    )


@pytest.mark.parametrize("half_width", [0.02, 1e-4])
def test_exact_risk_includes_a_narrow_window(half_width):
    rule = f"0 if abs(x - 2.27) < {half_width} else x"
    row = run_one_row(theta=make_fixed_theta([0]), estimator={"rule": rule})
    assert row["exact_risk"] == pytest.approx(integrate_window_risk(2.27, half_width), rel=1e-9)
    assert row["verdict"] == "better"


@pytest.mark.parametrize(("outside_expression", "squared_bias"), [("x", 0), ("x + 1e-3", 1e-6)])
def test_exact_risk_is_discarded_if_quadrature_missed_a_window(outside_expression, squared_bias, caplog):
    rule = f"0 if abs(10 * x - 22.7) < 0.1 else {outside_expression}"
    row = run_one_row(theta=make_fixed_theta([0]), estimator={"rule": rule}, replicates=10**6)
    assert (row["exact_risk"], row["verdict"]) == (None, "better")
    assert "Discarded the exact risk" in caplog.text
    assert_risk_close(row, integrate_window_risk(2.27, 0.01) + squared_bias)


@pytest.mark.parametrize("sd", [1e-3, 1, 30, 1000, 1e5])
@pytest.mark.parametrize("k", [1, 2, 5])
def test_exact_excess_matches_quadrature_under_a_normal_prior_of_any_scale(k, sd):
    estimators = ["pretest", "james_stein_plus", "norm_matching", {"name": "hard_threshold", "threshold": 3}]
    rows = run_rows(k=k, theta={"shape": "normal", "sd": sd}, estimator=estimators, method="exact")

    critical_value = stats.chi2.ppf(0.95, k)
    c = max(0, k - 2)
    expected = [
        integrate_bayes_excess(lambda s2: s2 > critical_value, critical_value, dimension=k, prior_sd=sd),
        integrate_bayes_excess(lambda s2: max(0, 1 - c / s2), c, dimension=k, prior_sd=sd),
        integrate_bayes_excess(lambda s2: max(0, 1 - k / s2) ** 0.5, k, dimension=k, prior_sd=sd),
        k * integrate_bayes_excess(lambda s2: s2 > 9, 9, dimension=1, prior_sd=sd),
    ]
    assert [row["exact_excess"] for row in rows] == pytest.approx(expected, rel=1e-6, abs=1e-12)
