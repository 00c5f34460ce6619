"""Conversion of a row set to `KernelInputs`, the arrays that the SIMD and GPU kernels read.

A *variant* is one θ with a method of sampling, and each of its estimators is a *row*. A *rule* is a row
whose loss is summed over the coordinates, rather than computed from sufficient statistics. The *direction* is
the vector min(σ)/σ. `VariantRecord` and `KernelInputs` document the fields that are set here.
"""

import math
from collections import Counter

import numpy as np

from riskmc.arrays import BoolArray, FloatArray, IntArray
from riskmc.config.study import Problem
from riskmc.estimators.base import stack_parameters
from riskmc.kernels.row_set import RowSet
from riskmc.kernels.simd.bindings import is_poisson
from riskmc.kernels.simd.layout import (
    COORDINATE_COLUMN_COUNT,
    DIRECTION,
    LOSS_WEIGHT,
    ROW_DTYPE,
    SIGMA,
    UNIT_DIRECTION,
    UNROLL_FACTOR,
    VARIANT_DTYPE,
    KernelInputs,
    RecordArray,
)
from riskmc.models.normal import compute_pole_log_constant
from riskmc.models.theta import ThetaSpec
from riskmc.numerics.count_tables import MAX_TABLE_ENTRIES, NO_TABLES, build_count_tables
from riskmc.numerics.priors import MEAN_SQUARE_FAMILY, compile_prior_sampler, compute_mean_square_parameters
from riskmc.numerics.tile_sampling import BLOCK_SIZE

MAX_TOTAL_TABLE_SIZE = 2**14
"""The maximum number of entries in the table for a total count. A larger total is drawn without a table."""
THETA_PADDING = BLOCK_SIZE - 1
"""The number of copies of each variant's last θ value, so that reading a block needs no bounds check."""


def _build_coordinate_table(problem: Problem) -> tuple[FloatArray, float]:
    """Return `KernelInputs.coordinate_table` and `KernelInputs.direction_norm`."""
    is_sigma_constant = problem.sigma.is_constant
    sigma = np.full(BLOCK_SIZE, problem.sigma.min) if is_sigma_constant else problem.sigma.to_array()
    direction = problem.sigma.min / sigma
    direction_norm = math.sqrt(problem.k if is_sigma_constant else np.square(direction).sum())
    table = np.empty((sigma.size, COORDINATE_COLUMN_COUNT))
    # A loss is computed in units of its coordinate's σ. The weight converts it to units of the minimum σ.
    table[:, LOSS_WEIGHT] = direction**-problem.loss.sigma_power
    table[:, SIGMA] = sigma
    table[:, DIRECTION] = direction
    table[:, UNIT_DIRECTION] = direction / direction_norm
    return table, direction_norm


def _find_second_pass_variants(row_set: RowSet) -> BoolArray:
    """Return a mask of the variants whose coordinates' losses need the sufficient statistics of all x."""
    problem = row_set.problem
    is_separable = np.array(
        [configured.estimator.is_separable for configured in problem.configured_estimators]
    )
    is_rule = ~row_set.is_scored_without_coordinates
    needs_second_pass = (is_rule & ~is_separable[row_set.estimator_indices]) | row_set.reports_coordinates
    if not is_poisson(problem):  # `move_statistics_to_pole` needs the complete statistics.
        needs_second_pass |= row_set.uses_importance_sampling & is_rule
    return np.logical_or.reduceat(needs_second_pass, row_set.variant_first_rows)


def _get_theta_values(row_set: RowSet, theta_spec: ThetaSpec) -> FloatArray:
    """Return one variant's part of `KernelInputs.theta_values` on the full path, without padding."""
    theta = theta_spec.values
    sigma = row_set.problem.sigma
    if theta is None:
        assert theta_spec.prior is not None
        return np.array(theta_spec.prior.parameter_values)
    if not sigma.is_constant:
        return theta.to_array() / sigma.to_array()
    # θ is `head_count` values followed by copies of `rest`, which is stored once.
    values: FloatArray = (
        theta.to_array() if theta.head_count == theta.k else np.append(theta.get_head(), theta.rest)
    )
    return values / sigma.min


def _build_padded_values(row_set: RowSet, theta_specs: list[ThetaSpec]) -> list[FloatArray]:
    """Return each variant's part of `KernelInputs.theta_values`."""
    if row_set.draws_sufficient_statistics:
        totals = np.array([theta.total for spec in theta_specs if (theta := spec.values)])
        return list(np.repeat(totals[:, None], 1 + THETA_PADDING, axis=1))
    theta_values = (_get_theta_values(row_set, theta_spec) for theta_spec in theta_specs)
    return [np.concatenate([values, [values[-1]] * THETA_PADDING]) for values in theta_values]


def _set_theta_fields(
    variants: RecordArray, problem: Problem, theta_specs: list[ThetaSpec], direction_norm: float
) -> None:
    """Set the fields `theta_*` and `shift` of each variant. Either every θ is fixed, or none is."""
    thetas = [theta for spec in theta_specs if (theta := spec.values)]
    if not thetas:
        variants["shift"] = np.array([spec.mean for spec in theta_specs]) / problem.sigma.min
    elif is_poisson(problem):
        variants["theta_parallel"] = [theta.total for theta in thetas]
        variants["theta_concentration"] = [theta.sum_of_squared_shares for theta in thetas]
    else:
        variants["theta_parallel"], variants["theta_orthogonal"] = problem.compute_component_norms(thetas)
        variants["shift"] = variants["theta_parallel"] / direction_norm


def _build_variants(row_set: RowSet, padded_lengths: IntArray) -> RecordArray:
    """Return the variants' records, apart from the fields that `_set_theta_fields` sets."""
    k = row_set.problem.k
    first_rows = row_set.variant_first_rows
    variants = np.zeros(first_rows.size, VARIANT_DTYPE)
    variants["first_row"] = first_rows
    variants["end_row"] = [*first_rows[1:], row_set.theta_indices.size]
    variants["first_value"] = np.cumsum(padded_lengths) - padded_lengths
    variants["last_value_offset"] = padded_lengths - THETA_PADDING - 1
    variants["end_coordinate"] = k
    variants["is_centred"] = row_set.is_centred[first_rows]
    variants["is_importance_sampled"] = row_set.uses_importance_sampling[first_rows]
    variants["needs_second_pass"] = _find_second_pass_variants(row_set)
    variants["has_coordinatewise_loss"] = np.logical_or.reduceat(
        ~row_set.is_scored_without_coordinates, first_rows
    )
    variants["dimension"] = k - variants["is_centred"]
    variants["pole_constant"] = np.where(
        variants["is_centred"], compute_pole_log_constant(k - 1), compute_pole_log_constant(k)
    )
    return variants


def _add_tail_variant(
    row_set: RowSet, variants: RecordArray, rows: RecordArray, last_values: FloatArray
) -> tuple[RecordArray, RecordArray]:
    """Return the variants and rows, with a tail variant if several θ end in a run of the same value.

    That run is their *tail*. The extra variant sums its coordinates once for all of them.
    """
    k = row_set.problem.k
    # Each tail starts at a positive multiple of UNROLL_FACTOR.
    rounded_offsets = -(-variants["last_value_offset"] // UNROLL_FACTOR) * UNROLL_FACTOR
    tail_starts = np.maximum(UNROLL_FACTOR, rounded_offsets)
    # Importance sampling may add 1 to an observed count in the tail, which then cannot be shared.
    increments_counts = variants["is_importance_sampled"] & is_poisson(row_set.problem)
    has_tail = (tail_starts < k) & (variants["last_value_offset"] < k - 1) & ~increments_counts
    if not has_tail.any():
        return variants, rows
    [(tail_value, sharing_count)] = Counter(last_values[has_tail].tolist()).most_common(1)
    if sharing_count < 2:
        return variants, rows

    shares_tail = has_tail & (last_values == tail_value)
    variants["end_coordinate"][shares_tail] = tail_starts[shares_tail]
    variants["shift"][shares_tail] = tail_value  # Sums of x − shift add only if the shifts agree.

    # The tail variant has one row for each distinct rule that is scored in the first pass.
    shares_excess = shares_tail & ~variants["needs_second_pass"]
    sharing_rows = np.flatnonzero(
        shares_excess[row_set.variant_indices] & ~row_set.is_scored_without_coordinates
    )
    _, first_occurrences, tail_row_offsets = np.unique(
        rows["estimator_index"][sharing_rows], return_index=True, return_inverse=True
    )
    rows["tail_row"][sharing_rows] = rows.size + tail_row_offsets
    tail_rows = rows[sharing_rows[first_occurrences]]

    tail_variant = variants[shares_tail][:1].copy()
    tail_variant["first_row"] = rows.size
    tail_variant["end_row"] = rows.size + tail_rows.size
    tail_variant["first_value"] += tail_variant["last_value_offset"]
    tail_variant["last_value_offset"] = 0
    tail_variant["first_coordinate"] = tail_starts[shares_tail].min()
    tail_variant["end_coordinate"] = k
    tail_variant["is_importance_sampled"] = False
    tail_variant["needs_second_pass"] = False
    tail_variant["has_coordinatewise_loss"] = variants["has_coordinatewise_loss"][shares_tail].any()
    return np.concatenate([variants, tail_variant]), np.concatenate([rows, tail_rows])


def build_kernel_inputs(
    row_set: RowSet, function_addresses: IntArray | int = 0, prior_address: int = 0
) -> KernelInputs:
    """Build the arrays that a kernel reads. The GPU calls nothing by address, so it omits the addresses.

    Args:
        row_set: The rows to simulate.
        function_addresses: The address of each row's `compile_tile_function`, shape (row_count,).
        prior_address: The address of the prior's compiled sampler, or 0 if θ is fixed.
    """
    problem = row_set.problem
    theta_indices = row_set.theta_indices[row_set.variant_first_rows]
    theta_specs = [problem.theta_specs[theta_index] for theta_index in theta_indices.tolist()]
    is_theta_fixed = theta_specs[0].values is not None
    padded_values = _build_padded_values(row_set, theta_specs)
    coordinate_table, direction_norm = _build_coordinate_table(problem)

    rows = np.zeros(row_set.theta_indices.size, ROW_DTYPE)
    rows["function_address"] = function_addresses
    rows["is_rule"] = ~row_set.is_scored_without_coordinates
    rows["estimator_index"] = row_set.estimator_indices
    is_constant = [configured.estimator.tags.has_constant_phi for configured in problem.configured_estimators]
    rows["has_constant_phi"] = np.array(is_constant)[row_set.estimator_indices]

    variants = _build_variants(row_set, np.array([values.size for values in padded_values]))
    _set_theta_fields(variants, problem, theta_specs, direction_norm)

    block_edges = np.empty(0, np.int64)
    if not row_set.draws_sufficient_statistics:
        if is_theta_fixed:
            last_values = np.array([values[-1] for values in padded_values])
            variants, rows = _add_tail_variant(row_set, variants, rows, last_values)
        block_edges = np.union1d(np.arange(0, problem.k, BLOCK_SIZE), variants["end_coordinate"])

    tables = NO_TABLES
    if is_poisson(problem) and is_theta_fixed:
        tables = build_count_tables(
            padded_values, MAX_TOTAL_TABLE_SIZE if row_set.draws_sufficient_statistics else MAX_TABLE_ENTRIES
        )

    df = problem.model.df
    return KernelInputs(
        k=problem.k,
        variants=variants,
        rows=rows,
        parameters=stack_parameters(problem.configured_estimators),
        theta_values=np.concatenate(padded_values),
        count_tables=tables,
        coordinate_table=coordinate_table,
        coordinate_stride=0 if problem.sigma.is_constant else 1,
        block_edges=block_edges,
        direction_norm=direction_norm,
        prior_address=prior_address,
        mean_square_address=compile_prior_sampler(MEAN_SQUARE_FAMILY).address if df else 0,
        mean_square_parameters=compute_mean_square_parameters(df or math.inf),
        is_normalized_loss=problem.loss.is_normalized,
        is_absolute_loss=problem.loss.is_absolute,
        is_quadratic_loss=problem.is_quadratic,
    )
