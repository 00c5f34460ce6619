"""`FittedModel`: all that is needed to apply a fit to other rows."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from riskmc.arrays import BoolArray, FloatArray, IntArray
from riskmc.errors import RiskmcError, truncate_text
from riskmc.models import get_models
from riskmc.models.base import Model
from riskmc.numerics.special import normal_upper_quantile
from riskmc.priors.families import Family
from riskmc.priors.inference import PriorSet
from riskmc.priors.posterior import Posterior
from riskmc.priors.prior import Units
from riskmc.priors.variances import VariancePrior
from riskmc.real_data.covariate_encoding import CovariateEncoding, FittedCovariate
from riskmc.real_data.covariates import Covariate
from riskmc.real_data.dataset import Dataset

FALSE_CONFLICT_PROBABILITY = 1e-6
"""The largest probability that new rows which follow a saved prior are refused for contradicting it."""
RESIDUAL_MARGIN = 0.5
"""The number of standard errors by which a new row's residual may exceed the largest in the fit."""
EXTRAPOLATION_MARGIN = 1
"""The distance by which a new row's covariate may be outside the fitted range, as a multiple of its width."""
FALSE_SHIFT_PROBABILITY = 1e-3
"""The largest probability of a warning about a shift, if the new rows follow the saved prior."""
MIN_RELATIVE_SHIFT = 0.8
"""The total change in P(θ > prior median), divided by its variance, below which a shift is ignored however
many rows show it. It corresponds to about half the standard deviation of the prior."""
QUARTILE_PROBABILITIES = np.array([0.25, 0.5, 0.75])
NORMAL_INTERQUARTILE_RANGE = 1.349
MAX_SHIFT_TEST_UNIT_COUNT = 1000


class DataKind(NamedTuple):
    """The kind of data that a prior applies to."""

    model_name: str
    has_sizes: bool
    """True for counts with exposures or trials."""

    @classmethod
    def from_model(cls, model: Model) -> DataKind:
        return cls(model.name, model.has_exposures_or_trials)

    def __str__(self) -> str:
        model = get_models()[self.model_name]
        if model.has_sigma:
            return "values with standard errors"
        return f"{model.name} counts {'with' if self.has_sizes else 'without'} {model.exposure_or_trials_key}"


class RowUnits(NamedTuple):
    """Units, and the row of the data set that each comes from."""

    units: Units
    row_indices: IntArray

    def extend(self, other: RowUnits) -> RowUnits:
        """Return these units followed by those of `other`."""
        if not other.row_indices.size:
            return self
        return RowUnits(self.units.concatenate(other.units), np.r_[self.row_indices, other.row_indices])

    def scatter(self, unit_values: FloatArray, row_count: int) -> FloatArray:
        """Convert an array whose last axis is the units to one whose last axis is the rows, NaN-filled."""
        row_values = np.full((*unit_values.shape[:-1], row_count), np.nan)
        row_values[..., self.row_indices] = unit_values
        return row_values


@dataclass(frozen=True, kw_only=True)
class FittedModel:
    """The priors of one fit, with a description of the data that they apply to."""

    estimator: str
    fitted: Mapping[str, float]
    """The values of `Fit.fitted`."""
    data_kind: DataKind
    scale_name: str = "linear"
    """The `Transform.scale_name` of the values."""
    encoding: CovariateEncoding
    priors: PriorSet
    variance_prior: VariancePrior | None
    """The prior that moderates the standard errors, if the fit had sample sizes."""
    max_residual: float
    """The largest of `Posterior.residuals` in the data of the fit."""

    def check_residuals(self, dataset: Dataset, row_units: RowUnits, residuals: FloatArray) -> None:
        """Raise if the prior would move a new row implausibly far from its observation.

        Args:
            dataset: The new rows.
            row_units: Their units.
            residuals: The `Posterior.residuals` of those units.
        """
        chance_limit = normal_upper_quantile(FALSE_CONFLICT_PROBABILITY / 2 / residuals.size)
        index = residuals.argmax()
        if residuals[index] > max(chance_limit, self.max_residual + RESIDUAL_MARGIN):
            raise RiskmcError(
                f"the prior contradicts this value, and would move it by {residuals[index]:.3g} standard "
                "errors. Check the units of its row: the value, its standard error or size, and any "
                "covariates. If they are right, fit a prior that includes it.",
                (dataset.format_location("x", int(row_units.row_indices[index])),),
            )

    def check_data(self, dataset: Dataset, scale_name: str) -> None:
        """Raise unless the priors apply to `dataset`, whose values are on the scale `scale_name`."""
        data_kind = DataKind.from_model(dataset.model)
        if data_kind != self.data_kind:
            raise RiskmcError(f"the prior was fitted to {self.data_kind}; got {data_kind}.")
        if self.variance_prior and dataset.sample_sizes is None:
            raise RiskmcError("the prior was fitted with sample sizes, so the new rows require them too.")
        if not self.variance_prior and dataset.sample_sizes is not None:
            raise RiskmcError(
                "the prior was fitted without sample sizes. Fit it again with them, or omit them."
            )
        if dataset.model.df:
            raise RiskmcError("a saved prior already allows for the df of its own fit. Omit df.")
        if scale_name != self.scale_name:
            raise RiskmcError(
                f"the prior was fitted on the {self.scale_name} scale; got the {truncate_text(scale_name)} "
                "scale. Use the same one of --log, --logit and --logit-percent as in the fit. In Python, "
                f'transform x and sigma, and pass scale="{self.scale_name}".'
            )
        for fitted, covariate in zip(
            self.encoding.covariates, self.encoding.match_covariates(dataset.covariates), strict=True
        ):
            _check_covariate(fitted, covariate, dataset)


def _check_covariate(fitted: FittedCovariate, covariate: Covariate, dataset: Dataset) -> None:
    """Raise if a new row has a label that the fit lacked, or a number far outside those of the fit."""
    is_unknown = np.isnan(fitted.encode(covariate)) & ~np.isnan(covariate.values)
    if covariate.levels and is_unknown.any():
        row_index = int(is_unknown.argmax())
        label = truncate_text(covariate.levels[int(covariate.values[row_index])])
        raise RiskmcError(
            f'the label "{label}" did not occur in the fit, so the prior has no centre for it. '
            "Exclude its rows, or fit a prior that includes it.",
            (dataset.format_location(covariate, row_index),),
        )
    if fitted.limits:
        low, high = fitted.limits
        margin = EXTRAPOLATION_MARGIN * (high - low)
        is_outside = (covariate.values < low - margin) | (covariate.values > high + margin)
        if is_outside.any():
            row_index = int(is_outside.argmax())
            raise RiskmcError(
                f"{covariate.values[row_index]:g} is far outside the range of the fit, {low:g} to {high:g}. "
                "Check its units, and leave a missing value blank. If it is right, fit a prior that "
                "includes it.",
                (dataset.format_location(covariate, row_index),),
            )
        is_fraction = (covariate.values > 0) & (covariate.values < 1)
        if 1 < low <= high <= 100 and is_fraction.any() and not (covariate.values > 1).any():
            raise RiskmcError(
                f"this covariate is at most 1, but was from {low:g} to {high:g} in the fit. If it was a "
                "percentage there, multiply it by 100. Otherwise fit a prior that includes these rows.",
                (dataset.format_location(covariate, int(is_fraction.argmax())),),
            )


def _bound_change_variances(family: Family, units: Units, quartiles: FloatArray) -> FloatArray:
    """Return an approximate bound on the variance of each unit's change in P(θ > prior median).

    A unit's change is within ±½, and its variance is at most ¼ of the fraction of Var(x) that is due to θ.
    `quartiles`, of shape (3, k), are those of each unit's prior.
    """
    with np.errstate(all="ignore"):
        lower, medians, upper = family.apply_link(quartiles)
        noise_variances = family.linearize(units.x, units.scale, medians).variances
        reliabilities = 1 / (1 + noise_variances * (NORMAL_INTERQUARTILE_RANGE / (upper - lower)) ** 2)
    return np.asarray(np.nan_to_num(reliabilities, nan=1) / 4)


def _find_shifted_sets(changes: FloatArray, variances: FloatArray, set_indices: IntArray) -> dict[int, str]:
    """Return "above" or "below" for each set of units whose total change exceeds Bernstein's bound."""
    totals = np.bincount(set_indices, changes)
    total_variances = np.maximum(np.bincount(set_indices, variances), np.bincount(set_indices, changes**2))
    exponent = math.log(2 * totals.size / FALSE_SHIFT_PROBABILITY)
    chance_limits = np.sqrt(2 * total_variances * exponent) + exponent / 3
    is_shifted = abs(totals) > np.maximum(chance_limits, MIN_RELATIVE_SHIFT * total_variances)
    return {index: "above" if totals[index] > 0 else "below" for index in np.flatnonzero(is_shifted).tolist()}


def find_shifts(posterior: Posterior, dataset: Dataset, row_indices: IntArray) -> list[str]:
    """Describe the rows that lie far from their prior: all of them, or else some levels of a category.

    Under the prior, observing a unit does not change P(θ > its prior median) on average.

    Args:
        posterior: The posterior of the new units.
        dataset: The new rows.
        row_indices: The row of each unit.
    """
    indices = np.flatnonzero(~np.isnan(posterior.units.x))
    if not indices.size:
        return []
    indices = indices[:: math.ceil(indices.size / MAX_SHIFT_TEST_UNIT_COUNT)]
    units = posterior.units.select(indices)
    unobserved = Posterior(posterior.prior, units._replace(x=np.full(units.x.size, np.nan)))
    quartiles = unobserved.compute_quantiles(QUARTILE_PROBABILITIES)
    _, medians, _ = quartiles
    changes = Posterior(posterior.prior, units).compute_sf(medians) - unobserved.compute_sf(medians)
    variances = _bound_change_variances(posterior.prior.family, units, quartiles)
    if directions := _find_shifted_sets(changes, variances, np.zeros_like(indices)):
        return [f"These rows lie far {directions[0]} the saved prior as a whole."]
    sentences = []
    for covariate in dataset.covariates:
        if covariate.levels:
            level_indices = covariate.values[row_indices[indices]].astype(np.int64)
            for index, direction in _find_shifted_sets(changes, variances, level_indices).items():
                condition = truncate_text(f"{covariate.name}={covariate.levels[index]}")
                sentences.append(f"The rows with {condition} lie far {direction} the saved prior.")
    return sentences


def select_units(dataset: Dataset, encoding: CovariateEncoding, is_selected: BoolArray) -> RowUnits:
    """Return the units of the selected rows whose covariates are known.

    Args:
        dataset: The data. A row that has no value, or a size of 0, becomes a unit without an observation.
        encoding: The map of its covariates.
        is_selected: A mask of the rows.
    """
    covariates, is_known = encoding.encode(dataset.covariates, dataset.row_count)
    x = np.where(dataset.is_observed, dataset.x, np.nan)
    scale = np.where(np.isnan(dataset.x), np.nan, dataset.scale)
    row_indices = dataset.expand_rows(is_selected & is_known)
    return RowUnits(Units(x, scale, covariates, dataset.noise_df).select(row_indices), row_indices)
