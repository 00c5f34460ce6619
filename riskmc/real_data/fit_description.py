"""The sentences that say what `auto` selected, what `location_scale` fitted, and what is not shrunk."""

import numpy as np

from riskmc.arrays import IntArray
from riskmc.errors import truncate_text
from riskmc.estimators.base import ConfiguredEstimator, EstimatorOutput
from riskmc.models.base import Model
from riskmc.models.covariates import MIN_RANDOM_LEVEL_COUNT
from riskmc.priors.fitting.fit import MIN_UNIT_COUNT, PriorFit
from riskmc.priors.variances import VariancePrior
from riskmc.real_data.covariates import Covariate
from riskmc.real_data.dataset import CompleteCases, Dataset

MONOTONE_FRACTION = 0.8
"""The net change of a curve, as a fraction of its total variation, from which it is said to rise or fall."""
MAX_SMALL_CATEGORY_SIZE = 3
MAX_VARIATION_FRACTION = 0.5
"""The share of a covariate's sum of squares above which one row is reported as outlying."""
EXAMPLE_SAMPLE_SIZES = 2, 100
SINGLE_SHAPE_NAMES = {"normal": "normal", "poisson": "gamma", "binomial": "beta"}
MIXTURE_SHAPE_NAMES = {"unimodal": "heavy-tailed", "general": "skewed or multimodal"}
SCALE_NOUNS = {"normal": "standard error", "poisson": "exposure", "binomial": "number of trials"}


def _describe_prior(fit: PriorFit, model: Model) -> str:
    """Return a sentence about the shape of the prior and its dependence on size."""
    trend = fit.prior.trend
    clauses = []
    # The size z rises with σ, and so falls with an exposure or a number of trials.
    direction = 1 if model.has_sigma else -1
    if trend.knots.size:
        rises = direction * fit.prior.coefficients[1 - trend.knots.size :]
        is_mostly_monotone = abs(rises.sum()) > MONOTONE_FRACTION * abs(rises).sum()
        verb = ("rises" if rises.sum() > 0 else "falls") if is_mostly_monotone else "varies"
        clauses.append(f"whose centre {verb}")
    if trend.scale_exponent:
        clauses.append(f"whose spread {'rises' if direction > 0 else 'falls'}")
    shape = MIXTURE_SHAPE_NAMES.get(fit.shape_name) or SINGLE_SHAPE_NAMES[model.name]
    dependence = f", {' and '.join(clauses)} as the {SCALE_NOUNS[model.name]} increases" if clauses else ""
    return f"It fitted a {shape} prior{dependence}."


def _describe_standard_errors(fit: PriorFit) -> list[str]:
    """Return sentences about standard errors that may have been computed from the values, if they may."""
    function = fit.prior.trend.variance_function
    if not (fit.is_trend_declined or function.description):
        return []
    example = f", as for {function.description}" if function.description else ""
    cause = "the standard errors may be computed from the values"
    if fit.is_trend_declined:
        sentences = [
            f"The values vary with their standard errors. It ignored that trend, because {cause}{example}."
        ]
    else:
        sentences = [
            f"The values vary with their standard errors. It fitted only part of that trend, because {cause}."
        ]
    if function.is_smoothed:
        sentences.append("It recomputed the standard errors at the shrunk values.")
    return [
        *sentences,
        "If the trend is real, the estimates miss it. If you have the counts, use --exposure or --trials. "
        "If the standard errors are not computed from the values, add --independent-se.",
    ]


def _describe_small_categories(dataset: Dataset, covariate: Covariate, row_indices: IntArray) -> list[str]:
    """Return a sentence if a categorical covariate has a level with few of the fitted `row_indices`."""
    level_indices = covariate.values[row_indices].astype(int)
    is_small = np.bincount(level_indices)[level_indices] <= MAX_SMALL_CATEGORY_SIZE
    if not is_small.any():
        return []
    small_count = np.unique(level_indices[is_small]).size
    location = dataset.format_location(covariate, int(row_indices[is_small][0]))
    return [
        f'In {small_count:,} of its levels, "{covariate.name}" has at most {MAX_SMALL_CATEGORY_SIZE} rows: '
        f"see {location}. Such rows are hardly shrunk, unless you merge their level with another."
    ]


def _describe_outlying_value(dataset: Dataset, covariate: Covariate, row_indices: IntArray) -> list[str]:
    """Return a sentence if one of the fitted `row_indices` has most of a numeric covariate's variation."""
    values = covariate.values[row_indices]
    squares = (values - values.mean()) ** 2
    if values.size < MIN_UNIT_COUNT or squares.max() <= MAX_VARIATION_FRACTION * squares.sum():
        return []
    location = dataset.format_location(covariate, int(row_indices[squares.argmax()]))
    return [
        f'One outlying value determines the slope of "{covariate.name}": {location}. '
        "If it is a code for a missing value, leave it blank."
    ]


def _describe_moderation(prior: VariancePrior) -> str:
    """Return a sentence about the prior of the variances within rows."""
    small_sd, large_sd = np.sqrt(prior.compute_typical_variances(np.array(EXAMPLE_SAMPLE_SIZES)))
    target = f"{large_sd:.3g}"
    if prior.trend:
        small_size, large_size = EXAMPLE_SAMPLE_SIZES
        target = (
            f"a value that depends on its size ({small_sd:.3g} at {small_size}, {target} at {large_size})"
        )
    return (
        f"Each row's standard deviation was shrunk toward {target}, which has the weight of "
        f"{prior.df:,.1f} observations."
    )


def describe_fit(
    configured: ConfiguredEstimator,
    output: EstimatorOutput,
    dataset: Dataset,
    cases: CompleteCases,
    variance_prior: VariancePrior | None,
) -> str:
    """Return `Fit.reason`.

    Args:
        configured: The estimator that was requested.
        output: Its result for one data set.
        dataset, cases: The data set, and the rows of it that were fitted.
        variance_prior: The prior that moderated its standard errors, if any.
    """
    sentences = []
    delegate = configured.delegate
    if delegate and delegate.estimator.tags.is_ordinary:
        sentences.append("auto chose ordinary: these data are too few to shrink.")
    elif delegate and not output.prior_fits:
        sentences.append(
            f"auto chose {delegate.label}: estimating the shape of a prior requires {MIN_UNIT_COUNT} rows"
            f"{', and one more for each covariate' if delegate.estimator.tags.uses_covariates else ''}."
        )
    elif delegate:
        sentences.append(f"auto chose {delegate.label}.")
    for fit in output.prior_fits:
        sentences += [_describe_prior(fit, dataset.model), *_describe_standard_errors(fit)]
    if configured.resolved.estimator.tags.uses_covariates:
        row_indices = np.unique(cases.row_indices)
        for covariate in dataset.covariates:
            levels = covariate.list_levels(row_indices)
            if levels is None:
                sentences += _describe_outlying_value(dataset, covariate, row_indices)
            elif output.prior_fits and len(levels) >= MIN_RANDOM_LEVEL_COUNT:
                sentences.append(
                    f'It shrank the effects of the {len(levels)} levels of "{covariate.name}" toward each '
                    f'other. The printed effects are relative to "{truncate_text(levels[0])}".'
                )
            else:
                sentences += _describe_small_categories(dataset, covariate, row_indices)
    if variance_prior:
        sentences.append(_describe_moderation(variance_prior))
    return " ".join(sentences)
