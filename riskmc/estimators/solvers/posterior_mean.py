"""Posterior means under a discrete prior, for any model that has a `Likelihood`.

For atoms a with weights w, E[θ | x] = Σⱼ aⱼwⱼp(x | aⱼ) / Σⱼ wⱼp(x | aⱼ). Distances are measured in
`position`, the variance-stabilising scale, on which x has a standard deviation of about σ. `mean_at` is the
inverse. These two, `log_likelihoods` and the constant `is_discrete` are bound to the model at compile time.

A prior with many atoms is compressed: `compress_prior` replaces each dense cluster of atoms by a few.
"""

import math

import numpy as np

from riskmc.arrays import FloatArray
from riskmc.estimators.solvers.discrete_prior import LIKELIHOOD_RADIUS, compress_prior
from riskmc.jit.options import no_allocation, no_inline, no_reassociation
from riskmc.models.likelihood import is_discrete, log_likelihoods, mean_at, position
from riskmc.numerics.elementary import exp_or_zero
from riskmc.numerics.sorting import count_unique, label_pairs, search_sorted, shell_sort, take
from riskmc.numerics.vectors import find_magnitude_range

BLOCK_SIZE = 128
"""The number of coordinates in one vectorised loop."""

MAX_DIRECT_ATOM_COUNT = 64
"""The maximum number of atoms for which every coordinate is evaluated against every atom."""

CLUSTER_WIDTH_RATIO = 4.0
"""The ratio of successive cluster widths, from the minimum σ up. Each x uses the largest that is ≤ its σ."""

MAX_COMPRESSION_DISTANCE = 6.0
"""The distance in σ from x to the nearest atom beyond which compression of the prior is inexact."""

WORKSPACE_ROW_COUNT = 5
"""The number of temporary arrays in `_fill_block_means`."""


@no_allocation
def _select_nearby_atoms(x: FloatArray, sigma: FloatArray, atoms: FloatArray) -> slice:
    """Slice the atoms up to LIKELIHOOD_RADIUS·max(σ) beyond the two that enclose all of x, which ascends."""
    radius = 0.0
    for i in range(x.size):
        radius = max(radius, LIKELIHOOD_RADIUS * sigma[i])
    lower_index = max(search_sorted(atoms, x[0]) - 1, 0)
    upper_index = min(search_sorted(atoms, x[-1]), atoms.size - 1)
    low = mean_at(position(atoms[lower_index]) - radius)
    high = mean_at(position(atoms[upper_index]) + radius)
    return slice(search_sorted(atoms, low), max(search_sorted(atoms, high), upper_index + 1))


@no_reassociation
def _compute_maximum(a: float, b: float) -> float:
    """Return max(a, b). Without the addition, storing it over `a` is a masked store, which is slow on AMD."""
    return max(a, b) + 0.0


@no_allocation
def _fill_block_means(
    x: FloatArray,
    sigma: FloatArray,
    atoms: FloatArray,
    weights: FloatArray,
    workspace: FloatArray,
    out: FloatArray,
) -> None:
    """Write the posterior means of at most BLOCK_SIZE coordinates to `out`."""
    inverse_sigma = workspace[0]
    log_likelihood = workspace[1]
    max_log_likelihood = workspace[2]
    marginal_density = workspace[3]
    first_moment = workspace[4]
    for i in range(x.size):
        inverse_sigma[i] = 1.0 / sigma[i]
        max_log_likelihood[i] = -math.inf
        marginal_density[i] = 0.0
        first_moment[i] = 0.0
    # The first pass finds each x's maximum likelihood. The second sums the likelihoods relative to it.
    for pass_index in range(2):
        for j in range(atoms.size):
            atom = atoms[j]
            weight = weights[j]
            log_likelihoods(x, inverse_sigma, atom, log_likelihood)
            if pass_index == 0:
                for i in range(x.size):
                    max_log_likelihood[i] = _compute_maximum(max_log_likelihood[i], log_likelihood[i])
            else:
                for i in range(x.size):
                    joint_density = weight * exp_or_zero(log_likelihood[i] - max_log_likelihood[i])
                    marginal_density[i] += joint_density
                    first_moment[i] += joint_density * atom
    for i in range(x.size):
        out[i] = first_moment[i] / marginal_density[i]


@no_inline
@no_allocation
def _fill_means(
    x: FloatArray,
    sigma: FloatArray,
    atoms: FloatArray,
    weights: FloatArray,
    workspace: FloatArray,
    out: FloatArray,
) -> None:
    """Write posterior means to `out`, which may be x. Above MAX_DIRECT_ATOM_COUNT atoms, x must ascend."""
    for start in range(0, x.size, BLOCK_SIZE):
        block = slice(start, start + BLOCK_SIZE)
        if atoms.size > MAX_DIRECT_ATOM_COUNT:
            nearby = _select_nearby_atoms(x[block], sigma[block], atoms)
        else:
            nearby = slice(0, atoms.size)
        _fill_block_means(x[block], sigma[block], atoms[nearby], weights[nearby], workspace, out[block])


@no_allocation
def _choose_cluster_width(x: float, sigma: float, min_sigma: float, atoms: FloatArray) -> float:
    """Return the `max_width` of `compress_prior` for x, or 0 (no compression) if no atom is near x."""
    width = min_sigma
    upper_index = min(search_sorted(atoms, x), atoms.size - 1)
    x_position = position(x)
    while CLUSTER_WIDTH_RATIO * width <= sigma:
        width *= CLUSTER_WIDTH_RATIO
    upper_distance = abs(x_position - position(atoms[upper_index]))
    lower_distance = abs(x_position - position(atoms[max(upper_index - 1, 0)]))
    return width if min(upper_distance, lower_distance) <= MAX_COMPRESSION_DISTANCE * sigma else 0.0


@no_inline
def compute_posterior_means(
    x: FloatArray, sigma: FloatArray, atoms: FloatArray, weights: FloatArray
) -> FloatArray:
    """Return Σⱼ aⱼwⱼp(x | aⱼ) / Σⱼ wⱼp(x | aⱼ) for each x.

    Discrete data are evaluated once for each distinct (x, σ). Above MAX_DIRECT_ATOM_COUNT atoms, coordinates
    of similar σ share a compressed prior, and are sorted so that each block needs only the nearby atoms.

    Args:
        x: The observations, or count/(exposure or trials) for count data, shape (k,).
        sigma: The standard deviations of position(x), shape (k,).
        atoms: The atoms a in ascending order, shape (m,).
        weights: The weights w, shape (m,). They need not sum to 1.

    Returns:
        A new array of shape (k,).
    """
    min_sigma, max_sigma = find_magnitude_range(sigma)
    labels = np.empty(0, np.int64)
    if is_discrete:
        # labels[i] numbers the distinct (x, σ). The first two results serve only as buffers of that length.
        distinct_x, distinct_sigma, labels = count_unique(
            x if min_sigma == max_sigma else label_pairs(x, sigma)
        )
        for i in range(x.size):
            distinct_x[labels[i]] = x[i]
            distinct_sigma[labels[i]] = sigma[i]
        x = distinct_x
        sigma = distinct_sigma

    means = np.empty(x.size)
    workspace = np.empty((WORKSPACE_ROW_COUNT, BLOCK_SIZE))
    if atoms.size <= MAX_DIRECT_ATOM_COUNT:
        _fill_means(x, sigma, atoms, weights, workspace, means)
    else:
        values = x.copy()  # The sorted x; then one group's x; then that group's posterior means.
        group_sigma = np.empty(x.size)
        widths = np.empty(x.size)
        order = shell_sort(values)
        group_indices = np.empty(x.size, np.int64)
        for i in range(x.size):
            widths[i] = _choose_cluster_width(values[i], sigma[order[i]], min_sigma, atoms)
        for width in count_unique(widths)[0]:
            group_size = 0
            for i in range(x.size):  # Select the coordinates that have this width, without branching.
                group_indices[group_size] = order[i]
                values[group_size] = x[order[i]]
                group_sigma[group_size] = sigma[order[i]]
                group_size += widths[i] == width
            prior = compress_prior(atoms, weights, width)
            _fill_means(
                values[:group_size], group_sigma[:group_size], prior.atoms, prior.weights, workspace, values
            )
            for i in range(group_size):
                means[group_indices[i]] = values[i]
    return take(means, labels) if is_discrete else means
