"""The estimator that `auto` applies, given the model and the numbers of rows and covariates."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from real_data_samples import SCHOOL_EFFECTS, SCHOOL_ESTIMATES, SCHOOL_STANDARD_ERRORS

import riskmc
from support.prior_samples import draw_linked_sample


@pytest.mark.parametrize(
    ("model", "k", "covariate_count", "expected"),
    [
        ("normal", 3, 0, "ordinary"),
        ("normal", 19, 0, "eb_adm"),
        ("normal", 20, 0, "location_scale"),
        ("normal", 21, 2, "eb_adm"),
        ("normal", 22, 2, "location_scale"),
        ("poisson", 19, 0, "gamma_eb"),
        ("poisson", 20, 0, "location_scale"),
        ("poisson", 5, 1, "location_scale"),
        ("binomial", 19, 0, "beta_eb"),
        ("binomial", 20, 0, "location_scale"),
        ("binomial", 6, 2, "location_scale"),
    ],
)
def test_auto_applies_and_reports_the_estimator_for_the_row_count(model, k, covariate_count, expected):
    rng = np.random.default_rng(1)
    data = draw_linked_sample(rng, model, rng.normal(size=k)).data
    if covariate_count:
        data["covariates"] = rng.normal(size=(k, covariate_count))
    for level in (None, 0.95):
        fit = riskmc.fit(**data, level=level)
        assert fit.estimator == expected
        assert fit.reason.startswith(f"auto chose {expected}")
        assert_array_equal(fit.estimate, riskmc.shrink(**data, estimator=expected))


@pytest.mark.parametrize("level", [None, 0.95])
def test_auto_applies_efron_morris_to_few_rows_with_equal_variances(level):
    assert riskmc.fit(SCHOOL_EFFECTS, 5, level=level).estimator == "efron_morris_plus"
    assert_array_equal(riskmc.fit([1, 2], 1, level=level).estimate, [1, 2])


@pytest.mark.parametrize("model", ["poisson", "binomial"])
def test_auto_rejects_counts_with_too_few_rows_for_their_covariates(model):
    data = draw_linked_sample(np.random.default_rng(1), model, np.zeros(4)).data
    with pytest.raises(riskmc.RiskmcError, match="requires k >= 5"):
        riskmc.shrink(**data, covariates=np.arange(4.0))


def test_auto_counts_frequency_weights_and_omits_missing_rows():
    x = np.arange(10.0)
    assert riskmc.fit(x, 1, weights=np.full(10, 2)).estimator == "location_scale"
    assert riskmc.fit(np.r_[x, np.full(10, np.nan)], 1).estimator == "efron_morris_plus"


def test_auto_keeps_the_eight_schools_estimates_with_a_posterior():
    fit = riskmc.fit(SCHOOL_EFFECTS, SCHOOL_STANDARD_ERRORS)
    assert_allclose(fit.estimate, SCHOOL_ESTIMATES, atol=0.005)
    assert fit.prob_top(1 / 8).argmax() == 0
    assert (fit.sd < SCHOOL_STANDARD_ERRORS).all()


def test_auto_on_large_data_is_nearly_linear_unless_there_are_outliers():
    x = np.random.default_rng(2).normal(size=30_000) * 1.5
    linear_estimates = x.mean() + (x - x.mean()) * (1 - 29_997 / (30_000 * x.var()))
    # This is the standard error of the linear rule's shrinkage factor.
    shrinkage_error = np.sqrt(2 / 30_000) / x.var()
    assert np.std(riskmc.shrink(x, 1) - linear_estimates) < shrinkage_error * x.std()
    assert riskmc.shrink(x / 1.5 + 12 * (np.arange(30_000) < 3), 1)[:3].min() > 8


@pytest.mark.parametrize(
    "data",
    [
        {"x": [2.0], "sigma": 1},
        {"x": [2.0, 5, 3], "sigma": 1},
        {"x": [2], "exposure": [5]},
        {"x": [2], "trials": [5]},
    ],
)
def test_auto_reports_ordinary_if_the_default_estimator_would_not_shrink(data):
    assert riskmc.fit(**data).estimator == "ordinary"
