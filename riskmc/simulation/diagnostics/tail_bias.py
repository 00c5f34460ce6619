"""Diagnostics of tail bias: the risk in a tail of the prior or the noise that a run is likely to miss.

A *row* is one θ with one configured estimator. To *probe* it is to evaluate its estimator at chosen points
far in the tail. An *error inflation* is added in quadrature to a standard error. The *ordinary* loss and
risk are those of the unshrunk estimator. *Controls* are control variates, and *slopes* their coefficients.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from riskmc.arrays import BoolArray, FloatArray
from riskmc.config.shape_table import draw_fixed_vector
from riskmc.config.study import Problem
from riskmc.estimators.base import ConfiguredEstimator
from riskmc.estimators.forms.function import ScalarEstimator
from riskmc.estimators.forms.user import is_user_function
from riskmc.exact.call_budget import BudgetExceededError, DiagnosticBudget
from riskmc.exact.noise_tails import RowSampling
from riskmc.exact.prior_tails import estimate_prior_tail_bias
from riskmc.exact.solvers import get_solver
from riskmc.kernels.controls import MIN_REPLICATES_FOR_ALL_CONTROLS, select_oracle_controls
from riskmc.kernels.row_set import RowSet
from riskmc.models.base import MEAN_TERM, NOISE_TERM, ORACLE_LOSS, ORDINARY_LOSS, Batch
from riskmc.models.theta import ThetaSpec
from riskmc.simulation import calibration
from riskmc.simulation.diagnostics.base import DiagnosticContext, Finding
from riskmc.simulation.planner import Job
from riskmc.simulation.statistics.result import ProblemResult, build_flags
from riskmc.simulation.statistics.row_estimates import DiagnosticFlag

type _BiasEstimator = Callable[[Problem, ConfiguredEstimator, FloatArray, RowSampling], float]
"""A method such as `ExactRiskSolver.estimate_noise_tail_bias`."""


def _discard_invalid_probes(result: ProblemResult, bias: FloatArray) -> FloatArray:
    """Return `bias` with 0 where the probes do not describe a row, as they ignore its failure policy.

    These are the rows with dropped replicates, and those whose probe met a failure that a run would tolerate.
    """
    has_failed_probe = ~(bias < calibration.MAX_FINITE_TAIL_BIAS) & result.problem.tolerates_failures
    return np.where(result.is_conditional | has_failed_probe, 0.0, bias)


def detect_prior_tail_bias(result: ProblemResult, context: DiagnosticContext) -> Finding:
    """Flag the rows whose bias from unsampled values of θ exceeds a fixed multiple of the standard error."""
    with np.errstate(all="ignore"):
        bias = estimate_prior_tail_bias(result.problem, result.replicate_counts)
    is_exact_tie = result.exact_results.excess_sign == 0  # No θ changes its excess.
    bias = _discard_invalid_probes(result, np.where(is_exact_tie, 0, bias))
    max_bias = (  # `loss_scale_factor` converts from units of the minimum σ to those of the data.
        calibration.MAX_PRIOR_TAIL_BIAS_IN_ERRORS
        * result.estimates.standard_error
        * result.problem.loss_scale_factor
    )
    return Finding(build_flags(bias > max_bias, DiagnosticFlag.HEAVY_TAIL), error_inflation=bias)


def _select_probed_rows(result: ProblemResult) -> BoolArray:
    """Return a mask that excludes the built-in estimators that cost more to probe than to run."""
    problem = result.problem
    is_builtin = np.array(
        [configured.estimator.tags.is_builtin for configured in problem.configured_estimators]
    )
    is_scalar_estimator = np.array(
        [isinstance(configured.estimator, ScalarEstimator) for configured in problem.configured_estimators]
    )
    # Scalar estimators, i.e. (1 − φ(|x|²)/|x|²)x or coordinatewise, are run on large grids of parameters,
    # so the built-in ones are probed only in short runs.
    is_long_run = result.replicate_counts >= MIN_REPLICATES_FOR_ALL_CONTROLS
    is_too_costly = (problem.k > calibration.MAX_PROBED_BUILTIN_K) | (is_scalar_estimator & is_long_run)
    return np.asarray(~(is_builtin & is_too_costly))


def _get_representative_theta(theta_spec: ThetaSpec, k: int) -> FloatArray:
    """Return θ if it is fixed, and otherwise one draw from its prior that does not depend on the seed."""
    if theta_spec.per_replicate_prior:
        return draw_fixed_vector(theta_spec.per_replicate_prior, k, 0)
    assert theta_spec.values is not None
    return theta_spec.values.to_array()


def _predict_from_other_controls(row_set: RowSet, row: int, slopes: FloatArray, batch: Batch) -> FloatArray:
    """Return the part of a row's loss, by replicate, that the controls besides the ordinary loss explain."""
    prediction = np.zeros(len(batch))
    if slopes[NOISE_TERM] or slopes[MEAN_TERM]:
        for control, values in row_set.problem.model.compute_controls(
            batch, bool(row_set.is_centred[row])
        ).items():
            prediction += slopes[control] * values
    if slopes[ORACLE_LOSS]:
        oracle = select_oracle_controls(row_set)[row]
        prediction += slopes[ORACLE_LOSS] * oracle.compute_losses(batch.x, batch.theta[0])
    return prediction


def _probe_row(
    estimate_bias: _BiasEstimator, result: ProblemResult, job: Job, row: int, budget: DiagnosticBudget
) -> float:
    """Return one row's bias from probes in the noise's tail, or infinity if its estimator fails there."""
    problem = result.problem
    row_set = job.row_set
    theta_index, estimator_index = divmod(int(job.flat_indices[row]), problem.shape[1])
    theta = _get_representative_theta(problem.theta_specs[theta_index], problem.k)
    slopes = result.estimates.control_slopes[theta_index, estimator_index]
    uses_importance_sampling = bool(row_set.uses_importance_sampling[row])
    has_pole = bool(result.exact_results.poles[estimator_index].location)
    predict_loss = partial(_predict_from_other_controls, row_set, row, slopes * problem.loss_scale_factor)
    simulated_row = RowSampling(
        row_set.replicate_count,
        uses_importance_sampling,
        has_pole,
        slopes[ORDINARY_LOSS],
        predict_loss,
        budget,
        risk=float(result.risk[theta_index, estimator_index]),
    )
    with np.errstate(all="ignore"):
        return estimate_bias(problem, problem.configured_estimators[estimator_index], theta, simulated_row)


def _flag_biased_rows(
    estimate_bias: _BiasEstimator, is_selected: BoolArray, result: ProblemResult, context: DiagnosticContext
) -> Finding:
    """Flag the selected rows with no exact risk whose bias exceeds about one standard error."""
    is_probed = (is_selected & np.isnan(result.exact_results.excess) & ~result.is_conditional).ravel()
    bias = np.zeros(result.problem.shape)
    is_unchecked = np.zeros(result.problem.shape, bool)
    for job in context.jobs:
        for row in np.flatnonzero(job.is_reported & is_probed[job.flat_indices]).tolist():
            flat_index = int(job.flat_indices[row])
            budget = context.get_budget(result, flat_index)
            try:
                bias.flat[flat_index] = _probe_row(estimate_bias, result, job, row, budget)
            except BudgetExceededError:
                is_unchecked.flat[flat_index] = True
    bias = _discard_invalid_probes(result, bias)

    # The interval of a skewed sample already extends toward its tail, the more so if the sample is small.
    max_bias = result.standard_error * np.exp(np.maximum(result.estimates.skewness, 0))
    max_bias *= 1 + calibration.NOISE_TAIL_SMALL_SAMPLE / np.maximum(result.replicate_counts, 1)
    max_bias += calibration.RISK_RTOL * result.exact_results.ordinary_risk[:, None]  # For rounding error.
    is_finite = bias < calibration.MAX_FINITE_TAIL_BIAS  # Otherwise the estimator overflowed or gave NaN.
    is_biased = is_finite & (bias > max_bias)
    flags = np.where(is_finite, build_flags(is_biased, DiagnosticFlag.RARE_EVENTS), DiagnosticFlag.HEAVY_TAIL)
    inflation = calibration.NOISE_TAIL_INFLATION_MULTIPLE * np.where(is_biased, bias, 0.0)
    return Finding(flags, inflation, is_unchecked=is_unchecked)


def detect_noise_tail_bias(result: ProblemResult, context: DiagnosticContext) -> Finding:
    """Flag the rows that are biased by unsampled noise, in a few typical coordinates or in the radius."""
    estimate_bias = get_solver(result.problem).estimate_noise_tail_bias
    return _flag_biased_rows(estimate_bias, _select_probed_rows(result), result, context)


def detect_coordinate_tail_bias(result: ProblemResult, context: DiagnosticContext) -> Finding:
    """Flag the rows of users' functions that are biased by the tail of one particular coordinate."""
    is_function = np.array([is_user_function(each) for each in result.problem.configured_estimators])
    estimate_bias = get_solver(result.problem).estimate_coordinate_tail_bias
    return _flag_biased_rows(estimate_bias, is_function, result, context)
