"""The values that a loss or a metric may receive, and the evaluation of user-defined losses and metrics."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from riskmc.arrays import BoolArray, FloatArray
from riskmc.models.base import Batch
from riskmc.user_functions.argument_binding import BoundFunction, Namespace, Scope, bind_arguments
from riskmc.user_functions.calling import Arguments, CallSequence, build_row_selector
from riskmc.user_functions.errors import CallError
from riskmc.user_functions.function import UserFunction
from riskmc.user_functions.return_values import to_score
from riskmc.user_functions.rng import Purpose

type OutputArrays = dict[str, NDArray[Any]]
"""An estimator's outputs for each replicate of a batch: `estimate`, and extras such as `low` and `high`."""

MAX_ESTIMATE_MAGNITUDE = 1e70
"""The limit on an estimate, a loss or a metric. Below it, the square of a squared error does not overflow."""
NOT_FINITE_MESSAGE = f"it returned NaN, infinity or a magnitude of {MAX_ESTIMATE_MAGNITUDE:g} or more"


@dataclass(frozen=True)
class ScoringContext:
    """One estimator's outputs on a batch, with everything else that a loss or a metric may receive.

    Attributes:
        batch: The data and the true θ.
        output: The estimator's outputs.
        namespace: The names to which a user-defined function's parameters are bound.
        estimator_level: The confidence level of the estimator's intervals, if it has a `level` parameter. A
            metric receives it. A loss receives the study's `level`, so the two levels must agree.
    """

    batch: Batch
    output: OutputArrays
    namespace: Namespace
    estimator_level: float | None = None

    def with_estimator_level(self) -> ScoringContext:
        """Return the context for a metric, in which `level` is the estimator's if it has one."""
        if self.estimator_level is None:
            return self
        run_constants = {**self.namespace.settings, "level": self.estimator_level}
        return replace(self, namespace=replace(self.namespace, settings=run_constants))

    def bind(self, function: UserFunction) -> BoundFunction:
        """Bind the parameters of a loss or a metric to the names in this context."""
        return bind_arguments(function, self.namespace)

    def _restore_output_shapes(self) -> OutputArrays:
        """Return the outputs, with θ's shape for those that have a number for each coordinate."""
        flat_shape = self.batch.x.shape
        return {
            name: self.batch.layout.restore_shape(values) if values.shape == flat_shape else values
            for name, values in self.output.items()
        }

    def evaluate(self, function: UserFunction, shape: tuple[int, ...] | None) -> FloatArray:
        """Call a loss or a metric on each replicate.

        Args:
            function: A user-defined function of one replicate.
            shape: The required array shape of each value. If None, the first value sets it.

        Returns:
            The values, of shape (replicates, *shape).
        """
        batch = self.batch
        bound_function = self.bind(function)
        data = batch.restore_shapes(batch.get_user_arrays(true_sigma=True))
        scopes = {Scope.DATA: data, Scope.OUTPUTS: self._restore_output_shapes()}
        arrays = {name: scopes[scope][key] for name, (scope, key) in bound_function.array_sources.items()}
        values: list[object] = [None] * len(batch)

        def store_value(index: int, value: object, arguments: Arguments) -> None:
            nonlocal shape
            if not (shape == () and isinstance(value, float)):
                value = np.array(to_score(value, shape), float)
                shape = value.shape
            values[index] = value

        CallSequence(
            bound_function,
            Purpose.SCORING,
            batch.seed,
            batch.replicate_indices,
            build_row_selector(arrays),
            store_value,
        ).run()
        return np.array(values, float)

    def raise_if_any(self, is_invalid: BoolArray, cause: str) -> None:
        """Raise CallError for the first replicate, along the first axis, that has an invalid value."""
        if is_invalid.any():
            raise CallError(self.batch.replicate_indices[np.argwhere(is_invalid)[0, 0]], cause)
