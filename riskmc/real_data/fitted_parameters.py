"""Computes `Fit.fitted`: an estimator's parameters, and the quantities that it estimated from the data.

The centre is the point that an estimator shrinks toward. This module recomputes it.
A φ estimator (`PhiEstimator`) multiplies every deviation from the centre by one factor, as James–Stein does.
The data are a batch of one replicate, so the index 0 selects an array of shape (k,).
"""

import numpy as np

from riskmc.arrays import FloatArray
from riskmc.estimators.base import ConfiguredEstimator, Estimator, EstimatorOutput
from riskmc.estimators.forms.phi import PhiEstimator
from riskmc.estimators.forms.rule import compute_weighted_total
from riskmc.estimators.forms.vector import VectorEstimator
from riskmc.estimators.solvers.linear.regression import fit_weighted_regressions
from riskmc.models.base import Batch
from riskmc.priors.prior import Prior, Units
from riskmc.real_data.covariate_encoding import CovariateEncoding
from riskmc.real_data.dataset import CompleteCases

FACTOR_DECIMAL_PLACES = 12
"""The precision of the reported shrinkage factor, which is recovered by a division with rounding error."""


def _get_predictors(estimator: Estimator, cases: CompleteCases) -> dict[str, FloatArray]:
    """Return the predictors of the estimator's regression by name, without the intercept."""
    predictors: dict[str, FloatArray] = {}
    if estimator.tags.uses_covariates:  # A column of ones is the intercept.
        predictors = {name: values for name, values in cases.design_columns.items() if (values != 1).any()}
    if isinstance(estimator, VectorEstimator) and estimator.get_regressors:
        # The regressors are an orthonormal basis of shape (p, k), with a zero row for each redundant term.
        # The only term that it may have in addition to the intercept and the covariates is log σ.
        regressor_count = estimator.get_regressors(cases.batch)[0].any(axis=1).sum()
        if regressor_count > len(predictors) + 1:
            predictors["log sigma"] = np.log(cases.batch.sigma[0])
    return predictors


def _recover_coefficients(estimator: Estimator, cases: CompleteCases, centre: FloatArray) -> dict[str, float]:
    """Return the intercept and slopes of the regression whose fitted values are `centre`."""
    predictors = _get_predictors(estimator, cases)
    design = np.reshape([*predictors.values()], (-1, centre.size)).T
    means = design.mean(axis=0)
    standard_deviations = design.std(axis=0)
    standardized_design = (design - means) / standard_deviations
    standardized_slopes = np.linalg.lstsq(standardized_design, centre - centre.mean(), rcond=None)[0]
    slopes = standardized_slopes / standard_deviations
    return {
        "intercept": centre.mean() - slopes @ means,
        **{f"[{name}]": slope for name, slope in zip(predictors, slopes, strict=True)},
    }


def _compute_phi_centre(estimator: Estimator, batch: Batch) -> FloatArray:
    """Return the centre of a φ estimator, of shape (k,): a regression, the weighted mean of x, or 0."""
    x: FloatArray = batch.ordinary_estimates[0]
    if estimator.tags.uses_covariates:
        prior_variances = np.zeros(1)  # So the weights are 1/σ².
        residuals, _ = fit_weighted_regressions(batch.x, batch.sigma, batch.regressors, prior_variances)
        return np.asarray(x - residuals[0])
    if estimator.tags.target == "mean":
        # The weights are ∝ 1/σ² and average 1. Summing relative to x[0] makes the mean of equal values exact.
        mean = x[0] + compute_weighted_total(batch.x - x[0], batch.sigma).item() / x.size
        return np.full(x.size, mean)
    return np.zeros(x.size)


def _summarize_phi_output(
    estimator: Estimator, cases: CompleteCases, output: EstimatorOutput
) -> dict[str, float]:
    """Return the centre and factor of a φ estimator, whose estimates are centre + factor × (x − centre)."""
    centre = _compute_phi_centre(estimator, cases.batch)
    residuals = cases.batch.ordinary_estimates[0] - centre
    farthest_index = abs(residuals).argmax()
    factor = 1.0
    if residuals[farthest_index] != 0:
        factor = (output.estimate[0, farthest_index] - centre[farthest_index]) / residuals[farthest_index]
    if estimator.tags.uses_covariates:
        fitted = _recover_coefficients(estimator, cases, centre)
    else:
        fitted = {"centre": centre[0]}
    fitted["factor"] = round(float(factor), FACTOR_DECIMAL_PLACES) + 0.0  # Adding 0 converts −0 to 0.
    return fitted


def _summarize_fitted_output(
    configured: ConfiguredEstimator, cases: CompleteCases, output: EstimatorOutput
) -> dict[str, float]:
    """Return `output.fitted` as scalars, with the coefficients of any regression that gives the centre."""
    batch = cases.batch
    estimator = configured.estimator
    fitted = {name: value.item() for name, value in output.fitted.items()}
    if batch.model.has_sigma and not estimator.works_in_data_units:  # It receives x/σ.
        fitted = {"threshold/sigma" if name == "threshold" else name: value for name, value in fitted.items()}
    has_fixed_mean = "mean" in configured.parameter_values
    if isinstance(estimator, VectorEstimator) and estimator.get_regressors and not has_fixed_mean:
        # Solve estimate = x − (x − centre) × v/(A + v) for the centre: v is σ², and A the prior variance.
        x = batch.x[0]
        variances = batch.sigma[0] ** 2
        centre = x - (x - output.estimate[0]) * (fitted["A"] + variances) / variances
        fitted |= _recover_coefficients(estimator, cases, centre)
    return fitted


def summarize_prior(
    prior: Prior, units: Units, cases: CompleteCases, encoding: CovariateEncoding
) -> dict[str, float]:
    """Return the mean and spread of the prior of `location_scale`, averaged over the units, and its slopes.

    Args:
        prior: The prior.
        units: The observations that it was fitted to.
        cases: The source of the covariates' names.
        encoding: The map from those covariates to the ones in `units`.
    """
    weights, locations, spreads = prior.components
    unit_priors = prior.apply(units)
    centres = unit_priors.centres
    multipliers = unit_priors.multipliers
    means = sum(
        weight * prior.family.invert_link(centres + multipliers * location)
        for weight, location in zip(weights, locations, strict=True)
    )
    variance = weights @ (spreads**2 + (locations - weights @ locations) ** 2)
    fitted = {
        "mean": np.mean(means),
        "spread": np.sqrt(variance * np.mean(multipliers**2)),
    }
    slopes = encoding.matrix @ prior.coefficients[1 : 1 + units.covariates.shape[1]]
    for (name, values), slope in zip(cases.design_columns.items(), slopes, strict=True):
        if np.ptp(values):
            fitted[f"[{name}]"] = slope
    return {name: float(value) for name, value in fitted.items()}


def compute_fitted_parameters(
    configured: ConfiguredEstimator, cases: CompleteCases, output: EstimatorOutput
) -> dict[str, float]:
    """Return the estimator's parameters and fitted quantities.

    Args:
        configured: The estimator that was applied.
        cases: The data that it was applied to.
        output: The result of applying it.

    Returns:
        The values by name. The key of a covariate's slope is the covariate's name in square brackets.
    """
    estimator = configured.estimator
    if estimator.tags.is_ordinary:
        return {}
    if isinstance(estimator, PhiEstimator):
        fitted = _summarize_phi_output(estimator, cases, output)
    else:
        fitted = _summarize_fitted_output(configured, cases, output)
    return {name: float(value) for name, value in {**configured.parameter_values, **fitted}.items()}
