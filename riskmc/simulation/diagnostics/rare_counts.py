"""Diagnostics of the rare counts that a run is likely to miss.

A *row* is one θ with one configured estimator. A unit's *size* is its exposure or number of trials. An
*event* is a Poisson occurrence, or the rarer outcome of a binomial trial. One event in a very small unit can
change the loss by far more than its mean.
"""

from typing import NamedTuple, cast

import numpy as np

from riskmc.arrays import FloatArray, IntArray
from riskmc.config.study import Problem
from riskmc.errors import FunctionFailureError
from riskmc.estimators.base import ConfiguredEstimator, EstimatorOutput
from riskmc.exact.call_budget import BudgetExceededError
from riskmc.exact.limited_evaluation import build_limited_evaluator
from riskmc.kernels.row_set import RowSet
from riskmc.kernels.sampling import draw_batch
from riskmc.kernels.scoring import compute_losses
from riskmc.metrics.losses import UserLoss
from riskmc.models.base import Batch
from riskmc.models.counts import CountModel
from riskmc.simulation import calibration
from riskmc.simulation.diagnostics.base import DiagnosticContext, Finding
from riskmc.simulation.statistics.result import ProblemResult, build_flags
from riskmc.simulation.statistics.row_estimates import DiagnosticFlag
from riskmc.simulation.validation.probes import limit_probe_count, select_evenly_spaced


class _RareCountProbes(NamedTuple):
    """Copies of one replicate that represent the units whose events a run may miss."""

    batch: Batch
    """The replicate, followed by a copy for each probed unit, in which that unit has an event."""
    probabilities: FloatArray
    """The probability of an event in each of the rare units, which are sorted by size."""
    probed_indices: IntArray
    """The indices of the probed units in `probabilities`."""


def _build_probes(row_set: RowSet) -> _RareCountProbes | None:
    """Probe the smallest units that together expect few events in the run. Return None if there are none."""
    problem = row_set.problem
    replicate = draw_batch(problem, 0, row_set.seed, 1)
    theta = replicate.theta[0]
    sizes = replicate.sizes[0]
    event_rates = cast(CountModel, problem.model).compute_event_rates(theta)
    probabilities = event_rates * sizes
    max_probability = calibration.MAX_MISSED_EVENT_COUNT / row_set.replicate_count
    units = np.lexsort((probabilities, sizes))
    units = units[(probabilities[units] > 0) & (probabilities[units] < max_probability)]
    units = units[np.cumsum(probabilities[units]) < max_probability]
    if not units.size:
        return None
    probed_indices = np.array(select_evenly_spaced(range(units.size), calibration.MAX_PROBED_UNIT_COUNT))
    probed_units = units[probed_indices]
    x = np.repeat(replicate.x, probed_units.size + 1, axis=0)
    is_failure_rarer = event_rates[probed_units] != theta[probed_units]
    x[1:][np.arange(probed_units.size), probed_units] = np.where(is_failure_rarer, sizes[probed_units] - 1, 1)
    return _RareCountProbes(replicate[[0] * len(x)].with_arrays(x=x), probabilities[units], probed_indices)


def _estimate_bias(problem: Problem, configured: ConfiguredEstimator, probes: _RareCountProbes) -> float:
    """Return the expected change in the loss from the rare events, or NaN if a probe has no loss."""
    output = EstimatorOutput(build_limited_evaluator(problem, configured)(probes.batch))
    context = problem.get_scoring_context(configured, probes.batch, output)
    if isinstance(problem.loss, UserLoss) and context.bind(problem.loss.user_function).missing:
        return np.nan  # The loss reads more than the estimates.
    try:
        losses = compute_losses(problem, configured, probes.batch, output)
    except FunctionFailureError:
        return np.nan
    contributions = abs(losses[1:] - losses[0]) * probes.probabilities[probes.probed_indices]
    unit_indices = np.arange(probes.probabilities.size)
    return float(np.interp(unit_indices, probes.probed_indices, contributions).sum())


def _compute_inflation(bias: FloatArray | float, standard_errors: FloatArray) -> FloatArray:
    """Return the term to add in quadrature to each standard error: 0 unless the bias exceeds it."""
    is_biased = np.isfinite(bias) & (bias > standard_errors)
    return np.where(is_biased, calibration.NOISE_TAIL_INFLATION_MULTIPLE * bias, 0.0)


def _needs_probes(row_set: RowSet) -> bool:
    """Return whether the rows have rare counts, but no importance sampling to draw them."""
    problem = row_set.problem
    has_rare_counts = problem.model.has_rare_draws(
        problem.theta_specs[0], problem.noise.scale, row_set.replicate_count, uses_sufficient_statistics=False
    )
    return has_rare_counts and not (problem.has_auxiliary_x or row_set.uses_importance_sampling.any())


@np.errstate(all="ignore")
def detect_rare_count_bias(result: ProblemResult, context: DiagnosticContext) -> Finding:
    """Flag the risks whose bias from unsampled counts exceeds their standard error. The problem has one θ."""
    problem = result.problem
    bias = np.zeros(problem.shape)
    ordinary_bias = 0.0
    is_unchecked = np.zeros(problem.shape, bool)
    for job in context.jobs:
        probes = _build_probes(job.row_set) if _needs_probes(job.row_set) else None
        if probes is None:
            continue
        if result.has_ordinary.any():
            ordinary_bias = _estimate_bias(problem, problem.ordinary_estimator, probes)
        for index in job.flat_indices[job.is_reported].tolist():
            try:
                context.get_budget(result, index).spend_calls(len(probes.batch))
                bias.flat[index] = _estimate_bias(problem, problem.configured_estimators[index], probes)
            except BudgetExceededError:
                is_unchecked.flat[index] = True
    inflation = _compute_inflation(bias, result.standard_error)
    ordinary_inflation = _compute_inflation(ordinary_bias, result.comparison_errors.ordinary_risk)
    return Finding(
        build_flags(inflation > 0, DiagnosticFlag.RARE_EVENTS),
        inflation,
        is_unchecked=is_unchecked,
        ordinary_error_inflation=float(ordinary_inflation.max()),
    )


def _has_unsampled_unit(row_set: RowSet, row: int) -> bool:
    """Return whether the run expects few events, but not none, in some unit of a row's θ."""
    problem = row_set.problem
    theta_index = int(row_set.theta_indices[row])
    if not problem.model.has_rare_draws(
        problem.theta_specs[theta_index], problem.noise.scale, row_set.replicate_count, False
    ):
        return False
    model = cast(CountModel, problem.model)
    sample_size = min(row_set.replicate_count, limit_probe_count(problem, calibration.UNIT_SAMPLE_SIZE))
    batch = draw_batch(problem, theta_index, row_set.seed, sample_size)
    probabilities = (model.compute_event_rates(batch.theta) * batch.sizes).mean(axis=0)
    is_possible = probabilities > 0
    if row_set.uses_importance_sampling[row]:  # It adds an event in half of the replicates.
        probabilities += model.compute_increment_probabilities(batch.sigma).mean(axis=0) / 2
    event_counts = row_set.replicate_count * probabilities[is_possible]
    return bool((event_counts < calibration.MAX_MISSED_EVENT_COUNT).any())


def detect_unsampled_units(result: ProblemResult, context: DiagnosticContext) -> Finding:
    """Flag the rows that report results by coordinate, if some coordinate may have had no event."""
    problem = result.problem
    is_flagged = np.zeros(problem.shape, bool)
    has_vector_metric = any(metric.shape for metric in problem.metrics)
    for job in context.jobs:
        row_set = job.row_set
        if (has_vector_metric or row_set.reports_coordinates) and not problem.has_auxiliary_x:
            is_variant_flagged = np.array(
                [_has_unsampled_unit(row_set, row) for row in row_set.variant_first_rows]
            )
            is_flagged.flat[job.flat_indices] |= is_variant_flagged[row_set.variant_indices]
    return Finding(build_flags(is_flagged, DiagnosticFlag.RARE_EVENTS))
