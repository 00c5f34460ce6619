"""`Prior`, the record of one empirical Bayes fit, and the data that it applies to."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from riskmc.arrays import BoolArray, FloatArray, IntArray
from riskmc.priors.families import Family
from riskmc.priors.size import SizeTrend
from riskmc.priors.variances import inflate_outlier_sigma

type Selection = slice | IntArray | BoolArray

MAX_LEVERAGE = 0.999
"""The limit on a leverage in `UnitPriors.to_leave_one_out`, which divides by 1 − leverage."""
NOISE_ERROR_LIMIT_FACTOR = 2
"""`Prior.noise_error_limit` as a multiple of the weighted root mean square of the σ."""


class Units(NamedTuple):
    """The observations of k units. An x of NaN marks a unit that has no observation."""

    x: FloatArray
    """The values or counts, of shape (k,)."""
    scale: FloatArray
    """The σ, exposures or trials, of shape (k,)."""
    covariates: FloatArray
    """The covariates, of shape (k, p), without an intercept."""
    noise_df: FloatArray | None = None
    """The degrees of freedom of each unit's noise if it is Student's t, of shape (k,). See `variances`."""

    def select(self, selection: Selection) -> Units:
        """Return some of the units."""
        noise_df = None if self.noise_df is None else self.noise_df[selection]
        return Units(self.x[selection], self.scale[selection], self.covariates[selection], noise_df)

    def concatenate(self, other: Units) -> Units:
        """Return these units followed by those of `other`, which has the same kind of noise."""
        return Units(
            x=np.r_[self.x, other.x],
            scale=np.r_[self.scale, other.scale],
            covariates=np.r_[self.covariates, other.covariates],
            noise_df=None if self.noise_df is None else np.r_[self.noise_df, other.noise_df],
        )


class Components(NamedTuple):
    """A finite mixture. Each array has shape (m,). `families` defines a location and a spread."""

    weights: FloatArray
    locations: FloatArray
    """The offsets from the centre."""
    spreads: FloatArray


class UnitPriors(NamedTuple):
    """The observations of k units, with the centre and multiplier of each unit's prior."""

    family: Family
    x: FloatArray
    scale: FloatArray
    design: FloatArray
    centres: FloatArray
    """The centres, of shape (k,), or (1,) if they are equal."""
    multipliers: FloatArray
    """The multipliers, of shape (k,), or (1,) if they are equal."""
    centre_variances: FloatArray
    """The sampling variances of the centres, of shape (k,)."""
    centre_errors: FloatArray = np.zeros(1)
    """The standard errors by which `to_leave_one_out` widens every component, of shape (k,) or (1,)."""

    def to_leave_one_out(self, residual_variance: float) -> UnitPriors:
        """Return the priors at each unit's leave-one-out centre, widened by the error of that centre.

        `residual_variance` is the variance about the centre that the regression's weights assumed.
        """
        residuals, variances = self.family.linearize(self.x, self.scale, self.centres)
        leverages = np.minimum(self.centre_variances / (residual_variance + variances), MAX_LEVERAGE)
        return self._replace(
            centres=self.centres - residuals * leverages / (1 - leverages),
            centre_variances=np.zeros(self.x.size),
            centre_errors=np.sqrt(self.centre_variances / (1 - leverages)),
        )

    def select(self, block: slice) -> UnitPriors:
        """Return some of the units. A term that all units share keeps its one entry."""
        return UnitPriors(self.family, *(values[block] if len(values) > 1 else values for values in self[1:]))

    def place_components(self, locations: FloatArray, spreads: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the locations and spreads of m components for each unit. Both broadcast to (k, m)."""
        multipliers = self.multipliers[:, None]
        unit_spreads = multipliers * spreads
        if self.centre_errors.any():
            unit_spreads = np.hypot(unit_spreads, self.centre_errors[:, None])
        return self.centres[:, None] + multipliers * locations, unit_spreads

    def compute_log_likelihoods(self, locations: FloatArray, spreads: FloatArray) -> FloatArray:
        """Return the log likelihood of each unit under each of m components, of shape (k, m)."""
        placed = self.place_components(locations, spreads)
        return self.family.compute_log_marginals(self.x[:, None], self.scale[:, None], *placed)

    def compute_null_log_likelihoods(self) -> FloatArray:
        """Return the log likelihood of θ = 0 for each normal observation, of shape (k, 1)."""
        zero = np.zeros(1)
        return self.family.compute_log_marginals(self.x[:, None], self.scale[:, None], zero, zero)


def build_single_component(spread: float) -> Components:
    """Return a mixture of one component at the centre."""
    return Components(np.ones(1), np.zeros(1), np.array([spread]))


def join_components(mixtures: list[Components]) -> Components:
    """Concatenate several mixtures, without rescaling their weights."""
    return Components(*map(np.concatenate, zip(*mixtures, strict=True)))


def merge_duplicate_components(mixture: Components) -> Components:
    """Return the same distribution, with one component for each distinct location and spread."""
    weights: defaultdict[tuple[float, float], float] = defaultdict(float)
    for weight, location, spread in zip(*mixture, strict=True):
        weights[location, spread] += weight
    locations, spreads = np.array([*weights]).T
    return Components(np.array([*weights.values()]), locations, spreads)


@dataclass(frozen=True, kw_only=True)
class Prior:
    """A mixture, which is shifted to each unit's centre and stretched by its multiplier."""

    family: Family
    components: Components
    coefficients: FloatArray = field(default_factory=lambda: np.zeros(1))
    """The coefficients of the centre: the intercept, the covariates' slopes and then the basis of `trend`."""
    covariance: FloatArray = field(default_factory=lambda: np.zeros((1, 1)))
    """The sampling covariance of `coefficients`. It widens the posteriors, and does not move their means."""
    trend: SizeTrend = field(default_factory=SizeTrend)
    residual_variance: float = 0
    """The regression's estimate of the variance about the centre, with which `apply` adjusts σ."""
    reweights_outliers: bool = False
    """True if the prior was fitted with `inflate_outlier_sigma`, for units that have a `noise_df`."""
    variance_factor: float = 1
    """A multiplier of each posterior component's variance, for the uncertainty in the rest of the fit."""
    noise_error: float = 0
    """The fraction of each σ² that is added to the variance of its centre, if σ is only approximate."""
    noise_error_limit: float = 0
    """The limit on the σ in that term, for a unit whose multiplier is 1. 0 is none."""
    null_weight: float = 0
    """The probability that θ is exactly 0, for normal data. The mixture has the remaining probability."""
    total_size: float = 0
    """The sum of the exposures or trials in the fit, which limits how short an interval can be. 0 is none."""

    def with_noise_error(self, noise_error: float, units: Units) -> Prior:
        """Return the prior with this `noise_error`, and the limit that the `units` of its fit imply.

        An error in the σ² biases the fitted variance by that fraction of their mean, weighted as in the fit.
        A unit that is far noisier than that has no more uncertain a prior than the others.
        """
        unit_priors = self.apply(units)
        variances = (unit_priors.scale / unit_priors.multipliers) ** 2
        weights, _, spreads = self.components
        median_spread = np.quantile(spreads, 0.5, weights=weights, method="inverted_cdf")
        total_variances = variances + median_spread**2
        mean_variance = np.average(variances, weights=(total_variances.min() / total_variances) ** 2)
        limit = NOISE_ERROR_LIMIT_FACTOR * float(np.sqrt(mean_variance))
        return replace(self, noise_error=noise_error, noise_error_limit=limit)

    def apply(self, units: Units) -> UnitPriors:
        """Evaluate the regression and the trend for each unit."""
        sizes = self.trend.measure_sizes(units.x, self.family.compute_log_sigma(units.scale))
        design = build_design(units, self.trend, sizes)
        # A term that all units share keeps one entry, so that functions of it are computed once.
        centres = (design if design.shape[1] > 1 else design[:1]) @ self.coefficients
        multipliers = self.trend.compute_multipliers(sizes if self.trend.scale_exponent else sizes[:1])
        scale = self.trend.variance_function.smooth_sigma(
            units.x, units.scale, centres, self.residual_variance
        )
        if self.reweights_outliers and units.noise_df is not None:
            scale = inflate_outlier_sigma(units.x - centres, scale, units.noise_df, self.residual_variance)
        is_observed = ~np.isnan(units.x)
        return UnitPriors(
            family=self.family,
            x=np.where(is_observed, units.x, 0),
            scale=np.where(is_observed, scale, self.family.uninformative_scale),
            design=design,
            centres=centres,
            multipliers=multipliers,
            centre_variances=np.maximum(np.vecdot(design @ self.covariance, design), 0),
        )


def build_design(units: Units, trend: SizeTrend, sizes: FloatArray) -> FloatArray:
    """Return the design matrix of the centre, of shape (k, number of coefficients).

    Args:
        units: The source of the covariates.
        trend: The source of the basis of size.
        sizes: The sizes z, of shape (k,).
    """
    return np.column_stack([np.ones(sizes.size), units.covariates, trend.build_basis(sizes)])
