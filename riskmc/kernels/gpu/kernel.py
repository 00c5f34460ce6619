"""Simulates a row set on a `Device`, as launches of `thread_functions`. Nothing here imports CUDA.

A *row* is one θ with one estimator, and the rows of a sampling *variant* share their data. The output has a
*series* of sums, one per *group* of replicates, for each control variate and each row's *excess* (its loss
minus that of the unshrunk estimator). The *sufficient path* draws only sufficient statistics; the *full path*
draws X. A *φ row* is scored from sufficient statistics, and a *rule row* coordinate by coordinate. *Bindings*
are compile-time constants, documented where `thread_functions` and `simd.bindings` declare them.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from functools import lru_cache
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from riskmc.arrays import FloatArray, IntArray
from riskmc.estimators.base import Estimator
from riskmc.estimators.forms.function import get_adapter
from riskmc.jit.linker import LinkedValue, Linker, define_function
from riskmc.kernels.gpu.thread_functions import (
    SHARED_DRAW_COUNT,
    VARIANT_FLOAT_FIELDS,
    VARIANT_INTEGER_FIELDS,
    DeviceArray,
    run_full_thread,
    run_reduction_thread,
    run_shared_draws_thread,
    run_sufficient_thread,
)
from riskmc.kernels.row_set import RowSet, Sums, count_groups, floor_to_power_of_two
from riskmc.kernels.simd.bindings import get_estimator_bindings, is_poisson
from riskmc.kernels.simd.excess import compute_phi_excess, compute_rule_excess
from riskmc.kernels.simd.inputs import build_kernel_inputs
from riskmc.kernels.simd.layout import KernelInputs, RecordArray
from riskmc.numerics import priors
from riskmc.numerics.count_tables import NO_TABLE

MAX_ROWS_PER_LAUNCH = 12
"""The maximum number of rows of one variant in a launch. Each row occupies a pair of registers."""
MAX_THREAD_COUNT = 2**20
MAX_PARTIAL_SUM_COUNT = 2**26
"""The limits on a launch's threads and output size. Past either, each thread simulates more replicates."""
MAX_REDUCTION_FAN_IN = 32
"""The maximum number of partial sums that one thread adds in one step of the reduction."""

PHI_ARGUMENTS = "coefficients, noise_parallel, importance_weight, k"
RULE_ARGUMENTS = "loss_weight, noise, x, statistics, unweighted_squares, sigma, unit_direction, k"
"""The arguments of `compute_phi_excess` and of `compute_rule_excess`, as source text, less `parameters`."""

_DEVICE_LOCK = threading.Lock()
"""The lock that restricts the device, and its compiler, to one host thread at a time."""


class Device(Hashable, Protocol):
    """A processor that compiles and runs thread functions."""

    def create_linker(self, bindings: Mapping[str, object]) -> Linker:
        """Return a linker that compiles functions for the device with these `bindings`."""

    def copy_to_device(self, array: NDArray[np.generic]) -> DeviceArray:
        """Return a copy of `array` in device memory."""

    def allocate_array(self, size: int) -> DeviceArray:
        """Return an uninitialised float64 array of shape (size,) in device memory."""

    def copy_to_host(self, array: DeviceArray) -> FloatArray:
        """Return a copy of `array` in host memory."""

    def launch_threads(self, thread_function: LinkedValue, thread_count: int, *arguments: object) -> None:
        """Call thread_function(thread_index, *arguments) for each index in range(thread_count)."""


class _RowSpec(NamedTuple):
    """The properties of a row that determine its compiled code."""

    estimator: Estimator
    is_rule: bool
    """True if the row is scored coordinate by coordinate, and False if from sufficient statistics."""


class _LaunchKey(NamedTuple):
    """The properties that all the variants of one launch have in common."""

    estimator_indices: tuple[int, ...]
    is_importance_sampled: bool
    needs_second_pass: bool
    """True if a row needs the sufficient statistics before it can score a coordinate."""


class _VariantRows(NamedTuple):
    """A variant's index, and the indices of at most MAX_ROWS_PER_LAUNCH of its rows."""

    variant_index: int
    row_indices: IntArray


class _Launch(NamedTuple):
    """A compiled thread function with the arguments that are the same for every range of replicates.

    Attributes:
        thread_function: `run_sufficient_thread` or `run_full_thread`, linked for the device.
        variant_integers, variant_floats, arrays: Its arguments: see `thread_functions`.
        series_indices: The row set's series for each series of the output, shape (launch_series_count,).
    """

    thread_function: LinkedValue
    variant_integers: DeviceArray
    variant_floats: DeviceArray
    arrays: tuple[DeviceArray, ...]
    series_indices: IntArray


def _generate_row_adder(
    device: Device, row_specs: tuple[_RowSpec, ...], bindings: Mapping[str, object], *, for_rules: bool
) -> Callable[..., object]:
    """Generate `add_rule_rows` if `for_rules`, and otherwise `add_phi_rows`.

    The function adds the excess of each row of that kind to a tuple of totals. Unlike an array, a tuple stays
    in registers.
    """
    compute_excess = compute_rule_excess if for_rules else compute_phi_excess
    arguments = RULE_ARGUMENTS if for_rules else PHI_ARGUMENTS
    excess_functions = {}
    terms = []
    for i, (estimator, is_rule) in enumerate(row_specs):
        if is_rule != for_rules:
            terms.append(f"totals[{i}]")
            continue
        terms.append(f"totals[{i}] + compute_excess{i}({arguments}, parameters[{i}])")
        row_bindings = {
            **bindings,
            **get_estimator_bindings(estimator),
            "estimate": get_adapter(estimator),
        }
        excess_functions[f"compute_excess{i}"] = device.create_linker(row_bindings).link(compute_excess)
    source = f"def add_rows(totals, parameters, {arguments}): return ({', '.join(terms)},)"
    return define_function(source, **excess_functions)


@lru_cache(maxsize=256)
def _link_thread_function(
    device: Device, is_sufficient_path: bool, row_specs: tuple[_RowSpec, ...], **bindings: object
) -> LinkedValue:
    """Link the thread function that simulates these rows."""
    row_bindings = {
        "add_phi_rows": _generate_row_adder(device, row_specs, bindings, for_rules=False),
        "add_rule_rows": _generate_row_adder(device, row_specs, bindings, for_rules=True),
        "ROW_COUNT": len(row_specs),
        "ZERO_EXCESS": (0.0,) * len(row_specs),
    }
    linker = device.create_linker({**bindings, **row_bindings})
    return linker.link(run_sufficient_thread if is_sufficient_path else run_full_thread)


def _get_row_set_bindings(row_set: RowSet, inputs: KernelInputs) -> dict[str, object]:
    """Return the bindings that all the launches of a row set share."""
    problem = row_set.problem
    prior = problem.theta_specs[0].per_replicate_prior
    return {
        "IS_POISSON": is_poisson(problem),
        "ABSOLUTE": inputs.is_absolute_loss,
        "NORMALIZED": inputs.is_normalized_loss,
        "NOISE_IS_LOSS": inputs.is_quadratic_loss,
        "COMMON_SIGMA": problem.sigma.is_constant,
        "ALL_TABLES": prior is None and NO_TABLE not in inputs.count_tables.offsets,
        "SHARES_TAIL": inputs.variants.size > row_set.variant_first_rows.size,
        "HAS_PRIOR": prior is not None,
        "FAMILY": priors.FAMILIES.index(prior.family) if prior else 0,  # It is unused without a prior.
    }


def _group_rows_by_launch(row_set: RowSet, inputs: KernelInputs) -> dict[_LaunchKey, list[_VariantRows]]:
    """Split each variant's rows into slices, and group the slices that can share compiled code."""
    launch_members = defaultdict(list)
    # Omit the extra variant for the tail (final coordinates that several θ share): each thread sums it.
    for variant_index, variant in enumerate(inputs.variants[: row_set.variant_first_rows.size]):
        for first_row in range(variant["first_row"], variant["end_row"], MAX_ROWS_PER_LAUNCH):
            row_indices = np.arange(first_row, min(first_row + MAX_ROWS_PER_LAUNCH, variant["end_row"]))
            key = _LaunchKey(
                estimator_indices=tuple(row_set.estimator_indices[row_indices]),
                is_importance_sampled=bool(variant["is_importance_sampled"]),
                needs_second_pass=bool(variant["needs_second_pass"]),
            )
            launch_members[key].append(_VariantRows(variant_index, row_indices))
    return launch_members


def _copy_fields_to_device(device: Device, variants: RecordArray, fields: tuple[str, ...]) -> DeviceArray:
    """Copy `fields` of `variants` to the device, as a table of shape (variant_count, field_count)."""
    return device.copy_to_device(np.column_stack([variants[field] for field in fields]))


def _prepare_launches(row_set: RowSet, inputs: KernelInputs, device: Device) -> list[_Launch]:
    """Link the thread functions of a row set, and copy their constant arguments to the device."""
    bindings = _get_row_set_bindings(row_set, inputs)
    shared_arrays = [  # An empty array is replaced by a placeholder of one element.
        device.copy_to_device(array if array.size else np.zeros(1, array.dtype))
        for array in (inputs.theta_values, *inputs.count_tables, inputs.coordinate_table)
    ]
    end_coordinates = inputs.variants["end_coordinate"]
    launches = []
    for key, members in _group_rows_by_launch(row_set, inputs).items():
        # `run_full_thread` requires this order, so that each variant extends the previous one's tail sums.
        members.sort(key=lambda member: -end_coordinates[member.variant_index])
        variants = inputs.variants[[member.variant_index for member in members]]
        estimators = [
            row_set.problem.configured_estimators[index].estimator for index in key.estimator_indices
        ]
        rule_mask = (~row_set.is_scored_without_coordinates[members[0].row_indices]).tolist()
        thread_function = _link_thread_function(
            device,
            row_set.draws_sufficient_statistics,
            tuple(map(_RowSpec, estimators, rule_mask, strict=True)),
            IS_IMPORTANCE_SAMPLED=key.is_importance_sampled,
            NEEDS_SECOND_PASS=key.needs_second_pass,
            **bindings,
        )
        parameters = device.copy_to_device(inputs.parameters[list(key.estimator_indices)])
        series_indices = [
            row_set.layout.get_subset_indices(member.row_indices, np.array([member.variant_index]))
            for member in members
        ]
        launch = _Launch(
            thread_function=thread_function,
            variant_integers=_copy_fields_to_device(device, variants, VARIANT_INTEGER_FIELDS),
            variant_floats=_copy_fields_to_device(device, variants, VARIANT_FLOAT_FIELDS),
            arrays=(*shared_arrays, parameters),
            series_indices=np.concatenate(series_indices),
        )
        launches.append(launch)
    return launches


class GpuKernel:
    """A `Kernel` for φ rows and rule rows on a device. Create it with `create_gpu_kernel`."""

    def __init__(self, row_set: RowSet, device: Device) -> None:
        self._row_set = row_set
        self._device = device
        self._inputs = build_kernel_inputs(row_set)
        self._launches = _prepare_launches(row_set, self._inputs, device)
        linker = device.create_linker(
            {
                "IS_POISSON": is_poisson(row_set.problem),
                "IS_IMPORTANCE_SAMPLED": bool(row_set.uses_importance_sampling.any()),
            }
        )
        self._reduction_function = linker.link(run_reduction_thread)
        self._shared_draws_function = linker.link(run_shared_draws_thread)
        self._buffers: dict[str, DeviceArray] = {}

    def _get_buffer(self, name: str, size: int) -> DeviceArray:
        """Return device memory of shape (size,). Calls with the same `name` reuse it."""
        if name not in self._buffers or self._buffers[name].size < size:
            self._buffers[name] = self._device.allocate_array(size)
        return self._buffers[name][:size]

    def _generate_shared_draws(self, first_replicate: int, replicate_count: int) -> DeviceArray:
        """Return the draws of the sufficient path, shape (replicate_count, SHARED_DRAW_COUNT)."""
        buffer = self._get_buffer("shared draws", SHARED_DRAW_COUNT * replicate_count)
        shared_draws = buffer.reshape(replicate_count, SHARED_DRAW_COUNT)
        self._device.launch_threads(
            self._shared_draws_function,
            replicate_count,
            shared_draws,
            self._inputs.k,
            self._row_set.seed,
            first_replicate,
        )
        return shared_draws

    def _reduce_partial_sums(
        self, partial_sums: DeviceArray, sums_per_group: int, output_size: int
    ) -> DeviceArray:
        """Add each `sums_per_group` consecutive values by a tree reduction, to the shape (output_size,)."""
        while sums_per_group > 1:
            fan_in = min(sums_per_group, MAX_REDUCTION_FAN_IN)
            sums_per_group //= fan_in
            thread_count = output_size * sums_per_group
            reduced_sums = self._get_buffer(f"reduction to {sums_per_group} per group", thread_count)
            self._device.launch_threads(
                self._reduction_function, thread_count, partial_sums, reduced_sums, fan_in
            )
            partial_sums = reduced_sums
        return partial_sums

    def _run_launch(
        self,
        launch: _Launch,
        path_argument: DeviceArray | float,
        first_replicate: int,
        replicate_count: int,
        log2_group_size: int,
    ) -> FloatArray:
        """Return one launch's sums, shape (launch_series_count, group_count)."""
        row_set = self._row_set
        series_count = launch.series_indices.size
        group_size = min(1 << log2_group_size, row_set.chunk_size)
        group_count = -(-replicate_count // group_size)
        # A segment is the consecutive replicates that one thread sums. The sufficient path has a thread for
        # each segment and variant. On the full path, one thread loops over the variants.
        threads_per_segment = launch.variant_integers.shape[0] if row_set.draws_sufficient_statistics else 1
        max_segment_count = min(MAX_THREAD_COUNT / threads_per_segment, MAX_PARTIAL_SUM_COUNT / series_count)
        # The factor 2 makes the floor round up, so that the segments stay within the limit.
        segment_size = min(group_size, floor_to_power_of_two(2 * replicate_count / max_segment_count))
        segments_per_group = group_size // segment_size
        segment_count = group_count * segments_per_group

        partial_sums = self._get_buffer("partial sums", series_count * segment_count)
        self._device.launch_threads(
            launch.thread_function,
            threads_per_segment * segment_count,
            partial_sums.reshape(series_count, segment_count),
            launch.variant_integers,
            launch.variant_floats,
            launch.arrays,
            self._inputs.k,
            path_argument,
            (row_set.seed, first_replicate, replicate_count, segment_size),
        )
        sums = self._reduce_partial_sums(partial_sums, segments_per_group, series_count * group_count)
        return self._device.copy_to_host(sums).reshape(series_count, group_count)

    def run(self, start: int, replicate_count: int, log2_group_size: int) -> Sums:
        """Simulate `replicate_count` replicates, as `Kernel.run` specifies."""
        row_set = self._row_set
        first_replicate = row_set.first_replicate + start
        group_count = count_groups(replicate_count, log2_group_size)
        sums = np.empty((row_set.series_count, group_count))
        with _DEVICE_LOCK:
            # The thread functions of the two paths differ in this one argument.
            if row_set.draws_sufficient_statistics:
                path_argument = self._generate_shared_draws(first_replicate, replicate_count)
            else:
                path_argument = self._inputs.direction_norm
            for launch in self._launches:
                sums[launch.series_indices] = self._run_launch(
                    launch, path_argument, first_replicate, replicate_count, log2_group_size
                )
        return Sums(sums, coordinate_sums=np.empty((row_set.row_count, 0)))


def create_gpu_kernel(row_set: RowSet, device: Device) -> GpuKernel:
    """Build the kernel for `row_set` on `device`, holding the device lock."""
    with _DEVICE_LOCK:
        return GpuKernel(row_set, device)
