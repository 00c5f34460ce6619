"""A diagnostic that searches user-defined estimators for poles, starting from their most extreme replicates.

A *pole* of order p is a set, of codimension d, near which the estimate grows like distance⁻ᵖ. Its *strength*
is qp under a loss that grows with power q. The risk is finite only if d > qp, and the variance of the loss
only if d > 2qp. A *row* is one θ with one configured estimator. Its *excess* loss or risk is the
difference from that of x itself.
"""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from riskmc.arrays import BoolArray, FloatArray
from riskmc.config.study import Problem
from riskmc.exact.call_budget import BudgetExceededError, DiagnosticBudget
from riskmc.exact.limited_evaluation import build_limited_evaluator
from riskmc.exact.pole_search import GRADIENT_SEARCH_CALL_COUNT, PoleLocation, search_for_pole
from riskmc.exact.poles import Pole
from riskmc.exact.solvers import get_solver
from riskmc.kernels.sampling import draw_row_batch
from riskmc.simulation import calibration
from riskmc.simulation.diagnostics.base import DiagnosticContext, Finding
from riskmc.simulation.statistics.result import ProblemResult, build_flags
from riskmc.simulation.statistics.row_estimates import DiagnosticFlag
from riskmc.simulation.validation.audit import SimulatedRow
from riskmc.simulation.validation.probes import select_evenly_spaced

EVALUATIONS_FOR_FIRST_STEP = 3
"""A step along the shift evaluates its start, a pair of neighbouring points, and its end."""


def _get_flat_index(row: SimulatedRow) -> int:
    """Return the row's row-major index in arrays of shape (θ, configured estimators)."""
    return int(row.job.flat_indices[row.index])


def _group_searchable_rows(
    result: ProblemResult, rows: Sequence[SimulatedRow]
) -> dict[int, list[SimulatedRow]]:
    """Group by estimator index the rows whose estimator reads x and whose exact risk is unknown (NaN)."""
    rows_by_estimator = defaultdict(list)
    for row in rows:
        theta_index, estimator_index = divmod(_get_flat_index(row), result.problem.shape[1])
        if row.configured_estimator.estimator.reads_x and np.isnan(
            result.exact_results.excess[theta_index, estimator_index]
        ):
            rows_by_estimator[estimator_index].append(row)
    return rows_by_estimator


def _select_starting_rows(result: ProblemResult, rows: Sequence[SimulatedRow]) -> list[SimulatedRow]:
    """Return the most skewed of one estimator's rows, and others evenly spaced over θ."""
    skewness = result.estimates.skewness.flat
    sorted_rows = sorted(rows, key=_get_flat_index)
    most_skewed = max(sorted_rows, key=lambda row: skewness[_get_flat_index(row)])
    return list(
        dict.fromkeys(
            [most_skewed, *select_evenly_spaced(sorted_rows, calibration.MAX_POLE_SEARCH_COUNT - 1)]
        )
    )


class _PoleSearch:
    """A search from a row's most extreme replicate: that with the largest loss or excess loss."""

    def __init__(self, row: SimulatedRow, budget: DiagnosticBudget) -> None:
        row_set = row.job.row_set
        self._batch = draw_row_batch(row_set, row.index, row.find_extreme_replicate(), 1)
        self._evaluate = build_limited_evaluator(row_set.problem, row.configured_estimator)
        self._budget = budget
        self._start = self._batch.x[0] / self._batch.sigma[0]
        self._last_point = self._start
        self._shift_norms: list[float] = []

    def _compute_shifts(self, z: FloatArray) -> FloatArray:
        """Return the estimate minus x, in units of σ, at x = σz for each row of `z`."""
        self._budget.spend_calls(len(z))
        sigma = self._batch.sigma[0]
        shifts = self._evaluate(self._batch[[0] * len(z)].with_arrays(x=z * sigma)) / sigma - z
        self._last_point = z[0]
        self._shift_norms.append(float(np.linalg.norm(shifts[0])))
        return np.asarray(shifts)

    def find_pole(self) -> PoleLocation | None:
        """Return the pole, if any, or raise BudgetExceededError."""
        follows_gradient = self._budget.remaining_count >= GRADIENT_SEARCH_CALL_COUNT
        with np.errstate(all="ignore"):
            return search_for_pole(self._compute_shifts, self._start, follows_gradient=follows_gradient)

    def has_halved_distance_to(self, known_pole: Pole) -> bool:
        """Return whether the search has at least halved its distance to a pole at the origin or the mean."""
        points = np.array([self._start, self._last_point])
        if known_pole.location == "mean":
            points -= points.mean(axis=1, keepdims=True)
        initial_distance, last_distance = np.linalg.norm(points, axis=1)
        return known_pole.location in ("origin", "mean") and bool(2 * last_distance < initial_distance)

    @property
    def shift_growth(self) -> float:
        """The factor by which the shift has grown, or NaN before the first step is complete."""
        norms = self._shift_norms
        return max(norms) / norms[0] if len(norms) >= EVALUATIONS_FOR_FIRST_STEP else math.nan


def _find_affected_thetas(problem: Problem, pole: PoleLocation) -> BoolArray:
    """Return a mask of the θ at which the pole makes the variance of the loss effectively infinite."""
    codimension = len(pole.normal_vectors)
    strength = pole.order * problem.loss.growth_order + calibration.POLE_STRENGTH_MARGIN
    if codimension <= strength:  # The risk itself may be infinite.
        return np.ones(len(problem.theta_specs), bool)
    if codimension > 2 * strength:
        return np.zeros(len(problem.theta_specs), bool)
    sigma = problem.sigma.to_array()
    return np.array(
        [
            not theta_spec.values  # A random θ may come arbitrarily near.
            or pole.compute_distance(theta_spec.values.to_array() / sigma) < calibration.MAX_POLE_DISTANCE
            for theta_spec in problem.theta_specs
        ]
    )


def detect_poles(result: ProblemResult, context: DiagnosticContext) -> Finding:
    """Flag the rows affected by a pole that `riskmc.exact.poles` has not already found."""
    problem = result.problem
    is_affected = np.zeros(problem.shape, bool)
    is_unchecked = np.zeros(problem.shape, bool)
    # `has_poles` is true for continuous data, which come arbitrarily near any pole.
    rows = context.user_defined_rows if get_solver(problem).has_poles else ()
    for estimator_index, estimator_rows in _group_searchable_rows(result, rows).items():
        known_pole = result.exact_results.poles[estimator_index]
        for row in _select_starting_rows(result, estimator_rows):
            flat_index = _get_flat_index(row)
            search = _PoleSearch(row, context.get_budget(result, flat_index))
            try:
                pole = search.find_pole()
            except BudgetExceededError:
                if not search.has_halved_distance_to(known_pole):
                    growth = search.shift_growth
                    is_unchecked.flat[flat_index] = not growth < calibration.MAX_SHIFT_GROWTH_WITHOUT_POLE
                    is_affected[:, estimator_index] |= growth > calibration.MIN_SUSPECTED_POLE_GROWTH
                continue
            if pole is None:
                continue
            # A pole of lower codimension than the known one is a different pole.
            is_known = known_pole.location and len(pole.normal_vectors) >= known_pole.codimension
            if not is_known:
                is_affected[:, estimator_index] |= _find_affected_thetas(problem, pole)
    flags = build_flags(is_affected & result.is_simulated, DiagnosticFlag.HEAVY_TAIL)
    return Finding(flags, is_unchecked=is_unchecked)
