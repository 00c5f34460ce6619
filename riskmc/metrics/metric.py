"""Metrics: a number or a vector for each replicate, whose mean the result table reports with the risk."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from riskmc.arrays import FloatArray
from riskmc.metrics.builtin import METRICS
from riskmc.metrics.scoring_context import MAX_ESTIMATE_MAGNITUDE, ScoringContext
from riskmc.user_functions.argument_binding import Namespace
from riskmc.user_functions.function import UserFunction

_IDENTITY_FUNCTION = UserFunction("", lambda value: value)
"""The function through which an estimator's output is converted and validated as a metric."""


@dataclass(frozen=True, eq=False)
class Metric:
    """A user-defined metric, a built-in metric, or an output of the estimator, in that order of precedence.

    Attributes:
        name: The name of the metric, or of an output (a named value that the estimator returns).
        user_function: The function of a user-defined metric.
        shape: The array shape of one replicate's value, as measured on a few replicates before the run.
        is_keep_requested: True if the config has the key `keep`, for a file of per-replicate values.
    """

    name: str
    user_function: UserFunction | None = None
    shape: tuple[int, ...] = ()
    is_keep_requested: bool = False

    @cached_property
    def _builtin_function(self) -> UserFunction | None:
        """The function of a built-in metric."""
        if self.user_function or self.name not in METRICS:
            return None
        return UserFunction(self.name, METRICS[self.name])

    @property
    def parameter_names(self) -> list[str]:
        """The parameters of the metric's function, or else the name of the estimator's output."""
        function = self.user_function or self._builtin_function
        return list(function.parameters) if function else [self.name]

    @property
    def is_mse(self) -> bool:
        return self.name == "mse"

    @property
    def may_be_proportion(self) -> bool:
        """True if the metric may be a proportion, which a sample of all 0 or all 1 cannot prove constant."""
        return bool(self.user_function) or self.name not in ("mse", "rmse", "bias", "width")

    @property
    def size(self) -> int:
        """The number of values for one replicate."""
        return math.prod(self.shape)

    @property
    def sum_count(self) -> int:
        """The number of quantities that a kernel sums over the replicates, other than their count."""
        return self.size

    @property
    def is_estimator_output(self) -> bool:
        """True if the metric names a value that the estimator returns, such as `estimate`."""
        return not (self.user_function or self._builtin_function)

    @property
    def kept_size(self) -> int:
        """The number of values that `keep` stores for a replicate. A vector must be an estimator's output."""
        return self.size if self.is_keep_requested and (self.is_estimator_output or not self.shape) else 0

    def find_missing(self, context: ScoringContext) -> list[str]:
        """Return the metric's required parameters for which `context` has no value."""
        if self.user_function:
            return list(context.with_estimator_level().bind(self.user_function).missing)
        satisfied_names = ("theta", *self._builtin_function.defaults) if self._builtin_function else ()
        return [name for name in self.parameter_names if name not in (*context.output, *satisfied_names)]

    def evaluate(self, context: ScoringContext, shape: tuple[int, ...] | None) -> FloatArray:
        """Evaluate the metric on each replicate.

        Args:
            context: The estimator's outputs and the data. For a user-defined metric, its `level` (the
                confidence level) is replaced by the estimator's, if that has one.
            shape: The required shape of each value, or None to accept any shape.

        Returns:
            The values, of shape (replicates, *shape). A built-in metric is NaN where it is undefined.
        """
        if self._builtin_function:
            arrays = context.output | {"theta": context.batch.theta}
            arguments = {name: arrays[name] for name in self.parameter_names if name in arrays}
            return METRICS[self.name](**arguments)
        if self.user_function:
            values = context.with_estimator_level().evaluate(self.user_function, shape)
        else:
            output = {"value": context.output[self.name]}
            output_context = replace(context, output=output, namespace=Namespace(outputs=output))
            values = output_context.evaluate(_IDENTITY_FUNCTION, shape)
        is_valid = (abs(values) < MAX_ESTIMATE_MAGNITUDE) | np.isinf(values)
        cause = f"it returned NaN, or a finite magnitude of {MAX_ESTIMATE_MAGNITUDE:g} or more"
        context.raise_if_any(~is_valid, cause)
        return values
