"""Estimators that are a user's Python function.

The function's result in the Python interpreter is the correct one. A compiled version raises wherever numba's
arithmetic could differ from Python's, and such a replicate falls back to the interpreter.

The function's *units* are σ if it receives x/σ, and otherwise those of the data. A *batched* function takes
many replicates in each call.
"""

import re
import uuid
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial
from itertools import takewhile
from keyword import iskeyword
from pathlib import Path
from typing import Any, TypeIs

import numpy as np

from riskmc.arrays import FloatArray
from riskmc.errors import RiskmcError
from riskmc.estimators.base import ConfiguredEstimator, EstimatorOutput
from riskmc.estimators.forms.call_log import CallLog
from riskmc.estimators.forms.interpreted_call import InterpretedCall
from riskmc.estimators.forms.vector import ADAPTER_SIGNATURE, LoopCall, VectorEstimator, compile_loop
from riskmc.estimators.scaling import Inputs, call_rescaled, rescale_inputs
from riskmc.metrics.scoring_context import MAX_ESTIMATE_MAGNITUDE, NOT_FINITE_MESSAGE
from riskmc.models.base import Batch, Model
from riskmc.user_functions.argument_binding import AUXILIARY_X_KEY, OBSERVATIONS, BoundFunction
from riskmc.user_functions.errors import CallError
from riskmc.user_functions.function import UserFunction
lazy from riskmc.jit.function_pointers import FunctionPointer
lazy from riskmc.jit.linker import define_function
lazy from riskmc.jit.numba_internals.checked_lowering import CHECKED_OPTIONS
lazy from riskmc.jit.parallel_compilation import CompileTask

MAX_LEAKED_BYTES = 2**26
"""The limit on memory lost to fallbacks: numba never frees the arrays of a function that raises."""
ARRAY_OVERHEAD_BYTES = 100
"""The memory that a leaked array is assumed to occupy, in addition to its elements."""
MAX_COMPILE_ERROR_LENGTH = 120
SCALED_INPUTS = ("x", "theta")
"""The inputs that are converted to units of σ. Auxiliary data (other user-generated arrays) are not."""

type ConfiguredUserEstimator = ConfiguredEstimator[UserEstimator]


class InterpreterRequiredError(Exception):
    """Compilation has changed the behaviour of a user's function, so it must run as Python.

    `identity` is its `UserEstimator.identity`, and `evidence` is a clause that says what was observed.
    """

    def __init__(self, identity: str, evidence: str) -> None:
        super().__init__(identity, evidence)
        self.identity = identity
        self.evidence = evidence


type OptionalLoop = FunctionPointer | None
"""An alias is evaluated lazily, whereas `dataclass` evaluates an annotation, and so would import numba."""


@dataclass
class Compilation:
    """The result of compiling a user's estimator in this process."""

    loop: OptionalLoop
    """The compiled loop over replicates, or None if the function runs as Python."""
    error: str = ""
    """The reason why numba could not compile the function, or "" if it compiled or was not tried."""
    fallback_count: int = 0
    """The number of replicates that failed when compiled, and then succeeded as Python."""
    exception_count: int = 0
    """The number of replicates that failed when compiled, and then raised an exception as Python."""


def _summarize_compile_error(error: Exception) -> str:
    """Return the first informative line of numba's message, without terminal escape codes."""
    lines = [line for line in str(error).splitlines() if line.strip() and not line.startswith("Failed in")]
    line = lines[0] if lines else type(error).__name__
    return re.sub(r"\x1b\[[01]m", "", line).strip()[:MAX_COMPILE_ERROR_LENGTH]


@lru_cache(maxsize=256)
def _get_compilation(estimator: UserEstimator) -> Compilation:
    """Compile the estimator if `estimator.compile` is true."""
    if not estimator.compile:
        return Compilation(None)
    try:
        return Compilation(compile_loop(estimator, None))
    except Exception as error:
        return Compilation(None, _summarize_compile_error(error))


@dataclass(frozen=True, eq=False, kw_only=True)
class UserEstimator(VectorEstimator):
    """A user's function of the whole vector. It may also read auxiliary data, and return a dict."""

    user_function: UserFunction
    binding: BoundFunction | None = field(default=None, repr=False)
    """The source of each argument. None until the estimator is configured for some data."""
    constants: Mapping[str, object] = field(default_factory=dict)
    """The arguments that are not numbers: text, booleans and arrays. They are compile-time constants."""
    has_sigma_per_replicate: bool = False
    """True if a batched function receives one row of σ per replicate, instead of one vector."""
    compile: bool | None = None
    """Whether to compile. None runs as Python; `simulation.compilation` sets True if many calls are due."""
    identity: str = field(default_factory=lambda: uuid.uuid4().hex, repr=False)
    """An identifier that copies of this estimator share, including those on workers."""

    @property
    def compilation(self) -> Compilation:
        """The compiled loop and its state. The first access compiles the function."""
        return _get_compilation(self)

    def _apply_function(self, configured: ConfiguredEstimator, batch: Batch) -> EstimatorOutput:
        return self.compute_logged_output(configured, batch, CallLog())

    def compute_logged_output(
        self, configured: ConfiguredEstimator, batch: Batch, log: CallLog
    ) -> EstimatorOutput:
        """Apply the function to each replicate. A failure leaves an estimate that is not finite.

        Args:
            configured: The estimator with its parameter values.
            batch: The data.
            log: The destination of each replicate's exception and first warning.
        """
        loop = self.compilation.loop
        if loop is None:
            return self._call_interpreted(configured, batch, allow_batching=True, log=log)
        return self._call_rescaled(batch, partial(self._call_compiled, loop, configured, batch, log))

    def compute_interpreted_output(self, configured: ConfiguredEstimator, batch: Batch) -> EstimatorOutput:
        """Run the function as Python. Raise RiskmcError if it fails or returns a non-finite value."""
        try:
            output = self._call_interpreted(configured, batch, allow_batching=True, log=None)
        except CallError as error:
            raise RiskmcError(error.cause) from error.__cause__
        if not (abs(output.estimate) < MAX_ESTIMATE_MAGNITUDE).all():
            raise RiskmcError(NOT_FINITE_MESSAGE)
        return output

    def compute_unbatched_output(self, configured: ConfiguredEstimator, batch: Batch) -> EstimatorOutput:
        """Run the function as Python on one replicate at a time. A failure leaves NaN estimates."""
        return self._call_interpreted(configured, batch, allow_batching=False, log=CallLog())

    def compute_unscaled_estimates(self, configured: ConfiguredEstimator, batch: Batch) -> FloatArray:
        """Run the function as Python on data that are already in its units. A failure leaves NaN."""
        call = self._prepare_call(configured, batch, batch.get_user_arrays())
        return call.run(allow_batching=True, log=CallLog()).estimate

    def get_output_names(self, configured: ConfiguredEstimator, batch: Batch) -> tuple[str, ...] | None:
        """Call the function on `batch`, which has one replicate, and return the keys of its result."""
        try:
            return self.prepare_rescaled_call(configured, batch).get_returned_keys()
        except CallError as error:
            raise RiskmcError(error.cause) from error.__cause__

    def prepare_rescaled_call(self, configured: ConfiguredEstimator, batch: Batch) -> InterpretedCall:
        """Bind the function to `batch`, converted to its units. Its results are not converted back."""
        inputs = rescale_inputs(self, batch, self._select_inputs(batch), SCALED_INPUTS)
        return self._prepare_call(configured, batch, inputs)

    def _select_inputs(self, batch: Batch) -> Inputs:
        """Return the arrays that the function reads, in the units of the data."""
        arrays = batch.get_user_arrays()
        return {name: arrays[name] for name in ("x", *self.input_names)}

    def _call_rescaled(self, batch: Batch, call: Callable[[Inputs], EstimatorOutput]) -> EstimatorOutput:
        """Pass `call` the arrays that the function reads, in the function's units."""
        return call_rescaled(self, batch, self._select_inputs(batch), call, SCALED_INPUTS)

    def _prepare_call(self, configured: ConfiguredEstimator, batch: Batch, inputs: Inputs) -> InterpretedCall:
        """Bind the function to the parameter values and the inputs."""
        assert is_user_function(configured)
        return InterpretedCall(
            configured, _bind_arguments(configured), batch, inputs, self.has_sigma_per_replicate
        )

    def _call_interpreted(
        self, configured: ConfiguredEstimator, batch: Batch, *, allow_batching: bool, log: CallLog | None
    ) -> EstimatorOutput:
        """Run the function as Python, with the options of `InterpretedCall.run`."""

        def run_interpreted(inputs: Inputs) -> EstimatorOutput:
            interpreted_call = self._prepare_call(configured, batch, inputs)
            return interpreted_call.run(allow_batching=allow_batching, log=log)

        return self._call_rescaled(batch, run_interpreted)

    def _call_compiled(
        self,
        loop: FunctionPointer,
        configured: ConfiguredEstimator,
        batch: Batch,
        log: CallLog,
        inputs: Inputs,
    ) -> EstimatorOutput:
        """Run the compiled function, and rerun as Python the replicates on which it fails."""
        call = LoopCall(loop, configured, inputs)
        if call.run():
            self._fall_back_to_interpreter(self._prepare_call(configured, batch, inputs), call.estimates, log)
        return EstimatorOutput(call.estimates)

    def _fall_back_to_interpreter(self, call: InterpretedCall, estimates: FloatArray, log: CallLog) -> None:
        """Rerun as Python the replicates whose first estimate is NaN, and overwrite them in `estimates`."""
        failed_indices = np.flatnonzero(np.isnan(estimates[:, 0])).tolist()
        retry_log = CallLog()
        retried = call.select_replicates(failed_indices).run(allow_batching=True, log=retry_log).estimate
        estimates[failed_indices] = retried
        log.merge_subset(failed_indices, retry_log)
        compilation = self.compilation
        compilation.fallback_count += int(np.isfinite(retried).all(axis=1).sum())
        bytes_per_fallback = estimates[0].nbytes + ARRAY_OVERHEAD_BYTES
        if compilation.fallback_count * bytes_per_fallback > MAX_LEAKED_BYTES:
            raise InterpreterRequiredError(
                self.identity, "numba's arithmetic often differs from Python's in it"
            )
        if call.configured.tolerates_failures:
            compilation.exception_count += len(retry_log.exceptions)
            if compilation.exception_count * bytes_per_fallback > MAX_LEAKED_BYTES:
                raise InterpreterRequiredError(
                    self.identity, "it often raises an exception, which leaks memory in compiled code"
                )

    def get_arguments(self, values: Mapping[str, float]) -> dict[str, object]:
        return super().get_arguments(values) | dict(self.constants)

    def get_compile_tasks(self, configured: ConfiguredEstimator, model: Model) -> dict[Hashable, CompileTask]:
        """Return no compile tasks, because a user's function is compiled only after it is validated."""
        return {}

    @cached_property
    def input_names(self) -> tuple[str, ...]:
        data_keys = self.binding.data_keys if self.binding else ()
        return tuple(key for key in data_keys if key != "x")

    @cached_property
    def observations_parameter(self) -> str | None:
        """The parameter that receives x, or None if the function reads only other data."""
        if not self.binding:
            return "x"
        return next((name for name, source in self.binding.sources.items() if source == OBSERVATIONS), None)

    @property
    def reads_x(self) -> bool:
        return self.observations_parameter is not None

    @property
    def input_files(self) -> set[Path]:
        return self.user_function.files

    @property
    def is_interpreted(self) -> bool:
        return self.compilation.loop is None

    @property
    def compile_options(self) -> Mapping[str, Any]:
        return CHECKED_OPTIONS

    def _format_call(self) -> str:
        expressions = self._get_argument_expressions() | {name: f"constant_{name}" for name in self.constants}
        if self.observations_parameter:
            expressions[self.observations_parameter] = "first"  # The adapter's name for x.
        if self.binding and expressions.pop(AUXILIARY_X_KEY, None):  # The key is not the parameter's name.
            sources = self.binding.sources.items()
            expressions |= {name: "first" for name, source in sources if source.key == AUXILIARY_X_KEY}
        positional_names = list(takewhile(expressions.__contains__, self.user_function.positional_names))
        arguments = [expressions.pop(name) for name in positional_names]
        arguments += [
            f"**{{{name!r}: {value}}}" if iskeyword(name) else f"{name}={value}"  # As with R's `lambda`.
            for name, value in expressions.items()
        ]
        return f"function({', '.join(arguments)})"

    def define_adapter(self) -> Callable[..., Any]:
        constants = {f"constant_{name}": value for name, value in self.constants.items()}
        source = f"def adapter({ADAPTER_SIGNATURE}): return {self._format_call()}"
        return define_function(source, function=self.function, **constants)


def is_user_function(configured: ConfiguredEstimator) -> TypeIs[ConfiguredUserEstimator]:
    """Return whether the estimator is a user's Python function."""
    return isinstance(configured.estimator, UserEstimator)


@lru_cache(maxsize=256)
def _bind_arguments(configured: ConfiguredUserEstimator) -> BoundFunction:
    """Return the function with its parameter values. It is cached, as every batch needs it."""
    assert configured.estimator.binding is not None
    return replace(configured.estimator.binding, constants=configured.arguments)
