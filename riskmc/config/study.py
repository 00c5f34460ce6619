"""`Study` and `Problem`: a validated config, with its grids (lists and ranges of values) expanded.

The *ordinary* estimator is the unbiased one, such as x itself. A *data function* is a user's function, named
in a [[data]] table of the config, that draws θ and possibly x. A *θ spec* describes one θ, fixed or random.
"""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from riskmc.arrays import BoolArray, FloatArray
from riskmc.estimators.base import DEFAULT_LEVEL, ConfiguredEstimator, Estimator, EstimatorOutput, OnError
from riskmc.estimators.forms.user import UserEstimator
from riskmc.estimators.registry import get_builtin_estimators
from riskmc.metrics.losses import Loss, UserLoss
from riskmc.metrics.metric import Metric
from riskmc.metrics.scoring_context import ScoringContext
from riskmc.models.base import Batch, Model
from riskmc.models.data_function import DataFunction
from riskmc.models.layout import Layout
from riskmc.models.noise import Noise
from riskmc.models.theta import ThetaSpec
from riskmc.models.vector import Vector
from riskmc.user_functions.argument_binding import AUXILIARY_X_KEY, BOUND_NAMES, Namespace
from riskmc.user_functions.function import UserFunction

MAX_K = 10**7
MAX_REPLICATES = 10**15
DEFAULT_REPLICATE_COUNT = 1_000_000
DEFAULT_SEED = 1
METHODS = ("auto", "full", "exact")
"""What is drawn: sufficient statistics where possible, every coordinate, or nothing."""


def build_namespace(
    model: Model,
    k: int,
    *,
    stated_level: float | None,
    data: Collection[str],
    returned_data: Collection[str],
    theta_parameters: Mapping[str, object],
) -> Namespace:
    """Build the named values that a user's estimator, loss and metric may all receive as arguments.

    Args:
        model: The model, which supplies `df` (of the variance estimate) and the names of the count arrays.
        k: The value of `k` in the config.
        stated_level: The confidence level, or None if the user does not set it.
        data: The names of all the arrays of a replicate.
        returned_data: The names of the arrays that a data function returns.
        theta_parameters: The parameter values of the [[theta]] or [[data]] table.
    """
    settings: dict[str, float] = {"k": k, "level": stated_level or DEFAULT_LEVEL}
    if model.df:
        settings["df"] = model.df
    return Namespace(
        data=data,
        returned_data=returned_data,
        theta_parameters=theta_parameters,
        settings=settings,
        stated_settings=("level",) if stated_level else (),
        count_data=model.count_names,
    )


@dataclass(frozen=True, eq=False)
class Problem:
    """The result rows with one noise and loss: each of `theta_specs` with each of `configured_estimators`.

    A problem has only one θ if the study has a data function, a simulated ordinary risk, per-replicate output
    or a metric other than `mse`, or if an estimator reads a key of a [[theta]] table.
    """

    noise: Noise
    loss: Loss
    theta_specs: tuple[ThetaSpec, ...]
    configured_estimators: tuple[ConfiguredEstimator, ...]
    baseline_index: int | None = None
    """The index of the configured estimator with which the others are compared on the same draws, if any."""
    metrics: tuple[Metric, ...] = ()
    """The metrics that are measured in each replicate."""
    keeps_replicates: bool = False
    """True if each replicate's loss and kept metrics are stored, for `keep` or `quantiles`."""
    level: float | None = None
    """The confidence level, or None if the config does not set it."""
    loss_group_index: int = 0
    """An index that is shared by the problems that differ only in their loss."""
    appears_in_table: bool = True
    """False for a problem that has no result rows, and only supplies the `mse` metric of other problems."""

    @property
    def model(self) -> Model:
        return self.noise.model

    @property
    def k(self) -> int:
        """The number of coordinates, which are the entries of θ if it is a matrix or an array."""
        return self.noise.scale.k

    @property
    def layout(self) -> Layout:
        return self.theta_specs[0].layout

    @property
    def stated_k(self) -> int:
        """The value of `k` in the config, which users' functions receive and results report."""
        return self.layout.get_stated_k(self.k)

    @property
    def sigma(self) -> Vector:
        return self.noise.sigma

    @property
    def shape(self) -> tuple[int, int]:
        """The number of θ specs and the number of configured estimators."""
        return len(self.theta_specs), len(self.configured_estimators)

    @property
    def data_function(self) -> DataFunction | None:
        return self.theta_specs[0].function

    @property
    def has_auxiliary_x(self) -> bool:
        """True if the data function returns an x that lacks θ's shape. `Batch.x` is then a placeholder."""
        return bool(self.data_function and AUXILIARY_X_KEY in self.data_function.keys)

    @property
    def is_x_drawn_by_model(self) -> bool:
        """True if riskmc draws x, so that the model's control variates have their known means."""
        return not (self.has_auxiliary_x or (self.data_function and "x" in self.data_function.keys))

    @cached_property
    def has_ordinary(self) -> bool:
        """True if the estimators' data include x, so that they can be compared with it."""
        is_x_returned = not (self.is_x_drawn_by_model or self.has_auxiliary_x)
        return is_x_returned or all(configured.estimator.reads_x for configured in self.configured_estimators)

    @cached_property
    def tolerates_failures(self) -> BoolArray:
        """A mask of the configured estimators whose failure on a replicate does not stop the run."""
        return np.array([configured.tolerates_failures for configured in self.configured_estimators])

    @cached_property
    def records_incidents(self) -> BoolArray:
        """A mask of the configured estimators whose incidents (failures and warnings) are counted."""
        return self.tolerates_failures | [
            isinstance(configured.estimator, UserEstimator) for configured in self.configured_estimators
        ]

    @property
    def replicate_size(self) -> int:
        """A replicate's size for memory limits: k, or half the number of values used from a data function."""
        return max(self.k, self.data_function.values_per_replicate // 2) if self.data_function else self.k

    @property
    def metric_series_count(self) -> int:
        """The number of sums per result row for metrics: each has its own, and a replicate count."""
        return sum(metric.sum_count + 1 for metric in self.metrics)

    @property
    def kept_value_count(self) -> int:
        """The number of values stored for each result row and replicate: the loss and the kept metrics."""
        if not self.keeps_replicates:
            return 0
        return 1 + sum(metric.kept_size for metric in self.metrics)

    @property
    def user_function_roles(self) -> dict[UserFunction, str]:
        """The user's functions other than estimators, each with its description for messages."""
        roles = {
            metric.user_function: f'metric "{metric.name}"' for metric in self.metrics if metric.user_function
        }
        if isinstance(self.loss, UserLoss):
            roles[self.loss.user_function] = f'loss "{self.loss.name}"'
        if self.data_function:
            roles[self.data_function.user_function] = f'data function "{self.theta_specs[0].shape_name}"'
        return roles

    @property
    def ordinary_estimator(self) -> ConfiguredEstimator:
        """The ordinary estimator, with intervals if a user-defined loss reads them."""
        loss_parameters = self.loss.user_function.parameters if isinstance(self.loss, UserLoss) else {}
        outputs = BOUND_NAMES if any(name in loss_parameters for name in BOUND_NAMES) else ()
        estimator = get_builtin_estimators()["ordinary"]
        level = self.level or DEFAULT_LEVEL
        return ConfiguredEstimator(estimator, label="ordinary", requested_outputs=outputs, level=level)

    def get_scoring_context(
        self, configured: ConfiguredEstimator, batch: Batch, output: EstimatorOutput
    ) -> ScoringContext:
        """Return the values that losses and metrics may receive.

        Args:
            configured: The estimator that is scored.
            batch: The data of some replicates.
            output: The estimator's output for `batch`.
        """
        arrays = output.arrays
        namespace = build_namespace(
            self.model,
            self.stated_k,
            stated_level=self.level,
            data=set(batch.get_user_arrays()),
            returned_data=self.data_function.keys if self.data_function else (),
            theta_parameters=self.theta_specs[0].parameters,
        )
        namespace = replace(namespace, outputs=set(arrays), estimator_parameters=configured.arguments)
        estimator_level = configured.parameter_values.get("level")
        return ScoringContext(batch, arrays, namespace, estimator_level)

    @property
    def loss_scale_factor(self) -> float:
        """The factor that converts a loss computed with min σ scaled to 1 back to the units of the data."""
        return self.sigma.min**self.loss.sigma_power

    @property
    def is_quadratic(self) -> bool:
        """True if the loss is normalised squared error, or squared error with one σ for all coordinates."""
        return self.loss.is_quadratic(self.sigma.is_constant)

    def compute_component_norms(self, thetas: Sequence[Vector]) -> tuple[FloatArray, FloatArray]:
        """Return the norms of the components of each θ/σ parallel and orthogonal to the vector 1/σ."""
        if self.sigma.is_constant:
            sigma = self.sigma.min
            totals = np.array([theta.total for theta in thetas])
            squares = np.array([theta.centred_sum_of_squares for theta in thetas])
            return totals / math.sqrt(self.k) / sigma, np.sqrt(squares) / sigma
        precisions = self.sigma.to_array() ** -2.0
        means, squares = np.empty((2, len(thetas)))
        for index, theta in enumerate(thetas):
            values = theta.to_array()
            means[index] = theta.min if theta.is_constant else np.average(values, weights=precisions)
            squares[index] = ((values - means[index]) ** 2 * precisions).sum()
        return means * math.sqrt(precisions.sum()), np.sqrt(squares)

    def make_batch(self, x: FloatArray, theta: FloatArray) -> Batch:
        """Return a batch with this problem's noise. `x` and `theta` have shape (k,) or (replicates, k)."""
        arrays = {"x": x, "theta": theta, **self.model.build_scale_arrays(self.noise.scale.to_array())}
        return Batch(
            self.model,
            {name: np.ascontiguousarray(np.atleast_2d(array), float) for name, array in arrays.items()},
            layout=self.layout,
        )

    def describe_theta(self, theta_index: int) -> str:
        """Describe k, the noise and one θ, for messages."""
        key = "data" if self.data_function else "theta"
        theta_description = f"{key} = {self.theta_specs[theta_index].label}"
        return ", ".join(filter(None, (f"k = {self.stated_k}", self.noise.label, theta_description)))


@dataclass(frozen=True, eq=False)
class Study:
    """The problems of a config, and the settings of their run."""

    problems: tuple[Problem, ...]
    replicate_count: int = DEFAULT_REPLICATE_COUNT
    seed: int = DEFAULT_SEED
    method: str = "auto"
    precision: float | None = None
    """The target standard error of each risk. If set, it determines each row's replicate count."""
    reports_coordinates: bool = False
    """True if the result table also lists the risk of each coordinate."""
    metric_names: tuple[str, ...] = ()
    """The names of all the metrics that the result table reports."""
    quantile_probabilities: tuple[float, ...] = ()
    """The probabilities at which the result table reports the quantiles of each loss."""
    replicate_table_path: Path | None = None
    """The output file for each replicate's loss and metrics, from the config key `keep`."""
    config_path: str = ""
    """The config's path, or "" if it is a dict."""
    config_text: str = field(default="", repr=False)
    config_files: tuple[Path, ...] = ()
    """The config and the data files that it names."""

    @property
    def input_files(self) -> tuple[Path, ...]:
        """The `config_files`, the source files of the user's functions, and the files that they have read."""
        functions = {function for problem in self.problems for function in problem.user_function_roles}
        estimators = {
            configured.estimator for problem in self.problems for configured in problem.configured_estimators
        }
        files = set[Path]().union(
            *(function.files for function in functions), *(estimator.input_files for estimator in estimators)
        )
        return (*self.config_files, *sorted(files))

    @property
    def row_count(self) -> int:
        """The number of rows in the result table."""
        return sum(math.prod(problem.shape) for problem in self.problems if problem.appears_in_table)

    @cached_property
    def on_error_values(self) -> set[OnError]:
        """The values of `on_error` that any estimator has."""
        return {
            configured.on_error for problem in self.problems for configured in problem.configured_estimators
        }

    @cached_property
    def noise_column_names(self) -> set[str]:
        """Those of sigma, df, exposure and trials that have a column in the result table."""
        return {name for problem in self.problems for name in problem.noise.scalar_inputs}

    def with_compile_setting(self, estimators: Iterable[UserEstimator], should_compile: bool) -> Study:
        """Return the study with these estimators compiled if `should_compile`, or else run as Python."""
        updated: dict[Estimator, Estimator] = {
            estimator: replace(estimator, compile=should_compile) for estimator in set(estimators)
        }
        if not updated:
            return self

        def update_estimator(configured: ConfiguredEstimator) -> ConfiguredEstimator:
            return replace(configured, estimator=updated.get(configured.estimator, configured.estimator))

        problems = (
            replace(
                problem, configured_estimators=tuple(map(update_estimator, problem.configured_estimators))
            )
            for problem in self.problems
        )
        return replace(self, problems=tuple(problems))
