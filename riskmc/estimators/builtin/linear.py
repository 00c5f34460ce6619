"""The linear empirical Bayes rule m + A/(A + v)(x − m), for x ~ N(θ, v), θ ~ N(m, A) and v = σ².

These estimators differ in their estimate of the prior variance A. The centre m is the mean of x weighted by
1/(A + v), except in `sure_linear`. `solvers.linear` fits A and m. A *specialisation* replaces an estimator if
the data have covariates (m is then a regression, as in Fay and Herriot, 1979), the config fixes m, or all σ
are equal (the rule then has the James–Stein form).
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from riskmc.arrays import FloatArray
from riskmc.estimators.base import (
    Bounds,
    ConfiguredEstimator,
    Estimator,
    EstimatorOutput,
    Parameter,
    Tags,
    compute_ordinary_interval,
    extend_bounds,
)
from riskmc.estimators.forms.phi import add_equal_sigma_specialization
from riskmc.estimators.forms.vector import EstimatesAndFit, VectorEstimator
from riskmc.estimators.intervals.linear import compute_linear_interval
from riskmc.estimators.linear_priors import LinearPriors
from riskmc.estimators.solvers.linear.mean import fit_eb_moments, fit_likelihood, fit_sure_linear
from riskmc.estimators.solvers.linear.regression import fit_by_likelihood, fit_by_moments, fit_by_sure
from riskmc.estimators.solvers.linear.variance import bracket_prior_variance
from riskmc.models.base import Batch
from riskmc.models.covariates import build_intercept_regressor, extend_regressors

type RegressionFit = Callable[[FloatArray, FloatArray, FloatArray], tuple[float, FloatArray]]
"""A function of (x, σ, regressors) that returns A and the residuals x − m."""
type Phi = Callable[[float, float], float]
"""The function φ(S, k) of the estimate x̄ + (1 − φ/S)(x − x̄), where S = Σ(x − x̄)²/σ²."""

MAX_FIXED_MEAN = 1e60
LOG_SIGMA_OFFSET = 1e4
"""Added to log σ, so that `extend_regressors` drops it as collinear if all σ agree to about 9 digits."""


# The estimators. Each returns its estimates and the fitted (A, m).


def eb_moments(x: FloatArray, sigma: FloatArray) -> EstimatesAndFit:
    """Apply the linear rule with A = max(0, Σ(x − x̄)²/(k − 1) − Σv/k)."""
    return _apply_linear_rule(x, sigma, fit_eb_moments(x, sigma))


def eb_ml(x: FloatArray, sigma: FloatArray) -> EstimatesAndFit:
    """Apply the linear rule with the A that maximises the likelihood of x ~ N(m, A + v)."""
    return _apply_linear_rule(x, sigma, fit_likelihood(x, sigma, restricted=0.0, adjusted=0.0))


def eb_reml(x: FloatArray, sigma: FloatArray) -> EstimatesAndFit:
    """Apply the linear rule with the A that maximises the restricted likelihood, which integrates out m."""
    return _apply_linear_rule(x, sigma, fit_likelihood(x, sigma, restricted=1.0, adjusted=0.0))


def eb_adm(x: FloatArray, sigma: FloatArray) -> EstimatesAndFit:
    """Apply the linear rule with the A that maximises A times the restricted likelihood.

    This is adjustment for density maximisation (ADM). A is never 0, and is finite for k ≥ 4.
    """
    return _apply_linear_rule(x, sigma, fit_likelihood(x, sigma, restricted=1.0, adjusted=1.0))


def sure_linear(x: FloatArray, sigma: FloatArray) -> EstimatesAndFit:
    """Apply the linear rule with m = x̄ and the A that minimises Stein's unbiased risk estimate."""
    return _apply_linear_rule(x, sigma, fit_sure_linear(x, sigma))


def _apply_linear_rule(x: FloatArray, sigma: FloatArray, prior: tuple[float, float]) -> EstimatesAndFit:
    """Overwrite x with m + A/(A + v)(x − m), and return it with `prior`, which is (A, m)."""
    variance, mean = prior
    for i in range(x.size):
        x[i] = mean + variance / (variance + sigma[i] ** 2) * (x[i] - mean)
    return x, prior


# The regressors for m. Each function returns p orthonormal vectors, of shape (replicates or 1, p, k).


def _build_empty_regressors(batch: Batch) -> FloatArray:
    """Return a basis with p = 0, for a fixed mean."""
    return np.empty((1, 0, batch.x.shape[1]))


def _get_covariate_regressors(batch: Batch) -> FloatArray:
    """Return the basis of the intercept and the covariates."""
    return batch.regressors


def _build_trend_regressors(batch: Batch) -> FloatArray:
    """Return the basis of the intercept and log σ."""
    intercept = build_intercept_regressor(batch.x.shape[1])
    return extend_regressors(intercept, LOG_SIGMA_OFFSET + np.log(batch.sigma)[:, None])


def _build_trend_and_covariate_regressors(batch: Batch) -> FloatArray:
    """Return the basis of the intercept, the covariates and log σ."""
    return extend_regressors(batch.regressors, _build_trend_regressors(batch)[:, 1:])


# The specialisations and `eb_trend`. The only fitted value that they report is A.


def _make_likelihood_fit(restricted: float, adjusted: float) -> RegressionFit:
    """Bind the 0/1 flags of `fit_by_likelihood` in a closure, because numba cannot compile a `partial`."""

    def fit_regression(x: FloatArray, sigma: FloatArray, regressors: FloatArray) -> tuple[float, FloatArray]:
        return fit_by_likelihood(x, sigma, regressors, restricted, adjusted)

    return fit_regression


def _make_likelihood_phi(restricted: float, adjusted: float) -> Phi:
    """Return the φ of the linear rule with equal σ, for the 0/1 flags of `fit_by_likelihood`."""

    def compute_phi(s2: float, k: float) -> float:
        variance, _ = bracket_prior_variance(s2, k - restricted, 1.0, 1.0, adjusted)
        return s2 / (1.0 + variance)

    return compute_phi


def _make_regression_estimator(
    estimator: VectorEstimator, fit_regression: RegressionFit, get_regressors: Callable[[Batch], FloatArray]
) -> VectorEstimator:
    """Return a copy of `estimator` with a new function, in which m is a regression on `get_regressors`."""

    def shrink_toward_regression(x: FloatArray, sigma: FloatArray, regressors: FloatArray) -> EstimatesAndFit:
        variance, residuals = fit_regression(x, sigma, regressors)
        for i in range(x.size):
            x[i] -= sigma[i] ** 2 / (variance + sigma[i] ** 2) * residuals[i]
        return x, (variance,)

    specialization = replace(
        estimator, function=shrink_toward_regression, fitted_names=("A",), get_regressors=get_regressors
    )
    return specialization.with_tags(nanoseconds_per_coordinate=50)


def _make_fixed_mean_estimator(estimator: VectorEstimator, fit_regression: RegressionFit) -> VectorEstimator:
    """Return a copy of `estimator` in which m is the parameter `mean`."""

    def shrink_toward_fixed_mean(
        x: FloatArray, sigma: FloatArray, regressors: FloatArray, mean: float
    ) -> EstimatesAndFit:
        variance = fit_regression(x - mean, sigma, regressors)[0]
        estimates = _apply_linear_rule(x, sigma, (variance, mean))[0]
        return estimates, (variance,)

    specialization = replace(
        estimator,
        function=shrink_toward_fixed_mean,
        fitted_names=("A",),
        get_regressors=_build_empty_regressors,
        parameters={"mean": Parameter(low=-MAX_FIXED_MEAN, high=MAX_FIXED_MEAN)},
    )
    return specialization.with_tags(min_k=estimator.tags.min_k - 1)  # There is one parameter fewer to fit.


def _add_specializations(
    estimator: VectorEstimator, fit_regression: RegressionFit, phi: Phi
) -> VectorEstimator:
    """Add the specialisations for covariates, for a fixed mean and for equal σ.

    Args:
        estimator: A linear rule with a common, fitted mean.
        fit_regression: Its fit of A with covariates or a fixed mean.
        phi: Its form with equal σ.
    """
    covariate_estimator = _make_regression_estimator(estimator, fit_regression, _get_covariate_regressors)
    specializations = {
        "covariates": covariate_estimator.with_tags(uses_covariates=True),
        "mean": _make_fixed_mean_estimator(estimator, fit_regression),
    }
    return add_equal_sigma_specialization(replace(estimator, specializations=specializations), phi)


def _add_log_sigma_trend(estimator: VectorEstimator) -> VectorEstimator:
    """Return `eb_adm` with log σ as a covariate, for data in which θ is associated with σ."""
    trend_estimator = _make_regression_estimator(estimator, _fit_by_adm, _build_trend_regressors)
    trend_estimator = trend_estimator.with_tags(target_depends_on_sigma=True)
    specialization = replace(trend_estimator, get_regressors=_build_trend_and_covariate_regressors)
    specializations = {"covariates": specialization.with_tags(uses_covariates=True)}
    return add_equal_sigma_specialization(
        replace(trend_estimator, specializations=specializations), _compute_adm_phi
    )


_fit_by_ml = _make_likelihood_fit(restricted=0.0, adjusted=0.0)
_fit_by_reml = _make_likelihood_fit(restricted=1.0, adjusted=0.0)
_fit_by_adm = _make_likelihood_fit(restricted=1.0, adjusted=1.0)
_compute_ml_phi = _make_likelihood_phi(restricted=0.0, adjusted=0.0)
# With equal σ, moments and SURE give REML's A.
_compute_reml_phi = _make_likelihood_phi(restricted=1.0, adjusted=0.0)
_compute_adm_phi = _make_likelihood_phi(restricted=1.0, adjusted=1.0)

FORMULA = "m + A/(A + sigma^2) (X - m)"
FITTED_NAMES = ("A", "mean")

EB_ADM = _add_specializations(
    VectorEstimator(
        name="eb_adm",
        title="EB (ADM)",
        function=eb_adm,
        formula=f"{FORMULA}, A by adjusted likelihood",
        citation="Morris and Tang (2011)",
        fitted_names=FITTED_NAMES,
        interval=compute_linear_interval,
        priors=LinearPriors,
        tags=Tags(supports_unequal_variances=True, min_k=4),
    ),
    _fit_by_adm,
    _compute_adm_phi,
)


def compute_adm_interval(configured: ConfiguredEstimator, batch: Batch, output: EstimatorOutput) -> Bounds:
    """Compute the robust intervals of `eb_adm`, extended to contain the estimates of another linear rule.

    Args:
        configured: A linear estimator whose fitted A may be 0, which would give intervals of no width.
        batch: The data.
        output: Its estimates.
    """
    adm: Estimator = EB_ADM
    parameter_values = {}
    covariate_count = 0
    if "mean" in configured.parameter_values:
        adm = EB_ADM.specializations["mean"]
        parameter_values["mean"] = configured.parameter_values["mean"]
    elif configured.estimator.tags.uses_covariates:
        adm = EB_ADM.specializations["covariates"]
        covariate_count = batch.regressors.shape[1] - 1
    if batch.x.shape[1] < adm.tags.min_k + covariate_count:
        return compute_ordinary_interval(batch, output.estimate, configured.level)
    configured_adm = ConfiguredEstimator(adm, parameter_values=parameter_values, level=configured.level)
    bounds = compute_linear_interval(configured_adm, batch, configured_adm.estimate(batch))
    return extend_bounds(bounds, output.estimate)


ESTIMATORS = [
    _add_specializations(
        VectorEstimator(
            name="eb_moments",
            title="EB (moments)",
            function=eb_moments,
            formula=f"{FORMULA}, A by unweighted moments",
            citation="Hedges (1983); not the weighted form of DerSimonian and Laird",
            fitted_names=FITTED_NAMES,
            interval=compute_adm_interval,
            priors=LinearPriors,
            tags=Tags(supports_unequal_variances=True, min_k=2, is_redundant_with_equal_sigma=True),
        ),
        fit_by_moments,
        _compute_reml_phi,
    ),
    _add_specializations(
        VectorEstimator(
            name="eb_ml",
            title="EB (ML)",
            function=eb_ml,
            formula=f"{FORMULA}, A by maximum likelihood",
            citation="Efron and Morris (1975)",
            fitted_names=FITTED_NAMES,
            interval=compute_adm_interval,
            priors=LinearPriors,
            tags=Tags(supports_unequal_variances=True),
        ),
        _fit_by_ml,
        _compute_ml_phi,
    ),
    _add_specializations(
        VectorEstimator(
            name="eb_reml",
            title="EB (REML)",
            function=eb_reml,
            formula=f"{FORMULA}, A by restricted likelihood",
            citation="Patterson and Thompson (1971)",
            fitted_names=FITTED_NAMES,
            interval=compute_adm_interval,
            priors=LinearPriors,
            tags=Tags(supports_unequal_variances=True, min_k=2),
        ),
        _fit_by_reml,
        _compute_reml_phi,
    ),
    EB_ADM,
    _add_log_sigma_trend(
        VectorEstimator(
            name="eb_trend",
            title="EB (trend)",
            function=eb_adm,  # `_add_log_sigma_trend` replaces this function.
            formula="eb_adm, with m a line in log sigma",
            citation="after Chen's CLOSE",
            interval=compute_linear_interval,
            priors=LinearPriors,
            tags=Tags(supports_unequal_variances=True, min_k=5, is_redundant_with_equal_sigma=True),
        )
    ),
    _add_specializations(
        VectorEstimator(
            name="sure_linear",
            title="SURE linear",
            function=sure_linear,
            formula=f"{FORMULA}, m the plain mean, A with the least SURE",
            citation="Xie, Kou and Brown (2012), the grand-mean form",
            fitted_names=FITTED_NAMES,
            interval=compute_adm_interval,
            priors=LinearPriors,
            tags=Tags(supports_unequal_variances=True, min_k=2, is_redundant_with_equal_sigma=True),
        ),
        fit_by_sure,
        _compute_reml_phi,
    ),
]
