"""The loss of the best separable rule, as a control variate.

A separable rule estimates each θᵢ from xᵢ alone. The best for squared error, used here for any loss, is the
posterior mean under the empirical distribution of θ (Robbins 1951). An estimator that learns the distribution
from x errs on the same coordinates, so its loss is correlated with the rule's.

A control need only resemble the loss, but its mean must be exact. So θ and the noise are each rounded to a
lattice. The best rule for the rounded data is then a lookup table, and every moment of its loss is a finite
sum. An *atom* is a value of θ after rounding, in lattice steps above the minimum of θ.
"""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from riskmc.arrays import FloatArray
from riskmc.jit.entry_points import entry_point
from riskmc.metrics.losses import Loss, compute_coordinate_loss
from riskmc.models.base import Model
from riskmc.models.vector import Vector
from riskmc.numerics.vectors import add_unordered

STEPS_PER_SIGMA = 64
"""The resolution of the lattice."""
MAX_NOISE_STEPS = 8 * STEPS_PER_SIGMA
"""The magnitude at which the noise is clipped."""

# These two limits bound the time and memory of a lookup table.
MAX_THETA_RANGE_STEPS = 2**18
MAX_ATOM_COUNT = 2**11

MIN_LATTICE_MASS = 1e-300
"""A floor on the probability of a lattice point, which prevents 0/0 at points that no atom can produce."""
MIN_LOSS_VARIANCE = 1
"""The variance of the loss, in lattice units, below which the rule is considered never to err."""


@entry_point
def _fill_losses(
    x: FloatArray,
    theta: FloatArray,
    atoms: FloatArray,
    rule: FloatArray,
    steps_per_unit: float,
    is_absolute: bool,
    indices: NDArray[np.uint32],
    out: FloatArray,
) -> None:
    """Write each replicate's loss to `out`. `rule` is the lookup table `OracleControl.rule`.

    `indices`, of shape (k,), is working memory. Filling it in a separate loop lets that loop be vectorised.
    """
    for replicate in range(out.size):
        for i in range(theta.size):
            noise = (x[replicate, i] - theta[i]) * steps_per_unit
            clipped_noise = min(max(noise, -MAX_NOISE_STEPS), MAX_NOISE_STEPS)
            # The conversion truncates, so adding 0.5 rounds to the nearest lattice point.
            indices[i] = np.int32(atoms[i] + clipped_noise + (MAX_NOISE_STEPS + 0.5))
        total = 0.0
        for i in range(theta.size):
            total = add_unordered(total, compute_coordinate_loss(rule[indices[i]] - atoms[i], is_absolute))
        out[replicate] = total


def _round_to_lattice(theta: FloatArray, min_theta: float, steps_per_unit: float) -> FloatArray:
    """Return the atom of each element of `theta`."""
    return np.rint((theta - min_theta) * steps_per_unit)


@dataclass(frozen=True, eq=False)
class OracleControl:
    """The best separable rule for one θ. Its loss is in lattice units, as a control's unit is arbitrary."""

    rule: FloatArray
    """The estimate at each lattice point, starting MAX_NOISE_STEPS below `min_theta`."""
    min_theta: float
    steps_per_unit: float
    """The number of lattice steps in a distance of 1 on the scale of the data."""
    is_absolute: bool
    """True for absolute error, and False for squared error."""
    risk: float
    excess_kurtosis: float
    """The excess kurtosis of the loss. If coordinates are rarely assigned to the wrong atom, it is about
    1 / (the expected number of those in a replicate)."""

    def compute_losses(self, x: FloatArray, theta: FloatArray) -> FloatArray:
        """Return the rule's loss in each replicate. `x` has shape (replicates, k), and `theta` (k,)."""
        atoms = _round_to_lattice(theta, self.min_theta, self.steps_per_unit)
        indices = np.empty(theta.size, np.uint32)
        losses = np.empty(len(x))
        _fill_losses(x, theta, atoms, self.rule, self.steps_per_unit, self.is_absolute, indices, losses)
        return losses


def _compute_cumulants(
    losses: FloatArray, noise_probabilities: FloatArray, multiplicities: FloatArray
) -> tuple[float, float, float]:
    """Return cumulants 1, 2 and 4 of the total loss, from `losses` of shape (atoms, noise values)."""
    means = np.einsum("ij,j->i", losses, noise_probabilities)
    squared_deviations = np.square(losses - means[:, None])
    variances = np.einsum("ij,j->i", squared_deviations, noise_probabilities)
    fourth_moments = np.einsum("ij,ij,j->i", squared_deviations, squared_deviations, noise_probabilities)
    # Coordinates are independent, so their cumulants add.
    return (
        math.fsum(multiplicities * means),
        math.fsum(multiplicities * variances),
        math.fsum(multiplicities * (fourth_moments - 3 * variances**2)),
    )


@lru_cache(maxsize=32)
def build_oracle_control(model: Model, theta: Vector, sigma: float, loss: Loss) -> OracleControl | None:
    """Tabulate the best separable rule, and compute the moments of its loss.

    Args:
        model: The model, in which x = θ + noise.
        theta: The true means.
        sigma: The common standard deviation of the noise.
        loss: A built-in loss.

    Returns:
        The control; or None if the noise distribution is unknown, θ spans more than MAX_THETA_RANGE_STEPS,
        the number of atoms is 1 or exceeds MAX_ATOM_COUNT, or the rule never errs (see MIN_LOSS_VARIANCE).
    """
    steps_per_unit = STEPS_PER_SIGMA / sigma
    bin_edges = (np.arange(-MAX_NOISE_STEPS, MAX_NOISE_STEPS) + 0.5) / STEPS_PER_SIGMA
    noise_cdf = model.compute_noise_cdf(bin_edges)
    if noise_cdf is None or (theta.max - theta.min) * steps_per_unit > MAX_THETA_RANGE_STEPS:
        return None
    distinct_values, value_multiplicities = theta.count_values()
    lattice_indices = _round_to_lattice(distinct_values, theta.min, steps_per_unit).astype(int)
    lattice_multiplicities = np.bincount(lattice_indices, value_multiplicities)
    atoms = np.flatnonzero(lattice_multiplicities)
    if not 1 < atoms.size <= MAX_ATOM_COUNT:
        return None
    multiplicities = lattice_multiplicities[atoms]
    noise_probabilities = np.diff(noise_cdf, prepend=0, append=1)

    # The matrices have shape (atoms, noise values).
    x_indices = atoms[:, None] + np.arange(noise_probabilities.size)
    joint_masses = np.outer(multiplicities, noise_probabilities)
    marginal_masses = np.bincount(x_indices.ravel(), joint_masses.ravel())
    first_moments = np.bincount(x_indices.ravel(), (joint_masses * atoms[:, None]).ravel())
    rule = first_moments / np.maximum(marginal_masses, MIN_LATTICE_MASS)
    losses = abs(rule[x_indices] - atoms[:, None]) ** loss.power

    risk, variance, fourth_cumulant = _compute_cumulants(losses, noise_probabilities, multiplicities)
    if variance < MIN_LOSS_VARIANCE:
        return None
    excess_kurtosis = fourth_cumulant / variance**2
    return OracleControl(rule, theta.min, steps_per_unit, loss.is_absolute, risk, excess_kurtosis)
