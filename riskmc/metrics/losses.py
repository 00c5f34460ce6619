"""Loss functions. A built-in loss is Σwᵢ|estimateᵢ − θᵢ|^power, where wᵢ is 1 or the inverse variance.

The *ordinary loss* is that of the unbiased estimates: x, or a count divided by its exposure or trials. The
*excess* is a loss minus the ordinary loss.
"""

import math
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from riskmc.arrays import FloatArray
from riskmc.jit.entry_points import entry_point
from riskmc.metrics.scoring_context import MAX_ESTIMATE_MAGNITUDE, NOT_FINITE_MESSAGE, ScoringContext
from riskmc.models.base import Batch, Model
from riskmc.models.theta import ThetaSpec
from riskmc.models.vector import Vector
from riskmc.numerics.vectors import add_unordered, broadcast_row_index
from riskmc.user_functions.errors import CallError
from riskmc.user_functions.function import UserFunction
from riskmc.user_functions.resource_limits import ResourceLimits

GROWTH_ERROR_MULTIPLES = (1e3, 1e6)
"""The multiples of a typical error at which a user-defined loss is evaluated to measure its growth."""
NEGATIVE_LOSS_TOLERANCE = 1e-9
"""The amount by which a user-defined loss may be below 0."""


def compute_coordinate_loss(error: float, is_absolute: bool) -> float:
    """Compute the absolute or squared error of one coordinate."""
    return abs(error) if is_absolute else error * error


def compute_coordinate_excess(shift: float, noise: float, is_absolute: bool) -> float:
    """Compute the loss of the estimate x + shift minus that of x, in a form that is accurate at any θ.

    Args:
        shift: The estimate minus x.
        noise: x minus θ.
        is_absolute: True for absolute loss, and False for squared loss.
    """
    return abs(shift + noise) - abs(noise) if is_absolute else shift * (shift + 2.0 * noise)


@entry_point
def _fill_excess(
    estimates: FloatArray,
    ordinary_estimates: FloatArray,
    thetas: FloatArray,
    weights: FloatArray,
    is_absolute: bool,
    excess: FloatArray,
    ordinary_loss: FloatArray,
) -> None:
    """Write the excess and the ordinary loss of each replicate."""
    for replicate in range(excess.size):
        theta = thetas[broadcast_row_index(thetas, replicate)]
        weight = weights[broadcast_row_index(weights, replicate)]
        excess_sum = 0.0
        ordinary_sum = 0.0
        for i in range(theta.size):
            shift = estimates[replicate, i] - ordinary_estimates[replicate, i]
            noise = ordinary_estimates[replicate, i] - theta[i]
            excess_sum = add_unordered(
                excess_sum, weight[i] * compute_coordinate_excess(shift, noise, is_absolute)
            )
            ordinary_sum = add_unordered(
                ordinary_sum, weight[i] * compute_coordinate_loss(noise, is_absolute)
            )
        excess[replicate] = excess_sum
        ordinary_loss[replicate] = ordinary_sum


@dataclass(frozen=True)
class Loss:
    """A built-in loss.

    Attributes:
        name: The value of `loss` in a config.
        description: The text that `riskmc list` prints.
        power: The exponent of each coordinate's absolute error.
        is_normalized: True if each term is divided by the variance of the ordinary estimate.
    """

    name: str
    description: str
    power: Literal[1, 2]
    is_normalized: bool = False

    @property
    def is_absolute(self) -> bool:
        return self.power == 1

    @property
    def growth_order(self) -> float:
        """The q for which the loss of a large error r grows like r^q."""
        return self.power

    @property
    def sigma_power(self) -> int:
        """The power of σ in the units of the loss."""
        return self.power - 2 if self.is_normalized else self.power

    def is_quadratic(self, has_common_sigma: bool) -> bool:
        """Return True if the loss is a multiple of Σ(errorᵢ/σᵢ)², which exact James-Stein risks require."""
        return self.power == 2 and (self.is_normalized or has_common_sigma)

    def has_known_risk(self, model: Model, theta_spec: ThetaSpec) -> bool:
        """Return True if the ordinary estimator's risk is known exactly, from `compute_ordinary_risk`."""
        return not theta_spec.function and model.has_expected_error(self.power, theta_spec)

    def compute_ordinary_risk(self, model: Model, theta_spec: ThetaSpec, sigma: Vector) -> float:
        """Compute the exact risk of the ordinary estimator.

        Args:
            model: The model of the data.
            theta_spec: A θ for which `has_known_risk` is True.
            sigma: The σ of each coordinate.
        """
        return sigma.k if self.is_normalized else model.compute_expected_error(self.power, theta_spec, sigma)

    def _compute_weights(self, batch: Batch) -> FloatArray:
        """Compute the weights wᵢ, of shape (replicates or 1, k)."""
        if self.is_normalized:
            return 1 / batch.model.compute_variances(batch.theta, batch.true_sigma)
        return np.ones((1, batch.x.shape[1]))

    def compute_coordinate_losses(self, batch: Batch, estimates: FloatArray) -> FloatArray:
        """Compute the loss of each coordinate of each replicate, of shape (replicates, k)."""
        return np.asarray(self._compute_weights(batch) * abs(estimates - batch.theta) ** self.power)

    def compute_excess_and_ordinary_loss(
        self, batch: Batch, estimates: FloatArray, ordinary_estimates: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Compute the loss of `estimates` minus the ordinary loss, and the ordinary loss itself.

        Args:
            batch: The replicates, with the true θ.
            estimates: The estimates to score, of shape (replicates, k).
            ordinary_estimates: The estimates whose loss is subtracted, of the same shape.

        Returns:
            The excess and the ordinary loss, each of shape (replicates,).
        """
        excess, ordinary_loss = np.empty((2, len(batch)))
        weights = self._compute_weights(batch)
        _fill_excess(
            estimates, ordinary_estimates, batch.theta, weights, self.is_absolute, excess, ordinary_loss
        )
        return excess, ordinary_loss

    def _compute_losses(self, batch: Batch, estimates: FloatArray) -> FloatArray:
        """Compute the loss of each replicate."""
        _, losses = self.compute_excess_and_ordinary_loss(batch, estimates, ordinary_estimates=estimates)
        return losses

    def evaluate(self, context: ScoringContext) -> FloatArray:
        """Return the loss of each replicate."""
        return self._compute_losses(context.batch, context.output["estimate"])

    def compute_ordinary_residual(self, batch: Batch, ordinary_estimates: FloatArray) -> FloatArray:
        """Compute each replicate's ordinary loss minus its mean given θ and σ: a control variate of mean 0.

        Squared loss is substituted where that mean is unknown.
        """
        if self.is_absolute:
            expected_errors = batch.model.compute_mean_absolute_errors(batch.theta, batch.true_sigma)
        else:
            expected_errors = batch.model.compute_variances(batch.theta, batch.true_sigma)
        if expected_errors is None:
            return SQUARED.compute_ordinary_residual(batch, ordinary_estimates)
        expected_loss = (self._compute_weights(batch) * expected_errors).sum(axis=1)
        return np.asarray(self._compute_losses(batch, ordinary_estimates) - expected_loss)


@dataclass(frozen=True)
class UserLoss(Loss):
    """A user-defined loss. Its `power` is a placeholder.

    Attributes:
        user_function: The function that computes the loss of one replicate.
        measured_growth: The `growth_order` that `with_measured_growth` measured, or infinity if unknown.
        is_defined_for_x: False if the function is known to fail on ordinary estimates that the model can
            produce, such as a count of 0.
    """

    user_function: UserFunction = field(kw_only=True, repr=False)
    measured_growth: float = field(kw_only=True, default=math.inf)
    is_defined_for_x: bool = field(kw_only=True, default=True)

    @property
    def growth_order(self) -> float:
        return self.measured_growth

    @property
    def sigma_power(self) -> int:
        return 0

    def is_quadratic(self, has_common_sigma: bool) -> bool:
        return False

    def has_known_risk(self, model: Model, theta_spec: ThetaSpec) -> bool:
        return False

    def evaluate(self, context: ScoringContext) -> FloatArray:
        losses = context.evaluate(self.user_function, shape=())
        context.raise_if_any(~(abs(losses) < MAX_ESTIMATE_MAGNITUDE), NOT_FINITE_MESSAGE)
        cause = "it returned a negative number. A loss must be non-negative; use a metric for signed values"
        context.raise_if_any(losses < -NEGATIVE_LOSS_TOLERANCE, cause)
        return losses

    def compute_ordinary_residual(self, batch: Batch, ordinary_estimates: FloatArray) -> FloatArray:
        return SQUARED.compute_ordinary_residual(batch, ordinary_estimates)

    def with_measured_growth(self, context: ScoringContext) -> UserLoss:
        """Measure `growth_order` by moving the estimates far from θ. It is infinite if the loss fails."""
        theta = context.batch.theta
        errors = context.output["estimate"] - theta
        errors = np.where(errors == 0, context.batch.sigma, errors)

        def compute_losses(multiple: float) -> FloatArray:
            estimates = theta + multiple * errors
            return self.evaluate(replace(context, output=context.output | {"estimate": estimates}))

        def compute_all_losses() -> FloatArray:
            return np.array(
                [[compute_losses(multiple), compute_losses(-multiple)] for multiple in GROWTH_ERROR_MULTIPLES]
            )

        limits = ResourceLimits.from_calibration_call(lambda: self.evaluate(context))
        try:
            losses = limits.run(compute_all_losses, 2 * len(GROWTH_ERROR_MULTIPLES))
        except CallError:
            losses = None
        if losses is None:
            return replace(self, measured_growth=math.inf)
        near_losses, far_losses = losses
        ratios = np.where(far_losses > near_losses, far_losses / near_losses, 1)
        order = math.log(ratios.max()) / math.log(GROWTH_ERROR_MULTIPLES[1] / GROWTH_ERROR_MULTIPLES[0])
        return replace(self, measured_growth=round(order, 1))


SQUARED = Loss("squared", "the sum of squared errors", power=2)
LOSSES: dict[str, Loss] = {
    loss.name: loss
    for loss in (
        SQUARED,
        Loss("normalized", "the sum of squared errors, each over its variance", power=2, is_normalized=True),
        Loss("absolute", "the sum of absolute errors", power=1),
    )
}
