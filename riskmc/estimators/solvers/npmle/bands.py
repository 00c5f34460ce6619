"""Bands: groups of observations with similar σ, which let σ span many orders of magnitude.

An observation with small σ needs closely spaced atoms (support points of the prior), but has non-negligible
likelihood at few of them. One with large σ has non-negligible likelihood at all of them, but that likelihood
is nearly a polynomial over any interval of length σ. Neither therefore has to be evaluated at every atom.

Observation i has multiplicity nᵢ, likelihood Lᵢ(a) at atom a, and marginal density fᵢ. A band's gradient
term is its contribution Σᵢ nᵢLᵢ(a)/fᵢ to the gradient of the log likelihood in the weight at a.
"""

import math
from typing import NamedTuple

import numpy as np

from riskmc.arrays import FloatArray, IntArray
from riskmc.estimators.solvers.discrete_prior import (
    CHEBYSHEV_NODES,
    CHEBYSHEV_TRANSFORM,
    LIKELIHOOD_RADIUS,
    NODE_COUNT,
    compress_prior,
)
from riskmc.estimators.solvers.npmle.gradient import fill_atom_likelihoods
from riskmc.jit.options import no_allocation, no_inline
from riskmc.models.likelihood import position
from riskmc.numerics.sorting import search_sorted
from riskmc.numerics.vectors import add_multiple, dot

FIRST_BAND_RATIO = 8.0
"""The upper edge of the first band, as a multiple of the minimum σ. Each later edge is twice the last."""

# The rows of `Bands.table`. `position` is the model's variance-stabilising transform, bound at compile time.
POSITION_ROW = 0
X_ROW = 1
INVERSE_SIGMA_ROW = 2
MULTIPLICITY_ROW = 3
DENSITY_ROW = 4
SCRATCH_ROW = 5
ROW_COUNT = 6


class Bands(NamedTuple):
    """Observations grouped by σ."""

    table: FloatArray
    """A column for each observation, ordered by band and then by x, shape (ROW_COUNT, n)."""
    starts: IntArray
    """The first column of each band, followed by n."""
    edges: FloatArray
    """The bounds on σ: band b lies between edges[b] and edges[b + 1]."""


@no_inline
def group_into_bands(
    x: FloatArray, sigma: FloatArray, multiplicities: FloatArray, min_sigma: float, max_sigma: float
) -> Bands:
    """Group observations by σ. The densities are left uninitialised.

    Args:
        x: The observations in ascending order, shape (n,).
        sigma: The standard deviations of `position(x)`, shape (n,).
        multiplicities: Their nᵢ, shape (n,).
        min_sigma: The lower edge of the first band.
        max_sigma: The upper edge of the last band.
    """
    band_count = 1 + max(0, math.ceil(math.log2(max_sigma / min_sigma / FIRST_BAND_RATIO)))
    table = np.empty((ROW_COUNT, x.size))
    starts = np.empty(band_count + 1, np.int64)
    edges = np.empty(band_count + 1)
    starts[0] = 0
    edges[0] = min_sigma
    column = 0
    for band in range(band_count):
        edges[band + 1] = min(min_sigma * FIRST_BAND_RATIO * 2.0**band, max_sigma)
        is_first = band == 0
        is_last = band == band_count - 1
        for i in range(x.size):
            if (is_first or sigma[i] > edges[band]) and (is_last or sigma[i] <= edges[band + 1]):
                table[POSITION_ROW, column] = position(x[i])
                table[X_ROW, column] = x[i]
                table[INVERSE_SIGMA_ROW, column] = 1.0 / sigma[i]
                table[MULTIPLICITY_ROW, column] = multiplicities[i]
                column += 1
        starts[band + 1] = column
    return Bands(table, starts, edges)


@no_inline
@no_allocation
def find_nearby_columns(bands: Bands, band: int, low: float, high: float) -> tuple[int, int]:
    """Find the observations of one band that are within LIKELIHOOD_RADIUS·σ of an interval of atoms.

    Args:
        bands: The observations.
        band: The index of the band, whose upper edge is used as σ.
        low: The minimum atom.
        high: The maximum atom.

    Returns:
        The start and the exclusive stop of a range of columns of `bands.table`.
    """
    offset = bands.starts[band]
    radius = LIKELIHOOD_RADIUS * bands.edges[band + 1]
    positions = bands.table[POSITION_ROW][offset : bands.starts[band + 1]]
    start = offset + search_sorted(positions, position(low) - radius)
    stop = offset + search_sorted(positions, position(high) + radius)
    return start, stop


@no_inline
@no_allocation
def _fill_scratch_likelihoods(bands: Bands, band: int, atom: float) -> tuple[int, int]:
    """Write one atom's non-negligible likelihoods to SCRATCH_ROW, and return their range of columns."""
    table = bands.table
    start, stop = find_nearby_columns(bands, band, atom, atom)
    fill_atom_likelihoods(
        table[X_ROW][start:stop], table[INVERSE_SIGMA_ROW][start:stop], atom, table[SCRATCH_ROW][start:stop]
    )
    return start, stop


@no_inline
def update_densities(bands: Bands, atoms: FloatArray, weights: FloatArray) -> None:
    """Compute the marginal densities fᵢ = Σⱼ Lᵢ(aⱼ)wⱼ.

    Args:
        bands: The observations. Their DENSITY_ROW receives the result.
        atoms: The atoms a in ascending order, shape (m,).
        weights: The weights w, shape (m,).
    """
    density = bands.table[DENSITY_ROW]
    likelihoods = bands.table[SCRATCH_ROW]
    for i in range(density.size):
        density[i] = 0.0
    for band in range(bands.edges.size - 1):
        # Clusters of atoms no wider than the band's minimum σ are replaced by fewer, with the same moments.
        atoms, weights = compress_prior(atoms, weights, bands.edges[band])
        for j in range(atoms.size):
            start, stop = _fill_scratch_likelihoods(bands, band, atoms[j])
            add_multiple(density[start:stop], weights[j], likelihoods[start:stop])


@no_inline
@no_allocation
def fit_gradient_series(bands: Bands, band: int, low: float, high: float, coefficients: FloatArray) -> None:
    """Interpolate a band's gradient term Σᵢ nᵢLᵢ(a)/fᵢ by a Chebyshev series in a.

    Args:
        bands: The observations, with current densities.
        band: The index of the band.
        low: The lower end of the interval of a.
        high: The upper end of the interval of a.
        coefficients: The array that receives the series, shape (NODE_COUNT,).
    """
    table = bands.table
    for degree in range(NODE_COUNT):
        coefficients[degree] = 0.0
    for node in range(NODE_COUNT):
        atom = low + 0.5 * (high - low) * (1.0 + CHEBYSHEV_NODES[node])
        start, stop = _fill_scratch_likelihoods(bands, band, atom)
        likelihood_ratios = table[SCRATCH_ROW][start:stop]
        density = table[DENSITY_ROW][start:stop]
        for i in range(likelihood_ratios.size):
            likelihood_ratios[i] /= density[i]
        gradient_term = dot(likelihood_ratios, table[MULTIPLICITY_ROW][start:stop])
        for degree in range(NODE_COUNT):
            coefficients[degree] += CHEBYSHEV_TRANSFORM[node, degree] * gradient_term


@no_inline
@no_allocation
def add_series_values(
    coefficients: FloatArray, low: float, high: float, atoms: FloatArray, out: FloatArray
) -> None:
    """Add the value of a Chebyshev series at each atom to `out`, by Clenshaw's recurrence.

    Args:
        coefficients: The series, shape (NODE_COUNT,).
        low: The lower end of its interval.
        high: The upper end of its interval.
        atoms: The points at which it is evaluated, shape (m,).
        out: The accumulator, shape (m,).
    """
    for j in range(atoms.size):
        t = 2.0 * (atoms[j] - low) / (high - low) - 1.0
        current = previous = 0.0
        for step in range(1, NODE_COUNT):
            updated = coefficients[NODE_COUNT - step] + 2.0 * t * current - previous
            previous = current
            current = updated
        out[j] += coefficients[0] + t * current - previous
