"""Fits the mixture about the centre, in three nested shapes.

    single    one component, averaged over the posterior of its spread
    unimodal  a mixture of spreads at one location, which can have a sharp peak and heavy tails
    general   that mixture with narrow components on a grid of locations, which can have any shape

A unit's *noise* is its standard error on the link scale, divided by its multiplier. k units estimate a
variance to within about noise²/√k, so no component is much narrower than noise·k^−¼. That keeps the intervals
from collapsing, as those of the nonparametric maximum likelihood estimate do.
"""

from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from riskmc.arrays import FloatArray
from riskmc.priors.fitting.sample import Sample
from riskmc.priors.fitting.weights import fit_weights
from riskmc.priors.posterior import normalize_log_weights
from riskmc.priors.prior import Components, Prior, UnitPriors, join_components

type ShapeName = Literal["single", "unimodal", "general"]

RESOLUTION = 1.0
"""The smallest spread of the unimodal shape, as a multiple of noise·k^−¼."""
PRECISE_QUANTILE = 0.1
"""The quantile of the noise in that formula, since the precise units determine what can be resolved."""
MAX_INFORMATIVE_NOISE = 3
"""The noise, relative to the sd of the precise units' values, up to which a unit reveals the shape."""
MIN_OUTLIER_Z = 2
TAIL_INDEX = 4
"""A noisier unit extends the prior's tail only if its offset is more probable under a power law of this
index than as noise. Otherwise a chance deviation could add a component thousands of times too wide."""
SPREAD_RATIO = 1.6
"""The ratio of consecutive spreads, unless there would be more than MAX_SPREAD_COUNT."""
MAX_SPREAD_COUNT = 24
PSEUDOCOUNT = 1.0
"""The number of pseudo-observations that the spreads share, so that the prior has tails beyond the data."""
CENTRING_STEP_COUNT = 3

BANDWIDTH = 1.5
"""The spread and spacing of the grid of locations, as a multiple of the median noise times k^−¼."""
MAX_BANDWIDTH = 0.6
"""The limit on that spread, as a multiple of the median noise."""
MAX_GRID_SIZE = 60
MIN_GRID_GROWTH = 1.2
GRID_OFFSETS = np.linspace(-1, 1, 7)
"""The points near each precise unit, in its standard errors, that the grid covers."""
NEIGHBOURHOOD_RADIUS = 2
"""The distance from a location, in a unit's standard errors, within which the unit is near it."""
GRID_PSEUDOCOUNT = 0.01
"""The pseudo-observations of each grid component. They serve only as the barrier of `fit_weights`."""
BOUNDARY_COMPONENT_DISTANCE = 2
"""The distance, on the link scale, by which the component for counts of 0 lies beyond those units."""

NODE_COUNT = 5
"""The number of equally probable spreads that represent the posterior of the single shape's spread."""
SEARCH_REACH = 4
"""The end of the search for that posterior, as a multiple of the largest spread of the unimodal shape."""
SEARCH_SIZE = 16
MAX_SEARCH_COUNT = 40
MAX_SETTLED_STEP = 0.25
"""The change in the location, relative to the spread, below which that search starts to zoom."""
NEGLIGIBLE_LOG_DENSITY = -8
"""The search for that posterior zooms until about half of its SEARCH_SIZE points exceed this log density."""


class Shape(NamedTuple):
    """One fitted shape."""

    name: ShapeName
    components: Components
    score: float
    """An estimate of the log likelihood of new data."""


def compute_centre_scores(unit_priors: UnitPriors, components: Components) -> tuple[FloatArray, FloatArray]:
    """Return each unit's score for its centre, and its information if its component were known."""
    weights, locations, spreads = components
    log_likelihoods = unit_priors.compute_log_likelihoods(locations, spreads)
    memberships, _ = normalize_log_weights(log_likelihoods + np.log(weights))
    unit_locations, unit_spreads = unit_priors.place_components(locations, spreads)
    family, x, scale, _, centres, _, centre_variances, _ = unit_priors
    centre_noise = family.linearize(x, scale, centres).variances
    leverages = np.minimum(centre_variances / (centre_noise + weights @ spreads**2), 1)
    residuals, variances = family.linearize(x[:, None], scale[:, None], unit_locations, leverages[:, None])
    precisions = memberships / (variances + unit_spreads**2)
    return np.vecdot(precisions, residuals), precisions.sum(axis=1)


class ShapeFitter:
    """The fits of each shape to one sample, given the centres and multipliers of a prior."""

    def __init__(self, sample: Sample, prior: Prior) -> None:
        self._sample = sample
        self._unit_priors = prior.apply(sample.units)
        if sample.has_random_effects:  # The residuals of a small level would suggest too narrow a shape.
            self._unit_priors = self._unit_priors.to_leave_one_out(prior.residual_variance)
        family, x, scale, _, centres, multipliers, _, centre_errors = self._unit_priors
        self._noise = np.sqrt(family.linearize(x, scale, centres).variances + centre_errors**2) / multipliers
        total_sds = np.hypot(self._noise, np.sqrt(prior.residual_variance) / multipliers)
        self._noise_limit = MAX_INFORMATIVE_NOISE * float(
            sample.compute_quantile(total_sds, PRECISE_QUANTILE)
        )
        self._typical_noise = min(float(sample.compute_quantile(self._noise, 0.5)), self._noise_limit)
        # Each unit's own estimate of its offset from the centre, and the standard error of that.
        values, variances = family.transform_data(x, scale)
        self._offsets = (values - centres) / multipliers
        self._errors = np.sqrt(variances + centre_errors**2) / multipliers
        # Few events give a large noise on the link scale, but the narrowest component must stay narrow.
        self._max_resolution = family.max_link_step / 2

    @cached_property
    def spreads(self) -> FloatArray:
        """A geometric grid, from the smallest resolvable spread to one that reaches every unit."""
        sample = self._sample
        resolution = (
            sample.compute_quantile(self._noise, PRECISE_QUANTILE) * RESOLUTION * sample.unit_count**-0.25
        )
        min_spread = min(float(resolution), self._max_resolution)
        log_noise_ratios = np.log(np.maximum(self._noise / self._noise_limit, 1))
        thresholds = np.sqrt(MIN_OUTLIER_Z**2 + 2 * TAIL_INDEX * log_noise_ratios)
        max_offset = (abs(self._offsets) - thresholds * self._errors).max()
        max_spread = min(2 * max(max_offset, self._typical_noise), sample.family.max_spread)
        log_range = np.log(max_spread / min_spread)
        count = min(max(1 + round(log_range / np.log(SPREAD_RATIO)), 2), MAX_SPREAD_COUNT)
        fractions = np.linspace(0, 1, count)
        # If a gross outlier needs a longer grid, only its wide end becomes coarser.
        excess = max(log_range - (MAX_SPREAD_COUNT - 1) * np.log(SPREAD_RATIO), 0)
        return np.asarray(min_spread * np.exp((log_range - excess) * fractions + excess * fractions**4))

    def _recentre(self, components: Components) -> Components:
        """Move all components by one scoring step."""
        scores, information = compute_centre_scores(self._unit_priors, components)
        multipliers = self._unit_priors.multipliers
        weights = self._sample.multiplicities * multipliers
        step = weights @ scores / (weights @ (multipliers * information))
        max_step = self._sample.family.max_link_step / multipliers.max()
        return components._replace(locations=components.locations + np.clip(step, -max_step, max_step))

    def _fit_weights(self, name: ShapeName, pseudo_observations: Components) -> Shape:
        """Fit the weights of fixed components, given the number of pseudo-observations of each."""
        pseudocounts, locations, spreads = pseudo_observations
        log_likelihoods = self._unit_priors.compute_log_likelihoods(locations, spreads)
        fit = fit_weights(log_likelihoods, self._sample.multiplicities, pseudocounts)
        return Shape(name, Components(fit.weights, locations, spreads), fit.score)

    def build_pseudo_observations(self, location: float) -> Components:
        """Return the components of the unimodal shape, with their pseudocounts as weights."""
        count = self.spreads.size
        return Components(np.full(count, PSEUDOCOUNT / count), np.full(count, location), self.spreads)

    def fit_unimodal(self) -> Shape:
        """Fit the weights at the median, move the common location, and fit the weights again."""
        # The offset of a count is biased if there are few events, so it then starts nearer to the centre.
        median = float(self._sample.compute_quantile(self._offsets, 0.5))
        start = median if self._typical_noise < self._max_resolution else 0
        components = self._fit_weights("unimodal", self.build_pseudo_observations(start)).components
        for _ in range(CENTRING_STEP_COUNT):
            components = self._recentre(components)
        return self._fit_weights("unimodal", self.build_pseudo_observations(components.locations[0]))

    def _build_grid(self, locations: FloatArray, bandwidth: float) -> Components:
        """Widen each component by the error with which the nearby units, less the most precise, locate it.

        Otherwise an isolated unit would be shrunk toward itself, and its interval would be too narrow.
        """
        errors = self._errors[:, None]
        is_near = abs(self._offsets[:, None] - locations) < NEIGHBOURHOOD_RADIUS * errors + bandwidth
        precisions = is_near / errors**2
        other_precisions = np.maximum(self._sample.multiplicities, 1) @ precisions - precisions.max(axis=0)
        spreads = np.sqrt(bandwidth**2 + 1 / np.maximum(other_precisions, 0))
        is_kept = spreads < self.spreads[-1]
        return Components(np.full(is_kept.sum(), GRID_PSEUDOCOUNT), locations[is_kept], spreads[is_kept])

    def _build_boundary_components(self) -> Components:
        """Return a component near a rate of 0 if some count is 0, and likewise near a proportion of 1.

        Otherwise a very wide component at the mode would explain those counts, and its unobserved other tail
        would bias the prior's mean.
        """
        lower, upper = self._sample.family.support  # For normal data, no value equals either.
        x = self._sample.units.x
        scale = self._sample.units.scale
        locations = []
        if (is_lowest := x == lower * scale).any():
            locations.append(self._offsets[is_lowest].min() - BOUNDARY_COMPONENT_DISTANCE)
        if (is_highest := x == upper * scale).any():
            locations.append(self._offsets[is_highest].max() + BOUNDARY_COMPONENT_DISTANCE)
        count = len(locations)
        return Components(np.full(count, GRID_PSEUDOCOUNT), np.array(locations), np.ones(count))

    def fit_general(self, mode: float) -> Shape:
        """Fit the unimodal shape at `mode`, together with a grid that covers the precise units."""
        sample = self._sample
        bandwidth = self._typical_noise * min(MAX_BANDWIDTH, BANDWIDTH * sample.unit_count**-0.25)
        bandwidth = min(bandwidth, self._max_resolution)
        is_precise = self._errors <= 2 * sample.compute_quantile(self._errors, 0.5)
        is_precise &= self._noise <= self._noise_limit
        points = (self._offsets - mode)[is_precise, None] + self._errors[is_precise, None] * GRID_OFFSETS
        cells = np.unique(np.rint(points / bandwidth))
        while cells.size > MAX_GRID_SIZE:
            bandwidth *= max(MIN_GRID_GROWTH, cells.size / MAX_GRID_SIZE)
            cells = np.unique(np.rint(points / bandwidth))
        grid = self._build_grid(mode + cells * bandwidth, bandwidth)
        parts = [self.build_pseudo_observations(mode), grid, self._build_boundary_components()]
        return self._fit_weights("general", join_components(parts))

    def fit_single(self, coefficient_count: int) -> Shape:
        """Average one component over the posterior of its variance A, given the family's hyperprior.

        Args:
            coefficient_count: The number of fitted coefficients, for which the likelihood is restricted. If
                it is 0, the centre stays fixed.
        """
        if self._sample.has_random_effects:  # Leave-one-out residuals need no correction for the slopes.
            coefficient_count = 1
        multiplicities = self._sample.multiplicities
        lower = self.spreads[0] / 2
        upper = min(self.spreads[-1] * SEARCH_REACH, self._sample.family.max_spread)
        location = np.zeros(1)
        for search_index in range(MAX_SEARCH_COUNT):
            spreads = np.geomspace(lower, upper, SEARCH_SIZE)
            log_likelihoods = multiplicities @ self._unit_priors.compute_log_likelihoods(location, spreads)
            information = multiplicities @ (1 / (self._noise[:, None] ** 2 + spreads**2))
            log_density = (
                log_likelihoods
                - coefficient_count / 2 * np.log(information)
                + self._sample.family.compute_log_hyperprior(spreads)
            )
            log_density -= log_density.max()
            if coefficient_count:
                mode = Components(np.ones(1), location, spreads[[log_density.argmax()]])
                location = self._recentre(mode).locations
                if abs(location - mode.locations) > MAX_SETTLED_STEP * min(
                    mode.spreads[0], self._max_resolution
                ):
                    continue
            (indices,) = np.nonzero(log_density > NEGLIGIBLE_LOG_DENSITY)
            if search_index and 2 * (indices.size + 1) >= SEARCH_SIZE:
                break
            lower = spreads[max(indices[0] - 1, 0)]
            upper = spreads[min(indices[-1] + 1, SEARCH_SIZE - 1)]
        density = np.exp(log_density)
        cdf = np.r_[0, np.cumsum(density[1:] + density[:-1])]
        nodes = np.interp((np.arange(NODE_COUNT) + 0.5) / NODE_COUNT * cdf[-1], cdf, spreads)
        components = Components(np.full(NODE_COUNT, 1 / NODE_COUNT), np.full(NODE_COUNT, location), nodes)
        return Shape("single", components, log_likelihoods.max() - 1)
