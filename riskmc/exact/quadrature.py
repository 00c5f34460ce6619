"""Adaptive Clenshaw-Curtis quadrature of the excess (risk minus that of the estimate X) for normal data.

A *radial* integral is over r = |X|, for an estimator (1 − φ(S²)/S²)X with shrinkage function φ and
S² = scale·r². Any other integral is over one coordinate x, for a coordinatewise estimator x + shift(x). The
noise ε = X − θ has unit variance.

The variable of integration is an *offset* from a point `middle` near the mode. Its range starts as
PANEL_COUNT equal *base panels*, and each panel is bisected until its Chebyshev series has converged. The
nodes include the ends of each panel, so no kink or jump in the estimator can lie undetected between panels.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import chebyshev
from numpy.typing import NDArray

from riskmc.arrays import FloatArray, IntArray
from riskmc.exact.evaluation import call_pointwise_function
from riskmc.jit.entry_points import entry_point
from riskmc.metrics.losses import compute_coordinate_excess
from riskmc.numerics.elementary import exp, log, log_ratio
from riskmc.numerics.vectors import dot

NODE_COUNT = 17
NODES = -np.cos(np.linspace(0, np.pi, NODE_COUNT))
VALUES_TO_COEFFICIENTS = np.array(np.linalg.inv(chebyshev.chebvander(NODES, NODE_COUNT - 1)), float)
"""The matrix that maps values at the nodes to Chebyshev coefficients."""
CUMULATIVE_WEIGHTS = np.ascontiguousarray(
    chebyshev.chebval(NODES, chebyshev.chebint(VALUES_TO_COEFFICIENTS, lbnd=-1)).T, float
)
"""Row i holds the weights that integrate from −1 to node i."""

MAX_OFFSET = 9.5
"""The half-width of the range of integration, in standard deviations."""
PANEL_COUNT = 38
GRID = (np.arange(PANEL_COUNT)[:, None] + (1 + NODES) / 2).ravel()
"""The nodes of all base panels, in units of the panel width."""
ZERO_SUBSTITUTE = 1e-20
"""The replacement for a node at exactly 0, where an estimator may be undefined."""
CONTINUED_FRACTION_DEPTH = 64
"""The number of terms for the Bessel ratio in `_tabulate_radial_distribution`."""

MAX_SPLIT_COUNT = 2000
MIN_HALF_WIDTH = 1e-14
"""A panel of this half-width or less is not bisected."""
RELATIVE_TOLERANCE = 1e-12
NODE_ROUNDING_ERROR = 1e-15
SUM_ROUNDING_ERROR = 1e-14
BOUNDARY_WIDTH = 0.5
MAX_BOUNDARY_FRACTION = 1e-10
"""The integral fails if a panel within BOUNDARY_WIDTH of ±MAX_OFFSET exceeds this fraction of the magnitude.

A panel's *magnitude* is its half-width times |integrand| at its midpoint. An integral's is the sum of those.
"""
NARROW_HALF_WIDTH = 1e-10
MAX_NARROW_FRACTION = 0.9
"""Divergence is assumed if panels below NARROW_HALF_WIDTH exceed this fraction of the magnitude."""


class Integral(NamedTuple):
    """The fields of one integral, which is over the radius r or over one standard normal coordinate z.

    Attributes:
        sigma: The σ that the estimator receives.
        centre: The norm of the mean for a radial integral, and the mean of x otherwise.
        scale: The factor in S² = scale·r² for a radial integral, and in x = centre + scale·z otherwise.
        dimension: The dimension d of X in a radial integral. It is 0 for an integral over one coordinate.
        is_absolute: 1 for absolute loss, and 0 for squared loss.
    """

    sigma: float
    centre: float
    scale: float
    dimension: float
    is_absolute: float


INTEGRAL_DTYPE = np.dtype([(name, np.float64) for name in Integral._fields])
"""The record type in which compiled code receives an `Integral`."""

# The rows of the workspace. The first six have an entry for each node of GRID. For EXPONENT and SLOPE, see
# `_tabulate_radial_distribution`. Their COEFFICIENTS are those of a Chebyshev series on each base panel.
SCRATCH = 0
EXPONENT = 1
SLOPE = 2
DENSITY = 3
EXPONENT_COEFFICIENTS = 4
SLOPE_COEFFICIENTS = 5
# The next rows serve the current panel: the estimator's σ, its arguments (S² or x), its results (φ or the
# shift), and the integrand.
SIGMA = 6
POINTS = 7
VALUES = 8
TERMS = 9
PANEL_SCRATCH = 10
# The last rows are a stack of pending panels: their ends, and the base panel that contains each.
STACK_LOW = 11
STACK_HIGH = 12
STACK_BASE_PANEL = 13
WORKSPACE_SHAPE = (14, GRID.size)


def _compute_radial_density(offset: float, exponent: float, middle: float, dimension: float) -> float:
    """Compute (r/middle)^(dimension − 1)·exp(exponent) at r = middle + offset."""
    radius = max(middle + offset, ZERO_SUBSTITUTE)
    log_relative_radius = log(radius / middle) if radius < 0.5 * middle else log_ratio(offset, middle)
    return exp(exponent + (dimension - 1.0) * log_relative_radius)


def _tabulate_radial_distribution(
    integral: Integral, middle: float, start: float, width: float, workspace: FloatArray
) -> None:
    """Tabulate the distribution of r = |X| on base panels of this `width`, from the offset `start`.

    In d dimensions it has the density (r/middle)^(d−1)·exp(exponent). The *slope* is −d(exponent)/dr,
    which equals E[X·ε | r]/r = r − |θ|·A(κ), where κ = |θ|r and A is the Bessel ratio I(d/2)/I(d/2 − 1).
    Perron's continued fraction gives 1 − A, so there is no cancellation at any |θ| or d.
    """
    theta_norm = integral.centre
    dimension = integral.dimension
    kappas = workspace[SCRATCH]
    remainders = workspace[SLOPE]
    for i in range(GRID.size):
        kappas[i] = theta_norm * max(middle + start + width * GRID[i], 0.0)
        remainders[i] = 0.0
    for term in range(CONTINUED_FRACTION_DEPTH, 0, -1):
        for i in range(GRID.size):
            numerator = (dimension + 2 * term - 1) * kappas[i]
            remainders[i] = numerator / (dimension + term + 2 * kappas[i] - remainders[i])
    for i in range(GRID.size):
        ratio_complement = (dimension - remainders[i]) / (dimension - remainders[i] + kappas[i])
        workspace[SLOPE, i] = (middle - theta_norm) + start + width * GRID[i] + theta_norm * ratio_complement

    # Integrate the slope to get the exponent.
    exponent = 0.0
    for first_node in range(0, GRID.size, NODE_COUNT):
        for j in range(NODE_COUNT):
            decrease = 0.5 * width * dot(CUMULATIVE_WEIGHTS[j], workspace[SLOPE, first_node:])
            workspace[EXPONENT, first_node + j] = exponent - decrease
        exponent = workspace[EXPONENT, first_node + NODE_COUNT - 1]

    # Normalise the density. It is first scaled to about 1 at `middle`, so that exp cannot overflow.
    log_normaliser = workspace[EXPONENT, NODE_COUNT * int(-start / width)]
    log_normaliser -= (dimension - 1.0) * ((-start) % width) / middle
    for i in range(GRID.size):
        workspace[DENSITY, i] = _compute_radial_density(
            start + width * GRID[i], workspace[EXPONENT, i] - log_normaliser, middle, dimension
        )
    mass = 0.0
    for first_node in range(0, GRID.size, NODE_COUNT):
        mass += 0.5 * width * dot(CUMULATIVE_WEIGHTS[NODE_COUNT - 1], workspace[DENSITY, first_node:])
    log_normaliser += math.log(mass)
    for i in range(GRID.size):
        workspace[EXPONENT, i] -= log_normaliser
        workspace[DENSITY, i] /= mass

    for first_node in range(0, GRID.size, NODE_COUNT):
        for j in range(NODE_COUNT):
            workspace[EXPONENT_COEFFICIENTS, first_node + j] = dot(
                VALUES_TO_COEFFICIENTS[j], workspace[EXPONENT, first_node:]
            )
            workspace[SLOPE_COEFFICIENTS, first_node + j] = dot(
                VALUES_TO_COEFFICIENTS[j], workspace[SLOPE, first_node:]
            )


def _evaluate_chebyshev_series(
    coefficients: FloatArray, points: FloatArray, out: FloatArray, previous: FloatArray
) -> None:
    """Evaluate a series at NODE_COUNT points by Clenshaw's recurrence. `previous` is scratch space."""
    for j in range(NODE_COUNT):
        out[j] = 0.0
        previous[j] = 0.0
    for degree in range(NODE_COUNT - 1, -1, -1):
        coefficient = coefficients[degree]
        factor = 2.0 if degree else 1.0
        for j in range(NODE_COUNT):
            current = out[j]
            out[j] = coefficient + factor * points[j] * current - previous[j]
            previous[j] = current


def _push_initial_panels(
    integral: Integral,
    middle: float,
    start: float,
    width: float,
    breakpoints: FloatArray,
    workspace: FloatArray,
) -> int:
    """Push the base panels, cut at the sorted `breakpoints`, and return the size of the stack.

    The central panel is pushed last, so it is integrated first and sets the scale of the tolerance.
    """
    edges = workspace[PANEL_SCRATCH]
    for i in range(breakpoints.size):
        if integral.dimension:
            edges[i] = math.sqrt(breakpoints[i] / integral.scale) - middle
        else:
            edges[i] = (breakpoints[i] - middle) / integral.scale
    stack_size = 0
    central_panel = int(-start / width)
    for distance_rank in range(2 * PANEL_COUNT, -1, -1):
        panel = central_panel + (distance_rank + 1) // 2 * (1 if distance_rank % 2 else -1)
        if 0 <= panel < PANEL_COUNT:
            low = start + panel * width
            high = start + (panel + 1) * width
            for i in range(breakpoints.size):
                if low < edges[i] < high:
                    workspace[STACK_LOW, stack_size] = low
                    workspace[STACK_HIGH, stack_size] = edges[i]
                    workspace[STACK_BASE_PANEL, stack_size] = panel
                    stack_size += 1
                    low = edges[i]
            workspace[STACK_LOW, stack_size] = low
            workspace[STACK_HIGH, stack_size] = high
            workspace[STACK_BASE_PANEL, stack_size] = panel
            stack_size += 1
    return stack_size


def _integrate_excess(
    integral: Integral,
    middle: float,
    start: float,
    width: float,
    function_address: int,
    parameters: FloatArray,
    breakpoints: FloatArray,
    k: int,
    workspace: FloatArray,
) -> tuple[float, float]:
    """Compute one estimator's excess and a bound on its error. Both are NaN if the quadrature fails.

    The radial integrand is (φ² − 2φ·E[X·ε | r])/S². Stein's identity E[X·ε/r²] = (d − 2)E[1/r²] is
    applied to the constant part φ(scale·middle²), if d > 2 or the range excludes r = 0. That removes the
    cancellation at large |θ|, and gives exactly 0 for James-Stein with φ = 2(d − 2).
    """
    points = workspace[POINTS]
    values = workspace[VALUES]
    terms = workspace[TERMS]  # The offsets of the nodes, and then the integrand at them.
    sigma = workspace[SIGMA]
    sigma[0] = integral.sigma
    dimension = integral.dimension
    scale = integral.scale
    constant_phi = 0.0
    if dimension > 2 or (dimension > 0 and middle > MAX_OFFSET):
        points[0] = scale * middle * middle
        call_pointwise_function(function_address, (points, sigma, parameters, values, 1, k))
        constant_phi = values[0]
    rounding_error = 1e-17 * (abs(middle) + 1e-3)
    total = 0.0
    error = 0.0
    total_magnitude = 0.0
    narrow_magnitude = 0.0
    split_count = 0
    stack_size = _push_initial_panels(integral, middle, start, width, breakpoints, workspace)
    while stack_size:
        stack_size -= 1
        low = workspace[STACK_LOW, stack_size]
        half_width = 0.5 * (workspace[STACK_HIGH, stack_size] - low)
        base_panel = int(workspace[STACK_BASE_PANEL, stack_size])

        # Evaluate the estimator at the nodes.
        for j in range(NODE_COUNT):
            offset = low + half_width * (1.0 + NODES[j])
            terms[j] = offset
            radius = max(middle + offset, ZERO_SUBSTITUTE)
            x = middle + scale * offset
            if dimension:
                points[j] = scale * radius * radius
            else:
                points[j] = x if x != 0.0 else ZERO_SUBSTITUTE
        call_pointwise_function(function_address, (points, sigma, parameters, values, NODE_COUNT, k))

        # Evaluate the integrand.
        if dimension:
            first_node = NODE_COUNT * base_panel
            densities = workspace[DENSITY, first_node:]
            slopes = workspace[SLOPE, first_node:]
            if half_width < (0.5 - 1e-13) * width:  # This is part of a base panel, so interpolate.
                densities = workspace[SCRATCH]
                slopes = workspace[SCRATCH, NODE_COUNT:]
                for j in range(NODE_COUNT):
                    points[j] = 2.0 * ((terms[j] - start) / width - base_panel) - 1.0
                scratch = workspace[PANEL_SCRATCH]
                _evaluate_chebyshev_series(
                    workspace[EXPONENT_COEFFICIENTS, first_node:], points, densities, scratch
                )
                _evaluate_chebyshev_series(
                    workspace[SLOPE_COEFFICIENTS, first_node:], points, slopes, scratch
                )
                for j in range(NODE_COUNT):
                    densities[j] = _compute_radial_density(terms[j], densities[j], middle, dimension)
            for j in range(NODE_COUNT):
                phi = values[j]
                inverse_radius = 1.0 / max(middle + terms[j], ZERO_SUBSTITUTE)
                stein_term = (phi * phi - 2.0 * (dimension - 2.0) * constant_phi) * inverse_radius
                cross_term = 2.0 * (phi - constant_phi) * slopes[j]
                terms[j] = densities[j] * inverse_radius * (stein_term - cross_term) / scale
                if j == NODE_COUNT // 2:  # The two terms may cancel, and leave only their rounding error.
                    squared_shift = (phi * inverse_radius) ** 2
                    rounding_error = 1e-24 + 1e-15 * half_width * densities[j] * squared_shift / scale
        else:
            # z/scale is E[ε | x]. If scale ≠ 1 the loss must be squared, so that the excess is linear in ε.
            is_absolute = integral.is_absolute > 0
            for j in range(NODE_COUNT):
                density = exp(-0.5 * terms[j] * terms[j]) * (1 / math.sqrt(2 * math.pi))
                terms[j] = density * compute_coordinate_excess(values[j], terms[j] / scale, is_absolute)

        # Accept the panel, or bisect it.
        penultimate_coefficient = dot(VALUES_TO_COEFFICIENTS[NODE_COUNT - 2], terms)
        last_coefficient = dot(VALUES_TO_COEFFICIENTS[NODE_COUNT - 1], terms)
        truncation_error = half_width * (abs(penultimate_coefficient) + abs(last_coefficient))
        magnitude = half_width * abs(terms[NODE_COUNT // 2])
        is_at_boundary = abs(low + half_width) > MAX_OFFSET - BOUNDARY_WIDTH
        if is_at_boundary and magnitude > MAX_BOUNDARY_FRACTION * (total_magnitude + 1.0):
            return math.nan, math.nan  # The estimator grows too fast for the range of integration.
        tolerance = (
            RELATIVE_TOLERANCE * (total_magnitude + magnitude)
            + NODE_ROUNDING_ERROR * magnitude / half_width
            + rounding_error
        )
        if truncation_error > tolerance and half_width > MIN_HALF_WIDTH and split_count < MAX_SPLIT_COUNT:
            workspace[STACK_LOW, stack_size + 1] = low + half_width
            workspace[STACK_HIGH, stack_size + 1] = workspace[STACK_HIGH, stack_size]
            workspace[STACK_BASE_PANEL, stack_size + 1] = base_panel
            workspace[STACK_HIGH, stack_size] = low + half_width
            stack_size += 2
            split_count += 1
        else:
            total += half_width * dot(CUMULATIVE_WEIGHTS[NODE_COUNT - 1], terms)
            error += truncation_error
            total_magnitude += magnitude
            narrow_magnitude += magnitude if half_width < NARROW_HALF_WIDTH else 0.0

    if narrow_magnitude > max(MAX_NARROW_FRACTION * total_magnitude, 1.0):
        # Nearly all of the integral is at one point. That is a non-integrable singularity if the panels
        # around it converged, and otherwise rounding error.
        return (math.inf, 0.0) if split_count < MAX_SPLIT_COUNT else (math.nan, math.nan)
    return total, error + SUM_ROUNDING_ERROR * total_magnitude


@entry_point
def fill_excesses(
    integrals: NDArray[Any],
    function_addresses: IntArray,
    parameters: FloatArray,
    breakpoints: FloatArray,
    k: int,
    workspace: FloatArray,
    out: FloatArray,
) -> None:
    """Compute each integral for each estimator.

    Args:
        integrals: A flat array of INTEGRAL_DTYPE.
        function_addresses: The address of each estimator's compiled φ(S²) or shift(x).
        parameters: The parameter values, with a row for each estimator.
        breakpoints: Sorted values of x/σ or S² at which panels are cut, with a row for each estimator.
            Short rows are padded with NaN.
        k: The number of coordinates.
        workspace: Scratch space of WORKSPACE_SHAPE.
        out: The array for each excess and its error bound, of shape (integrals, estimators, 2).
    """
    for i in range(integrals.size):
        integral = integrals[i]
        if integral.dimension:
            # This approximates the mode of r. The floor keeps it positive in one dimension.
            middle = math.sqrt(integral.centre**2 + max(integral.dimension - 1.0, 0.25))
            start = max(-middle, -MAX_OFFSET)
        else:
            middle = integral.centre
            start = -MAX_OFFSET
        width = (MAX_OFFSET - start) / PANEL_COUNT
        if integral.dimension:
            _tabulate_radial_distribution(integral, middle, start, width, workspace)
        for j in range(function_addresses.size):
            out[i, j, 0], out[i, j, 1] = _integrate_excess(
                integral,
                middle,
                start,
                width,
                function_addresses[j],
                parameters[j],
                breakpoints[j],
                k,
                workspace,
            )


@entry_point
def add_chebyshev_moments(
    points: FloatArray, weights: FloatArray, interval_indices: IntArray, moments: FloatArray
) -> None:
    """Add each point t to the moments Σ weight·Tⱼ(t) of its interval, for Chebyshev polynomials Tⱼ.

    Args:
        points: The position of each point within its interval, in [−1, 1].
        weights: The weight of each point.
        interval_indices: The row of `moments` for each point.
        moments: The sums, of shape (intervals, NODE_COUNT), which are updated in place.
    """
    for i in range(points.size):
        row = moments[interval_indices[i]]
        t = points[i]
        previous = weights[i] * t
        current = weights[i]
        for degree in range(NODE_COUNT):
            row[degree] += current
            following = 2.0 * t * current - previous
            previous = current
            current = following
