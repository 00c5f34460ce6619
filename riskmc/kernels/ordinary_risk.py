"""The three strategies for the risk of the ordinary (unshrunken) estimator: it is known, simulated or absent.

The classes here define what is simulated under each strategy; `simulation.statistics.ordinary_comparison`
analyses the resulting sums. A *series* is one quantity that is summed over replicates. A *row* is one θ with
one estimator, and the rows of a sampling *variant* share their data.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from riskmc.arrays import BoolArray, FloatArray
from riskmc.config.study import Problem
from riskmc.estimators.base import ConfiguredEstimator, EstimatorOutput
from riskmc.estimators.forms.function import ScalarEstimator
from riskmc.kernels.scoring import compute_losses
from riskmc.metrics.losses import UserLoss
from riskmc.models.base import ORDINARY_LOSS, Batch
from riskmc.user_functions.errors import CallError


@dataclass(frozen=True, eq=False)
class ScoringBatch:
    """A batch of one sampling variant, with views of the series that a strategy writes for it."""

    batch: Batch
    ordinary_estimates: FloatArray
    """The ordinary estimator's estimates, of shape (replicates, k)."""
    controls: FloatArray
    """The variant's control variates, of shape (CONTROL_COUNT, replicates)."""
    ordinary_series: FloatArray
    """The ordinary loss, of shape (`OrdinaryRisk.series_count`, replicates)."""

    def detach_part(self, batch: Batch) -> ScoringBatch:
        """Return a copy for some of the replicates, or for other draws, whose series are discarded."""
        controls = np.zeros((len(self.controls), len(batch)))
        ordinary_series = np.zeros((len(self.ordinary_series), len(batch)))
        return ScoringBatch(batch, batch.ordinary_estimates, controls, ordinary_series)


@dataclass(frozen=True, eq=False)
class OrdinaryRisk(ABC):
    """The source of a problem's ordinary risk, and the sampling that follows from it."""

    problem: Problem
    is_known: ClassVar[bool] = False
    """True if the ordinary risk has an analytic value. Exact risks and `riskmc worst` require that."""
    series_count: ClassVar[int]
    """The number of series that the ordinary loss adds to the sums."""

    @abstractmethod
    def find_tuned_estimators(self) -> BoolArray:
        """Return a mask of the configured estimators that the SIMD and GPU kernels can run."""

    @abstractmethod
    def find_regular_thetas(self) -> BoolArray:
        """Return a mask of the θ whose control variates are sums of k independent terms of similar scale."""

    @abstractmethod
    def select_centring(self, is_requested: BoolArray) -> BoolArray:
        """Return which estimators' controls and importance sampling use X − X̄, of those that request it."""

    @abstractmethod
    def compute_ordinary_losses(self, batch: Batch) -> FloatArray:
        """Return the ordinary loss in each replicate, or all NaN if it is undefined in any."""

    @abstractmethod
    def score_row(
        self, scoring: ScoringBatch, configured: ConfiguredEstimator, output: EstimatorOutput
    ) -> FloatArray:
        """Score one estimator on a batch.

        Args:
            scoring: The batch, and its variant's controls, to which the ordinary loss may be written.
            configured: The row's estimator, with its parameter values.
            output: The estimator's output for the batch.

        Returns:
            The row's series (its loss, minus the ordinary loss if `is_known`), of shape (replicates,).
        """

    @abstractmethod
    def score_ordinary(self, scoring: ScoringBatch) -> None:
        """Complete the ORDINARY_LOSS control and the ordinary series, after every row has been scored."""

    @abstractmethod
    def get_ordinary_losses(self, scoring: ScoringBatch) -> FloatArray:
        """Return the ordinary loss of each replicate, as `score_ordinary` has written it."""

    def resolve_after_run(self, ordinary_sums: FloatArray) -> OrdinaryRisk:
        """Return the strategy for analysing a simulation whose ordinary series has these sums."""
        return self


class KnownOrdinaryRisk(OrdinaryRisk):
    """The ordinary risk is analytic, so each row's series is its excess: its loss minus the ordinary loss."""

    is_known = True
    series_count = 0

    def find_tuned_estimators(self) -> BoolArray:
        problem = self.problem
        if not problem.model.tuned_kernel_name or problem.metrics or problem.keeps_replicates:
            return np.zeros(len(problem.configured_estimators), bool)
        return np.array(
            [
                isinstance(configured.estimator, ScalarEstimator)
                for configured in problem.configured_estimators
            ]
        )

    def find_regular_thetas(self) -> BoolArray:
        problem = self.problem
        if not (problem.model.has_additive_noise and problem.sigma.is_constant):
            return np.zeros(len(problem.theta_specs), bool)
        return np.array([theta_spec.values is not None for theta_spec in problem.theta_specs])

    def select_centring(self, is_requested: BoolArray) -> BoolArray:
        return is_requested

    def compute_ordinary_losses(self, batch: Batch) -> FloatArray:
        _, ordinary_losses = self.problem.loss.compute_excess_and_ordinary_loss(
            batch, batch.ordinary_estimates, batch.ordinary_estimates
        )
        return ordinary_losses

    def score_row(
        self, scoring: ScoringBatch, configured: ConfiguredEstimator, output: EstimatorOutput
    ) -> FloatArray:
        loss = self.problem.loss
        excesses, ordinary_losses = loss.compute_excess_and_ordinary_loss(
            scoring.batch, output.estimate, scoring.ordinary_estimates
        )
        scoring.controls[ORDINARY_LOSS] = ordinary_losses
        return excesses

    def score_ordinary(self, scoring: ScoringBatch) -> None:
        # `score_row` obtains the ordinary loss with the excess, unless failures split every row's batch.
        if not scoring.controls[ORDINARY_LOSS, 0]:
            scoring.controls[ORDINARY_LOSS] = self.compute_ordinary_losses(scoring.batch)

    def get_ordinary_losses(self, scoring: ScoringBatch) -> FloatArray:
        return np.asarray(scoring.controls[ORDINARY_LOSS])


class _UnknownOrdinaryRisk(OrdinaryRisk):
    """The base class if the ordinary risk has no analytic value, as with user-defined data or a user's loss.

    Each row's series is its loss. The problem has one θ, and all its rows share one sampling variant.
    """

    series_count = 1

    def find_tuned_estimators(self) -> BoolArray:
        return np.zeros(len(self.problem.configured_estimators), bool)

    def find_regular_thetas(self) -> BoolArray:
        return np.zeros(len(self.problem.theta_specs), bool)

    def select_centring(self, is_requested: BoolArray) -> BoolArray:
        return np.zeros_like(is_requested)

    def score_row(
        self, scoring: ScoringBatch, configured: ConfiguredEstimator, output: EstimatorOutput
    ) -> FloatArray:
        return compute_losses(self.problem, configured, scoring.batch, output)

    def score_ordinary(self, scoring: ScoringBatch) -> None:
        problem = self.problem
        scoring.ordinary_series[:] = self.compute_ordinary_losses(scoring.batch)
        if problem.is_x_drawn_by_model:
            # The control is the ordinary loss minus its mean given θ and σ, so its known mean is 0.
            scoring.controls[ORDINARY_LOSS] = problem.loss.compute_ordinary_residual(
                scoring.batch, scoring.ordinary_estimates
            )

    def get_ordinary_losses(self, scoring: ScoringBatch) -> FloatArray:
        return np.asarray(scoring.ordinary_series[0])


class SimulatedOrdinaryRisk(_UnknownOrdinaryRisk):
    """The ordinary loss is simulated on the same draws as the rows.

    It becomes absent if the loss of the estimate x turns out to be undefined in some replicate.
    """

    def compute_ordinary_losses(self, batch: Batch) -> FloatArray:
        problem = self.problem
        ordinary = problem.ordinary_estimator
        context = problem.get_scoring_context(ordinary, batch, ordinary.estimate(batch))
        if isinstance(problem.loss, UserLoss) and context.bind(problem.loss.user_function).missing:
            return np.full(len(batch), np.nan)
        try:
            return problem.loss.evaluate(context)
        except CallError:
            return np.full(len(batch), np.nan)

    def resolve_after_run(self, ordinary_sums: FloatArray) -> OrdinaryRisk:
        return self if np.isfinite(ordinary_sums).all() else AbsentOrdinaryRisk(self.problem)


class AbsentOrdinaryRisk(_UnknownOrdinaryRisk):
    """There is no ordinary estimator: no estimator reads x, or the loss of the estimate x is undefined.

    The ordinary series is NaN. It is not omitted, so that the layout of the sums is the same for any rows.
    """

    def compute_ordinary_losses(self, batch: Batch) -> FloatArray:
        return np.full(len(batch), np.nan)


def select_ordinary_risk(problem: Problem) -> OrdinaryRisk:
    """Return the strategy for the problem's ordinary risk."""
    if problem.loss.has_known_risk(problem.model, problem.theta_specs[0]):
        return KnownOrdinaryRisk(problem)
    is_undefined_for_x = isinstance(problem.loss, UserLoss) and not problem.loss.is_defined_for_x
    if is_undefined_for_x or not problem.has_ordinary:
        return AbsentOrdinaryRisk(problem)
    return SimulatedOrdinaryRisk(problem)
