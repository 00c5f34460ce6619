"""The random variates of consecutive replicates, as arrays with one row for each replicate.

The variates are identical to those that the SIMD and GPU kernels draw for the same seed and replicates. They
are generated in a *tile*: an array with a row for each coordinate and a column, or *lane*, per replicate.
A tile holds one *block* of at most BLOCK_SIZE consecutive coordinates.
"""

import math
import threading
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from riskmc.arrays import FloatArray
from riskmc.jit.entry_points import entry_point
from riskmc.jit.numba_internals.interleaving import interleave_loops
from riskmc.numerics.binomial import allocate_queue, fill_binomial
from riskmc.numerics.count_tables import NO_TABLE, NO_TABLES, CountTables
from riskmc.numerics.philox import PURPOSE_NOISE, generate_bits
from riskmc.numerics.priors import (
    MEAN_SQUARE_FAMILY,
    call_prior_tile,
    compile_prior_sampler,
    compute_mean_square_parameters,
)
from riskmc.numerics.tile_sampling import (
    BLOCK_SIZE,
    RngWorkspace,
    allocate_rng_workspace,
    draw_counts,
    draw_normals,
    draw_uniforms,
    transform_bits_to_normals,
)
from riskmc.numerics.vectors import allocate_aligned, broadcast_row_index

TILE_WIDTH = 128
"""The number of replicates that are drawn at a time."""
NORMALS_PER_POSITION = 4
"""The number of normal variates that one Philox counter gives."""
MIN_LONG_K = 512
"""The smallest k at which it is faster to vectorise normal variates along the coordinates."""
LANE_MULTIPLE = 16
"""The multiple to which the lanes are then padded, so that they fill whole vectors of float32."""


def _store_transposed(
    out: FloatArray, tile: FloatArray, lane_count: int, start: int, block_size: int
) -> None:
    """Copy `tile[:block_size, :lane_count]`, transposed, to the columns of `out` from `start` onwards."""
    if block_size == BLOCK_SIZE:  # The compiler unrolls a loop of constant length.
        for lane in range(lane_count):
            destination = out[lane, start:]
            for row in range(BLOCK_SIZE):
                destination[row] = tile[row, lane]
        return
    for row in range(block_size):
        for lane in range(lane_count):
            out[lane, np.uint64(start + row)] = tile[row, lane]


@entry_point
def _fill_normals(
    out: FloatArray,
    tile: FloatArray,
    workspace: RngWorkspace,
    seed: int,
    first_replicate: int,
    means: FloatArray,
    sds: FloatArray,
) -> None:
    """Fill `out` with normal variates, given `means` and `sds` of shape (k,)."""
    replicate_count, k = out.shape
    for first_row in range(0, replicate_count, TILE_WIDTH):
        lane_count = min(TILE_WIDTH, replicate_count - first_row)
        replicate = first_replicate + first_row
        for start in range(0, k, BLOCK_SIZE):
            block_size = min(BLOCK_SIZE, k - start)
            draw_normals(tile, workspace, seed, replicate, lane_count, start, start + block_size)
            for row in range(block_size):
                mean = means[start + row]
                sd = sds[start + row]
                for lane in range(lane_count):
                    tile[row, lane] = mean + sd * tile[row, lane]
            _store_transposed(out[first_row:], tile, lane_count, start, block_size)


@interleave_loops
def _draw_noise_bits(
    bits: NDArray[np.uint64], seed: int, replicate: int, first_position: int, lane_count: int
) -> None:
    """Generate the bits of one replicate's noise at `lane_count` consecutive positions."""
    for lane in range(lane_count):
        bits[0, lane], bits[1, lane] = generate_bits(seed, replicate, first_position + lane, PURPOSE_NOISE)


@entry_point
def _fill_long_normals(
    out: FloatArray,
    normals: FloatArray,
    tile: FloatArray,
    workspace: RngWorkspace,
    seed: int,
    first_replicate: int,
    means: FloatArray,
    sds: FloatArray,
) -> None:
    """Compute `_fill_normals` with a position in each lane, which writes each replicate contiguously.

    `normals`, of shape (NORMALS_PER_POSITION·TILE_WIDTH,), holds a tile's variates in coordinate order.
    """
    replicate_count, k = out.shape
    for row in range(replicate_count):
        for start in range(0, k, normals.size):
            size = min(normals.size, k - start)
            lane_count = LANE_MULTIPLE * math.ceil(size / (LANE_MULTIPLE * NORMALS_PER_POSITION))
            position = start // NORMALS_PER_POSITION
            _draw_noise_bits(workspace.bits, seed, first_replicate + row, position, lane_count)
            for word in range(2):
                transform_bits_to_normals(workspace, word, tile[2 * word], tile[2 * word + 1], lane_count)
            for lane in range(lane_count):
                for i in range(NORMALS_PER_POSITION):
                    normals[np.uint64(NORMALS_PER_POSITION * lane + i)] = tile[i, lane]
            for i in range(size):
                coordinate = np.uint64(start + i)
                out[row, coordinate] = means[coordinate] + sds[coordinate] * normals[i]


@entry_point
def _shift_and_scale(normals: FloatArray, means: FloatArray, sds: FloatArray, out: FloatArray) -> None:
    """Write means + sds·normals to `out`, broadcasting `means` or `sds` if it has one row."""
    for row in range(len(out)):
        row_means = means[broadcast_row_index(means, row)]
        row_sds = sds[broadcast_row_index(sds, row)]
        for i in range(out.shape[1]):
            out[row, i] = row_means[i] + row_sds[i] * normals[row, i]


@entry_point
def _fill_uniforms(
    out: FloatArray, tile: FloatArray, workspace: RngWorkspace, seed: int, first_replicate: int
) -> None:
    """Fill `out` with uniform variates."""
    replicate_count, k = out.shape
    for first_row in range(0, replicate_count, TILE_WIDTH):
        lane_count = min(TILE_WIDTH, replicate_count - first_row)
        replicate = first_replicate + first_row
        for start in range(0, k, BLOCK_SIZE):
            block_size = min(BLOCK_SIZE, k - start)
            draw_uniforms(tile, workspace.bits, seed, replicate, lane_count, start, start + block_size)
            _store_transposed(out[first_row:], tile, lane_count, start, block_size)


@entry_point
def _fill_prior(
    out: FloatArray,
    tile: FloatArray,
    sampler_address: int,
    parameters: FloatArray,
    seed: int,
    first_replicate: int,
) -> None:
    """Fill `out` with draws from the compiled `draw_prior_tile` at `sampler_address`."""
    replicate_count, k = out.shape
    for first_row in range(0, replicate_count, TILE_WIDTH):
        lane_count = min(TILE_WIDTH, replicate_count - first_row)
        replicate = first_replicate + first_row
        for start in range(0, k, BLOCK_SIZE):
            block_size = min(BLOCK_SIZE, k - start)
            for row in range(block_size):
                arguments = (parameters, tile[row], parameters.size, seed, replicate, lane_count, start + row)
                call_prior_tile(sampler_address, arguments)
            _store_transposed(out[first_row:], tile, lane_count, start, block_size)


@entry_point
def _fill_counts(
    out: FloatArray,
    tiles: FloatArray,
    workspace: RngWorkspace,
    means: FloatArray,
    tables: CountTables,
    seed: int,
    first_replicate: int,
) -> None:
    """Fill `out` with counts: from a coordinate's CDF in `tables` if any, or else Poisson with `means`."""
    replicate_count, k = out.shape
    counts = tiles[0]
    uniforms = tiles[1]
    lane_means = tiles[2, 0]
    for first_row in range(0, replicate_count, TILE_WIDTH):
        lane_count = min(TILE_WIDTH, replicate_count - first_row)
        replicate = first_replicate + first_row
        for start in range(0, k, BLOCK_SIZE):
            block_size = min(BLOCK_SIZE, k - start)
            draw_uniforms(uniforms, workspace.bits, seed, replicate, lane_count, start, start + block_size)
            for row in range(block_size):
                coordinate = start + row
                table_offset = tables.offsets[coordinate] if tables.offsets.size else NO_TABLE
                if table_offset == NO_TABLE:
                    for lane in range(lane_count):
                        lane_means[lane] = means[broadcast_row_index(means, first_row + lane)][coordinate]
                draw_counts(
                    counts[row],
                    lane_means,
                    uniforms[row],
                    tables,
                    table_offset,
                    workspace,
                    seed,
                    replicate,
                    lane_count,
                    coordinate,
                )
            _store_transposed(out[first_row:], counts, lane_count, start, block_size)


class _ThreadMemory(threading.local):
    """Working memory, allocated separately for each thread that uses it."""

    def __init__(self) -> None:
        self.tiles = allocate_aligned((3, BLOCK_SIZE, TILE_WIDTH))
        self.workspace = allocate_rng_workspace(TILE_WIDTH)


_memory = _ThreadMemory()


@dataclass
class RandomStream:
    """The source of random variates for `replicate_count` consecutive replicates of k coordinates.

    Each array has shape (replicate_count, k), unless its method says otherwise. Callers must not write to
    `normals` or `uniforms`, which are cached.
    """

    seed: int
    first_replicate: int
    """The index of the first replicate."""
    replicate_count: int
    k: int
    is_shared: bool = False
    """True if the data for several θ reuse these variates, so that caching `normals` saves time."""

    def _allocate_output(self) -> FloatArray:
        return np.empty((self.replicate_count, self.k))

    def _draw_normal_uncached(self, means: FloatArray, sds: FloatArray) -> FloatArray:
        """Return new normal variates, given `means` and `sds` of shape (k,)."""
        out = self._allocate_output()
        arguments = (_memory.tiles[0], _memory.workspace, self.seed, self.first_replicate, means, sds)
        if self.k < MIN_LONG_K:
            _fill_normals(out, *arguments)
        else:
            _fill_long_normals(out, np.empty(NORMALS_PER_POSITION * TILE_WIDTH), *arguments)
        return out

    @cached_property
    def normals(self) -> FloatArray:
        """Independent N(0, 1) variates."""
        return self._draw_normal_uncached(np.zeros(self.k), np.ones(self.k))

    @cached_property
    def uniforms(self) -> FloatArray:
        """Uniform variates in (0, 1), independent of `normals`."""
        out = self._allocate_output()
        _fill_uniforms(out, _memory.tiles[0], _memory.workspace, self.seed, self.first_replicate)
        return out

    def draw_normal(self, means: FloatArray, sds: FloatArray) -> FloatArray:
        """Return a new array of means + sds·`normals`. Either argument may have shape (1, k)."""
        if len(means) == len(sds) == 1 and not self.is_shared:  # This saves an array and a pass over it.
            return self._draw_normal_uncached(means[0], sds[0])
        normals = self.normals
        out = self._allocate_output()
        _shift_and_scale(normals, means, sds, out)
        return out

    def draw_counts(self, means: FloatArray, tables: CountTables = NO_TABLES) -> FloatArray:
        """Return Poisson variates, which are derived from `uniforms` and so are not independent of them.

        Args:
            means: The means, of shape (replicate_count, k) or (1, k).
            tables: CDF lookup tables, for means of shape (1, k). Binomial CDFs give binomial variates.
        """
        out = self._allocate_output()
        _fill_counts(out, _memory.tiles, _memory.workspace, means, tables, self.seed, self.first_replicate)
        return out

    def draw_binomial(self, probabilities: FloatArray, trials: FloatArray) -> FloatArray:
        """Return binomial variates. Either argument may have shape (1, k)."""
        out = self._allocate_output()
        fill_binomial(
            out.reshape(-1), probabilities, trials, allocate_queue(), self.seed, self.first_replicate
        )
        return out

    def draw_mean_square(self, df: float) -> FloatArray:
        """Return χ²/df variates of shape (replicate_count, 1): gamma variates with mean 1 and variance 2/df.

        They use the random numbers of coordinate index k, which follows those of θ (0 to k − 1).
        """
        out = np.empty((self.replicate_count, 1))
        mean_and_sd = compute_mean_square_parameters(df)
        draw_gamma_tile = compile_prior_sampler(MEAN_SQUARE_FAMILY)
        draw_gamma_tile(
            mean_and_sd, out, mean_and_sd.size, self.seed, self.first_replicate, self.replicate_count, self.k
        )
        return out

    def draw_prior(self, family: str, parameters: tuple[float, ...]) -> FloatArray:
        """Return draws of θ, independent of other variates. See `numerics.priors` for the arguments."""
        out = self._allocate_output()
        sampler_address = compile_prior_sampler(family).address
        _fill_prior(
            out, _memory.tiles[0], sampler_address, np.array(parameters), self.seed, self.first_replicate
        )
        return out
