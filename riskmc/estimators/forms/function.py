"""The base class of estimators that are given by one function: its inputs, its units and its adapter.

The function's first parameter receives x, or a statistic of x. Each other parameter receives, by name, an
estimator parameter or an *input*: a value that depends on the data or the model, such as `sigma` or `k`.

An adapter is a generated wrapper with a fixed signature for each subclass (form), so that compiled code can
call any estimator of that form. Each is shown with what its function computes.

    PhiEstimator     estimate(statistic, k, cross, parameters)
                     φ in the shrinkage factor 1 − φ/statistic; cross = x·(x − θ)/σ²
    RuleEstimator    estimate(x, s2, mean, total, k, sigma, parameters)
                     one coordinate's estimate; s2, mean and total are Σx², x̄ and Σx, weighted by precision
    VectorEstimator  estimate(x, sigma, theta, regressors, parameters, fitted, row)
                     all k estimates; fitted quantities, if any, are stored in row `row` of `fitted`

`parameters` is `ConfiguredEstimator.parameter_array`. Sizes (exposures or trials) are passed as `sigma`.
"""

import inspect
from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, ClassVar, Literal

from riskmc.estimators.base import ConfiguredEstimator, Estimator, EstimatorOutput
from riskmc.estimators.scaling import drop_sizes
from riskmc.jit.bindings import declare_binding
from riskmc.jit.interpreter import bind_function
from riskmc.jit.options import DEFAULT_OPTIONS, NO_FMA_OPTIONS
from riskmc.models.base import SIZE_NAMES, Batch
from riskmc.models.likelihood import Likelihood
lazy from riskmc.jit.linker import LinkedValue, Linker, define_function

type Units = Literal["sigma", "data", "unstated"]

estimate: Any = declare_binding("estimate")
"""In compiled code, the adapter of the estimator that the code is compiled for."""


def get_adapter_parameter(input_name: str) -> str:
    """Return the name of the adapter's parameter that carries an input."""
    return "sigma" if input_name in SIZE_NAMES else input_name


@dataclass(frozen=True, eq=False, kw_only=True)
class FunctionEstimator(Estimator):
    """An estimator that is given by one function.

    For counts with exposures or trials, a function with the parameter `exposure` or `trials` receives the
    counts, and one with the parameter `sigma` receives the rates. Both return rates. Any other built-in
    function is defined only for equal sizes: it estimates mean counts, which are then divided by the size.
    """

    ADAPTER_INPUTS: ClassVar[tuple[str, ...]]
    """The inputs that the function may have as parameters, in the order of the adapter's signature."""

    function: Callable[..., Any]
    units: Units = "sigma"
    """The units of measurement of x, for a function that has no parameter `sigma`.

    With "sigma" it receives x/σ, and its results are multiplied by σ. With "data" it receives x. With
    "unstated" it receives x, and `estimators.checks` verifies that x/σ would give the same estimates.
    """

    @abstractmethod
    def _apply_function(self, configured: ConfiguredEstimator, batch: Batch) -> EstimatorOutput:
        """Call the function on each replicate, and return its results in the units of `batch`."""

    def compute_output(self, configured: ConfiguredEstimator, batch: Batch) -> EstimatorOutput:
        if batch.model.has_exposures_or_trials and not (self.receives_scale or self.is_user_code):
            output = self._apply_function(configured, drop_sizes(batch))
            return replace(output, estimate=output.estimate / batch.sizes)
        return self._apply_function(configured, batch)

    @cached_property
    def input_names(self) -> tuple[str, ...]:
        names = list(inspect.signature(self.function).parameters)[1:]
        available = {*self.ADAPTER_INPUTS, *SIZE_NAMES} - self.parameters.keys()
        return tuple(name for name in names if name in available)

    @property
    def works_in_data_units(self) -> bool:
        return self.units != "sigma" or "sigma" in self.input_names

    @property
    def compile_options(self) -> Mapping[str, Any]:
        """The numba options for the function and its callees. A user's code must round as Python does."""
        return DEFAULT_OPTIONS if self.tags.is_builtin else NO_FMA_OPTIONS

    def link_adapter(self, likelihood: Likelihood | None = None) -> LinkedValue:
        """Return the adapter, to bind to `estimate`. A function that fits a prior needs `likelihood`."""
        bindings = likelihood._asdict() if likelihood else {}
        return Linker(self.compile_options, bindings).link(get_adapter(self))

    def _get_argument_expressions(self) -> dict[str, str]:
        """Return the adapter's source code for each argument of the function, other than the first."""
        expressions = {name: get_adapter_parameter(name) for name in self.input_names}
        for index, (name, parameter) in enumerate(self.parameters.items()):
            value = f"parameters[{index}]"
            expressions[name] = f"int({value})" if parameter.is_integer else value
        return expressions

    def _format_call(self) -> str:
        """Return the adapter's source code that calls the function, with `first` as its first argument."""
        keywords = [f"{name}={value}" for name, value in self._get_argument_expressions().items()]
        return f"function({', '.join(['first', *keywords])})"

    def define_adapter(self) -> Callable[..., Any]:
        """Generate the adapter. Callers use `get_adapter`, which caches it."""
        signature = ", ".join(("first", *self.ADAPTER_INPUTS, "parameters"))
        return define_function(
            f"def adapter({signature}): return {self._format_call()}", function=self.function
        )


@lru_cache(maxsize=256)
def get_adapter(estimator: FunctionEstimator) -> Callable[..., Any]:
    """Return the estimator's adapter. The cache is not on the estimator, which is pickled for workers."""
    return estimator.define_adapter()


@dataclass(frozen=True, eq=False, kw_only=True)
class ScalarEstimator(FunctionEstimator):
    """An estimator whose function takes and returns numbers, so that SIMD and GPU kernels can inline it."""

    def bind_loop(self, loop: Callable[..., None], configured: ConfiguredEstimator) -> Callable[..., None]:
        """Return `loop` as Python, with its binding `estimate` set to the equivalent of the adapter."""

        def call_adapter(first: float, *arguments: object) -> Any:
            inputs = dict(zip(self.ADAPTER_INPUTS, arguments[:-1], strict=True))
            return self.call_function(configured, first, inputs)

        return bind_function(loop, estimate=call_adapter)

    def call_function(self, configured: ConfiguredEstimator, first: float, inputs: Mapping[str, Any]) -> Any:
        """Call the function as Python.

        Args:
            configured: The source of the parameter values.
            first: The function's first argument: one coordinate of x, or a statistic of x.
            inputs: Values by name, of which the function receives those that it has parameters for.
        """
        arguments = {name: inputs[name] for name in self.input_names}
        return self.function(first, **configured.arguments, **arguments)
