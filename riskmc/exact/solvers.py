"""The exact-risk solver of each model. A model selects one of SOLVERS with its `exact_solver_name`.

The *excess* is an estimator's risk minus that of the unshrunk estimator. A *φ estimator* is (1 − φ(S)/S)x,
where S is a sum of squares or a total count. A *separable rule* adds to each xᵢ a *shift* that depends on xᵢ
alone. The *pointwise function* is φ or that shift. A *pole* is a singularity of an estimator. A *row* is one
estimator at one θ. The *tail bias* is the part of the risk due to noise too rare for a run to draw.
"""

import math
from collections.abc import Sequence

import numpy as np

from riskmc.arrays import FloatArray
from riskmc.config.study import Problem
from riskmc.estimators.base import ConfiguredEstimator
from riskmc.estimators.forms.phi import PhiEstimator
from riskmc.exact import normal, poisson
from riskmc.exact.boundary_poles import compute_boundary_moment_limits
from riskmc.exact.coordinate_tails import estimate_count_coordinate_bias, estimate_normal_coordinate_bias
from riskmc.exact.evaluation import evaluate_pointwise
from riskmc.exact.noise_tails import (
    RowSampling,
    estimate_count_tail_bias,
    estimate_normal_tail_bias,
    estimate_variance_tail_bias,
)
from riskmc.exact.poles import Pole, find_normal_pole
from riskmc.models.distributions import Prior
from riskmc.numerics.stream import RandomStream

CONSTANCY_TEST_POINTS = np.geomspace(1e-12, 1e30, 85)
"""The magnitudes at which a pointwise function is evaluated to test whether it is constant."""
MAX_CONSECUTIVE_TEST_COUNT = 32
"""The constancy test of a count model also includes every integer up to this one."""


def _create_unknown_excess(problem: Problem, estimator_count: int) -> FloatArray:
    """Create an array of NaN, of shape (thetas, estimators, 2)."""
    return np.full((len(problem.theta_specs), estimator_count, 2), np.nan)


class ExactRiskSolver:
    """The interface of a solver, whose defaults report no exact risk, pole or tail bias.

    Each excess is a pair (value, error bound) in units of `Problem.loss_scale_factor`. NaN means unknown.
    """

    has_poles = False
    """True if the data are continuous, so that they come arbitrarily near any pole."""

    def compute_phi_excess(
        self, problem: Problem, configured_estimators: Sequence[ConfiguredEstimator]
    ) -> FloatArray:
        """Compute the excess, of shape (thetas, estimators, 2), of φ estimators under a quadratic loss.

        They share `tags.target` (the point shrunk toward), and all or none are least-squares oracles.
        """
        return _create_unknown_excess(problem, len(configured_estimators))

    def compute_rule_excess(
        self,
        problem: Problem,
        configured_estimators: Sequence[ConfiguredEstimator],
        max_integral_count: float,
    ) -> FloatArray:
        """Compute the excess of separable rules.

        Args:
            problem: The source of each θ, the noise and the loss.
            configured_estimators: Separable rules only.
            max_integral_count: The limit on the integrals for one row, above which its result is NaN.

        Returns:
            An array of shape (thetas, estimators, 2).
        """
        return _create_unknown_excess(problem, len(configured_estimators))

    def integrate_rule_over_prior(
        self, problem: Problem, prior: Prior, configured: ConfiguredEstimator
    ) -> tuple[float, float]:
        """Compute a separable rule's excess by nested quadrature, which is too slow to use by default.

        Args:
            problem: The source of the noise and the loss.
            prior: The prior from which θ is redrawn in every replicate.
            configured: A separable rule.
        """
        return math.nan, math.nan

    def is_pointwise_constant(self, problem: Problem, configured: ConfiguredEstimator) -> bool:
        """Return True if the pointwise function is constant where tested, so that an excess of 0 is exact."""
        return False

    def find_pole(self, problem: Problem, configured: ConfiguredEstimator, replicate_count: float) -> Pole:
        """Return the estimator's most severe pole. The arguments are those of `find_normal_pole`."""
        return Pole()

    def compute_moment_limits(self, problem: Problem) -> FloatArray:
        """Compute the order below which the loss has finite moments, of shape (thetas, estimators)."""
        return np.full(problem.shape, np.inf)

    def estimate_noise_tail_bias(
        self, problem: Problem, configured: ConfiguredEstimator, theta: FloatArray, row: RowSampling
    ) -> float:
        """Estimate the part of the risk that a run is likely to miss in the tail of the noise.

        Args:
            problem: The source of the noise and the loss.
            configured: The row's estimator.
            theta: The means, of shape (k,).
            row: The row's replicate count, importance sampling and fitted control variates.

        Returns:
            The tail bias, in the units of the loss, or infinity if the estimator fails there.
        """
        return 0

    def estimate_coordinate_tail_bias(
        self, problem: Problem, configured: ConfiguredEstimator, theta: FloatArray, row: RowSampling
    ) -> float:
        """Estimate the part of that bias that one particular coordinate causes, from the same arguments."""
        return 0

    def draw_typical_data(self, problem: Problem, theta: FloatArray) -> FloatArray:
        """Draw one x given `theta`, of shape (k,), with a fixed seed instead of the study's."""
        stream = RandomStream(0, 0, 1, problem.k)
        scale = problem.noise.scale.to_array()
        return np.asarray(problem.model.build_sampler(None)(stream, theta[None], scale[None])[0])


class NormalTailSolver(ExactRiskSolver):
    """The poles and tail bias of normal data, whether σ is known or estimated."""

    has_poles = True

    def is_pointwise_constant(self, problem: Problem, configured: ConfiguredEstimator) -> bool:
        if configured.estimator.tags.target != "zero" and problem.k == 1:
            return True  # A single x is its own mean, so it is never shrunk.
        points = CONSTANCY_TEST_POINTS
        if not isinstance(configured.estimator, PhiEstimator):
            points = np.append(-points, points)
        points = np.append(points, [point for point in normal.find_breakpoints(problem, configured) if point])
        return bool(np.ptp(evaluate_pointwise(problem, configured, points)) == 0)

    def find_pole(self, problem: Problem, configured: ConfiguredEstimator, replicate_count: float) -> Pole:
        return find_normal_pole(problem, configured, replicate_count)

    def estimate_noise_tail_bias(
        self, problem: Problem, configured: ConfiguredEstimator, theta: FloatArray, row: RowSampling
    ) -> float:
        return estimate_normal_tail_bias(problem, configured, theta, row)

    def estimate_coordinate_tail_bias(
        self, problem: Problem, configured: ConfiguredEstimator, theta: FloatArray, row: RowSampling
    ) -> float:
        return estimate_normal_coordinate_bias(problem, configured, theta, row)

    def draw_typical_data(self, problem: Problem, theta: FloatArray) -> FloatArray:
        return np.random.default_rng(0).normal(theta, problem.sigma.to_array())


class KnownVarianceSolver(NormalTailSolver):
    """The solver for normal data with known σ."""

    def compute_phi_excess(
        self, problem: Problem, configured_estimators: Sequence[ConfiguredEstimator]
    ) -> FloatArray:
        estimator = configured_estimators[0].estimator
        is_centred = estimator.tags.target != "zero"
        if estimator.tags.is_least_squares:
            return normal.compute_oracle_excess(problem, is_centred)[:, None]
        return normal.compute_phi_excess(problem, configured_estimators, is_centred)

    def compute_rule_excess(
        self,
        problem: Problem,
        configured_estimators: Sequence[ConfiguredEstimator],
        max_integral_count: float,
    ) -> FloatArray:
        return normal.compute_rule_excess(problem, configured_estimators, max_integral_count)

    def integrate_rule_over_prior(
        self, problem: Problem, prior: Prior, configured: ConfiguredEstimator
    ) -> tuple[float, float]:
        # The parameters of a t prior are (mean, scale, df).
        is_nondegenerate_t = prior.family == "student_t" and prior.parameter_values[1] != 0
        if is_nondegenerate_t and problem.sigma.is_constant:
            return normal.compute_student_excess(problem, prior, configured)
        return math.nan, math.nan


class EstimatedVarianceSolver(NormalTailSolver):
    """The solver for normal data with estimated σ. It has exact risks only for the James-Stein family."""

    def compute_phi_excess(
        self, problem: Problem, configured_estimators: Sequence[ConfiguredEstimator]
    ) -> FloatArray:
        results = _create_unknown_excess(problem, len(configured_estimators))
        for index, configured in enumerate(configured_estimators):
            if configured.estimator.tags.dominance_offset:  # This tag marks the James-Stein family.
                results[:, index] = normal.compute_estimated_variance_excess(problem, configured)
        return results

    def estimate_noise_tail_bias(
        self, problem: Problem, configured: ConfiguredEstimator, theta: FloatArray, row: RowSampling
    ) -> float:
        data_bias = super().estimate_noise_tail_bias(problem, configured, theta, row)
        return data_bias + estimate_variance_tail_bias(problem, configured, theta, row)


class CountTailSolver(ExactRiskSolver):
    """The moment limits and tail bias of any count model. It has no exact risks."""

    def compute_moment_limits(self, problem: Problem) -> FloatArray:
        return compute_boundary_moment_limits(problem)

    def estimate_noise_tail_bias(
        self, problem: Problem, configured: ConfiguredEstimator, theta: FloatArray, row: RowSampling
    ) -> float:
        typical_counts = self.draw_typical_data(problem, theta)
        return estimate_count_tail_bias(problem, configured, theta, typical_counts, row)

    def estimate_coordinate_tail_bias(
        self, problem: Problem, configured: ConfiguredEstimator, theta: FloatArray, row: RowSampling
    ) -> float:
        typical_counts = self.draw_typical_data(problem, theta)
        return estimate_count_coordinate_bias(problem, configured, theta, typical_counts, row)


class PoissonSolver(CountTailSolver):
    """The solver for Poisson counts without exposures. It has exact risks for fixed θ."""

    def compute_phi_excess(
        self, problem: Problem, configured_estimators: Sequence[ConfiguredEstimator]
    ) -> FloatArray:
        results = _create_unknown_excess(problem, len(configured_estimators))
        for index, theta_spec in enumerate(problem.theta_specs):
            if theta_spec.values is not None:
                results[index] = poisson.compute_phi_excess(problem, theta_spec.values, configured_estimators)
        return results

    def compute_rule_excess(
        self,
        problem: Problem,
        configured_estimators: Sequence[ConfiguredEstimator],
        max_integral_count: float,
    ) -> FloatArray:
        results = _create_unknown_excess(problem, len(configured_estimators))
        for index, theta_spec in enumerate(problem.theta_specs):
            if theta_spec.values is not None:
                results[index] = poisson.compute_rule_excess(
                    problem, theta_spec.values, configured_estimators, max_integral_count
                )
        return results

    def is_pointwise_constant(self, problem: Problem, configured: ConfiguredEstimator) -> bool:
        # φ is never evaluated at a total count of 0.
        min_count = 1 if isinstance(configured.estimator, PhiEstimator) else 0
        small_counts = np.arange(min_count, MAX_CONSECUTIVE_TEST_COUNT + 1, dtype=float)
        points = np.append(small_counts, np.ceil(CONSTANCY_TEST_POINTS))
        return bool(np.ptp(evaluate_pointwise(problem, configured, points)) == 0)

    def draw_typical_data(self, problem: Problem, theta: FloatArray) -> FloatArray:
        return np.random.default_rng(0).poisson(theta).astype(float)


SOLVERS = {
    "": ExactRiskSolver(),  # The default of `exact_solver_name`.
    "normal": KnownVarianceSolver(),
    "estimated variance": EstimatedVarianceSolver(),
    "rates": CountTailSolver(),  # Binomial counts, and Poisson counts with exposures.
    "counts": PoissonSolver(),
}


def get_solver(problem: Problem) -> ExactRiskSolver:
    """Return the solver that the problem's model selects."""
    return SOLVERS[problem.model.exact_solver_name]
