"""Estimation of the *tail bias*: the part of the risk that comes from noise which a run is unlikely to draw.

A threshold that applies once in a thousand replicates has no effect on a run of a hundred, however much of
the risk it causes. So the estimator is evaluated along a few *paths*: lines from one typical replicate into
the tails. Each tail is divided into *bands* of probability, and one point represents each band.

A *row* is one estimator at one θ. A *group* is a set of coordinates with similar means, which share one path.
The *ordinary loss* is that of the unbiased estimator, such as x itself.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, cast

import numpy as np
lazy from scipy.special import chdtri, ndtr, ndtri

from riskmc.arrays import FloatArray
from riskmc.config.study import Problem
from riskmc.estimators.base import ConfiguredEstimator
from riskmc.exact.call_budget import DiagnosticBudget
from riskmc.exact.limited_evaluation import BatchEvaluator, build_limited_evaluator
from riskmc.models.base import TRUE_SIGMA_KEY, Batch
from riskmc.models.counts import CountModel

BAND_EDGES = np.array([2, 0.2, 0.02, 0.002])
"""The number of draws that a run expects beyond each edge of the bands."""
COARSE_BAND_EDGES = BAND_EDGES[[0, 1, 3]]
"""The edges for a row whose budget does not allow the others."""
FINE_BAND_EDGES = np.geomspace(BAND_EDGES[0], BAND_EDGES[-1], 13)
"""The edges for the estimate σ̂ of σ, which can move every coordinate across a threshold at once."""
MAX_TAIL_PROBABILITY = 0.1
"""The limit on the probability beyond a band's point, for normal noise."""
CENTRAL_STEPS = (-0.97, 0.03, 1.03)
"""The central points of a path, in standard deviations. They avoid 0, where many estimators are undefined."""
CENTRAL_STEP_COUNT = len(CENTRAL_STEPS)
MAX_GROUP_COUNT = 3
POLE_SEARCH_CALL_COUNT = 7
"""The calls that the finer paths must leave in a row's budget, for two steps of the search for poles."""
MIN_RELATIVE_RADIUS = 0.3
"""The radial path omits points that are nearer the origin than this fraction of the typical radius."""
COUNT_GRID_DEVIATIONS = np.linspace(-9, 9, 91)
"""The points, in standard deviations from the mean, at which the tail of a count is tabulated."""
COUNT_GRID_OFFSETS = np.array([0, 1, 2, 4])
"""The offsets from each of those points, which extend the grid where the standard deviation is tiny."""


class RowSampling(NamedTuple):
    """The settings and fitted control variates of the simulation of one row.

    Attributes:
        replicate_count: The number of replicates in the run.
        is_importance_sampled: True if the run used importance sampling.
        has_pole: True if the estimator has a known singularity, at which its estimate is unbounded.
        ordinary_loss_slope: The control-variate coefficient of the ordinary estimator's loss.
        compute_other_controls: A function that returns the part of each replicate's loss that the other
            control variates removed.
        budget: The limit on the calls of the estimator, from which the probes are deducted.
        risk: The simulated risk.
    """

    replicate_count: int
    is_importance_sampled: bool
    has_pole: bool
    ordinary_loss_slope: float
    compute_other_controls: Callable[[Batch], FloatArray]
    budget: DiagnosticBudget
    risk: float


class ProbePath(NamedTuple):
    """The points start + step·direction at which the estimator is evaluated.

    Attributes:
        start: The origin of the line, of shape (k,).
        direction: Its direction, of shape (k,); or (steps, k) if it differs between the steps.
        steps: CENTRAL_STEP_COUNT steps in the centre of the distribution, followed by one for each band.
        band_weights: The expected number of draws in each band per replicate, times the probability that a
            run misses the band.
        mode_index: The index of the most probable central step.
        sigma_estimates: The σ that the estimator receives at each point, if that is not the true σ.
    """

    start: FloatArray
    direction: FloatArray
    steps: FloatArray
    band_weights: FloatArray
    mode_index: int = 1
    sigma_estimates: FloatArray | None = None


def _group_coordinates(means: FloatArray) -> Iterator[tuple[int, float]]:
    """Return the index of one coordinate of each group, with the number of coordinates in the group.

    Each distinct mean is a group. If there are too many, equally spaced quantiles represent equal groups.
    """
    values, indices, group_sizes = np.unique(means, return_index=True, return_counts=True)
    if values.size > MAX_GROUP_COUNT:
        indices = np.argsort(means)[np.linspace(0, means.size - 1, MAX_GROUP_COUNT).astype(int)]
        group_sizes = np.full(MAX_GROUP_COUNT, means.size / MAX_GROUP_COUNT)
    return zip(indices.tolist(), group_sizes.tolist(), strict=True)


def compute_normal_bands(
    replicate_count: int, group_size: float, edges: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Compute the steps and band weights of a path.

    Args:
        replicate_count: The length of the run.
        group_size: The number of standard normal draws in a replicate that the path represents.
        edges: The edges of the bands, such as BAND_EDGES.
    """
    expected_counts = np.sqrt(edges[:-1] * edges[1:])
    tail_steps = -ndtri(np.minimum(expected_counts / (replicate_count * group_size), MAX_TAIL_PROBABILITY))
    # exp(−n) is the Poisson probability that a run has none of n expected draws.
    missed_draw_counts = -np.diff(edges) * np.exp(-expected_counts)
    band_weights = np.tile(missed_draw_counts / replicate_count, 2)  # The lower tail, then the upper.
    return np.array([*CENTRAL_STEPS, *-tail_steps, *tail_steps]), band_weights


def draw_typical_normal_data(problem: Problem, theta: FloatArray) -> FloatArray:
    """Draw one replicate, with its standardized noise rescaled to the norm √k."""
    noise = np.random.default_rng(0).normal(size=problem.k)
    return np.asarray(theta + problem.sigma.to_array() * noise * math.sqrt(problem.k) / np.linalg.norm(noise))


def build_normal_path(
    problem: Problem, theta: FloatArray, typical: FloatArray, bands: tuple[FloatArray, FloatArray], index: int
) -> ProbePath:
    """Build the path that varies one coordinate of a typical replicate.

    Args:
        problem, theta: A problem with the normal model, and its means, of shape (k,).
        typical: The result of `draw_typical_normal_data`.
        bands: The result of `compute_normal_bands`.
        index: The index of the coordinate.
    """
    is_varied = np.arange(problem.k) == index
    return ProbePath(np.where(is_varied, theta, typical), is_varied * problem.sigma.to_array(), *bands)


def _generate_normal_paths(
    problem: Problem, theta: FloatArray, row: RowSampling, edges: FloatArray
) -> Iterator[ProbePath]:
    """Yield a path along one coordinate of each group, and lastly a radial path through the origin."""
    k = problem.k
    sigma = problem.sigma.to_array()
    x = draw_typical_normal_data(problem, theta)
    for index, group_size in _group_coordinates(theta / sigma):
        bands = compute_normal_bands(row.replicate_count, group_size, edges)
        yield build_normal_path(problem, theta, x, bands, index)

    # The radius |x/σ| has a noncentral chi distribution, which is approximated by a normal one.
    noncentrality = float(np.square(theta / sigma).sum())
    radius_mean = math.sqrt(k - 0.5 + noncentrality)
    radius_sd = math.sqrt((k + 2 * noncentrality) / (2 * (k + noncentrality)))
    direction = x / np.linalg.norm(x / sigma)
    steps, band_weights = compute_normal_bands(row.replicate_count, 1, edges)
    tail_steps = steps[CENTRAL_STEP_COUNT:]
    is_near_origin = radius_mean + radius_sd * tail_steps < MIN_RELATIVE_RADIUS * radius_mean
    # With a known pole, the inward half of the path is omitted.
    is_included = ~(is_near_origin | (row.has_pole & (tail_steps < 0)))
    yield ProbePath(
        start=radius_mean * direction,
        direction=radius_sd * direction,
        steps=np.append(steps[:CENTRAL_STEP_COUNT], tail_steps[is_included]),
        band_weights=band_weights[is_included],
    )


def _merge_paths(paths: Sequence[ProbePath]) -> ProbePath:
    """Return one path that moves the coordinates of all `paths` at once, each as far as its own path does.

    The errors of the coordinates then add up in each call, as the biases of separate paths do.
    """
    longest = max(paths, key=lambda path: path.steps[-1])
    start = longest.start
    for path in paths:
        start = np.where(path.direction != 0, path.start, start)
    directions = [np.outer(path.steps / longest.steps, path.direction) for path in paths]
    return longest._replace(start=start, direction=np.sum(directions, axis=0))


def _count_steps(edges: FloatArray) -> int:
    """Return the number of points of a path with these band edges in each tail."""
    return CENTRAL_STEP_COUNT + 2 * (edges.size - 1)


def _is_within_budget(call_count: int, row: RowSampling) -> bool:
    """Return whether the row's budget covers `call_count` calls and POLE_SEARCH_CALL_COUNT more."""
    return call_count + POLE_SEARCH_CALL_COUNT <= row.budget.remaining_count


def _compute_count_bands(
    counts: FloatArray, tail: FloatArray, sampled_tail: FloatArray, replicate_count: int, group_size: float
) -> tuple[list[float], list[float]]:
    """Select a count and a weight for each band of one tail.

    `counts` are values of one xᵢ, ordered toward the extreme. `tail` is the model's probability at or beyond
    each, and `sampled_tail` adds the probability that importance sampling moves a count there.
    """
    expected_draws = replicate_count * group_size * sampled_tail
    indices = np.unique(np.searchsorted(-expected_draws, -BAND_EDGES[:-1]))
    indices = indices[indices < counts.size]
    band_weights = -group_size * np.diff(tail[indices], append=0) * np.exp(-expected_draws[indices])
    return counts[indices].tolist(), band_weights.tolist()


def build_count_path(
    problem: Problem,
    theta: FloatArray,
    typical_counts: FloatArray,
    row: RowSampling,
    index: int,
    group_size: float,
) -> ProbePath:
    """Build the path that varies one count of a typical replicate.

    Args:
        problem, theta, typical_counts, row: As for `estimate_count_tail_bias`.
        index: The index of the count.
        group_size: The number of coordinates that the path represents.
    """
    model = cast(CountModel, problem.model)
    exposure_or_trials = problem.noise.scale.to_array()[index]
    mean = theta[index] * exposure_or_trials
    max_count = model.max_rate * exposure_or_trials
    sd = math.sqrt(mean * (1 - mean / max_count))  # max_count is infinite for Poisson counts.
    # Importance sampling adds events. Under the binomial model these may be failures, which lower the count.
    is_event_upward = 2 * mean <= max_count
    offsets = COUNT_GRID_OFFSETS if is_event_upward else -COUNT_GRID_OFFSETS
    grid = np.unique(np.clip(np.round(mean + sd * COUNT_GRID_DEVIATIONS[:, None] + offsets), 0, max_count))

    def compute_cdf(counts: FloatArray) -> FloatArray:
        lower_tail, _ = model.compute_tail_probabilities(counts, theta[index], exposure_or_trials)
        return lower_tail

    def compute_survival(counts: FloatArray) -> FloatArray:
        _, upper_tail = model.compute_tail_probabilities(
            np.maximum(counts, 0), theta[index], exposure_or_trials
        )
        return np.where(counts < 0, 1, upper_tail)

    lower_tail = compute_cdf(grid)
    upper_tail = compute_survival(grid - 1)
    sampled_lower_tail = lower_tail
    sampled_upper_tail = upper_tail
    if row.is_importance_sampled:
        # Half of the replicates add one of `model.increments`, at random, to one selected coordinate.
        selection_probability = model.compute_increment_probabilities(problem.sigma.to_array())[index]
        probability = selection_probability / len(model.increments) / 2
        if is_event_upward:
            incremented_tails = sum(compute_survival(grid - 1 - increment) for increment in model.increments)
            sampled_upper_tail = upper_tail + probability * incremented_tails
        else:
            incremented_tails = sum(compute_cdf(grid + increment) for increment in model.increments)
            sampled_lower_tail = lower_tail + probability * incremented_tails
    lower_counts, lower_weights = _compute_count_bands(
        grid[::-1], lower_tail[::-1], sampled_lower_tail[::-1], row.replicate_count, group_size
    )
    upper_counts, upper_weights = _compute_count_bands(
        grid, upper_tail, sampled_upper_tail, row.replicate_count, group_size
    )

    central_counts = min(max(round(mean), 1), max_count - 1) + max(round(sd), 1) * np.array([-1, 0, 1])
    is_varied = np.arange(theta.size) == index
    return ProbePath(
        start=np.where(is_varied, 0, typical_counts),
        direction=is_varied.astype(float),
        steps=np.append(np.clip(central_counts, 0, max_count), lower_counts + upper_counts),
        band_weights=np.array(lower_weights + upper_weights),
        mode_index=int(mean >= 0.5) + int(mean > max_count - 0.5),  # 1, unless near 0 or `max_count`.
    )


def estimate_path_bias(
    problem: Problem, evaluate: BatchEvaluator, theta: FloatArray, row: RowSampling, path: ProbePath
) -> float:
    """Sum over the bands the weighted loss that the simulation's estimate would not account for.

    That is the smaller of two prediction errors: of the control variates, and of a parabola through the
    losses at the three central steps.

    Args:
        problem, theta, row: As for `estimate_normal_tail_bias`.
        evaluate: The row's estimator.
        path: The points at which to evaluate it.
    """
    row.budget.spend_calls(path.steps.size)
    batch = problem.make_batch(path.start + path.steps[:, None] * path.direction, theta)
    if path.sigma_estimates is not None:
        batch = batch.with_arrays(**{TRUE_SIGMA_KEY: batch.sigma, "sigma": path.sigma_estimates})
    loss = problem.loss.compute_coordinate_losses(batch, evaluate(batch)).sum(axis=1)
    ordinary_loss = problem.loss.compute_coordinate_losses(batch, batch.ordinary_estimates).sum(axis=1)
    loss -= row.compute_other_controls(batch)
    residuals = loss - row.ordinary_loss_slope * ordinary_loss
    control_errors = residuals[CENTRAL_STEP_COUNT:] - residuals[path.mode_index]

    # Fit the parabola at the central steps, t = −1, 0 and 1. A quadratic loss has a tail like the controls'.
    linear = (loss[2] - loss[0]) / 2
    quadratic = (loss[2] + loss[0]) / 2 - loss[1]
    t = (path.steps[CENTRAL_STEP_COUNT:] - path.steps[1]) / (path.steps[2] - path.steps[1])
    extrapolation_errors = np.where(
        abs(t) > 1, loss[CENTRAL_STEP_COUNT:] - loss[1] - t * (linear + t * quadratic), np.inf
    )

    errors = np.nan_to_num(np.minimum(abs(control_errors), abs(extrapolation_errors)), nan=np.inf)
    has_weight = path.band_weights > 0
    return float(errors[has_weight] @ path.band_weights[has_weight])


def estimate_normal_tail_bias(
    problem: Problem, configured: ConfiguredEstimator, theta: FloatArray, row: RowSampling
) -> float:
    """Estimate the tail bias from normal noise.

    Args:
        problem: A problem with the normal model.
        configured: The row's estimator.
        theta: The means, of shape (k,).
        row: The replicate count and fitted control variates of the row's simulation.
    """
    if row.is_importance_sampled:  # The bands assume unweighted normal draws.
        return 0
    evaluate = build_limited_evaluator(problem, configured)
    paths = list(_generate_normal_paths(problem, theta, row, BAND_EDGES))
    variance_call_count = _count_steps(BAND_EDGES) if problem.model.df else 0
    if not _is_within_budget(sum(path.steps.size for path in paths) + variance_call_count, row):
        *coordinate_paths, radial_path = _generate_normal_paths(problem, theta, row, COARSE_BAND_EDGES)
        paths = [_merge_paths(coordinate_paths), radial_path]
    *coordinate_biases, radial_bias = (estimate_path_bias(problem, evaluate, theta, row, p) for p in paths)
    return max(sum(coordinate_biases), radial_bias)  # A sum could count the same draws twice.


def _build_variance_path(
    problem: Problem, theta: FloatArray, row: RowSampling, edges: FloatArray
) -> ProbePath:
    """Build the path that varies σ̂ at a typical replicate."""
    df = cast(float, problem.model.df)
    steps, band_weights = compute_normal_bands(row.replicate_count, 1, edges)
    return ProbePath(
        start=draw_typical_normal_data(problem, theta),
        direction=np.zeros(problem.k),
        steps=steps,
        band_weights=band_weights,
        sigma_estimates=np.outer(np.sqrt(chdtri(df, ndtr(-steps)) / df), problem.sigma.to_array()),
    )


def estimate_variance_tail_bias(
    problem: Problem, configured: ConfiguredEstimator, theta: FloatArray, row: RowSampling
) -> float:
    """Estimate the tail bias from σ̂, by varying it over both of its tails while x is fixed.

    Args:
        problem: A problem in which σ̂²/σ² is distributed as χ²/`model.df`.
        configured: The row's estimator.
        theta: The means, of shape (k,).
        row: The replicate count and fitted control variates of the row's simulation.
    """
    edges = FINE_BAND_EDGES if _is_within_budget(_count_steps(FINE_BAND_EDGES), row) else BAND_EDGES
    path = _build_variance_path(problem, theta, row, edges)
    return estimate_path_bias(problem, build_limited_evaluator(problem, configured), theta, row, path)


def estimate_count_tail_bias(
    problem: Problem,
    configured: ConfiguredEstimator,
    theta: FloatArray,
    typical_counts: FloatArray,
    row: RowSampling,
) -> float:
    """Estimate the tail bias from counts.

    Args:
        problem: A problem with a count model.
        configured: The row's estimator.
        theta: The rates, of shape (k,).
        typical_counts: One replicate, of shape (k,).
        row: The replicate count and fitted control variates of the row's simulation.
    """
    evaluate = build_limited_evaluator(problem, configured)
    paths = (
        build_count_path(problem, theta, typical_counts, row, index, group_size)
        for index, group_size in _group_coordinates(theta * problem.noise.scale.to_array())
    )
    return sum(estimate_path_bias(problem, evaluate, theta, row, path) for path in paths)
