"""The Kiefer-Wolfowitz NPMLE: the prior G that maximises Σᵢ log ∫p(xᵢ | θ)dG(θ), with atoms on a grid.

The method is block coordinate ascent. A window is a block of consecutive grid points, whose weights are
optimised together by `newton`. A sweep optimises every window once.

A band is a set of observations of similar σ. If σ exceeds the width of a window, the likelihood is nearly the
same at all its atoms, so all such bands are replaced by one aggregate observation with the same gradient.
A band's gradient term is its part of the gradient of the log likelihood in the weights. A position is a value
on the model's variance-stabilising scale: `grid` holds the atoms' positions, and `atoms` their values of θ.
"""

import math

import numpy as np

from riskmc.arrays import FloatArray
from riskmc.estimators.solvers.discrete_prior import LIKELIHOOD_RADIUS, NODE_COUNT, DiscretePrior
from riskmc.estimators.solvers.npmle.bands import (
    DENSITY_ROW,
    INVERSE_SIGMA_ROW,
    MULTIPLICITY_ROW,
    POSITION_ROW,
    X_ROW,
    Bands,
    add_series_values,
    find_nearby_columns,
    fit_gradient_series,
    group_into_bands,
    update_densities,
)
from riskmc.estimators.solvers.npmle.discretization import bin_observations, make_grid
from riskmc.estimators.solvers.npmle.gradient import LazyLikelihoods
from riskmc.estimators.solvers.npmle.newton import GRADIENT_TOLERANCE, maximize_grid_likelihood
from riskmc.jit.options import no_inline
from riskmc.models.likelihood import mean_at, position
from riskmc.numerics.sorting import search_sorted, take
from riskmc.numerics.vectors import dot, find_magnitude_range

WINDOW_SIZE = 512
"""The number of grid points in a window."""

MAX_LIKELIHOOD_COUNT = 2**24
"""The size of the likelihood matrix up to which a window may exceed WINDOW_SIZE, if there is one band."""

SINGLE_BAND_WINDOW_RADII = 3.0
"""The maximum width of a window if there is one band, as a multiple of LIKELIHOOD_RADIUS·max σ."""

SERIES_WIDTH = 2.0
"""The width of one Chebyshev series for a band's gradient term, as a multiple of the band's minimum σ."""

AGGREGATED_GRADIENT_TOLERANCE = 1e-5
"""The tolerance on the gradient if bands may be aggregated. The sweeps then converge only linearly."""

OVER_RELAXATION = 1.7
"""The factor that lengthens the EM steps of an aggregate observation. Any factor below 2 converges."""

MAX_SWEEPS = 100


@no_inline
def _optimize_window(
    bands: Bands,
    exact_band_count: int,
    atoms: FloatArray,
    weights: FloatArray,
    aggregate_gradient: FloatArray,
    tolerance: float,
) -> int:
    """Maximise the likelihood over one window's weights, and return the number of Newton steps.

    The bands after the first `exact_band_count` form the aggregate observation, and `aggregate_gradient` is
    the sum of their gradient terms. Its multiplicity is the expected number of their observations in the
    window, as in EM, times OVER_RELAXATION, plus 1 so that an empty window can gain an atom. Its marginal
    density equals its multiplicity, so its likelihoods, `aggregate_gradient`, are also its gradient term.
    """
    table = bands.table  # A column for each observation.
    low = position(atoms[0])
    high = position(atoms[-1])
    columns = np.empty(table.shape[1] + 1, np.int64)
    exact_count = 0
    for band in range(exact_band_count):
        start, stop = find_nearby_columns(bands, band, atoms[0], atoms[-1])
        for i in range(start, stop):  # Select the observations near the window, without branching.
            columns[exact_count] = i
            distance = max(low - table[POSITION_ROW, i], table[POSITION_ROW, i] - high)
            exact_count += distance * table[INVERSE_SIGMA_ROW, i] < LIKELIHOOD_RADIUS

    has_aggregate = exact_band_count < bands.edges.size - 1
    observation_count = exact_count + has_aggregate
    columns[exact_count] = 0  # A placeholder for the aggregate observation.
    multiplicities = take(table[MULTIPLICITY_ROW], columns[:observation_count])
    density = take(table[DENSITY_ROW], columns[:observation_count])
    if has_aggregate:
        multiplicities[exact_count] = density[exact_count] = 1.0 + OVER_RELAXATION * dot(
            weights, aggregate_gradient
        )
    x = take(table[X_ROW], columns[:exact_count])
    inverse_sigma = take(table[INVERSE_SIGMA_ROW], columns[:exact_count])
    matrix = np.empty((atoms.size, observation_count))
    likelihoods = LazyLikelihoods(matrix, x, inverse_sigma, atoms, aggregate_gradient)
    step_count = maximize_grid_likelihood(likelihoods, multiplicities, density, weights, tolerance)
    for i in range(exact_count):
        table[DENSITY_ROW, columns[i]] = density[i]
    return step_count


@no_inline
def _run_sweep(
    bands: Bands, grid: FloatArray, atoms: FloatArray, weights: FloatArray, is_shifted: bool
) -> bool:
    """Optimise each window in turn, and return whether another sweep is needed.

    With one band the windows overlap. With several they must not, because the densities of aggregated
    observations are not updated during a sweep. `is_shifted` then moves their edges by half a window.
    """
    sigma_edges = bands.edges  # Band b has σ between sigma_edges[b] and sigma_edges[b + 1].
    band_count = sigma_edges.size - 1
    series_coefficients = np.empty((band_count, NODE_COUNT))
    series_lows = np.zeros(band_count)  # The interval of each band's series, empty until one is fitted.
    series_highs = np.zeros(band_count)
    start = step_count = 0
    while True:
        if band_count == 1:  # Then starts[1] is the number of observations.
            max_size = max(MAX_LIKELIHOOD_COUNT // bands.starts[1], WINDOW_SIZE)
            max_width = SINGLE_BAND_WINDOW_RADII * (LIKELIHOOD_RADIUS * sigma_edges[1])
            stop = min(search_sorted(grid, grid[start] + max_width), start + max_size)
        else:
            stop = start + (WINDOW_SIZE // 2 if start == 0 and is_shifted else WINDOW_SIZE)
            if stop + WINDOW_SIZE // 2 >= grid.size:
                stop = grid.size
        # A window that covers the whole grid aggregates no band.
        width = grid[stop - 1] - grid[start] if stop - start < grid.size else math.inf
        exact_band_count = min(max(search_sorted(sigma_edges, width), 1), band_count)

        aggregate_gradient = np.zeros(stop - start)
        for band in range(exact_band_count, band_count):
            coefficients = series_coefficients[band]
            if series_lows[band] == series_highs[band] or series_highs[band] < atoms[stop - 1]:
                series_stop = max(search_sorted(grid, grid[start] + SERIES_WIDTH * sigma_edges[band]), stop)
                series_lows[band] = atoms[start]
                series_highs[band] = atoms[series_stop - 1]
                fit_gradient_series(bands, band, series_lows[band], series_highs[band], coefficients)
            add_series_values(
                coefficients, series_lows[band], series_highs[band], atoms[start:stop], aggregate_gradient
            )

        is_exact = band_count == 1 or width == math.inf
        tolerance = GRADIENT_TOLERANCE if is_exact else AGGREGATED_GRADIENT_TOLERANCE
        step_count += _optimize_window(
            bands, exact_band_count, atoms[start:stop], weights[start:stop], aggregate_gradient, tolerance
        )
        if stop == grid.size:
            return start > 0 and step_count > 0  # A single window needs only one sweep.
        start = stop if band_count > 1 else (start + stop + 1) // 2


def _select_support(atoms: FloatArray, weights: FloatArray) -> DiscretePrior:
    """Return the atoms that have positive weight, and their weights."""
    indices = np.empty(atoms.size, np.int64)
    support_size = 0
    for j in range(atoms.size):
        indices[support_size] = j
        support_size += weights[j] > 0.0
    return DiscretePrior(take(atoms, indices[:support_size]), take(weights, indices[:support_size]))


@no_inline
def fit_prior(x: FloatArray, sigma: FloatArray) -> DiscretePrior:
    """Fit the nonparametric maximum likelihood estimate of the prior.

    Args:
        x: The observations, or for counts the observed rates, shape (k,).
        sigma: Their standard deviations on the variance-stabilising scale, shape (k,).

    Returns:
        The support in ascending order, and its weights, which sum to k.
    """
    min_sigma, max_sigma = find_magnitude_range(sigma)
    min_x = math.inf
    max_x = -math.inf
    origin = math.inf  # The grid's origin: the minimum x among those with the minimum σ.
    for i in range(x.size):
        min_x = min(min_x, x[i])
        max_x = max(max_x, x[i])
        origin = min(origin, x[i] if sigma[i] == min_sigma else math.inf)
    origin = position(origin)

    pooled_x, pooled_sigma, multiplicities = bin_observations(x, sigma, origin)
    positions = np.empty(pooled_x.size)
    for i in range(pooled_x.size):
        pooled_x[i] = min(max(pooled_x[i], min_x), max_x)
        positions[i] = position(pooled_x[i])
    grid = make_grid(positions, pooled_sigma, origin, position(min_x), position(max_x))
    atoms = np.empty(grid.size)
    for j in range(grid.size):
        atoms[j] = min(max(mean_at(grid[j]), min_x), max_x)

    # Start with an atom within σ of every x.
    weights = np.zeros(grid.size)
    j = -1  # The latest atom, or −1 before the first.
    for i in range(pooled_x.size):
        if j < 0 or abs(positions[i] - grid[j]) > pooled_sigma[i]:
            j = min(search_sorted(grid, positions[i]), grid.size - 1)
        weights[j] += multiplicities[i]

    bands = group_into_bands(pooled_x, pooled_sigma, multiplicities, min_sigma, max_sigma)
    sweep_count = 0
    needs_sweep = True
    while True:
        prior = _select_support(atoms, weights)
        if not needs_sweep or sweep_count == MAX_SWEEPS:
            return prior
        update_densities(bands, prior.atoms, prior.weights)
        needs_sweep = _run_sweep(bands, grid, atoms, weights, sweep_count % 2 == 1)
        sweep_count += 1
