"""The estimator protocol: what every estimator declares, and what it returns.

An `Estimator` describes a method. A `ConfiguredEstimator` adds a value for each of its parameters, and
`ConfiguredEstimator.estimate(batch)` is how the rest of riskmc applies one to data. The subclasses of
`Estimator` are in `forms`. The data x, the true means θ and the noise σ each have k coordinates.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from riskmc.arrays import FloatArray
from riskmc.models.base import SIZE_NAMES, Batch, Model
from riskmc.parameters import ParameterLabels, format_parameters
from riskmc.priors.inference import PriorSet, compute_intervals
from riskmc.priors.posterior import Posterior
from riskmc.priors.prior import Units
from riskmc.user_functions.argument_binding import BOUND_NAMES
lazy from riskmc.jit.parallel_compilation import CompileTask
lazy from riskmc.priors.fitting.fit import MIN_SINGLE_UNIT_COUNT, PriorFit

DEFAULT_LEVEL = 0.95
POSTERIOR_OUTPUT_NAMES = ("posterior_sd", "lfsr")
"""The outputs, of shape (replicates, k), that a metric can request from an estimator that has priors."""

type ShrinkageTarget = Literal["zero", "mean", "true_mean"]
type OnError = Literal["stop", "skip", "ordinary"]
type Bounds = tuple[FloatArray, FloatArray]
"""The lower and upper bounds of intervals, each of shape (replicates, k)."""
type IntervalMethod = Callable[[ConfiguredEstimator, Batch, EstimatorOutput], Bounds | None]
"""A function that computes the confidence intervals of an estimator's output, or None if there are none."""
type PriorMethod = Callable[[ConfiguredEstimator, Batch, EstimatorOutput], PriorSet]
"""A function that returns the priors behind an estimator's output for one replicate."""


@dataclass(frozen=True)
class Parameter:
    """A numeric parameter of an estimator, which a config may sweep over a grid."""

    default: float | str | None = None
    """A number, an expression in k, or None if the parameter is required."""
    low: float = -math.inf
    high: float = math.inf
    """`low` and `high` bound the permitted values."""
    is_integer: bool = False
    """True if the function receives the value as an int."""
    default_with_df: str = ""
    """An expression that, unless empty, replaces `default` if σ is estimated on df degrees of freedom."""


@dataclass(frozen=True, kw_only=True)
class Tags:
    """The capabilities and mathematical properties that an estimator declares."""

    models: tuple[str, ...] = ("normal",)
    """The names of the models that the estimator is defined for. Empty means every model."""
    min_k: int = 1
    """The smallest k that the estimator is defined for, without covariates."""
    supports_unequal_variances: bool = False
    uses_covariates: bool = False
    """True if the estimator shrinks toward a regression on the data's covariates."""
    target: ShrinkageTarget = "zero"
    """The point that a James–Stein-type estimator (`PhiEstimator`) shrinks toward: 0, mean(x) or mean(θ)."""
    target_depends_on_sigma: bool = False
    """True if coordinates with different σ are shrunk toward different fitted values."""
    assumes_zero_centre: bool = False
    """True if the estimator is meant for normal means that are centred on 0, or mostly 0."""
    has_fixed_prior: bool = False
    """True if the estimator's prior comes from its parameters, and is not fitted to the data."""
    is_redundant_with_equal_sigma: bool = False
    """True if the estimator gives the same estimates as another built-in when all σ are equal."""
    is_builtin: bool = True
    """False for a user's formula or function."""
    is_batched: bool = False
    """True if a user's function receives many replicates in each call."""
    is_ordinary: bool = False
    """True for the model's ordinary (unbiased, unshrunk) estimator, with which all others are compared."""
    is_least_squares: bool = False
    """True for a least-squares line of θ on x, whose risk has a closed form."""
    has_constant_phi: bool = False
    """True for a `PhiEstimator` whose φ depends only on k and its parameters, and not on the data."""
    is_separable_given_theta: bool = False
    """True for an oracle that derives one function from the vector θ, and applies it to each xᵢ. Replicates
    with the same θ can then be concatenated."""
    dominance_offset: int | None = None
    """The d for which the estimator dominates the ordinary one under quadratic loss if its shrinkage
    constant c is in (0, 2(k − d)): 2 for James–Stein. None if there is no such theorem."""
    fits_prior_in_python: bool = False
    """True if the estimates themselves come from `priors.fitting`."""
    nanoseconds_per_coordinate: float = 0
    """The approximate cost of a slow estimator, or 0 for a fast one. It affects only how work is divided."""


@dataclass(frozen=True)
class EstimatorOutput:
    """An estimator's results for a batch, in the units of the data."""

    estimate: FloatArray
    """The estimates, of shape (replicates, k). A replicate that failed has a value that is not finite."""
    bounds: Bounds | None = None
    """The intervals, if they were requested."""
    fitted: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    """Other results by name, such as a prior's variance "A". Each has one entry per replicate."""
    prior_fits: Sequence[PriorFit] = ()
    """The fit to each replicate, for an estimator whose prior cannot be recovered from `fitted`."""

    def select_replicate(self, index: int) -> EstimatorOutput:
        """Return the estimates and the fit of one replicate."""
        rows = slice(index, index + 1)
        fitted = {name: values[rows] for name, values in self.fitted.items()}
        return EstimatorOutput(self.estimate[rows], fitted=fitted, prior_fits=self.prior_fits[rows])

    @property
    def arrays(self) -> dict[str, NDArray[Any]]:
        """All results, under the names that losses and metrics use."""
        arrays = {"estimate": self.estimate, **self.fitted}
        if self.bounds:
            arrays.update(zip(BOUND_NAMES, self.bounds, strict=True))
        return arrays


@dataclass(frozen=True, eq=False, kw_only=True)
class Estimator(ABC):
    """A method that estimates θ from data. A subclass must implement `compute_output`."""

    name: str
    """The name in configs and result tables."""
    title: str = ""
    """The name as a paper would print it, such as "James–Stein"."""
    formula: str = ""
    """A formula or one-line description, for `riskmc list`."""
    citation: str = ""
    parameters: Mapping[str, Parameter] = field(default_factory=dict)
    tags: Tags = Tags()
    options: tuple[str, ...] = ()
    """The names of the estimator's boolean options, each of which is false by default."""
    interval: IntervalMethod | None = None
    """The method of the intervals. Without one, an estimator that has `priors` has posterior intervals."""
    priors: PriorMethod | None = None
    specializations: Mapping[str, Estimator] = field(default_factory=dict)
    """The estimators that replace this one, by condition: the data have "covariates", "exposure" or a
    size such as "k=2", the config fixes the prior "mean", or a study with "equal sigma" reads only the
    estimates. They apply in the order "mean", "covariates", "exposure", size, "equal sigma", and each is
    looked up on the result of the previous one."""

    @abstractmethod
    def compute_output(self, configured: ConfiguredEstimator, batch: Batch) -> EstimatorOutput:
        """Apply the estimator, with the parameter values of `configured`, to each replicate of `batch`."""

    def compute_interpreted_output(self, configured: ConfiguredEstimator, batch: Batch) -> EstimatorOutput:
        """Return `compute_output`, with any user-defined function run as Python instead of compiled."""
        return self.compute_output(configured, batch)

    def get_output_names(self, configured: ConfiguredEstimator, batch: Batch) -> tuple[str, ...] | None:
        """Return the names of the optional outputs, or None if a user's function returns a bare array."""
        names = BOUND_NAMES if self.has_interval else ()
        if not configured.resolved.estimator.priors:
            return names
        return (*names, *(POSTERIOR_OUTPUT_NAMES if batch.model.has_sigma else POSTERIOR_OUTPUT_NAMES[:1]))

    def get_arguments(self, values: Mapping[str, float]) -> dict[str, object]:
        """Convert parameter values to the keyword arguments that the estimator's function receives."""
        return {
            name: int(value) if self.parameters[name].is_integer else value for name, value in values.items()
        }

    def get_compile_tasks(self, configured: ConfiguredEstimator, model: Model) -> dict[Hashable, CompileTask]:
        """Return a callable for each compilation that is worth running in parallel, by a unique key."""
        return {}

    def supports_model(self, model: Model) -> bool:
        """Return whether the estimator is defined for `model`."""
        return not self.tags.models or model.name in self.tags.models

    def with_tags(self, **tags: Any) -> Self:
        """Return a copy with some tags changed."""
        return replace(self, tags=replace(self.tags, **tags))

    @property
    def input_names(self) -> tuple[str, ...]:
        """The names of the data that the estimator receives, other than x."""
        return ()

    @property
    def reads_x(self) -> bool:
        """False for a user's function that reads other arrays simulated by user code, instead of x."""
        return True

    @property
    def input_files(self) -> set[Path]:
        """The source files of a user's function, and the files that it has read so far."""
        return set()

    @property
    def has_interval(self) -> bool:
        """True for a built-in estimator that can compute intervals."""
        return self.interval is not None or self.priors is not None

    @property
    def works_in_data_units(self) -> bool:
        """True if the estimator receives x itself, and false if it receives x/σ."""
        return False

    @property
    def receives_scale(self) -> bool:
        """True if the estimator receives σ, exposures or trials."""
        return not {"sigma", *SIZE_NAMES}.isdisjoint(self.input_names)

    @property
    def supports_unequal_sizes(self) -> bool:
        """True if the estimator is defined for counts whose exposures or trials differ."""
        return self.receives_scale or self.is_user_code

    @property
    def is_oracle(self) -> bool:
        """True if the estimator receives θ, or the cross product x·(x − θ)/σ²."""
        return "theta" in self.input_names or "cross" in self.input_names

    @property
    def is_user_code(self) -> bool:
        """True for a user's coordinate-wise formula or Python function. `PhiEstimator` overrides it."""
        return not self.tags.is_builtin

    @property
    def is_separable(self) -> bool:
        """True if the estimate of each coordinate is known to depend on that coordinate alone."""
        return False

    @property
    def is_interpreted(self) -> bool:
        """True for a user's function that runs as Python in this process."""
        return False


@dataclass(frozen=True, eq=False)
class ConfiguredEstimator[Form: Estimator = Estimator]:
    """An estimator with a value for each parameter."""

    estimator: Form
    label: str = ""
    """The name in result tables: the user's label, or else the estimator's name."""
    parameter_labels: ParameterLabels = field(default_factory=dict)
    """The display text of each parameter value, such as {"c": "k-2"}."""
    parameter_values: Mapping[str, float] = field(default_factory=dict)
    """The parameter values, in the order of `estimator.parameters`."""
    requested_outputs: tuple[str, ...] = ()
    """The names of the outputs, other than the estimates, that a caller, loss or metric reads."""
    level: float = DEFAULT_LEVEL
    """The confidence level of a built-in estimator's intervals."""
    absent_outputs: frozenset[str] = frozenset()
    """The outputs that a loss or metric would read, but that a user's function omitted in its first call."""
    enabled_options: tuple[str, ...] = ()
    """The members of `estimator.options` that are true."""
    delegate: ConfiguredEstimator | None = None
    """The estimator that a `DelegatingEstimator` applies."""
    on_error: OnError = "stop"
    """The name of the policy, in `kernels.failure_policy`, for a simulated replicate that fails."""
    is_marked_oracle: bool = False
    """True if the config says that the estimator uses knowledge that a real analysis would lack."""

    @property
    def is_oracle(self) -> bool:
        return self.is_marked_oracle or self.estimator.is_oracle

    @property
    def tolerates_failures(self) -> bool:
        return self.on_error != "stop"

    @property
    def resolved(self) -> ConfiguredEstimator:
        """The estimator that computes the estimates: the delegate, or else this one."""
        return self.delegate or self

    def estimate(self, batch: Batch) -> EstimatorOutput:
        """Apply the estimator to each replicate, with the outputs that are requested.

        A failure does not raise: it leaves estimates that are not finite.
        """
        with np.errstate(all="ignore"):
            output = self.estimator.compute_output(self, batch)
        return self._add_requested_outputs(batch, output)

    def estimate_interpreted(self, batch: Batch) -> EstimatorOutput:
        """Return `estimate(batch)`, but run a user's function as Python, and raise if that fails."""
        with np.errstate(all="ignore"):
            output = self.estimator.compute_interpreted_output(self, batch)
        return self._add_requested_outputs(batch, output)

    def compute_estimates(self, batch: Batch) -> FloatArray:
        """Return `estimate(batch).estimate`, without the cost of intervals."""
        with np.errstate(all="ignore"):
            return self.estimator.compute_output(self, batch).estimate

    def get_units(self, batch: Batch) -> Units:
        """Return the observations of one replicate. Any covariates are orthogonal, with the variance 1."""
        x = batch.x[0]
        covariates = np.empty((x.size, 0))
        if self.resolved.estimator.tags.uses_covariates:
            covariates = batch.regressors[0, 1:].T * np.sqrt(x.size)
        return Units(x, np.broadcast_to(batch.sizes[0], x.shape), covariates, batch.noise_df)

    def get_priors(self, batch: Batch, output: EstimatorOutput) -> PriorSet | None:
        """Return the priors behind `output`, for a batch of one replicate, or None if there are none."""
        get_priors = self.resolved.estimator.priors
        return get_priors(self.resolved, batch, output) if get_priors else None

    def _add_requested_outputs(self, batch: Batch, output: EstimatorOutput) -> EstimatorOutput:
        """Add a built-in estimator's intervals and posterior summaries, if they are requested."""
        resolved = self.resolved
        if self.requests_interval and resolved.estimator.has_interval:
            compute_bounds = resolved.estimator.interval or _compute_posterior_interval
            output = replace(output, bounds=compute_bounds(resolved, batch, output))
        names = [name for name in POSTERIOR_OUTPUT_NAMES if name in self.requested_outputs]
        if not (names and resolved.estimator.priors):
            return output
        summaries = {name: np.full(batch.x.shape, np.nan) for name in names}
        for index, units, priors in self.iterate_priors(batch, output):
            if "posterior_sd" in names and priors.uncertainty:
                summaries["posterior_sd"][index] = Posterior(priors.uncertainty, units).sd
            if "lfsr" in names and priors.sign:
                summaries["lfsr"][index] = Posterior(priors.sign, units).lfsr
        return replace(output, fitted={**output.fitted, **summaries})

    def iterate_priors(self, batch: Batch, output: EstimatorOutput) -> Iterator[tuple[int, Units, PriorSet]]:
        """Yield the index, the observations and the priors of each replicate that did not fail."""
        for index in np.flatnonzero(np.isfinite(output.estimate).all(axis=1)).tolist():
            replicate = batch[index : index + 1]
            if priors := self.get_priors(replicate, output.select_replicate(index)):
                yield index, self.get_units(replicate), priors

    @property
    def requests_interval(self) -> bool:
        return "low" in self.requested_outputs  # "low" is the lower bound of an interval.

    @property
    def calls_prior_fitting(self) -> bool:
        """True if each replicate calls `priors.fitting`, which is Python, and takes milliseconds."""
        estimator = self.resolved.estimator
        if estimator.priors is None:
            return False
        requests_summary = not set(POSTERIOR_OUTPUT_NAMES).isdisjoint(self.requested_outputs)
        fits_for_interval = self.requests_interval and estimator.interval is None
        return estimator.tags.fits_prior_in_python or requests_summary or fits_for_interval

    @cached_property
    def arguments(self) -> dict[str, Any]:
        """The keyword arguments that the estimator's function receives."""
        return self.estimator.get_arguments(self.parameter_values)

    @cached_property
    def parameter_array(self) -> FloatArray:
        """The parameter values as compiled code reads them. Without any, it is a placeholder [0.0]."""
        return np.array([*self.parameter_values.values()] or [0.0], float)

    @cached_property
    def parameter_text(self) -> str:
        """The parameters as text, such as "c=k-2"."""
        return format_parameters(self.parameter_labels)

    def __str__(self) -> str:
        return f"{self.label} ({self.parameter_text})" if self.parameter_text else self.label


def _compute_posterior_interval(
    configured: ConfiguredEstimator, batch: Batch, output: EstimatorOutput
) -> Bounds:
    """Compute the intervals of each replicate from its priors, or the ordinary ones if k is too small."""
    if batch.x.shape[1] < MIN_SINGLE_UNIT_COUNT:
        return compute_ordinary_interval(batch, output.estimate, configured.level)
    low, high = np.full((2, *batch.x.shape), np.nan)
    for index, units, priors in configured.iterate_priors(batch, output):
        low[index], high[index] = compute_intervals(priors, units, output.estimate[index], configured.level)
    return low, high


def extend_bounds(bounds: Bounds, estimates: FloatArray) -> Bounds:
    """Return the smallest intervals that contain both `bounds` and `estimates`."""
    low, high = bounds
    return np.minimum(low, estimates), np.maximum(high, estimates)


def compute_ordinary_interval(batch: Batch, estimates: FloatArray, level: float) -> Bounds:
    """Compute the model's standard intervals, extended to contain the estimates.

    Args:
        batch: Data whose model has standard intervals.
        estimates: The estimates, shape (replicates, k).
        level: The confidence level.
    """
    bounds = batch.model.compute_interval(batch, level)
    assert bounds is not None
    return extend_bounds(bounds, estimates)


def stack_parameters(configured_estimators: Sequence[ConfiguredEstimator]) -> FloatArray:
    """Return the parameter values with one row per estimator, padded with zeros to a common length."""
    rows = [list(configured.parameter_values.values()) for configured in configured_estimators]
    width = max(1, *map(len, rows))
    return np.array([row + [0.0] * (width - len(row)) for row in rows])
