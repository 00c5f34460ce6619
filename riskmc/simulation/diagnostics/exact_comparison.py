"""A diagnostic that compares simulated risks with exact ones.

A *discrepancy* is a difference beyond sampling error. It means that quadrature missed a narrow feature of the
estimator, or that the simulation missed a rare event. The second is more likely in a short run, so a longer
*confirmation run* on independent draws decides. A *row* is one θ with one configured estimator, and its
*excess* is its risk minus the ordinary estimator's.
"""

import numpy as np

from riskmc.arrays import BoolArray, FloatArray, IntArray
from riskmc.kernels.controls import MIN_REPLICATES_FOR_ALL_CONTROLS
from riskmc.simulation import calibration
from riskmc.simulation.diagnostics.base import DiagnosticContext, Finding
from riskmc.simulation.statistics.control_levels import ControlLevel
from riskmc.simulation.statistics.result import ProblemResult, build_flags
from riskmc.simulation.statistics.row_estimates import DiagnosticFlag

MAX_WARNING_COUNT = 5
"""The number of invalidated rows of a problem that are reported individually."""


def _compute_discrepancies(result: ProblemResult, tail_probability: float) -> FloatArray:
    """Return the exact minus the simulated excess, or 0 if the confidence interval covers the exact one."""
    exact_excess = result.exact_results.excess
    lower_width, upper_width = result.compute_half_widths(tail_probability)
    with np.errstate(invalid="ignore"):
        differences = exact_excess - result.excess
        tolerance = (
            calibration.EXACT_EXCESS_RTOL * abs(exact_excess)
            + calibration.EXACT_ORDINARY_RTOL * result.exact_results.ordinary_risk[:, None]
        )
        is_outside = (differences > upper_width + tolerance) | (-differences > lower_width + tolerance)
    return np.where(result.is_simulated & is_outside, differences, 0)


def _plan_confirmation(result: ProblemResult, is_discrepant: BoolArray) -> IntArray:
    """Return the replicate count of each row's confirmation run, or 0 if it gets none.

    A row qualifies if it is discrepant, or is a short unflagged run whose reported interval is too low.
    """
    replicate_counts = result.replicate_counts
    is_short_run_too_low = _compute_discrepancies(result, calibration.REPORTED_TAIL_PROBABILITY) > 0
    is_short_run_too_low &= replicate_counts < MIN_REPLICATES_FOR_ALL_CONTROLS
    is_short_run_too_low &= result.risk_flags == DiagnosticFlag.NONE

    max_count = max(
        calibration.CONFIRMATION_ELEMENT_COUNT // result.problem.k, calibration.MIN_CONFIRMATION_REPLICATES
    )
    short_run_counts = np.minimum(max_count, calibration.SHORT_RUN_CONFIRMATION_MULTIPLE * replicate_counts)
    confirmation_counts = np.where(is_discrepant, max_count, short_run_counts)
    is_informative = replicate_counts < confirmation_counts / calibration.MIN_CONFIRMATION_MULTIPLE
    return np.where((is_discrepant | is_short_run_too_low) & is_informative, confirmation_counts, 0)


def _contradicts_exact(result: ProblemResult, discrepancies: FloatArray) -> BoolArray:
    """Return a mask of the rows whose discrepancy cannot be due to large losses that the sample missed."""
    # A flagged row, or one without control variates, may underestimate its risk: a positive discrepancy.
    may_miss_losses = result.risk_flags != DiagnosticFlag.NONE
    may_miss_losses |= result.estimates.control_level == ControlLevel.NONE
    return np.asarray((discrepancies != 0) & ~(may_miss_losses & (discrepancies > 0)))


def _compute_replicate_sd(result: ProblemResult) -> FloatArray:
    """Return the standard deviation per replicate that each row's standard error implies."""
    return result.estimates.standard_error * np.sqrt(result.replicate_counts)


def _format_warnings(result: ProblemResult, is_invalid: BoolArray) -> list[str]:
    """Return the messages that report the invalidated exact risks."""
    problem = result.problem
    invalid_rows = np.argwhere(is_invalid)
    warnings = []
    for theta_index, estimator_index in invalid_rows[:MAX_WARNING_COUNT]:
        exact_risk = (
            result.exact_results.ordinary_risk[theta_index]
            + result.exact_results.excess[theta_index, estimator_index]
        )
        simulated_risk = result.risk[theta_index, estimator_index]
        warnings.append(
            f'Discarded the exact risk of "{problem.configured_estimators[estimator_index]}" at '
            f"{problem.describe_theta(theta_index)}: quadrature gave {exact_risk:.7g} and the simulation "
            f"{simulated_risk:.7g}, so the quadrature missed a narrow feature of the estimator."
        )
    remaining_count = len(invalid_rows) - MAX_WARNING_COUNT
    if remaining_count > 0:
        warnings.append(f"Discarded the exact risks of {remaining_count:,} more rows at k = {problem.k}.")
    return warnings


def reconcile_exact_and_simulated(result: ProblemResult, context: DiagnosticContext) -> Finding:
    """Invalidate the exact risks that simulation contradicts, and flag the rows that missed rare losses."""
    exact = result.exact_results
    discrepancies = _compute_discrepancies(result, calibration.SIGNIFICANCE_LEVEL)
    is_discrepant = discrepancies != 0
    is_contradicted = _contradicts_exact(result, discrepancies)
    has_larger_rerun_sd = np.zeros(result.problem.shape, bool)

    confirmation_counts = _plan_confirmation(result, is_discrepant)
    is_rerun = confirmation_counts > 0
    if is_rerun.any():
        confirmation = context.run_confirmation(confirmation_counts)
        confirmed_discrepancies = _compute_discrepancies(confirmation, calibration.SIGNIFICANCE_LEVEL)
        is_contradicted[is_rerun] = _contradicts_exact(confirmation, confirmed_discrepancies)[is_rerun]
        max_sd = calibration.MAX_CONFIRMATION_DEVIATION_RATIO * _compute_replicate_sd(result)
        has_larger_rerun_sd = is_rerun & (_compute_replicate_sd(confirmation) > max_sd)

    # The exact result is also wrong if it took the estimator to be x itself, but the simulation did not.
    is_exact_tie = exact.excess_sign == 0
    is_false_identity = exact.is_identity & is_exact_tie & result.estimates.differs_from_ordinary
    is_invalid = (is_discrepant & is_contradicted) | is_false_identity
    has_missed_losses = (is_discrepant | has_larger_rerun_sd) & ~is_invalid
    inflation = np.zeros(result.problem.shape)  # A term to add in quadrature to the standard error.
    inflation[has_missed_losses] = abs(exact.excess[has_missed_losses] - result.excess[has_missed_losses])
    return Finding(
        build_flags(has_missed_losses, DiagnosticFlag.RARE_EVENTS),
        error_inflation=inflation,
        is_exact_invalid=is_invalid,
        warnings=_format_warnings(result, is_invalid),
    )
