"""The quantiles of many mixtures at once, by Halley's method within a bracket.

The *error* of a point is Φ⁻¹(cdf) − Φ⁻¹(probability). It is nearly linear in link(θ), so two or three
evaluations of the cdf suffice.
"""

import math
from typing import NamedTuple

import numpy as np
lazy from scipy.special import ndtri

from riskmc.arrays import BoolArray, FloatArray, IntArray
from riskmc.priors.families import LOG_SQRT_TWO_PI, CdfExpansion, Family

ERROR_TOLERANCE = 1e-10
FINAL_STEP_TOLERANCE = 2e-4
"""The error, and the step relative to the mixture's sd, below which the step is the last.

The error that remains is about the cube of this.
"""
BRACKET_TOLERANCE = 1e-16
"""The fraction of its initial width at which a bracket has closed, as it does on a point mass."""
HALLEY_ITERATIONS = 8
"""The number of iterations after which every second step is a bisection, so that the search must end."""
MAX_ITERATIONS = 120
MIN_HALLEY_CORRECTION = 0.5
"""The floor on the divisor of Newton's step, which far from the root could be 0 or negative."""


class SparseMixtures(NamedTuple):
    """n mixtures, whose components are stored end to end."""

    family: Family
    sizes: IntArray
    """The positive number of components of each mixture, of shape (n,)."""
    weights: FloatArray
    means: FloatArray
    variances: FloatArray

    def select(self, is_selected: BoolArray) -> SparseMixtures:
        """Return some of the mixtures."""
        entries = np.repeat(is_selected, self.sizes)
        return SparseMixtures(
            self.family,
            self.sizes[is_selected],
            self.weights[entries],
            self.means[entries],
            self.variances[entries],
        )

    def expand_cdf(self, locations: FloatArray) -> CdfExpansion:
        """Return the cdf of each mixture and its derivatives, at one value of link(θ) for each."""
        theta = np.repeat(self.family.invert_link(locations), self.sizes)
        starts = self.sizes.cumsum() - self.sizes
        terms = self.family.expand_cdf(self.means, self.variances, theta)
        return CdfExpansion(*(np.add.reduceat(self.weights * values, starts) for values in terms))


def _compute_halley_steps(cdf: CdfExpansion, target: float) -> tuple[FloatArray, FloatArray]:
    """Return the errors, and the steps in link(θ) that remove them to second order."""
    probits = ndtri(np.minimum(cdf.values, 1))
    errors = probits - target
    gradients = cdf.densities * np.exp(probits**2 / 2 + LOG_SQRT_TWO_PI)
    newton_steps = -errors / gradients
    corrections = 1 + newton_steps * (cdf.slopes / cdf.densities + probits * gradients) / 2
    return errors, newton_steps / np.maximum(corrections, MIN_HALLEY_CORRECTION)


def find_quantiles(
    mixtures: SparseMixtures, probability: float, means: FloatArray, sds: FloatArray
) -> FloatArray:
    """Return the smallest θ at which each mixture's cdf reaches `probability`.

    Args:
        mixtures: The components of n mixtures.
        probability: A number in (0, 1).
        means, sds: The moments of the mixtures, of shape (n,).
    """
    apply_link = mixtures.family.apply_link
    # Chebyshev's inequality brackets the quantile, and a normal distribution of link(θ) gives the start.
    lower = apply_link(means - sds / math.sqrt(probability))
    upper = apply_link(means + sds / math.sqrt(1 - probability))
    min_widths = BRACKET_TOLERANCE * (upper - lower)
    centres = apply_link(means)
    link_sds = np.minimum(apply_link(means + sds) - centres, centres - apply_link(means - sds))
    max_final_steps = FINAL_STEP_TOLERANCE * link_sds
    target = ndtri(probability)
    locations = np.clip(centres + target * link_sds, lower, upper)

    results = locations.copy()
    indices = np.arange(means.size)  # The mixtures whose search continues.
    for iteration in range(MAX_ITERATIONS):
        errors, steps = _compute_halley_steps(mixtures.expand_cdf(locations), target)
        steps[abs(errors) < ERROR_TOLERANCE] = 0
        is_below = errors < 0
        lower = np.where(is_below, locations, lower)
        upper = np.where(is_below, upper, locations)
        midpoints = (lower + upper) / 2
        locations = locations + steps
        is_final = (abs(errors) < FINAL_STEP_TOLERANCE) & (abs(steps) <= max_final_steps[indices])
        results[indices] = np.where(is_final, locations, upper)
        is_active = (
            ~is_final & (upper - lower > min_widths[indices]) & (lower < midpoints) & (midpoints < upper)
        )
        if not is_active.any():
            break
        must_bisect = iteration >= HALLEY_ITERATIONS and iteration % 2
        locations = (
            midpoints
            if must_bisect
            else np.where((lower < locations) & (locations < upper), locations, midpoints)
        )
        if not is_active.all():
            mixtures = mixtures.select(is_active)
            indices = indices[is_active]
            locations, lower, upper = (values[is_active] for values in (locations, lower, upper))
    return mixtures.family.invert_link(results)
