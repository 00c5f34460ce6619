"""Estimators that are a function of the whole vector x, and the compiled loop that calls them."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np
lazy from numba import carray

from riskmc.arrays import FloatArray
from riskmc.estimators.base import ConfiguredEstimator, EstimatorOutput
from riskmc.estimators.forms.call_log import record_warnings
from riskmc.estimators.forms.function import FunctionEstimator, estimate, get_adapter_parameter
from riskmc.estimators.scaling import Inputs, call_rescaled
from riskmc.jit.bindings import declare_binding
from riskmc.jit.interpreter import bind_function, is_interpreting
from riskmc.jit.options import REASSOCIATION_OPTIONS
from riskmc.models.base import Batch, Model
from riskmc.models.likelihood import Likelihood
from riskmc.numerics.vectors import allocate_aligned, broadcast_row_index
from riskmc.threads import has_thread_pool, make_slices, map_in_threads
lazy from riskmc.jit.function_pointers import FunctionPointer, Pointer
lazy from riskmc.jit.linker import compile_function_pointer, define_function
lazy from riskmc.jit.numba_internals.temporaries import use_private_arrays
lazy from riskmc.jit.parallel_compilation import CompileTask

type EstimatesAndFit = tuple[FloatArray, tuple[float, ...]]
"""The return value of a function that fits something: its estimates, and the values of `fitted_names`."""

# Compile-time constants: whether the function reads σ (or exposures or trials), reads θ, and is built in.
RECEIVES_SCALE: bool = declare_binding("RECEIVES_SCALE")
RECEIVES_THETA: bool = declare_binding("RECEIVES_THETA")
IS_BUILTIN: bool = declare_binding("IS_BUILTIN")

ADAPTER_SIGNATURE = "first, sigma, theta, regressors, memo, parameters, fitted, row"
"""The parameters of the adapter, the generated wrapper that gives every estimator's function one signature.

`first` is x. The adapter stores the fitted values of the replicate with index `row` in `fitted`.
"""
SCRATCH_ROW_COUNT = 3
X_ROW, SIGMA_ROW, THETA_ROW = range(SCRATCH_ROW_COUNT)
"""The indices in `scratch` of the copies of one replicate's x, σ and θ."""
MAX_CONCATENATED_SIZE = 2**16
"""The approximate length of x when replicates are concatenated. Less would expose Python's overhead."""
MIN_THREAD_TASK_NANOSECONDS = 4e5
"""The duration of the smallest task that is worth sending to the pool of `riskmc.threads`."""


def _estimate_replicates(
    x_rows: Pointer,
    sigma_rows: Pointer,
    theta_rows: Pointer,
    regressor_rows: Pointer,
    memo_row: Pointer,
    parameters: Pointer,
    scratch: Pointer,
    out: Pointer,
    fitted: Pointer,
    replicate_count: int,
    k: int,
    theta_size: int,
    sigma_stride: int,
    theta_stride: int,
    regressor_replicate_count: int,
    regressor_count: int,
) -> float:
    """Write each replicate's estimates to `out`, and return the number of replicates that failed.

    The first estimate of a failed replicate is NaN. A user's function receives copies, so it cannot modify
    the inputs. The copies are views of `scratch`, and so need no reference counting. A built-in function
    receives its x in `out`. If it returns that array, estimates that are not finite remain, uncounted.

    A stride is the length of a replicate, or 0 for a vector that all replicates share. `theta_size` is k,
    unless x is several replicates concatenated: k is then their total length. `estimate` is the adapter,
    which is bound at compile time.
    """
    use_private_arrays()  # No other thread sees the arrays, so reference counting need not be atomic.
    regressors = carray(regressor_rows, (regressor_replicate_count, regressor_count, k))
    memo = carray(memo_row, (k,))
    failure_count = 0.0
    for row in range(replicate_count):
        if IS_BUILTIN:
            x = carray(out, (replicate_count, k))[row]
            sigma = carray(sigma_rows, (replicate_count, k))[row if sigma_stride else 0]
            theta = carray(theta_rows, (replicate_count, theta_size))[row if theta_stride else 0]
        else:
            copies = carray(scratch, (SCRATCH_ROW_COUNT, k))
            x = copies[X_ROW]
            sigma = copies[SIGMA_ROW]
            theta = copies[THETA_ROW][:theta_size]
            if RECEIVES_SCALE:
                for i in range(k):
                    sigma[i] = sigma_rows[row * sigma_stride + i]
            if RECEIVES_THETA:
                for i in range(theta_size):
                    theta[i] = theta_rows[row * theta_stride + i]
        for i in range(k):
            x[i] = x_rows[row * k + i]
        try:
            estimates = estimate(
                x,
                sigma,
                theta,
                regressors[broadcast_row_index(regressors, row)],
                memo,
                parameters,
                fitted,
                row,
            )
            is_valid = len(estimates) == k
        except Exception:
            out[row * k] = np.nan
            failure_count += 1.0
            continue  # If the handler falls through, numba leaves the try block twice.
        if IS_BUILTIN and estimates.ctypes.data == x.ctypes.data:  # numba does not inline `is`.
            continue
        if is_valid:
            for i in range(k):
                out[row * k + i] = value = np.float64(estimates[i])
                is_valid &= bool(abs(value) < np.inf)
        if not is_valid:
            out[row * k] = np.nan
            failure_count += 1.0
    return failure_count


@lru_cache(maxsize=256)
def compile_loop(estimator: VectorEstimator, likelihood: Likelihood | None) -> FunctionPointer:
    """Compile the loop over replicates for one estimator."""
    with record_warnings():  # This discards numba's warnings, and not those of other threads.
        return compile_function_pointer(
            _estimate_replicates,
            estimate=estimator.link_adapter(likelihood),
            RECEIVES_SCALE=estimator.receives_scale,
            RECEIVES_THETA="theta" in estimator.input_names,
            IS_BUILTIN=estimator.tags.is_builtin,
        )


class LoopCall:
    """One application of a compiled loop to a batch, with its input and output arrays."""

    def __init__(
        self, loop: FunctionPointer, configured: ConfiguredEstimator, inputs: Inputs, fitted_count: int = 0
    ) -> None:
        self._loop = loop
        self._tags = configured.estimator.tags
        self._parameters = configured.parameter_array
        arrays = {get_adapter_parameter(name): values for name, values in inputs.items()}
        arrays.setdefault("regressors", np.empty((1, 0, 0)))
        # x is a placeholder for the inputs that the function does not read.
        self._arrays = [
            np.ascontiguousarray(arrays.get(name, inputs["x"]))
            for name in ("x", *VectorEstimator.ADAPTER_INPUTS)
        ]
        # A function that treats each coordinate alike, given a shared θ, can take replicates end to end.
        self._can_concatenate = self._tags.is_separable_given_theta and len(inputs["theta"]) == 1
        self.estimates = np.empty(inputs["x"].shape)
        self.fitted = np.full((len(self.estimates), fitted_count), np.nan)

    def run(self) -> int:
        """Fill `estimates` and `fitted`, and return the number of replicates that failed."""
        replicate_count, k = self.estimates.shape
        if self._tags.nanoseconds_per_coordinate and has_thread_pool():
            replicates_per_slice = 1 + int(
                MIN_THREAD_TASK_NANOSECONDS / (self._tags.nanoseconds_per_coordinate * k)
            )
        elif self._can_concatenate:
            replicates_per_slice = 1 + MAX_CONCATENATED_SIZE // k
        else:
            replicates_per_slice = 1 + replicate_count
        run_replicates = partial(self._run_replicates, concatenate=self._can_concatenate)
        return int(sum(map_in_threads(run_replicates, make_slices(replicate_count, replicates_per_slice))))

    def _run_replicates(self, replicates: slice, concatenate: bool) -> float:
        """Run some replicates, as one long vector if `concatenate`, and return the number that failed."""
        x, sigma, theta, regressors, memo = (
            array[replicates] if len(array) > 1 else array for array in self._arrays
        )
        call_count, length = x.shape
        k = length
        if concatenate:
            sigma = np.repeat(sigma, len(x) // len(sigma), axis=0).reshape(1, -1)
            call_count = 1
            length = x.size
        strides = [k if len(array) > 1 else 0 for array in (sigma, theta)]
        scratch = allocate_aligned((SCRATCH_ROW_COUNT, 0 if self._tags.is_builtin else length))
        inputs = (x, sigma, theta, regressors, memo, self._parameters)
        outputs = (self.estimates[replicates], self.fitted[replicates])
        dimensions = (call_count, length, k, *strides, *regressors.shape[:2])
        failure_count = self._loop(*inputs, scratch, *outputs, *dimensions)
        if concatenate and failure_count:  # Find out which replicates failed.
            return self._run_replicates(replicates, concatenate=False)
        return failure_count


@dataclass(frozen=True, eq=False, kw_only=True)
class VectorEstimator(FunctionEstimator):
    """An estimator whose function is f(x, ...), the estimates of all k coordinates. It may overwrite x.

    numba compiles the function. `sigma` and `theta` have the shape (k,), and `regressors` has the shape
    (regressor count, k). It must not modify them. If `fitted_names` is not empty, the function returns
    `EstimatesAndFit`.

    `memo`, of shape (k,), is a cache for values that depend only on k and the parameters. It starts as zeros,
    and the replicates of a batch share it.
    """

    ADAPTER_INPUTS = ("sigma", "theta", "regressors", "memo")

    fitted_names: tuple[str, ...] = ()
    """The names of the values that the function fits, for `riskmc shrink` to print and metrics to read."""
    fitted_sigma_powers: tuple[int, ...] = ()
    """For a function that receives x/σ, the power of σ that converts each fitted value to the data's units: 1
    for a mean, 2 for a variance, and 0 for a value that has no units or is reported in units of σ."""
    get_regressors: Callable[[Batch], FloatArray] | None = None
    """The function that builds `regressors` (see `models.covariates`), or None if they are not read."""

    def __post_init__(self) -> None:
        if duplicate_names := self.parameters.keys() & set(self.fitted_names):
            raise ValueError(
                f"{self.name}: {sorted(duplicate_names)} are in both parameters and fitted_names."
            )
        if self.tags.supports_unequal_variances and any(self.fitted_sigma_powers):
            raise ValueError(
                f"{self.name}: fitted_sigma_powers requires equal variances. Add the parameter `sigma`."
            )

    def _get_fitted_powers(self, model: Model) -> dict[str, int]:
        """Return `fitted_sigma_powers` by name. Raise if the function is rescaled and they are missing."""
        if self.works_in_data_units or not model.has_sigma:
            return {}
        if len(self.fitted_sigma_powers) != len(self.fitted_names):
            raise ValueError(
                f"{self.name} receives x/sigma, so fitted_sigma_powers must have one entry for each of "
                f"{self.fitted_names}; got {self.fitted_sigma_powers}."
            )
        return dict(zip(self.fitted_names, self.fitted_sigma_powers, strict=True))

    def _apply_function(self, configured: ConfiguredEstimator, batch: Batch) -> EstimatorOutput:
        arrays = dict(batch.arrays)
        if "sigma" in self.input_names:
            arrays["x"] = batch.ordinary_estimates  # For counts, x becomes count / exposure or trials.
        if "memo" in self.input_names:
            arrays["memo"] = np.zeros((1, batch.x.shape[1]))
        if self.get_regressors:
            arrays["regressors"] = self.get_regressors(batch)
        likelihood = batch.model.likelihood

        def run_loop(inputs: Inputs) -> EstimatorOutput:
            if is_interpreting():
                return self._interpret_replicates(configured, likelihood, inputs)
            call = LoopCall(compile_loop(self, likelihood), configured, inputs, len(self.fitted_names))
            call.run()
            return EstimatorOutput(
                call.estimates, fitted=dict(zip(self.fitted_names, call.fitted.T, strict=True))
            )

        inputs = {name: arrays[name] for name in ("x", *self.input_names)}
        return call_rescaled(
            self, batch, inputs, run_loop, fitted_powers=self._get_fitted_powers(batch.model)
        )

    def _interpret_replicates(
        self, configured: ConfiguredEstimator, likelihood: Likelihood | None, inputs: Inputs
    ) -> EstimatorOutput:
        """Call the function as Python on each replicate. Raise if an estimate is not finite."""
        function = bind_function(self.function, **(likelihood._asdict() if likelihood else {}))
        estimates = np.empty(inputs["x"].shape)
        fitted = np.empty((len(estimates), len(self.fitted_names)))
        for row in range(len(estimates)):
            arrays = {
                name: values[broadcast_row_index(values, row)].copy() for name, values in inputs.items()
            }
            result = function(arrays.pop("x"), **arrays, **configured.arguments)
            estimates[row], fitted[row] = result if self.fitted_names else (result, ())
        if not np.isfinite(estimates).all():
            raise FloatingPointError(f"{self.name} returned an estimate that is not finite.")
        return EstimatorOutput(estimates, fitted=dict(zip(self.fitted_names, fitted.T, strict=True)))

    def get_output_names(self, configured: ConfiguredEstimator, batch: Batch) -> tuple[str, ...] | None:
        return (*(super().get_output_names(configured, batch) or ()), *self.fitted_names)

    def get_compile_tasks(self, configured: ConfiguredEstimator, model: Model) -> dict[Hashable, CompileTask]:
        return {(self, model.likelihood): partial(compile_loop, self, model.likelihood)}

    @property
    def compile_options(self) -> Mapping[str, Any]:
        return REASSOCIATION_OPTIONS

    def define_adapter(self) -> Callable[..., Any]:
        fitted_count = len(self.fitted_names)
        if fitted_count:
            # Unpacking makes numba reject a function that returns another number of fitted values.
            targets = "".join(f"fitted[row * {fitted_count} + {i}], " for i in range(fitted_count))
            body = f"estimates, ({targets}) = {self._format_call()}; return estimates"
        else:
            body = f"return {self._format_call()}"
        return define_function(f"def adapter({ADAPTER_SIGNATURE}): {body}", function=self.function)
