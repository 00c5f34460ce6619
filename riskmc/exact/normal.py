"""The exact excess (risk minus that of x) under the normal model, by quadrature.

A *φ estimator* is (1 − φ(S²)/S²)x, with S² = |x/σ|². If it is *centred*, x is measured from its mean. A
*separable rule* estimates each θᵢ from xᵢ alone. A θ is either fixed (`ThetaSpec.values`) or *redrawn* from a
prior in each replicate, and then the excess is averaged over that prior.

Each result is a pair (value, error bound) on the last axis, or NaN if it is unavailable. Losses are measured
with the minimum σ as 1; `Problem.loss_scale_factor` converts them to the units of the data.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike

from riskmc.arrays import FloatArray
from riskmc.config.study import Problem
from riskmc.estimators.base import ConfiguredEstimator, stack_parameters
from riskmc.estimators.forms.function import ScalarEstimator
from riskmc.estimators.forms.phi import PhiEstimator
from riskmc.estimators.registry import get_builtin_estimators
from riskmc.exact import quadrature
from riskmc.exact.evaluation import compile_pointwise_function
from riskmc.models.distributions import Prior
from riskmc.models.theta import ThetaSpec
from riskmc.threads import make_slices, map_in_threads

INTEGRALS_PER_TASK = 500
"""The number of integrals that a thread computes at a time. Ctrl-C waits for them."""
MAX_STORED_INTEGRALS = 2**22
"""The approximate limit on the integrals in memory at once, which sets the number of θ in a batch."""
MIN_THREADED_K = 10**5
"""The k from which `_plan_rule_integrals` runs in parallel over θ."""
DEFAULT_BREAKPOINTS = (0, 1e-4, 1e-2, 1, 100)
"""The values of |x|/σ that are breakpoints of every separable rule, as such rules tend to change near 0."""
MAX_BREAKPOINT_COUNT = 16
"""The maximum number of an estimator's parameters and constants that become breakpoints."""
INTERPOLATION_WIDTH = 2.0
"""The width of an interval of θ/σ on which one polynomial approximates a rule's squared error risk."""
MIN_INTERPOLATED_MEAN_COUNT = 4 * quadrature.NODE_COUNT
"""The means θᵢ/σᵢ are replaced by interpolation nodes only if there are more than this many."""

# The trapezoid rule over log W, where W = σ̂²/σ². Its nodes are step·index.
MAX_LOG_VARIANCE_STEP = 0.125
LOG_VARIANCE_STEP_IN_SDS = 0.25
LOG_VARIANCE_INDEX_RANGE = np.array([-400, 50])
MAX_SCALED_LOG_VARIANCE_STEP = 0.5
"""The limit on step·√k. A step is subdivided to meet it, as the excess varies on the scale of log S²."""
MAX_SUBDIVISION_COUNT = 128
MIN_VARIANCE_NODE_WEIGHT = 1e-14
VARIANCE_RELATIVE_ERROR = 1e-10

# The adaptive quadrature over a t prior.
STUDENT_RANGE_FACTOR = 1e6
"""The range is this multiple of the largest of σ, the prior's scale and mean, and the rule's parameters."""
STUDENT_PANEL_EDGE_COUNT = 40
STUDENT_MAX_BISECTION_DEPTH = 12
STUDENT_MAX_PANEL_COUNT = 200
"""The quadrature fails if this many panels are unconverged at one depth."""
STUDENT_TOLERANCE = 1e-11
STUDENT_NEGLECTED_TAIL_ERROR = 1e-10
"""The error bound per coordinate for a tail that is below STUDENT_TOLERANCE."""


class _WeightedIntegrals(NamedTuple):
    """The fields of a `quadrature.Integral` in each row, and each integral's weight in their sum."""

    integrals: FloatArray
    weights: FloatArray


def find_breakpoints(problem: Problem, configured: ConfiguredEstimator) -> list[float]:
    """Return sorted values of S², or of x/σ, near which the estimator may change abruptly.

    They are its parameters and the float literals in a user's function. Quadrature could otherwise step over
    a narrow feature there, and under a wide prior every feature is narrow.
    """
    estimator = configured.estimator
    constants = (
        estimator.function.__code__.co_consts
        if isinstance(estimator, ScalarEstimator) and not estimator.tags.is_builtin
        else ()
    )
    numbers = [
        *configured.parameter_values.values(),
        *(value for value in constants if isinstance(value, float)),
    ]
    magnitudes = list(dict.fromkeys(map(abs, numbers)))[:MAX_BREAKPOINT_COUNT]
    if isinstance(estimator, PhiEstimator):
        return sorted(magnitudes)
    parameter_divisor = problem.sigma.min if estimator.works_in_data_units else 1
    magnitudes = [*DEFAULT_BREAKPOINTS, *(magnitude / parameter_divisor for magnitude in magnitudes)]
    return sorted({sign * magnitude for magnitude in magnitudes for sign in (-1, 1)})


def _compute_integrals(
    integral_fields: ArrayLike, configured_estimators: Sequence[ConfiguredEstimator], problem: Problem
) -> FloatArray:
    """Evaluate each `quadrature.Integral` (fields on the last axis), giving (integrals, estimators, 2)."""
    integrals = np.array(integral_fields, float).ravel().view(quadrature.INTEGRAL_DTYPE)
    k = problem.k
    # A prior makes the typical S² exceed k, near which φ changes, so the initial panels could miss it.
    has_wide_prior = (integrals["dimension"] * integrals["scale"] > k).any()
    extra_points = [k, 100.0 * k] if has_wide_prior else []
    point_lists = [
        sorted([*find_breakpoints(problem, each), *extra_points]) for each in configured_estimators
    ]
    breakpoints = np.full((len(point_lists), max(map(len, point_lists))), np.nan)
    for index, points in enumerate(point_lists):
        breakpoints[index, : len(points)] = points
    function_addresses = np.array(
        [compile_pointwise_function(each.estimator).address for each in configured_estimators]
    )
    parameters = stack_parameters(configured_estimators)
    results = np.empty((integrals.size, len(configured_estimators), 2))

    def integrate_slice(rows: slice) -> None:
        workspace = np.empty(quadrature.WORKSPACE_SHAPE)
        quadrature.fill_excesses(
            integrals[rows], function_addresses, parameters, breakpoints, k, workspace, results[rows]
        )

    integrate_slice(slice(0))  # Compile on this thread, where Ctrl-C can interrupt it.
    slice_size = 1 + INTEGRALS_PER_TASK // len(configured_estimators)
    map_in_threads(integrate_slice, make_slices(integrals.size, slice_size))
    return results


def _get_normal_components(problem: Problem, theta_spec: ThetaSpec) -> FloatArray | None:
    """Return the rows (weight, mean/σ, sd/σ) of a redrawn normal or mixture prior, if σ is constant."""
    prior = theta_spec.per_replicate_prior
    if not prior or prior.family not in ("normal", "mixture") or not problem.sigma.is_constant:
        return None
    sigma = problem.sigma.min
    parameters = (1.0, *prior.parameter_values) if prior.family == "normal" else prior.parameter_values
    return np.array(np.reshape(parameters, (-1, 3)) / [1, sigma, sigma])


def _get_radial_distributions(problem: Problem, is_centred: bool) -> tuple[FloatArray, FloatArray]:
    """Return m and v for each θ, where S²/v is noncentral χ² with noncentrality m². m is NaN if unknown."""
    theta_specs = problem.theta_specs
    is_fixed = np.array([spec.values is not None for spec in theta_specs])
    mean_norms = np.full(is_fixed.size, np.nan)
    variances = np.ones(is_fixed.size)
    # The norms of θ/σ along the direction of equal means, and orthogonal to it.
    parallel, orthogonal = problem.compute_component_norms(
        [spec.values for spec in theta_specs if spec.values]
    )
    mean_norms[is_fixed] = orthogonal if is_centred else np.hypot(parallel, orthogonal)
    for index in np.flatnonzero(~is_fixed).tolist():
        components = _get_normal_components(problem, theta_specs[index])
        if components is not None and len(components) == 1:
            _, mean, sd = components[0]
            variances[index] = 1 + sd**2
            mean_norms[index] = 0.0 if is_centred else abs(mean) * math.sqrt(problem.k / variances[index])
    return mean_norms, variances


def compute_phi_excess(
    problem: Problem, configured_estimators: Sequence[ConfiguredEstimator], is_centred: bool
) -> FloatArray:
    """Compute the excess of φ estimators by integrating over the radius, the norm of x.

    Args:
        problem: A problem with a quadratic loss.
        configured_estimators: φ estimators only.
        is_centred: True if they shrink toward the mean, which is shrinking toward 0 in k − 1 dimensions.

    Returns:
        An array of shape (thetas, estimators, 2).
    """
    results = np.full((len(problem.theta_specs), len(configured_estimators), 2), np.nan)
    dimension = problem.k - is_centred
    if dimension == 0:
        return np.zeros_like(results)
    mean_norms, variances = _get_radial_distributions(problem, is_centred)
    is_known = ~np.isnan(mean_norms)
    integrals = np.zeros(np.count_nonzero(is_known), quadrature.INTEGRAL_DTYPE)
    integrals["sigma"] = 1.0
    integrals["centre"] = mean_norms[is_known]
    integrals["scale"] = variances[is_known]
    integrals["dimension"] = dimension
    results[is_known] = _compute_integrals(integrals.view(float), configured_estimators, problem)
    return results


def compute_estimated_variance_excess(problem: Problem, configured: ConfiguredEstimator) -> FloatArray:
    """Compute the excess of a James-Stein-type estimator with estimated σ, of shape (thetas, 2).

    Given W = σ̂²/σ², the estimator equals the one for known σ with cW in place of its constant c. The mean
    over W is a trapezoid sum in log W, whose error is estimated from the sum over every second node. For a
    constant φ the excess is quadratic in c, so only E[W] = 1 and E[W²] matter.
    """
    half_df = cast(float, problem.model.df) / 2
    is_centred = configured.estimator.tags.target != "zero"

    def scale_constant(factor: float) -> ConfiguredEstimator:
        return replace(configured, parameter_values={"c": configured.parameter_values["c"] * factor})

    if configured.estimator.tags.has_constant_phi:
        second_moment = 1 + 1 / half_df
        return compute_phi_excess(problem, [scale_constant(second_moment)], is_centred)[:, 0] / second_moment
    step = min(MAX_LOG_VARIANCE_STEP, LOG_VARIANCE_STEP_IN_SDS / math.sqrt(half_df))
    subdivision_count = min(
        math.ceil(step * math.sqrt(problem.k) / MAX_SCALED_LOG_VARIANCE_STEP), MAX_SUBDIVISION_COUNT
    )
    log_ratios = step / subdivision_count * np.arange(*subdivision_count * LOG_VARIANCE_INDEX_RANGE)
    weights = np.exp(half_df * (log_ratios - np.expm1(log_ratios)))  # The unnormalised density of log W.
    is_significant = weights > MIN_VARIANCE_NODE_WEIGHT
    ratios = np.exp(log_ratios[is_significant])
    weights = weights[is_significant]
    conditional = compute_phi_excess(problem, list(map(scale_constant, ratios)), is_centred)
    fine = np.average(conditional, axis=1, weights=weights)
    coarse = np.average(conditional[:, ::2], axis=1, weights=weights[::2])
    error_floor = VARIANCE_RELATIVE_ERROR * abs(conditional[..., 0]) @ weights / weights.sum()
    return np.column_stack([fine[:, 0], fine[:, 1] + abs(fine - coarse)[:, 0] + error_floor])


def compute_oracle_excess(problem: Problem, is_centred: bool) -> FloatArray:
    """Compute the excess, of shape (thetas, 2), of the oracle that multiplies x by the best factor given θ.

    In d dimensions with λ = |θ|², the excess is −1 − (d − 1)(d − 2)E[1/χ²(d, λ)]. The expectation comes from
    James-Stein's excess, −(d − 2)²E[1/χ²(d, λ)], which is numerically stable. For d = 2 the last term is
    exp(−λ/2). The centred oracle also knows the mean of θ, which subtracts another 1.
    """
    dimension = problem.k - is_centred
    results = np.zeros((len(problem.theta_specs), 2))
    if dimension > 2:
        estimator = get_builtin_estimators()["james_stein"]
        james_stein = ConfiguredEstimator(estimator, "", {}, parameter_values={"c": dimension - 2.0})
        james_stein_excess = compute_phi_excess(problem, [james_stein], is_centred)[:, 0]
        results = james_stein_excess * ((dimension - 1) / (dimension - 2))
    norms, _ = _get_radial_distributions(problem, is_centred)
    two_dimensional_terms = np.exp(-(norms**2) / 2) if dimension == 2 else 0
    results[:, 0] -= is_centred + (dimension > 0) + two_dimensional_terms
    results[norms**2 == 0] = (-problem.k, 0)  # The oracle's loss is 0.
    results[[spec.values is None for spec in problem.theta_specs]] = np.nan
    return results


def _interpolate_means(means: FloatArray, weights: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Replace weighted points by fewer Chebyshev nodes with nearly the same sum for a smooth function."""
    floors = np.floor(means / INTERPOLATION_WIDTH)
    if (floors.max() - floors.min()) * quadrature.NODE_COUNT < means.size / 8:  # Avoid a sort.
        intervals = np.arange(floors.min(), floors.max() + 1)
        interval_indices = (floors - floors.min()).astype(np.int64)
    else:
        intervals, interval_indices = np.unique(floors, return_inverse=True)
    if intervals.size * quadrature.NODE_COUNT >= means.size:
        return means, weights
    moments = np.zeros((intervals.size, quadrature.NODE_COUNT))
    local_points = means * (2 / INTERPOLATION_WIDTH) - 2 * floors - 1
    quadrature.add_chebyshev_moments(local_points, weights, interval_indices, moments)
    nodes = INTERPOLATION_WIDTH * (intervals[:, None] + (1 + quadrature.NODES) / 2)
    return nodes.ravel(), np.einsum("ij,jk", moments, quadrature.VALUES_TO_COEFFICIENTS).ravel()


def _stack_coordinate_integrals(
    problem: Problem, sigma: FloatArray | float, centres: FloatArray, scale: FloatArray | float
) -> FloatArray:
    """Broadcast the fields of integrals over one coordinate, and stack them on a new last axis."""
    dimension = 0.0  # This marks an integral over one coordinate, as opposed to the radius.
    is_absolute = float(problem.loss.is_absolute)
    return np.stack(np.broadcast_arrays(sigma, centres, scale, dimension, is_absolute), axis=-1)


def _plan_rule_integrals(
    problem: Problem,
    configured_estimators: Sequence[ConfiguredEstimator],
    max_integral_count: float,
    theta_spec: ThetaSpec,
) -> _WeightedIntegrals | None:
    """Return one-coordinate integrals whose weighted sum is the excess; None if unsupported or too many."""
    min_sigma = problem.sigma.min
    sigma: FloatArray | float = min_sigma
    scale: FloatArray | float = 1.0
    if theta_spec.values is None:
        components = _get_normal_components(problem, theta_spec)
        if components is None or (problem.loss.is_absolute and components[:, 2].any()):
            return None
        weights = problem.k * components[:, 0]
        centres = components[:, 1]
        scale = np.hypot(1, components[:, 2])  # The marginal sd of x/σ in each component.
    elif problem.sigma.is_constant:
        values, weights = theta_spec.values.count_values()
        centres = values / min_sigma
    else:
        coordinate_sigmas = problem.sigma.to_array()
        centres = theta_spec.values.to_array() / coordinate_sigmas
        weights = (coordinate_sigmas / min_sigma) ** problem.loss.sigma_power
        if any(configured.estimator.works_in_data_units for configured in configured_estimators):
            sigma = coordinate_sigmas
    # Under absolute loss, the risk is not smooth in θ: a jump or a flat part of the rule gives it a kink.
    can_interpolate = np.ndim(sigma) == np.ndim(scale) == 0 and not problem.loss.is_absolute
    if can_interpolate and centres.size > MIN_INTERPOLATED_MEAN_COUNT:
        centres, weights = _interpolate_means(centres, weights)
    if centres.size > max_integral_count:
        return None
    return _WeightedIntegrals(_stack_coordinate_integrals(problem, sigma, centres, scale), weights)


def compute_rule_excess(
    problem: Problem, configured_estimators: Sequence[ConfiguredEstimator], max_integral_count: float
) -> FloatArray:
    """Compute the excess of separable rules as a weighted sum of integrals over one coordinate.

    Args:
        problem: The source of each θ, σ and the loss.
        configured_estimators: Separable rules only.
        max_integral_count: The limit on the integrals for one θ, above which its result is NaN.

    Returns:
        An array of shape (thetas, estimators, 2).
    """
    results = np.full((len(problem.theta_specs), len(configured_estimators), 2), np.nan)
    plan_integrals = partial(_plan_rule_integrals, problem, configured_estimators, max_integral_count)
    integrals_per_theta = min(problem.k, max_integral_count) * len(configured_estimators)
    for rows in make_slices(len(results), 1 + int(MAX_STORED_INTEGRALS / integrals_per_theta)):
        if problem.k >= MIN_THREADED_K:
            all_plans = map_in_threads(plan_integrals, problem.theta_specs[rows])
        else:
            all_plans = list(map(plan_integrals, problem.theta_specs[rows]))
        plans = {index: plan for index, plan in enumerate(all_plans, rows.start) if plan}
        if not plans:
            continue
        integral_arrays, weight_arrays = zip(*plans.values(), strict=True)
        start_indices = np.cumsum([0, *map(len, weight_arrays[:-1])])
        weights = np.concatenate(weight_arrays)
        value_and_error_weights = np.column_stack([weights, abs(weights)])[:, None]
        terms = _compute_integrals(np.concatenate(integral_arrays), configured_estimators, problem)
        results[list(plans)] = np.add.reduceat(terms * value_and_error_weights, start_indices)
    return results


def compute_student_excess(
    problem: Problem, prior: Prior, configured: ConfiguredEstimator
) -> tuple[float, float]:
    """Integrate a separable rule's excess at each θ over a t prior.

    Far from the mean the integrand falls like a power of θ, and that tail is integrated analytically. It may
    be most of the result.

    Args:
        problem: A problem with constant σ.
        prior: A t prior with a positive scale.
        configured: A separable rule.

    Returns:
        The excess and its error bound, which is infinite if the quadrature did not converge.
    """
    sigma = problem.sigma.min
    mean = prior.parameter_values[0] / sigma
    scale = prior.parameter_values[1] / sigma
    df = prior.parameter_values[2]
    gamma_ratio = math.exp(math.lgamma((df + 1) / 2) - math.lgamma(df / 2))
    density_factor = problem.k * gamma_ratio / math.sqrt(df * math.pi)  # k × the t density's constant.

    def evaluate_integrand(offsets: FloatArray) -> FloatArray:
        """Sum the integrand at θ = mean ± offset. A new last axis holds the value and its error bound."""
        thetas = mean + np.multiply.outer((-1, 1), offsets)
        integrals = _stack_coordinate_integrals(problem, sigma, thetas, 1.0)
        excess = _compute_integrals(integrals, [configured], problem).reshape(*thetas.shape, 2).sum(axis=0)
        density = density_factor / scale * (1 + (offsets / scale) ** 2 / df) ** (-(df + 1) / 2)
        return excess * density[..., None]

    breakpoints = abs(np.array(find_breakpoints(problem, configured)) - mean)
    cutoff = STUDENT_RANGE_FACTOR * max(scale, 1, abs(mean), *map(abs, configured.parameter_values.values()))
    geometric_edges = np.geomspace(min(scale, 1) / 4, cutoff, STUDENT_PANEL_EDGE_COUNT)
    edges = np.union1d([0, *geometric_edges], breakpoints[breakpoints < cutoff])
    lows = edges[:-1]
    half_widths = np.diff(edges) / 2
    node_weights = quadrature.CUMULATIVE_WEIGHTS[-1]  # The weights of the integral over a whole panel.
    total = 0.0
    error = 0.0
    for depth in range(STUDENT_MAX_BISECTION_DEPTH + 1):
        nodes = lows[:, None] + np.outer(half_widths, 1 + quadrature.NODES)
        values, errors = np.moveaxis(evaluate_integrand(nodes), -1, 0)
        # The last two Chebyshev coefficients estimate each panel's error.
        truncation_errors = half_widths * abs(values @ quadrature.VALUES_TO_COEFFICIENTS[-2:].T).sum(axis=1)
        tolerances = STUDENT_TOLERANCE * (problem.k + half_widths * abs(values).max(axis=1))
        needs_split = (truncation_errors > tolerances) & (depth < STUDENT_MAX_BISECTION_DEPTH)
        total += (half_widths * (values @ node_weights))[~needs_split].sum()
        error += (truncation_errors + half_widths * (errors @ node_weights))[~needs_split].sum()
        if not 0 < needs_split.sum() < STUDENT_MAX_PANEL_COUNT:
            break
        lows = np.append(lows[needs_split], (lows + half_widths)[needs_split])
        half_widths = np.tile(half_widths[needs_split] / 2, 2)

    tail_values = evaluate_integrand(cutoff * np.array([1, 2, 4.0]))[:, 0]
    if abs(tail_values[0]) * cutoff < STUDENT_TOLERANCE * problem.k:
        error += STUDENT_NEGLECTED_TAIL_ERROR * problem.k
    else:
        # Two estimates of the p for which the integrand falls like offset⁻ᵖ. They give the tail's error.
        exponents = np.log2(tail_values[:-1] / tail_values[1:])
        tail, alternative_tail = np.where(exponents > 1, tail_values[0] * cutoff / (exponents - 1), np.nan)
        total += tail
        error += 2 * abs(tail - alternative_tail)
    return total, math.inf if needs_split.any() else error
