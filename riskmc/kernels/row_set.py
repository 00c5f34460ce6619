"""Row sets, which are rows of one problem simulated together on one set of draws, and their units of work.

A *row* is one θ with one estimator and its parameter values. A *problem* is the rows with one noise and loss.
A *sampling variant* is one θ, centred (see `RowSet.is_centred`) or not, with or without importance sampling.
Its rows are consecutive, and share their data and their control variates. A *kernel* simulates replicates and
sums several quantities, its *series*. The *general* kernel runs any estimator. The *tuned* (SIMD and GPU)
kernels run only *φ estimators*, which shrink x by the factor 1 − φ(S)/S for one statistic S, and *rules*,
which apply one scalar function to each coordinate.

Replicates are divided in several ways:

- A *group* is summed together. The variation between groups gives the standard error.
- A *chunk* is the smallest range that a worker takes.
- A *batch* is what the general kernel holds in memory at once.
- A *tile* is processed side by side, with one replicate in each *lane*.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from riskmc.arrays import BoolArray, FloatArray, IntArray
from riskmc.config.study import Problem
from riskmc.estimators.forms.function import ScalarEstimator
from riskmc.estimators.forms.phi import PhiEstimator
from riskmc.kernels.failure_policy import find_dropping_estimators
from riskmc.kernels.ordinary_risk import OrdinaryRisk, select_ordinary_risk
from riskmc.kernels.series_layout import SeriesLayout

# The limit on the number of groups is MAX_SUMS_PER_ROW / (series per row), clipped to this range.
GROUP_LIMIT_FLOOR = 512
GROUP_LIMIT_CEILING = 4096
MAX_SUMS_PER_ROW = 2**20

# The cost model, in nanoseconds for one replicate on one core. SUFFICIENT means that only sufficient
# statistics are drawn; ADDITIVE and COUNT are models with additive noise and with counts.
SUFFICIENT_DRAW_COST = 4
SUFFICIENT_ADDITIVE_VARIANT_COST = 0.5
SUFFICIENT_COUNT_VARIANT_COST = 2
SUFFICIENT_ROW_COST = 0.06
COMPILED_CALL_COST = 50
INTERPRETED_CALL_COST = 5000
# The following costs are per coordinate.
COORDINATE_DRAW_COST = 0.6
SHARED_NOISE_VARIANT_COST = 0.1
SEPARATE_NOISE_VARIANT_COST = 2
RULE_COST = 0.07
RULE_COST_WITH_COORDINATE_RISKS = 1
GENERAL_ROW_COST = 10

# The bounds on `RowSet.lane_count`. INTERPRETED is the general kernel with a per-replicate Python function.
SUFFICIENT_LANE_COUNT = 512
MIN_TUNED_LANE_COUNT = 32
MAX_TUNED_LANE_COUNT = 256
MAX_TUNED_TILE_NANOSECONDS = 1e8
MIN_TUNED_TILE_COUNT = 4
GENERAL_LANE_COUNT = 32
MIN_INTERPRETED_LANE_COUNT = 8
MAX_INTERPRETED_LANE_COUNT = 16
INTERPRETED_TILE_NANOSECONDS = 5e5
MAX_GENERAL_TILE_ELEMENTS = 2**23
MAX_SHARED_NOISE_TILE_ELEMENTS = 2**21
"""The limit if `RowSet._shares_noise`. Long normal vectors need no lanes, and the C library would page
in a larger array again for each batch."""

CHUNK_NANOSECONDS = 2e6
"""The target duration of a chunk of the general kernel."""
# The factors by which the tuned kernels multiply CHUNK_NANOSECONDS.
TUNED_CHUNK_FACTOR = 4
GPU_CHUNK_FACTOR = 2000
MAX_CHUNK_SIZE = 2**25
"""The chunk size at which a GPU's draws take 1 GB."""
BATCH_ELEMENT_COUNT = 2**18
"""The size of each array of a batch. More would exceed the CPU cache; less would expose Python's overhead."""
MAX_SUMS_PER_CALL = 2**21
"""The limit on series × replicates when chunks are joined in one call of the general kernel."""


class Sums(NamedTuple):
    """The output of every kernel. Losses are weighted, and divided by `Problem.loss_scale_factor`."""

    group_sums: FloatArray
    """The sum of each series in each group, of shape (series, groups), in the order of `SeriesLayout`."""
    coordinate_sums: FloatArray
    """The total loss of each coordinate, of shape (rows, k); or (rows, 0) if it is not requested."""
    kept_values: FloatArray = np.empty((0, 0, 0))
    """The per-replicate values for `keep` and `quantiles`, of shape (rows, kept values, replicates).

    The loss is first. They are in the data's units, and come from draws without importance sampling.
    """


class Kernel(Protocol):
    """A simulator of one row set."""

    def run(self, start: int, count: int, log2_group_size: int, /) -> Sums:
        """Simulate a range of replicates, and sum them in groups.

        Args:
            start: The index of the first replicate, relative to the row set's first. It starts a group.
            count: The number of replicates.
            log2_group_size: The base-2 logarithm of the number of replicates in each group.
        """


def _find_quadratic_phi_estimators(problem: Problem, has_coordinate_risks: bool) -> BoolArray:
    """Return a mask of the configured estimators whose loss depends only on the sufficient statistics."""
    is_phi = [isinstance(configured.estimator, PhiEstimator) for configured in problem.configured_estimators]
    return np.logical_and(is_phi, problem.is_quadratic and not has_coordinate_risks)


def find_general_estimators(problem: Problem, has_coordinate_risks: bool) -> BoolArray:
    """Return a mask of the configured estimators that require the general kernel."""
    is_tuned = select_ordinary_risk(problem).find_tuned_estimators() & ~problem.tolerates_failures
    if problem.model.df:  # The SIMD kernels apply an estimate of σ only to S and the loss coefficients.
        is_tuned &= _find_quadratic_phi_estimators(problem, has_coordinate_risks)
        is_tuned &= [not configured.estimator.is_oracle for configured in problem.configured_estimators]
    return ~is_tuned


def find_sufficient_estimators(problem: Problem, has_coordinate_risks: bool) -> BoolArray:
    """Return a mask of the configured estimators that can be scored from sufficient statistics alone."""
    is_general = find_general_estimators(problem, has_coordinate_risks)
    return _find_quadratic_phi_estimators(problem, has_coordinate_risks) & ~is_general


def floor_to_power_of_two(limit: float) -> int:
    """Return the largest power of two that does not exceed `limit`, or 1 if there is none."""
    return 1 << max(int(limit).bit_length() - 1, 0)


def count_groups(replicate_count: int, log2_group_size: int) -> int:
    """Return the number of groups, including a partial last one."""
    return ((replicate_count - 1) >> log2_group_size) + 1


@dataclass(frozen=True, eq=False)
class RowSet:
    """Rows that share their draws. Each array has one element per row.

    The rows are sorted by importance sampling, then θ, then centring.
    """

    problem: Problem
    theta_indices: IntArray
    """Indices into `problem.theta_specs`."""
    estimator_indices: IntArray
    """Indices into the problem's configured estimators."""
    is_centred: BoolArray
    """A mask of the rows whose controls and importance sampling apply to X − X̄."""
    uses_importance_sampling: BoolArray
    draws_sufficient_statistics: bool
    """True if the kernel draws sufficient statistics instead of every coordinate."""
    seed: int
    replicate_count: int
    first_replicate: int = 0
    """The index of the first replicate in the random stream."""
    reports_coordinates: bool = False
    """True if the risk of each coordinate is requested."""
    on_gpu: bool = False
    has_unbatched_python_function: bool = False
    """True if a user's function, other than an estimator of whole batches, runs in the interpreter."""
    baseline_rows: IntArray | None = None
    """The index of the row of the baseline estimator at each row's θ; None if it is not simulated."""

    def select_rows(self, rows: IntArray | list[int]) -> RowSet:
        """Return a row set of the given rows, with the same draws and no baseline, that runs on the CPU."""
        return replace(
            self,
            theta_indices=self.theta_indices[rows],
            estimator_indices=self.estimator_indices[rows],
            is_centred=self.is_centred[rows],
            uses_importance_sampling=self.uses_importance_sampling[rows],
            on_gpu=False,
            baseline_rows=None,
        )

    @property
    def row_count(self) -> int:
        return self.theta_indices.size

    @cached_property
    def ordinary_risk(self) -> OrdinaryRisk:
        """The method that obtains the risk of the ordinary (unshrunk) estimator."""
        return select_ordinary_risk(self.problem)

    @cached_property
    def variant_indices(self) -> IntArray:
        """The index of each row's sampling variant."""
        starts_variant = np.diff([self.theta_indices, self.is_centred, self.uses_importance_sampling]).any(
            axis=0
        )
        return np.concatenate([[0], np.cumsum(starts_variant)])

    @cached_property
    def variant_first_rows(self) -> IntArray:
        """The index of each sampling variant's first row."""
        return np.flatnonzero(np.diff(self.variant_indices, prepend=-1))

    @cached_property
    def uses_general_kernel(self) -> BoolArray:
        """A mask of the rows that require the general kernel."""
        return find_general_estimators(self.problem, self.reports_coordinates)[self.estimator_indices]

    @cached_property
    def drops_replicates(self) -> BoolArray:
        """A mask of the rows whose failed replicates are dropped."""
        return find_dropping_estimators(self.problem)[self.estimator_indices]

    @property
    def pairs_replicates(self) -> bool:
        """True if rows are compared with their baseline in each replicate, because some may be dropped."""
        return self.baseline_rows is not None and bool(self.drops_replicates.any())

    @cached_property
    def is_whole_vector(self) -> BoolArray:
        """A mask of the rows whose estimator is neither a φ estimator nor a rule."""
        by_estimator = np.array(
            [
                not isinstance(configured.estimator, ScalarEstimator)
                for configured in self.problem.configured_estimators
            ]
        )
        return by_estimator[self.estimator_indices]

    @cached_property
    def is_scored_without_coordinates(self) -> BoolArray:
        """A mask of the rows that are scored from sufficient statistics alone."""
        return find_sufficient_estimators(self.problem, self.reports_coordinates)[self.estimator_indices]

    @property
    def _has_batched_estimator(self) -> bool:
        return any(configured.estimator.tags.is_batched for configured in self.problem.configured_estimators)

    @property
    def runs_python_code(self) -> bool:
        """True if any user-defined function runs in the interpreter, batched or not."""
        return self.has_unbatched_python_function or self._has_batched_estimator

    @cached_property
    def layout(self) -> SeriesLayout:
        """The layout of `Sums.group_sums`."""
        return SeriesLayout(
            row_count=self.row_count,
            variant_count=self.variant_first_rows.size,
            ordinary_series_count=self.ordinary_risk.series_count,
            metric_sizes=tuple(metric.sum_count for metric in self.problem.metrics),
            has_incident_series=bool(self.problem.records_incidents[self.estimator_indices].any()),
            has_pairing_series=bool(self.drops_replicates.any()),
        )

    @property
    def series_count(self) -> int:
        return self.layout.series_count

    @cached_property
    def log2_group_size(self) -> int:
        """The base-2 logarithm of the number of replicates in a group."""
        memory_limit = MAX_SUMS_PER_ROW // (1 + self.layout.metric_series_per_row)
        max_group_count = min(GROUP_LIMIT_CEILING, max(GROUP_LIMIT_FLOOR, memory_limit))
        return ((self.replicate_count - 1) // max_group_count).bit_length()

    @property
    def group_count(self) -> int:
        return count_groups(self.replicate_count, self.log2_group_size)

    def compute_group_sizes(self) -> FloatArray:
        """Return the number of replicates in each group."""
        sizes = np.full(self.group_count, float(1 << self.log2_group_size))
        sizes[-1] = self.replicate_count - ((self.group_count - 1) << self.log2_group_size)
        return sizes

    def allocate_sums(self, group_count: int, kept_replicate_count: int = 0) -> Sums:
        """Return zero-filled sums, with `kept_replicate_count` replicates in `kept_values`."""
        coordinate_count = self.problem.k if self.reports_coordinates else 0
        return Sums(
            np.zeros((self.series_count, group_count)),
            np.zeros((self.row_count, coordinate_count)),
            np.zeros((self.row_count, self.problem.kept_value_count, kept_replicate_count)),
        )

    @cached_property
    def _slow_builtin_cost(self) -> float:
        """The nanoseconds per replicate that are due to slow built-in estimators."""
        coordinate_costs = np.array(
            [
                configured.estimator.tags.nanoseconds_per_coordinate
                for configured in self.problem.configured_estimators
            ]
        )
        return float(self.problem.k * coordinate_costs[self.estimator_indices].sum())

    @property
    def _shares_noise(self) -> bool:
        """True if every variant's data are a fixed θ plus the same normal noise."""
        return self.problem.model.has_additive_noise and self.problem.theta_specs[0].values is not None

    @cached_property
    def replicate_cost(self) -> float:
        """The approximate nanoseconds per replicate on one core. It is used only to size units of work."""
        problem = self.problem
        variant_count = self.variant_first_rows.size
        has_additive_noise = problem.model.has_additive_noise
        if self.draws_sufficient_statistics:
            variant_cost = (
                SUFFICIENT_ADDITIVE_VARIANT_COST if has_additive_noise else SUFFICIENT_COUNT_VARIANT_COST
            )
            return SUFFICIENT_DRAW_COST + variant_count * variant_cost + SUFFICIENT_ROW_COST * self.row_count

        general_row_count = np.count_nonzero(self.uses_general_kernel)
        rule_row_count = np.count_nonzero(~self.is_scored_without_coordinates) - general_row_count
        variant_cost = SHARED_NOISE_VARIANT_COST if self._shares_noise else SEPARATE_NOISE_VARIANT_COST
        rule_cost = RULE_COST_WITH_COORDINATE_RISKS if self.reports_coordinates else RULE_COST
        coordinate_cost = (
            COORDINATE_DRAW_COST
            + variant_count * variant_cost
            + rule_row_count * rule_cost
            + GENERAL_ROW_COST * general_row_count
        )
        call_cost = INTERPRETED_CALL_COST if self.has_unbatched_python_function else COMPILED_CALL_COST
        call_count = general_row_count + (1 if problem.data_function else 0)
        return float(
            problem.k * coordinate_cost + self._slow_builtin_cost + variant_count + call_cost * call_count
        )

    @cached_property
    def lane_count(self) -> int:
        """The number of lanes: enough to vectorise, but few enough to distribute and interrupt promptly."""
        if self.draws_sufficient_statistics:
            return SUFFICIENT_LANE_COUNT
        if not self.uses_general_kernel.any():
            time_limit = MAX_TUNED_TILE_NANOSECONDS / self.replicate_cost
            limit = min(MAX_TUNED_LANE_COUNT, time_limit, self.replicate_count / MIN_TUNED_TILE_COUNT)
            return max(MIN_TUNED_LANE_COUNT, floor_to_power_of_two(limit))

        target: float = GENERAL_LANE_COUNT
        if self.has_unbatched_python_function:
            target = max(MIN_INTERPRETED_LANE_COUNT, INTERPRETED_TILE_NANOSECONDS / self.replicate_cost)
            target = min(MAX_INTERPRETED_LANE_COUNT, target)
        max_elements = MAX_SHARED_NOISE_TILE_ELEMENTS if self._shares_noise else MAX_GENERAL_TILE_ELEMENTS
        memory_limit = max_elements / self.problem.replicate_size
        time_limit = CHUNK_NANOSECONDS / (1 + self._slow_builtin_cost)
        return floor_to_power_of_two(min(target, memory_limit, time_limit))

    @cached_property
    def chunk_size(self) -> int:
        """The number of replicates in a chunk. It depends only on the row set, and never on the workers."""
        if self.has_unbatched_python_function:  # An interpreted function may be arbitrarily slow.
            return max(self._data_block_size, 1 if self._can_join_chunks else self.lane_count)

        if self.on_gpu:
            factor = GPU_CHUNK_FACTOR
        elif self.uses_general_kernel.any():
            factor = 1  # A whole-vector estimator may be far slower than the cost model predicts.
        else:
            factor = TUNED_CHUNK_FACTOR
        target = CHUNK_NANOSECONDS * factor / self.replicate_cost
        if self.replicate_count < 2 * target and not self.on_gpu:  # A single chunk needs no merging.
            target = 2 * self.replicate_count
        return max(self.lane_count, floor_to_power_of_two(min(target, MAX_CHUNK_SIZE)))

    @cached_property
    def batch_size(self) -> int:
        """The number of replicates in a batch of the general kernel."""
        cache_limit = floor_to_power_of_two(BATCH_ELEMENT_COUNT / self.problem.replicate_size)
        return max(self.lane_count, self._data_block_size, cache_limit)

    @property
    def _data_block_size(self) -> int:
        """The number of replicates that one call of a user's data function generates, or 1 without one."""
        function = self.problem.data_function
        return (function and function.block_size) or 1

    @cached_property
    def _can_join_chunks(self) -> bool:
        """True if one kernel call may take several chunks, because the sums are bit-identical either way."""
        return bool(self.uses_general_kernel.any()) and not (
            self.reports_coordinates or self._has_batched_estimator
        )

    @cached_property
    def max_call_size(self) -> int:
        """The maximum number of replicates in one kernel call."""
        if not self._can_join_chunks:
            return self.chunk_size
        memory_limit = floor_to_power_of_two(MAX_SUMS_PER_CALL / self.series_count)
        return max(self.chunk_size, min(self.batch_size, memory_limit))
