"""Estimation of the tail bias from one particular coordinate, to which a user's function may be sensitive.

`riskmc.exact.noise_tails` varies only a few coordinates, which suffices if the estimator treats all alike.
Here two calls move every coordinate into its lower and its upper tail. If either gives a large loss,
bisection finds the coordinate that causes it, and the tails of that coordinate are probed.
"""

from typing import cast

import numpy as np
lazy from scipy.special import ndtri

from riskmc.arrays import BoolArray, FloatArray
from riskmc.config.study import Problem
from riskmc.estimators.base import ConfiguredEstimator
from riskmc.exact.limited_evaluation import BatchEvaluator, build_limited_evaluator
from riskmc.exact.noise_tails import (
    BAND_EDGES,
    RowSampling,
    build_count_path,
    build_normal_path,
    compute_normal_bands,
    draw_typical_normal_data,
    estimate_path_bias,
)
from riskmc.models.counts import CountModel

EXPECTED_DRAW_COUNT = 0.02
"""The number of draws of each coordinate that a run expects beyond its extreme value."""
ORDINARY_LOSS_MULTIPLE = 4
RISK_MULTIPLE = 3
"""A loss is large if its excess over ORDINARY_LOSS_MULTIPLE ordinary losses is above this many risks."""
TAIL_SIGNS = np.array([[-1], [1]])


def _find_sensitive_coordinate(
    problem: Problem,
    evaluate: BatchEvaluator,
    theta: FloatArray,
    row: RowSampling,
    typical: FloatArray,
    extremes: FloatArray,
) -> int | None:
    """Return a coordinate of `typical` whose value in a row of `extremes` causes a large loss, if any."""

    def has_large_loss(x: FloatArray) -> BoolArray:
        row.budget.spend_calls(len(x))
        batch = problem.make_batch(x, theta)
        losses = problem.loss.compute_coordinate_losses(batch, evaluate(batch))
        losses -= ORDINARY_LOSS_MULTIPLE * problem.loss.compute_coordinate_losses(
            batch, batch.ordinary_estimates
        )
        return np.asarray(np.maximum(losses, 0).sum(axis=1) > RISK_MULTIPLE * row.risk)

    indices = np.arange(problem.k)
    for extreme in extremes[has_large_loss(extremes)]:
        candidates = indices
        while candidates.size > 1:
            halves = (
                half
                for half in np.array_split(candidates, 2)
                if has_large_loss(np.where(np.isin(indices, half), extreme, typical)[None])
            )
            candidates = next(halves, indices[:0])
        if candidates.size:
            return int(candidates[0])
    return None


def _compute_extreme_deviation(row: RowSampling) -> float:
    """Return the distance of the extreme values from their means, in standard deviations."""
    return float(-ndtri(EXPECTED_DRAW_COUNT / row.replicate_count))


def estimate_normal_coordinate_bias(
    problem: Problem, configured: ConfiguredEstimator, theta: FloatArray, row: RowSampling
) -> float:
    """Estimate the bias under normal noise.

    Args:
        problem, configured, theta, row: As for `estimate_normal_tail_bias`.
    """
    if row.is_importance_sampled:  # The bands assume unweighted normal draws.
        return 0
    evaluate = build_limited_evaluator(problem, configured)
    typical = draw_typical_normal_data(problem, theta)
    # The typical noise keeps the coordinates unequal, as shrinkage toward their mean requires.
    distances = _compute_extreme_deviation(row) * problem.sigma.to_array() + abs(typical - theta)
    index = _find_sensitive_coordinate(problem, evaluate, theta, row, typical, theta + TAIL_SIGNS * distances)
    if index is None:
        return 0
    bands = compute_normal_bands(row.replicate_count, 1, BAND_EDGES)
    path = build_normal_path(problem, theta, typical, bands, index)
    return estimate_path_bias(problem, evaluate, theta, row, path)


def estimate_count_coordinate_bias(
    problem: Problem,
    configured: ConfiguredEstimator,
    theta: FloatArray,
    typical_counts: FloatArray,
    row: RowSampling,
) -> float:
    """Estimate the bias for counts.

    Args:
        problem, configured, theta, typical_counts, row: As for `estimate_count_tail_bias`.
    """
    evaluate = build_limited_evaluator(problem, configured)
    sizes = problem.noise.scale.to_array()  # The exposures or numbers of trials.
    means = theta * sizes
    max_counts = cast(CountModel, problem.model).max_rate * sizes
    deviation = _compute_extreme_deviation(row)
    # The second term allows for skewness, as in Bernstein's inequality.
    distances = deviation * np.sqrt(means * (1 - means / max_counts)) + deviation**2 / 3
    extremes = np.clip(np.round(means + TAIL_SIGNS * distances), 0, max_counts)
    index = _find_sensitive_coordinate(problem, evaluate, theta, row, typical_counts, extremes)
    if index is None:
        return 0
    path = build_count_path(problem, theta, typical_counts, row, index, group_size=1)
    return estimate_path_bias(problem, evaluate, theta, row, path)
