"""Calls of a user's estimator as Python, and validation of what they return."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from riskmc.errors import truncate_text
from riskmc.estimators.base import ConfiguredEstimator, EstimatorOutput
from riskmc.estimators.forms.call_log import CallLog, record_warnings
from riskmc.estimators.scaling import Inputs
from riskmc.models.base import Batch
from riskmc.user_functions.argument_binding import BOUND_NAMES, BoundFunction
from riskmc.user_functions.calling import Arguments, CallSequence, build_row_selector
from riskmc.user_functions.errors import InvalidReturnValueError, describe_exception
from riskmc.user_functions.return_values import ReorderedColumns, ReorderedVector, copy_value, to_mapping
from riskmc.user_functions.rng import Purpose

# Limits on one call of a batched function (one that takes many replicates), so that it fits in the CPU cache.
MAX_BATCHED_CALL_VALUES = 2**16
MAX_BATCHED_CALL_REPLICATES = 1024

VECTOR_OUTPUTS = ("estimate", *BOUND_NAMES)
"""The outputs that have one number per coordinate: the estimates, and interval bounds "low" and "high"."""

type ResultHandler = Callable[[int | slice, object, Arguments], None]
"""A callback that receives the index or slice of a call's replicates, its return value and arguments."""
type ErrorHandler = Callable[[int | slice, BaseException], None]
"""A callback that receives the index or slice of a failed call's replicates, and its exception."""


def _reject_reordered_result(result: object) -> None:
    """Raise if the names in an R result show that its estimates are not in the order of x."""
    if isinstance(result, ReorderedColumns):
        raise InvalidReturnValueError(
            "it returned a data frame whose row names are out of order, so its rows may not be in the "
            "order of x. Restore that order. If they are in it already, set rownames(result) <- NULL"
        )
    if isinstance(result.get("estimate") if isinstance(result, dict) else result, ReorderedVector):
        raise InvalidReturnValueError(
            "it returned a vector whose names are out of order, so its values may not be in the order of "
            "x. Restore that order. If they are in it already, apply unname()"
        )


def _to_named_outputs(result: object) -> Mapping[Any, Any] | None:
    """Return the outputs by name, or None for bare estimates (including a data frame with no "estimate")."""
    outputs = to_mapping(result)
    if outputs is not None and "estimate" not in outputs and hasattr(type(result), "columns"):
        return None
    return outputs


@dataclass(frozen=True)
class InterpretedCall:
    """The application of a user's estimator to a batch. The function receives copies of the inputs."""

    configured: ConfiguredEstimator
    bound_function: BoundFunction
    batch: Batch
    inputs: Inputs
    """The arrays of `batch`, divided by σ if the function works on x/σ instead of x."""
    has_sigma_per_replicate: bool
    """True if a batched function receives one row of σ per replicate, instead of one vector."""

    @property
    def _is_batched(self) -> bool:
        return self.configured.estimator.tags.is_batched

    def select_replicates(self, indices: Sequence[int]) -> InterpretedCall:
        """Return the call for only the replicates at `indices`."""
        rows = list(indices)
        inputs = {name: array[rows] if len(array) > 1 else array for name, array in self.inputs.items()}
        return replace(self, batch=self.batch[rows], inputs=inputs)

    def run(self, *, allow_batching: bool, log: CallLog | None) -> EstimatorOutput:
        """Call the function on every replicate.

        Args:
            allow_batching: Pass a batched function many replicates in each call, instead of one.
            log: The destination of exceptions and warnings. A call that fails then leaves NaN estimates. If
                None, it raises CallError, and warnings are displayed.
        """
        shape = self.inputs["x"].shape
        arrays = {
            name: np.full(shape, np.nan) if name in VECTOR_OUTPUTS else np.empty(shape[0], object)
            for name in ("estimate", *self.configured.requested_outputs)
        }
        estimates = arrays["estimate"]
        shaped_estimates = self.batch.layout.restore_shape(estimates)
        # A float array of θ's shape needs no conversion. Skipping it saves a fifth of a fast function's time.
        has_fast_path = not (self.configured.requested_outputs or self._is_batched)
        fast_path_shape = shaped_estimates.shape[1:] if has_fast_path else None
        exceptions, warnings = ({}, {}) if log is None else (log.exceptions, log.warnings)

        def log_call(rows: int | slice, error: BaseException | None = None) -> None:
            assert log is not None
            exception = None if error is None else describe_exception(error)
            for index in range(shape[0])[rows] if isinstance(rows, slice) else (rows,):
                log.set_messages(index, exception, next(iter(new_warnings), None))
            new_warnings.clear()

        def store_result(rows: int | slice, result: object, arguments: Arguments) -> None:
            if type(result) is np.ndarray and result.shape == fast_path_shape and result.dtype.kind == "f":
                shaped_estimates[rows] = result
            else:
                self._store_outputs(arrays, rows, result, arguments)
            # A call that is repeated with seeded global generators replaces its earlier messages.
            if new_warnings or exceptions or warnings:
                log_call(rows)

        def discard_result(rows: int | slice, error: BaseException) -> None:
            estimates[rows] = np.nan
            log_call(rows, error)

        with nullcontext(list[str]()) if log is None else record_warnings() as new_warnings:
            self._call_function(store_result, allow_batching, None if log is None else discard_result)
        if log is not None and allow_batching and self._is_batched:
            self._attribute_messages(arrays, log)
        bounds = (arrays["low"], arrays["high"]) if "low" in arrays else None
        fitted = {name: array for name, array in arrays.items() if name not in VECTOR_OUTPUTS}
        return EstimatorOutput(estimates, bounds, fitted)

    def _attribute_messages(self, arrays: dict[str, NDArray[Any]], log: CallLog) -> None:
        """Repeat, one replicate at a time, each batched call that warned or whose failure is tolerated.

        The outputs of a failed call are replaced in `arrays`, so that only the replicates at fault fail.
        """
        failed_indices = set(log.exceptions) if self.configured.tolerates_failures else set()
        indices = sorted(failed_indices.union(log.warnings))
        if not indices:
            return
        subset_log = CallLog()
        outputs = self.select_replicates(indices).run(allow_batching=False, log=subset_log).arrays
        log.merge_subset(indices, subset_log)
        has_failed = np.array([index in failed_indices for index in indices])
        for name, array in arrays.items():
            array[np.array(indices)[has_failed]] = outputs[name][has_failed]

    def get_return_value(self) -> object:
        """Return what the function returns for the last replicate, unvalidated, or raise CallError."""
        results = []
        self._call_function(
            lambda rows, result, arguments: results.append(result), allow_batching=False, handle_error=None
        )
        return results[-1]

    def get_returned_keys(self) -> tuple[str, ...] | None:
        """Return the names of the last replicate's outputs, or None if it has only bare estimates."""
        with record_warnings():
            outputs = _to_named_outputs(self.get_return_value())
        return None if outputs is None else tuple(map(str, outputs))

    def _call_function(
        self, handle_result: ResultHandler, allow_batching: bool, handle_error: ErrorHandler | None
    ) -> None:
        """Call the function on all replicates. Without `handle_error`, a failure raises CallError."""
        inputs = self.batch.restore_shapes(self.inputs)
        arrays = {name: inputs[source.key] for name, source in self.bound_function.array_sources.items()}
        if self._is_batched:
            k = self.inputs["x"].shape[1]
            replicates_per_call = max(1, min(MAX_BATCHED_CALL_REPLICATES, MAX_BATCHED_CALL_VALUES // k))
            self._call_batched(
                arrays, replicates_per_call if allow_batching else 1, handle_result, handle_error
            )
            return
        CallSequence(
            self.bound_function,
            Purpose.ESTIMATOR,
            self.batch.seed,
            self.batch.replicate_indices,
            build_row_selector(arrays),
            handle_result,
            ignore_errors=handle_error is not None,
            record_error=handle_error,
        ).run()

    def _call_batched(
        self,
        arrays: Inputs,
        replicates_per_call: int,
        handle_result: ResultHandler,
        handle_error: ErrorHandler | None,
    ) -> None:
        """Call a batched function on `replicates_per_call` replicates at a time."""
        replicate_count = len(self.inputs["x"])
        arrays = {
            name: np.broadcast_to(array, (replicate_count, *array.shape[1:]))
            for name, array in arrays.items()
        }
        has_shared_sigma = (
            self.batch.model.has_sigma and "sigma" in arrays and not self.has_sigma_per_replicate
        )

        def get_rows(call_index: int) -> slice:
            return slice(call_index * replicates_per_call, (call_index + 1) * replicates_per_call)

        def get_arguments(call_index: int) -> Arguments:
            arguments = {}
            for name, array in arrays.items():
                rows = array[get_rows(call_index)]
                arguments[name] = np.array(rows.tolist() if rows.dtype == object else rows, order="C")
            if has_shared_sigma:
                arguments["sigma"] = arguments["sigma"][0]
            return arguments

        def store_result(call_index: int, result: object, arguments: Arguments) -> None:
            handle_result(get_rows(call_index), result, arguments)

        def record_error(call_index: int, error: BaseException) -> None:
            if handle_error:
                handle_error(get_rows(call_index), error)

        CallSequence(
            self.bound_function,
            Purpose.ESTIMATOR,
            self.batch.seed,
            self.batch.replicate_indices[::replicates_per_call],
            get_arguments,
            store_result,
            ignore_errors=handle_error is not None,
            is_batched=True,
            record_error=record_error,
        ).run()

    def _reject_truncation(self, estimate: object, arguments: Arguments) -> None:
        """Raise if a function that received counts as integers has returned an array of integers."""
        received_integers = any(
            arguments[name].dtype.kind == "i" for name in self.bound_function.count_valued_parameters
        )
        if received_integers and isinstance(estimate, np.ndarray) and estimate.dtype.kind == "i":
            raise InvalidReturnValueError(
                "it requires integer counts, and returned an array of integers, which may hold truncated "
                "estimates. Create that array with dtype=float, as in np.empty_like(x, dtype=float). If the "
                "estimates are meant to be whole numbers, add .astype(float)"
            )

    def _store_outputs(
        self, arrays: dict[str, NDArray[Any]], rows: int | slice, result: object, arguments: Arguments
    ) -> None:
        """Validate and store one call's return value. The estimates are last, so an error leaves them NaN."""
        _reject_reordered_result(result)
        shape = arrays["estimate"][rows].shape
        flatten_value = self.batch.layout.flatten_value
        named_outputs = None if type(result) is np.ndarray else _to_named_outputs(result)
        if self.bound_function.count_valued_parameters:
            self._reject_truncation(named_outputs.get("estimate") if named_outputs else result, arguments)
        if named_outputs is None and not self.configured.requested_outputs:
            arrays["estimate"][rows] = flatten_value(result, shape, ordered_inputs=arguments.values())
            return
        outputs: Mapping[str, Any] = {"estimate": result} if named_outputs is None else named_outputs
        if new_names := self.configured.absent_outputs.intersection(outputs):
            raise InvalidReturnValueError(
                f'it returned "{min(new_names)}", which it did not at first. Return it in every replicate'
            )
        for name in (*self.configured.requested_outputs, "estimate"):
            if name not in outputs:
                returned_names = truncate_text(", ".join(map(str, outputs)))
                raise InvalidReturnValueError(
                    f'it returned no "{name}", only: {returned_names}. Give an output that name'
                )
            if (
                name == "estimate"
                and "low" in arrays
                and not (arrays["low"][rows] <= arrays["high"][rows]).all()
            ):
                raise InvalidReturnValueError("it returned a low that is above its high, or NaN")
            if name in VECTOR_OUTPUTS:
                arrays[name][rows] = flatten_value(outputs[name], shape, name, arguments.values())
            elif not self._is_batched:
                arrays[name][rows] = copy_value(outputs[name])
            elif np.shape(outputs[name])[:1] != shape[:1]:
                raise InvalidReturnValueError(
                    f"it is batched, but its {name} has no leading axis of {shape[0]} replicates"
                )
            else:
                arrays[name][rows] = np.fromiter(map(copy_value, outputs[name]), np.dtype(object))
