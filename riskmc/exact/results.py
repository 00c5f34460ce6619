"""The exact results for each *row* (one estimator at one θ) of a problem (one model, k, noise and loss).

The *excess* is the risk minus that of the ordinary (unshrunk) estimator. A *pole* is a singularity of the
estimator. A *rule* is a formula for one coordinate, and is *separable* if it reads no other coordinate.
A *φ estimator* is centre + (1 − φ(S)/S)(x − centre), where S is a sum of squares or a total count.
"""

import math
from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from riskmc.arrays import BoolArray, FloatArray
from riskmc.config.study import Problem
from riskmc.estimators.forms.phi import PhiEstimator
from riskmc.estimators.forms.rule import RuleEstimator
from riskmc.exact.poles import Pole
from riskmc.exact.prior_tails import compute_student_moment_limits
from riskmc.exact.solvers import get_solver
from riskmc.kernels.ordinary_risk import select_ordinary_risk

MAX_INTEGRALS_PER_ROW = 5000
"""An exact risk that needs more integrals is omitted, unless `ignore_cost_limit` is set."""
MAX_RELATIVE_ERROR = 1e-8
"""An excess is discarded if its error bound exceeds this fraction of the ordinary risk plus |excess|."""


@dataclass(frozen=True)
class ExactResults:
    """The results for one problem that need no simulation.

    Attributes:
        ordinary_risk: The risk of the ordinary estimator, of shape (thetas,). It is 0 if unknown.
        poles: The pole of each configured estimator.
        excess: The exact excess, of shape (thetas, estimators). It is NaN where it is unknown.
        excess_sign: The sign of the excess, of the same shape. It is 0 for an exact tie, and NaN where it is
            uncertain.
        has_infinite_variance: True where the variance of the loss is infinite even under importance
            sampling, of shape (thetas, estimators).
        is_identity: True for each rule that returned x at every point tested, and has an excess of exactly 0
            at some θ, of shape (estimators,).
    """

    ordinary_risk: FloatArray
    poles: list[Pole]
    excess: FloatArray
    excess_sign: FloatArray
    has_infinite_variance: BoolArray
    is_identity: BoolArray

    def without_rows(self, rows: BoolArray) -> ExactResults:
        """Return a copy with no exact excess where the mask `rows` is True."""
        return replace(
            self,
            excess=np.where(rows, np.nan, self.excess),
            excess_sign=np.where(rows, np.nan, self.excess_sign),
        )


def _integrate_excess(
    problem: Problem, poles: list[Pole], max_integral_count: float
) -> tuple[FloatArray, FloatArray]:
    """Compute each row's excess and its error bound, in the units of the data; NaN where unknown."""
    solver = get_solver(problem)
    results = np.full((*problem.shape, 2), np.nan)  # (thetas, estimators, [excess, error bound])
    phi_index_groups = defaultdict(list)  # The φ estimators of a group are integrated together.
    rule_indices = []
    for index, (configured, pole) in enumerate(zip(problem.configured_estimators, poles, strict=True)):
        estimator = configured.estimator
        if estimator.tags.is_ordinary:
            results[:, index] = 0
        elif isinstance(estimator, PhiEstimator) and problem.is_quadratic and not pole.has_infinite_risk:
            phi_index_groups[estimator.tags.target, estimator.tags.is_least_squares].append(index)
        elif estimator.is_separable and not pole.has_infinite_risk:
            rule_indices.append(index)
    for indices in phi_index_groups.values():
        results[:, indices] = solver.compute_phi_excess(
            problem, [problem.configured_estimators[i] for i in indices]
        )
    if rule_indices:
        rules = [problem.configured_estimators[i] for i in rule_indices]
        results[:, rule_indices] = solver.compute_rule_excess(problem, rules, max_integral_count)
    return results[..., 0] * problem.loss_scale_factor, results[..., 1] * problem.loss_scale_factor


def _fill_excess_over_priors(
    problem: Problem, is_requested: BoolArray, excess: FloatArray, error: FloatArray
) -> None:
    """Fill in the requested rows of a separable rule at a redrawn θ. Each takes about 1,000 integrals."""
    for theta_index, estimator_index in np.argwhere(is_requested & np.isnan(excess)):
        prior = problem.theta_specs[theta_index].per_replicate_prior
        configured = problem.configured_estimators[estimator_index]
        if prior and configured.estimator.is_separable:
            result = get_solver(problem).integrate_rule_over_prior(problem, prior, configured)
            row = (theta_index, estimator_index)
            excess[row], error[row] = problem.loss_scale_factor * np.array(result)


def _compute_excess_sign(problem: Problem, excess: FloatArray, error: FloatArray) -> FloatArray:
    """Return the sign of each excess that exceeds its error bound, 0 for exact ties, and otherwise NaN."""
    sign = np.where(abs(excess) > error, np.sign(excess), np.nan)
    for index in np.flatnonzero((excess == 0).any(axis=0)).tolist():
        configured = problem.configured_estimators[index]
        if configured.estimator.tags.is_ordinary or get_solver(problem).is_pointwise_constant(
            problem, configured
        ):
            sign[excess[:, index] == 0, index] = 0
    return sign


def _build_results_for_unknown_ordinary_risk(problem: Problem, replicate_count: float) -> ExactResults:
    """Build the results for a problem whose ordinary risk is simulated, as under user-defined data or loss.

    Such a problem has one θ. A pole then only sets `has_infinite_variance`: it does not prove an infinite
    risk or enable importance sampling.
    """
    problem = replace(problem, noise=problem.noise.with_first_replicate_scale(problem.theta_specs[0]))
    with np.errstate(all="ignore"):
        poles = [
            get_solver(problem).find_pole(problem, configured, replicate_count)
            for configured in problem.configured_estimators
        ]
    signs = np.array(
        [[0.0 if each.estimator.tags.is_ordinary else np.nan for each in problem.configured_estimators]]
    )
    # A loss that grows like r^(−p) near a set of codimension d has a finite variance iff d > 2p.
    return ExactResults(
        ordinary_risk=np.zeros(1),
        poles=[Pole(call_count=pole.call_count) for pole in poles],
        excess=np.full_like(signs, np.nan),
        excess_sign=signs,
        has_infinite_variance=np.array([[pole.codimension <= 2 * pole.loss_order for pole in poles]]),
        is_identity=np.zeros(len(poles), bool),
    )


def compute_exact_results(
    problem: Problem, replicate_count: float = math.inf, *, ignore_cost_limit: bool = False
) -> ExactResults:
    """Compute the exact results.

    Args:
        problem: The problem.
        replicate_count: The length of the run, which limits the calls of a user's function.
        ignore_cost_limit: True removes the limit on the cost of an exact risk.
    """
    if not select_ordinary_risk(problem).is_known:
        return _build_results_for_unknown_ordinary_risk(problem, replicate_count)
    solver = get_solver(problem)
    ordinary_risk = np.array(
        [
            problem.loss.compute_ordinary_risk(problem.model, spec, problem.sigma)
            for spec in problem.theta_specs
        ],
        float,
    )
    with np.errstate(all="ignore"):
        poles = [
            solver.find_pole(problem, configured, replicate_count)
            for configured in problem.configured_estimators
        ]
        excess, error = _integrate_excess(
            problem, poles, np.inf if ignore_cost_limit else MAX_INTEGRALS_PER_ROW
        )
        # The loss has finite moments below this order: no mean if it is ≤ 1, and no variance if it is ≤ 2.
        moment_limits = np.minimum(
            compute_student_moment_limits(problem), solver.compute_moment_limits(problem)
        )
        _fill_excess_over_priors(problem, (moment_limits <= 2) | ignore_cost_limit, excess, error)
        # A capped pole stops growing very near its location, so it cannot make the risk infinite.
        is_divergent = (excess == np.inf) & np.isfinite(error) & [not pole.is_capped for pole in poles]
        is_accurate = error <= MAX_RELATIVE_ERROR * (ordinary_risk[:, None] + abs(excess))
        excess[~is_accurate | np.isinf(excess)] = np.nan
        sign = _compute_excess_sign(problem, excess, error)
    is_infinite = is_divergent | (moment_limits <= 1) | [pole.has_infinite_risk for pole in poles]
    excess[is_infinite] = np.inf
    sign[is_infinite] = 1
    is_rule = [
        isinstance(configured.estimator, RuleEstimator) for configured in problem.configured_estimators
    ]
    return ExactResults(
        ordinary_risk=ordinary_risk,
        poles=poles,
        excess=excess,
        excess_sign=sign,
        has_infinite_variance=(moment_limits <= 2) | [pole.has_infinite_weighted_variance for pole in poles],
        is_identity=(sign == 0).any(axis=0) & is_rule,
    )
