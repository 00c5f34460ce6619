"""Fits the prior of `location_scale`: the centre, then the dependence of spread on size, then the shape."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from riskmc.arrays import FloatArray
from riskmc.models.covariates import NO_EFFECT_FORMS
from riskmc.priors.families import NORMAL, Family
from riskmc.priors.fitting.categories import add_category_prior
from riskmc.priors.fitting.regression import (
    build_slope_penalty,
    fit_regression,
    invert_information,
    take_scoring_step,
)
from riskmc.priors.fitting.sample import Sample, build_sample
from riskmc.priors.fitting.shape import Shape, ShapeFitter, ShapeName, compute_centre_scores
from riskmc.priors.fitting.trend import (
    SizeMeasure,
    TrendFit,
    fit_trend,
    retest_curve,
    select_size_measure,
    select_trend,
)
from riskmc.priors.posterior import make_blocks
from riskmc.priors.prior import (
    Components,
    Prior,
    Units,
    build_design,
    build_single_component,
    join_components,
    merge_duplicate_components,
)
from riskmc.priors.size import CONSTANT_VARIANCE, SizeTrend
from riskmc.threads import map_in_threads

type SizeUsage = Literal["none", "tested", "trusted"]
"""With "tested", a trend on σ must hold for every measure of size. "trusted" states that σ is independent of
the noise, as the size of a count always is."""

MIN_SINGLE_UNIT_COUNT = 4
"""The number of units, in excess of the slopes, for which the posterior of a prior's variance is proper."""
MIN_UNIT_COUNT = 20
"""The number of units, in excess of the covariates, from which a shape or a trend is fitted."""

EXPONENT_STEP = 0.5
MAX_EXPONENT = 2
EXPONENT_PENALTY = 2
"""The gain in log likelihood that a non-zero scale exponent requires."""
COUNT_EXPONENT_PENALTY = 4.5
"""The same for counts. A very wide gamma prior is concentrated near 0, so it also fits a chance deficit of
events in the small units."""

SHAPE_PENALTIES: Mapping[ShapeName, float] = {"single": 0, "unimodal": 1, "general": 3}
"""The negative log prior probability of each shape, up to a constant."""
SKEWNESS_PENALTY_PER_UNIT = 0.02
"""An additional penalty on the general shape if σ may be computed from x, which skews the residuals."""
MIN_SHAPE_ODDS = 0.01
"""The odds that are subtracted from each shape's, relative to the best, so that improbable ones drop out."""
MIN_REPORTED_ODDS = 0.3
"""The odds of the single shape, relative to the best, above which the fit is described as single."""
MIN_COMPONENT_COUNT = 0.05
"""The expected number of units below which a component of the grid is dropped."""

VARIANCE_INFLATION = 3
"""The c in the factor 1 + c/k on posterior variances, for the trends that k units fail to detect."""
SUSPECT_NOISE_ERROR = 0.15
"""`Prior.noise_error` if σ may be computed from x. The exact limits of 15 events overstate σ² by 16%."""
UNEQUAL_NOISE_ERROR = 0.05
"""The same for any other unequal σ under the single shape, whose variance is that of x less the mean σ²."""
SCORING_STEP_COUNT = 2
RANDOM_EFFECT_ROUND_COUNT = 2
"""The number of times that the centre and the shape are refitted in turn, with random effects."""


class PriorFit(NamedTuple):
    """A fitted prior, with the decisions that led to it."""

    prior: Prior
    shape_name: ShapeName
    """The single shape, unless another is clearly more probable."""
    is_trend_declined: bool


def _build_initial_prior(sample: Sample, trend_fit: TrendFit) -> Prior:
    """Return a prior that has the regression's centre, and no shape yet."""
    regression = trend_fit.regression
    return Prior(
        family=sample.family,
        components=build_single_component(1),
        coefficients=regression.coefficients,
        covariance=regression.inverse_information,
        trend=trend_fit.trend,
        residual_variance=regression.prior_variance,
        reweights_outliers=True,
    )


def _replace_exponent(prior: Prior, exponent: float) -> Prior:
    return replace(prior, trend=replace(prior.trend, scale_exponent=exponent))


def _select_exponent(sample: Sample, prior: Prior) -> tuple[Prior, Shape]:
    """Maximise the unimodal shape's score over the scale exponent, and return that prior and shape."""
    shapes = {0.0: ShapeFitter(sample, prior).fit_unimodal()}

    def get_score(exponent: float) -> float:
        if exponent not in shapes:
            shapes[exponent] = ShapeFitter(sample, _replace_exponent(prior, exponent)).fit_unimodal()
        return shapes[exponent].score

    best = 0.0
    if np.ptp(prior.trend.limits):
        while best < MAX_EXPONENT and get_score(best + EXPONENT_STEP) > get_score(best):
            best += EXPONENT_STEP
    penalty = EXPONENT_PENALTY if sample.family is NORMAL else COUNT_EXPONENT_PENALTY
    if get_score(best) < get_score(0) + penalty:
        return prior, shapes[0]
    neighbours = [best - EXPONENT_STEP / 2, best, min(best + EXPONENT_STEP / 2, MAX_EXPONENT)]
    best = max(neighbours, key=get_score)
    return _replace_exponent(prior, best), shapes[best]


def _average_shapes(sample: Sample, prior: Prior, unimodal: Shape) -> tuple[Prior, ShapeName]:
    """Fit the other two shapes, and weight all three by their approximate posterior probabilities."""
    fitter = ShapeFitter(sample, prior)
    general = fitter.fit_general(unimodal.components.locations[0])
    if prior.trend.variance_function is not CONSTANT_VARIANCE:
        general = general._replace(score=general.score - SKEWNESS_PENALTY_PER_UNIT * sample.unit_count)
    weights, locations, spreads = general.components
    is_kept = (weights * sample.unit_count > MIN_COMPONENT_COUNT) | (
        np.arange(weights.size) < fitter.spreads.size
    )
    general = general._replace(components=Components(weights[is_kept], locations[is_kept], spreads[is_kept]))

    shapes = [fitter.fit_single(prior.coefficients.size), unimodal, general]
    scores = np.array([shape.score - SHAPE_PENALTIES[shape.name] for shape in shapes])
    all_odds = np.exp(scores - scores.max()) - MIN_SHAPE_ODDS
    mixture = join_components(
        [
            shape.components._replace(weights=odds * shape.components.weights)
            for shape, odds in zip(shapes, all_odds, strict=True)
            if odds > 0
        ]
    )
    mixture = merge_duplicate_components(mixture._replace(weights=mixture.weights / mixture.weights.sum()))
    is_single = all_odds[0] > MIN_REPORTED_ODDS
    return replace(prior, components=mixture), "single" if is_single else shapes[scores.argmax()].name


def _compute_scores(sample: Sample, prior: Prior) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the design matrix, and each unit's weighted score and information for its centre."""
    unit_priors = prior.apply(sample.units)

    def score_block(block: slice) -> FloatArray:
        return np.array(compute_centre_scores(unit_priors.select(block), prior.components))

    blocks = make_blocks(sample.multiplicities.size, prior.components.weights.size)
    scores, information = np.concatenate(map_in_threads(score_block, blocks), axis=1) * sample.multiplicities
    return unit_priors.design, scores, information


def _update_coefficients(sample: Sample, prior: Prior) -> Prior:
    """Take a scoring step under the prior's mixture, which is more efficient than least squares."""
    design, scores, information = _compute_scores(sample, prior)
    penalty = build_slope_penalty(sample, prior.coefficients.size)
    step = take_scoring_step(prior.family, design, penalty, prior.coefficients, scores, information)
    return replace(prior, coefficients=step.coefficients)


def _refit_centre(sample: Sample, prior: Prior) -> Prior:
    """Update the coefficients under the prior's mixture and, with random effects, their errors too.

    Outliers inflate the regression's covariance and residual variance. Leave-one-out residuals would then
    attribute too much of their spread to the errors of the centres, and so suggest too narrow a shape.
    """
    for _ in range(SCORING_STEP_COUNT):
        prior = _update_coefficients(sample, prior)
    if not sample.has_random_effects:
        return prior
    design, _, information = _compute_scores(sample, prior)
    covariance = invert_information(design, information, build_slope_penalty(sample, prior.coefficients.size))
    unit_priors = prior.apply(sample.units)
    noise = prior.family.linearize(unit_priors.x, unit_priors.scale, unit_priors.centres).variances
    residual_variance = sample.compute_quantile(sample.multiplicities / information - noise, 0.5)
    return replace(prior, covariance=covariance, residual_variance=max(float(residual_variance), 0))


def _add_uncertainty(sample: Sample, prior: Prior, units: Units) -> Prior:
    """Set the coefficients' covariance and the variance factor from `sample`, and the size of all `units`."""
    design, _, information = _compute_scores(sample, prior)
    covariance = invert_information(design, information, build_slope_penalty(sample, prior.coefficients.size))
    return replace(
        prior,
        covariance=covariance,
        variance_factor=1 + VARIANCE_INFLATION / sample.unit_count,
        total_size=0 if prior.family is NORMAL else float(units.scale.sum()),
    )


def fit_single_prior(sample: Sample, trend: SizeTrend, fixed_centre: float | None = None) -> Prior:
    """Fit a normal, gamma or beta prior, averaged over the posterior of its variance.

    Args:
        sample: All the units, which are at least MIN_SINGLE_UNIT_COUNT more than the slopes.
        trend: The basis of size that the centre is regressed on.
        fixed_centre: The centre, or None to fit it.
    """
    family = sample.family
    units = sample.units
    if fixed_centre is not None:
        prior = Prior(
            family=family, components=build_single_component(1), coefficients=np.array([fixed_centre])
        )
        return replace(prior, components=ShapeFitter(sample.thin(), prior).fit_single(0).components)
    design = build_design(units, trend, trend.measure_sizes(units.x, family.compute_log_sigma(units.scale)))
    trend_fit = TrendFit(trend, design, fit_regression(sample, design))
    prior = _build_initial_prior(sample, trend_fit)
    shape = ShapeFitter(sample.thin(trend_fit.centres), prior).fit_single(prior.coefficients.size)
    return _add_uncertainty(sample, replace(prior, components=shape.components), units)


def _select_centre(sample: Sample, size_usage: SizeUsage) -> tuple[TrendFit, SizeMeasure]:
    """Select the measure of size, and fit the centre with any trend on it."""
    measure = SizeMeasure()
    if size_usage == "none" or not np.ptp(sample.units.scale):
        return fit_trend(sample, CONSTANT_VARIANCE, 0)._replace(trend=SizeTrend()), measure
    is_tested = size_usage == "tested" and sample.family is NORMAL
    if is_tested:
        measure = select_size_measure(sample)
    if not measure.is_trend_declined:
        trend_fit = select_trend(sample, measure.variance_function)
        if is_tested and trend_fit.is_curved:
            measure = retest_curve(sample, trend_fit) or measure
    if measure.is_trend_declined:
        trend_fit = fit_trend(sample, measure.variance_function, 0)
    return trend_fit, measure


def fit_prior(
    family: Family, units: Units, size_usage: SizeUsage, effect_forms: FloatArray = NO_EFFECT_FORMS
) -> PriorFit:
    """Fit a prior. Below MIN_UNIT_COUNT it has the single shape, and no dependence on size.

    Args:
        family: The likelihood.
        units: The observations, of at least MIN_SINGLE_UNIT_COUNT more units than there are covariates.
        size_usage: The conditions under which the prior may depend on size.
        effect_forms: The `Batch.effect_forms` of the categories that have random effects.
    """
    sample = add_category_prior(build_sample(family, units), effect_forms)
    covariate_count = units.covariates.shape[1]
    if units.x.size - covariate_count < MIN_UNIT_COUNT:
        return PriorFit(fit_single_prior(sample, SizeTrend()), "single", is_trend_declined=False)
    if not covariate_count:  # A sample could omit a whole category.
        sample = sample.thin()
    trend_fit, measure = _select_centre(sample, size_usage)
    prior = _build_initial_prior(sample, trend_fit)

    shape_sample = sample.thin(trend_fit.centres)
    prior, unimodal = _select_exponent(shape_sample, prior)
    prior, shape_name = _average_shapes(shape_sample, prior, unimodal)
    if covariate_count and shape_name != "single":
        for _ in range(RANDOM_EFFECT_ROUND_COUNT if sample.has_random_effects else 1):
            prior = _refit_centre(sample, prior)
            unimodal = ShapeFitter(shape_sample, prior).fit_unimodal()
            prior, shape_name = _average_shapes(shape_sample, prior, unimodal)
    if measure.is_sigma_suspect:
        prior = prior.with_noise_error(SUSPECT_NOISE_ERROR, units)
    elif family is NORMAL and shape_name == "single" and np.ptp(prior.trend.limits):
        prior = prior.with_noise_error(UNEQUAL_NOISE_ERROR, units)
    return PriorFit(_add_uncertainty(sample, prior, units), shape_name, measure.is_trend_declined)
