"""Regression estimates of means with control variates, and their delete-a-group jackknife, in compiled code.

A *series* is a simulated quantity, such as a loss, given as its sums over independent groups of replicates. A
group's *influence* u is the estimate minus the estimate without that group. The influences give the standard
error, and show whether a few replicates dominate it. Sums are divided by the square roots of the group sizes,
to equalise their variances.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from riskmc.arrays import BoolArray, FloatArray, IntArray
from riskmc.jit.entry_points import entry_point
from riskmc.numerics.vectors import add_multiple, add_unordered, broadcast_row_index, dot
from riskmc.simulation.calibration import COLLINEARITY_RTOL, CONSTANT_CONTROL_RTOL, MAX_LEVERAGE, MIN_DIVISOR

# The columns of `JackknifeSummary.values`, which the compiled functions write.
_COLUMN_COUNT = 8
(
    _STANDARD_ERROR,
    _SKEWNESS,
    _EXCESS_KURTOSIS,
    _EFFECTIVE_SAMPLE_SIZE,
    _MAX_INFLUENCE,
    _MEAN,
    _DEGREES_OF_FREEDOM,
    _UNADJUSTED_ERROR,
) = range(_COLUMN_COUNT)


@dataclass(frozen=True, eq=False)
class JackknifeSummary:
    """The estimated mean and jackknife statistics of each series, as writable views of shape (series,)."""

    values: FloatArray
    """The statistics, of shape (series, statistics)."""

    @classmethod
    def allocate(cls, series_count: int) -> Self:
        return cls(np.zeros((series_count, _COLUMN_COUNT)))

    def __getitem__(self, indices: IntArray | BoolArray) -> JackknifeSummary:
        return JackknifeSummary(self.values[indices])

    def __setitem__(self, indices: IntArray, summary: JackknifeSummary) -> None:
        self.values[indices] = summary.values

    @property
    def mean(self) -> FloatArray:
        """The estimate of the series' mean."""
        return self.values[:, _MEAN]

    @property
    def standard_error(self) -> FloatArray:
        """The jackknife standard error, about √Σu²."""
        return self.values[:, _STANDARD_ERROR]

    @property
    def unadjusted_error(self) -> FloatArray:
        """The standard error without control variates."""
        return self.values[:, _UNADJUSTED_ERROR]

    @property
    def degrees_of_freedom(self) -> FloatArray:
        return self.values[:, _DEGREES_OF_FREEDOM]

    @property
    def skewness(self) -> FloatArray:
        """The skewness of the estimate, Σu³/(Σu²)^1.5."""
        return self.values[:, _SKEWNESS]

    @property
    def excess_kurtosis(self) -> FloatArray:
        """Σu⁴/(Σu²)² minus its value for normal u. It is 1/m if m similar events account for the variance."""
        return self.values[:, _EXCESS_KURTOSIS]

    @property
    def effective_sample_size(self) -> FloatArray:
        """(Σ|u|)²/Σu². It is 2/π times the group count for normal u, and far less if most u are near 0."""
        return self.values[:, _EFFECTIVE_SAMPLE_SIZE]

    @property
    def max_influence(self) -> FloatArray:
        """(Σu⁴)^¼, which is an upper bound on the largest |u|."""
        return self.values[:, _MAX_INFLUENCE]


class _GroupSizes(NamedTuple):
    """Functions of the number of replicates in each group."""

    roots: FloatArray
    inverse_roots: FloatArray
    inverse_total: float
    """1 / the number of replicates in all groups."""


class _Basis(NamedTuple):
    """An orthonormal basis of the centred controls. The arrays are preallocated for the maximum rank."""

    vectors: FloatArray
    """The basis, of shape (controls, groups)."""
    mean_errors: FloatArray
    """The sample mean of each basis vector minus its known mean."""


def _compute_residuals(
    sums: FloatArray, sizes: _GroupSizes, basis: _Basis, rank: int, out: FloatArray
) -> tuple[float, float]:
    """Write the residuals on `rank` basis vectors to `out`; return the mean and the total sum of squares.

    Residuals are formed explicitly, as subtracting sums of squares would lose every digit of a close fit.
    """
    for i in range(sums.size):
        out[i] = sums[i] * sizes.inverse_roots[i]
    mean = dot(out, sizes.roots) * sizes.inverse_total
    add_multiple(out, -mean, sizes.roots)
    total_squares = dot(out, out)
    for j in range(rank):
        slope = dot(out, basis.vectors[j])
        add_multiple(out, -slope, basis.vectors[j])
        mean -= slope * basis.mean_errors[j]
    return mean, total_squares


def _orthonormalize_controls(
    controls: FloatArray, known_means: FloatArray, sizes: _GroupSizes, basis: _Basis
) -> int:
    """Fill `basis` by modified Gram-Schmidt, and return its rank.

    A control is skipped if its known mean is NaN, or if it is constant or collinear with the earlier ones.
    """
    vectors = basis.vectors
    rank = 0
    for j in range(known_means.size):
        if math.isnan(known_means[j]):
            continue
        mean, total_squares = _compute_residuals(controls[j], sizes, basis, rank, vectors[rank])
        residual_squares = dot(vectors[rank], vectors[rank])
        tolerance = (
            COLLINEARITY_RTOL * total_squares + CONSTANT_CONTROL_RTOL * mean * mean / sizes.inverse_total
        )
        if residual_squares > tolerance:
            scale = 1.0 / math.sqrt(residual_squares)
            for i in range(vectors.shape[1]):
                vectors[rank, i] *= scale
            basis.mean_errors[rank] = (mean - known_means[j]) * scale
            rank += 1
    return rank


def _compute_influence_factors(sizes: _GroupSizes, basis: _Basis, rank: int, out: FloatArray) -> None:
    """Write each group's influence per unit residual to `out`: its regression weight / (1 − leverage)."""
    for i in range(out.size):
        weight = sizes.roots[i] * sizes.inverse_total
        leverage = weight * sizes.roots[i]
        for j in range(rank):
            weight = weight - basis.vectors[j, i] * basis.mean_errors[j]
            leverage = leverage + basis.vectors[j, i] ** 2
        out[i] = weight / (1.0 - min(leverage, MAX_LEVERAGE))


def _fill_influence_statistics(influences: FloatArray, out: FloatArray) -> None:
    """Write the statistics of one series' influences to `out`, a row of `JackknifeSummary.values`."""
    group_count = influences.size
    sum_of_squares = dot(influences, influences)
    scale = 1.0 / math.sqrt(sum_of_squares) if sum_of_squares > MIN_DIVISOR else 0.0
    sum_of_magnitudes = 0.0
    sum_of_cubes = 0.0
    sum_of_fourth_powers = 0.0
    for i in range(group_count):
        u = influences[i] * scale
        sum_of_magnitudes = add_unordered(sum_of_magnitudes, abs(u))
        sum_of_cubes = add_unordered(sum_of_cubes, u * u * u)
        sum_of_fourth_powers = add_unordered(sum_of_fourth_powers, (u * u) ** 2)
    out[_STANDARD_ERROR] = math.sqrt(sum_of_squares * (group_count - 1) / group_count)
    out[_SKEWNESS] = sum_of_cubes
    out[_EXCESS_KURTOSIS] = sum_of_fourth_powers - 3.0 / group_count
    out[_EFFECTIVE_SAMPLE_SIZE] = sum_of_magnitudes * sum_of_magnitudes
    out[_MAX_INFLUENCE] = math.sqrt(math.sqrt(sum_of_fourth_powers) * sum_of_squares)


@entry_point
def _fill_all_influence_statistics(influences: FloatArray, summary: FloatArray) -> None:
    """Apply `_fill_influence_statistics` to each row."""
    for row in range(influences.shape[0]):
        _fill_influence_statistics(influences[row], summary[row])


@entry_point
def _fill_summary(
    series: FloatArray,
    variant_indices: IntArray,
    known_mean_indices: IntArray,
    controls: FloatArray,
    known_means: FloatArray,
    sizes: _GroupSizes,
    basis: _Basis,
    influence_factors: FloatArray,
    summary: FloatArray,
    influences: FloatArray,
) -> None:
    """Run the loop of `fit_series`. `basis` and `influence_factors` are workspace.

    Consecutive series with the same row of `known_means` have the same controls, so they share the basis.
    """
    rank = 0
    group_count = series.shape[1]
    for row in range(series.shape[0]):
        row_influences = influences[broadcast_row_index(influences, row)]
        if row == 0 or known_mean_indices[row] != known_mean_indices[row - 1]:
            rank = _orthonormalize_controls(
                controls[variant_indices[row]], known_means[known_mean_indices[row]], sizes, basis
            )
            _compute_influence_factors(sizes, basis, rank, influence_factors)
        mean, total_squares = _compute_residuals(series[row], sizes, basis, rank, row_influences)
        mean_influence = dot(row_influences, influence_factors) / group_count if rank else 0.0
        for i in range(group_count):
            row_influences[i] = row_influences[i] * influence_factors[i] - mean_influence
        _fill_influence_statistics(row_influences, summary[row])
        summary[row, _MEAN] = mean + (group_count - 1) * mean_influence  # The jackknife's bias correction.
        summary[row, _DEGREES_OF_FREEDOM] = group_count - 1 - rank
        summary[row, _UNADJUSTED_ERROR] = math.sqrt(total_squares / (group_count - 1) * sizes.inverse_total)


def summarize_influences(influences: FloatArray) -> JackknifeSummary:
    """Return the statistics of `influences`, of shape (series, groups).

    The mean, degrees of freedom and unadjusted error do not follow from influences, and are 0.
    """
    summary = JackknifeSummary.allocate(len(influences))
    _fill_all_influence_statistics(influences, summary.values)
    return summary


def fit_series(
    series: FloatArray,
    *,
    controls: FloatArray,
    known_means: FloatArray,
    variant_indices: IntArray,
    levels: IntArray | int,
    group_sizes: FloatArray,
    replicate_count: int,
    keep_influences: bool,
) -> tuple[JackknifeSummary, FloatArray]:
    """Estimate the mean of each series by regression on control variates, and jackknife it.

    Args:
        series: The group sums, of shape (series, groups).
        controls: The group sums of the controls, of shape (variants, controls, groups).
        known_means: The means of the controls, of shape (levels, variants, controls). NaN excludes a control.
        variant_indices: Each series' sampling variant (a θ and a way to draw x), which selects its controls.
        levels: The `ControlLevel` (which controls to use) of each series, or one for all series.
        group_sizes: The number of replicates in each group.
        replicate_count: The sum of `group_sizes`.
        keep_influences: Whether to return the influences.

    Returns:
        The statistics, and the influences, of shape (series, groups), or (0, groups) if they are not kept.
    """
    variant_count, control_count, group_count = controls.shape
    roots = np.sqrt(group_sizes)
    summary = JackknifeSummary.allocate(len(series))
    # Influences that are not kept overwrite a single row.
    influences = np.empty((len(series) if keep_influences else 1, group_count))
    _fill_summary(
        series,
        variant_indices,
        levels * variant_count + variant_indices,
        controls,
        known_means.reshape(-1, control_count),
        _GroupSizes(roots, 1 / roots, 1 / replicate_count),
        _Basis(np.empty((control_count, group_count)), np.empty(control_count)),
        np.empty(group_count),
        summary.values,
        influences,
    )
    return summary, influences if keep_influences else influences[:0]
