"""The SIMD kernel of a row set: it compiles the code, allocates the memory and runs chunks of replicates.

A *row* is one θ with one estimator, a *row set* shares its random draws, and the rows of a sampling *variant*
also share x. A row's *excess* is its loss minus that of the unshrunk estimate. A *tile* is the replicates
that are processed together, one per *lane*. The *sufficient path* draws only sufficient statistics. The
*full path* draws every coordinate, in blocks of BLOCK_SIZE and in one or two passes.
"""

import threading
from collections.abc import Callable
from functools import cache

import numpy as np

from riskmc.arrays import FloatArray
from riskmc.jit.linker import compile_function
from riskmc.jit.options import NO_ALLOCATION_OPTIONS
from riskmc.kernels.row_set import RowSet, Sums
from riskmc.kernels.simd.bindings import is_poisson
from riskmc.kernels.simd.full_path import simulate_full_chunk
from riskmc.kernels.simd.inputs import build_kernel_inputs
from riskmc.kernels.simd.layout import (
    PHI_ARGUMENT,
    STATE_SIZE,
    UNROLL_FACTOR,
    BlockBuffers,
    KernelInputs,
    Workspace,
)
from riskmc.kernels.simd.sufficient_path import simulate_sufficient_chunk
from riskmc.kernels.simd.tile_functions import compile_tile_function
from riskmc.models.base import CONTROL_COUNT
from riskmc.numerics.priors import compile_prior_sampler
from riskmc.numerics.tile_sampling import BLOCK_SIZE, allocate_rng_workspace
from riskmc.numerics.vectors import CACHE_LINE_BYTES, allocate_aligned

MAX_STORED_DRAWS = 256
"""The maximum k for which a second pass reuses the draws of the first instead of generating them again."""

type ChunkFunction = Callable[[KernelInputs, Workspace, int, int, int, int, FloatArray, FloatArray], None]


@cache
def compile_chunk_function(is_sufficient_path: bool, is_poisson_model: bool) -> ChunkFunction:
    """Return `simulate_sufficient_chunk` or `simulate_full_chunk`, which compiles on its first call."""
    function = simulate_sufficient_chunk if is_sufficient_path else simulate_full_chunk
    chunk_function: ChunkFunction = compile_function(
        function, NO_ALLOCATION_OPTIONS, IS_POISSON=is_poisson_model
    )
    return chunk_function


def _allocate_workspace(row_set: RowSet, inputs: KernelInputs) -> Workspace:
    """Allocate the working memory of one thread, aligned to cache lines."""
    tile_width = row_set.lane_count
    is_full_path = not row_set.draws_sufficient_statistics
    draw_count = BLOCK_SIZE
    if is_full_path and inputs.variants["needs_second_pass"].any() and inputs.k <= MAX_STORED_DRAWS:
        draw_count = max(BLOCK_SIZE, inputs.k + UNROLL_FACTOR - 1)  # Unrolled loops write past coordinate k.
    # Rows that are a multiple of 4 KB apart compete for the same sets of the L1 cache.
    row_width = tile_width if is_full_path else tile_width + CACHE_LINE_BYTES // np.float64().itemsize
    block_size = BLOCK_SIZE if is_full_path else 0
    state_count = inputs.variants.size if is_full_path else 1
    excess_count = inputs.rows.size if is_full_path else 0
    proposal_draws, noise_parallel, noise_squares, mean_squares, lane_buffer = allocate_aligned(
        (5, tile_width)
    )
    return Workspace(
        rng_workspace=allocate_rng_workspace(tile_width),
        draws=allocate_aligned((draw_count, row_width)),
        block=BlockBuffers(*allocate_aligned((len(BlockBuffers._fields), block_size, tile_width))),
        state=allocate_aligned((state_count, STATE_SIZE, row_width)),
        excess=allocate_aligned((excess_count, tile_width)),
        proposal_draws=proposal_draws,
        zero_offsets=np.zeros(BLOCK_SIZE),
        noise_parallel=noise_parallel,
        noise_squares=noise_squares,
        mean_squares=mean_squares,
        lane_buffer=lane_buffer,
    )


class SimdKernel:
    """A thread-safe CPU `Kernel` for estimators (1 − φ(s)/s)X and rules, which estimate by coordinate.

    s is the squared norm of X/σ about its centre, or the total count.
    """

    def __init__(self, row_set: RowSet) -> None:
        problem = row_set.problem
        is_poisson_model = is_poisson(problem)
        is_absolute_loss = problem.loss.is_absolute
        _, first_rows, function_indices = np.unique(
            row_set.estimator_indices, return_index=True, return_inverse=True
        )
        estimators = [
            problem.configured_estimators[index].estimator
            for index in row_set.estimator_indices[first_rows].tolist()
        ]
        rule_mask = (~row_set.is_scored_without_coordinates[first_rows]).tolist()
        # An address is valid only while its function object is referenced.
        self._tile_functions = [
            compile_tile_function(estimator, is_rule, is_poisson_model, is_absolute_loss)
            for estimator, is_rule in zip(estimators, rule_mask, strict=True)
        ]
        function_addresses = np.array([function.address for function in self._tile_functions])[
            function_indices
        ]
        prior = problem.theta_specs[0].per_replicate_prior
        prior_address = compile_prior_sampler(prior.family).address if prior else 0

        self._row_set = row_set
        self._inputs = build_kernel_inputs(row_set, function_addresses, prior_address)
        self._simulate_chunk = compile_chunk_function(row_set.draws_sufficient_statistics, is_poisson_model)
        self._thread_local = threading.local()

    def _get_workspace(self) -> Workspace:
        """Return the calling thread's workspace, which is allocated on first use."""
        if not hasattr(self._thread_local, "workspace"):
            self._thread_local.workspace = _allocate_workspace(self._row_set, self._inputs)
        workspace: Workspace = self._thread_local.workspace
        return workspace

    def run(self, start: int, replicate_count: int, log2_group_size: int) -> Sums:
        """Simulate replicates from index `start`, and sum them in groups of 2**`log2_group_size`."""
        row_set = self._row_set
        inputs = self._inputs
        # A series is the group sums of one row's excess, or of one control variate of one variant.
        series_count = inputs.rows.size + CONTROL_COUNT * inputs.variants.size
        group_count = ((replicate_count - 1) >> log2_group_size) + 1
        sums = np.zeros((series_count, group_count))
        coordinate_losses = np.zeros((inputs.rows.size, inputs.k if row_set.reports_coordinates else 0))
        self._simulate_chunk(
            inputs,
            self._get_workspace(),
            row_set.seed,
            row_set.first_replicate + start,
            replicate_count,
            log2_group_size,
            sums,
            coordinate_losses,
        )
        row_count = row_set.theta_indices.size
        # Drop the series of the auxiliary last variant, which sums trailing coordinates common to several θ.
        if inputs.variants.size > row_set.variant_first_rows.size:
            sums = np.concatenate([sums[:row_count], sums[inputs.rows.size : -CONTROL_COUNT]])
        return Sums(sums, coordinate_losses[:row_count])

    def compute_phi_argument(self, replicate: int) -> float:
        """Compute s, for the estimate (1 − φ(s)/s)X, in one replicate. The row set must have one variant."""
        self.run(replicate, 1, 0)
        return float(self._get_workspace().state[0, PHI_ARGUMENT, 0])
