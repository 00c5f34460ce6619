"""Converts two-sided p-values to standard errors, and rejects those that do not determine one.

A row's distance is the absolute difference between its value and the null, on the scale of the `Transform`.
Its statistic is the |z|, or |t|, whose two-sided tail probability is p. Its σ is distance / statistic.
"""

import math
import shlex
import sys
from dataclasses import dataclass
from functools import partial

import numpy as np
lazy from scipy import special

from riskmc.arrays import BoolArray, FloatArray
from riskmc.errors import RiskmcError, format_count, format_number, logger, raise_if_any_invalid
from riskmc.io.cell_text import match_pattern
from riskmc.io.names import escape_text
from riskmc.io.reading.data_table import DataTable
from riskmc.real_data.confidence_bounds import warn_about_rows
from riskmc.real_data.rounding import compute_rounding_bounds
from riskmc.real_data.transforms import IDENTITY, LOG, Transform

MIN_P_VALUE = sys.float_info.min
"""The smallest normal float. A smaller p-value has lost precision to underflow."""
INEQUALITY_PATTERN = r"^\s*[pP]?\s*[<>≤≥＜＞]"
MAX_ASYMPTOTIC_LOG_ARGUMENT = math.log(sys.float_info.epsilon)
"""The log of df/(df + t²) below which the first term of Student's tail is exact to rounding error."""
MAX_ROUNDING_RATIO = 4
"""The largest accepted ratio of the greatest σ to the least that a row's rounded cells allow."""
MAX_UNREPORTED_ROUNDING_RATIO = 1.5
MIN_CORRELATION_Z_SCORE = 3
"""The multiple of 1/√rows, the null standard error of a rank correlation, that causes a warning."""
MIN_CORRELATION = 0.3
"""The rank correlation, or difference of two, below which there is no warning for any row count."""
MIN_CENSORED_ROW_COUNT = 3
"""The number of rows that must share the smallest p-value for it to be reported as a possible limit."""
SELECTION_CAVEAT = "Excluding rows by their results biases the fit, so prefer --se or --low and --high."


def compute_test_statistics(p_values: FloatArray, df: float | None) -> FloatArray:
    """Return the |z|, or the |t| with `df` degrees of freedom, of each two-sided p-value in (0, 1]."""
    if df is None:
        return np.asarray(abs(special.ndtri(p_values / 2)))
    # stdtrit overflows in the far tail, as for p = 1e-300 and df = 3. With a = df/2 and u = df/(df + t²),
    # p is the incomplete beta function I(u; a, ½), which tends to uᵃ/(a·B(a, ½)) as u tends to 0.
    shape = df / 2
    log_argument = (np.log(p_values) + math.log(shape) + special.betaln(shape, 0.5)) / shape
    is_asymptotic = log_argument < MAX_ASYMPTOTIC_LOG_ARGUMENT
    statistics = np.asarray(abs(special.stdtrit(df, p_values / 2)))
    statistics[is_asymptotic] = math.sqrt(df) * np.exp(-log_argument[is_asymptotic] / 2)
    return statistics


def _compute_rank_correlation(first: FloatArray, second: FloatArray) -> float:
    """Return the correlation of the ranks of two arrays, or NaN if either is constant."""
    if np.ptp(first) == 0 or np.ptp(second) == 0:
        return math.nan
    ranks = []
    for values in (first, second):
        _, unique_indices, counts = np.unique(values, return_inverse=True, return_counts=True)
        ranks.append((np.cumsum(counts) - counts / 2)[unique_indices])
    return float(np.corrcoef(ranks[0], ranks[1])[0, 1])


@dataclass(frozen=True, kw_only=True)
class _TestResults:
    """The values and p-values of a file. Both have shape (rows,), with NaN where either is missing."""

    data_table: DataTable
    value_column: str
    p_value_column: str
    values: FloatArray
    """The untransformed values."""
    p_values: FloatArray
    transform: Transform
    df: float | None

    @property
    def null_value(self) -> float:
        """The untransformed value under the null hypothesis: 0, or 1 for ratios."""
        return float(self.transform.inverse(np.zeros(1))[0])

    def format_exclusion(self, column: str, condition: str) -> str:
        """Format the option that selects the rows whose `column` satisfies `condition`, such as "<1"."""
        reference = self.data_table.get_column_reference(self.data_table.find_column(column))
        return f"--where {shlex.quote(reference + condition)}"

    def reject_p_values(self, is_invalid: BoolArray, cause: str) -> None:
        """Raise for the first p-value that `is_invalid` marks."""
        locate_row = partial(self.data_table.format_location, column=self.p_value_column)
        raise_if_any_invalid(is_invalid, self.p_values, cause.removesuffix("."), locate_row)


def _reject_inequalities(data_table: DataTable, column: str) -> None:
    """Raise for a cell such as <0.001, unless --na declares it to be missing."""
    column_index = data_table.find_column(column)
    cells = data_table.get_text(column_index)
    is_inequality = match_pattern(cells, INEQUALITY_PATTERN) & ~data_table.find_missing_values(column_index)
    if is_inequality.any():
        row_index = int(is_inequality.argmax())
        cell = escape_text(cells[row_index].as_py().strip())
        raise RiskmcError(
            f'"{cell}" is a bound on the p-value, and does not determine a standard error. Use the exact '
            f"p-value, or exclude such rows from the fit with --na {shlex.quote(cell)}. {SELECTION_CAVEAT}",
            (data_table.format_location(row_index, column),),
        )


def _reject_out_of_range(results: _TestResults) -> None:
    """Raise for a number that is not a probability."""
    cause = "is not a p-value; it must be between 0 and 1, exclusive."
    results.reject_p_values(
        results.p_values < 0,
        f"{cause} If the column holds log p, convert it to p. If this marks a missing value, specify it with "
        "--na.",
    )
    results.reject_p_values(
        results.p_values > 1,
        f"{cause} If the column holds -log10 p, convert it with p = 10^-value; if percentages, divide by "
        "100. If this marks a missing value, specify it with --na.",
    )


def _reject_ambiguous_null(results: _TestResults) -> None:
    """Raise if the values may be ratios, whose null is 1, as well as differences, whose null is 0."""
    if not (results.values < 0).any():
        raise RiskmcError(
            f'no value in column "{results.value_column}" is negative, so the null of the p-values is '
            "ambiguous. Add --log for ratios, such as odds ratios, tested against 1; or --no-log for "
            "differences or coefficients tested against 0."
        )


def _reject_undetermined_rows(results: _TestResults) -> None:
    """Raise for a row whose σ would be 0, infinite or 0/0."""
    null_text = format_number(results.null_value)
    exclusion = results.format_exclusion(results.value_column, f"!={null_text}")
    raise_if_any_invalid(
        results.values == results.null_value,
        results.values,
        "is the null value, for which a p-value does not determine a standard error. Use the unrounded "
        f"value, or exclude such rows with {exclusion}. {SELECTION_CAVEAT.removesuffix('.')}",
        partial(results.data_table.format_location, column=results.value_column),
    )
    exclusion = results.format_exclusion(results.p_value_column, ">1e-307")
    results.reject_p_values(
        results.p_values < MIN_P_VALUE,
        "is a p-value that was rounded or underflowed, and does not determine a standard error. Use the "
        f"unrounded p-value, or exclude such rows with {exclusion}. {SELECTION_CAVEAT}",
    )
    exclusion = results.format_exclusion(results.p_value_column, "<1")
    results.reject_p_values(
        results.p_values == 1,
        "is a p-value that implies an infinite standard error. Use the unrounded, unadjusted p-value, or "
        f"exclude such rows with {exclusion}. {SELECTION_CAVEAT}",
    )


def _compute_rounding_ratios(results: _TestResults) -> FloatArray:
    """Return the ratio of the greatest σ to the least that each row's rounded value and p-value allow."""
    data_table = results.data_table
    distances = abs(results.transform.apply(compute_rounding_bounds(data_table, results.value_column)))
    p_value_bounds = compute_rounding_bounds(data_table, results.p_value_column)
    is_complete = ~np.isnan(results.p_values)
    max_statistic, min_statistic = compute_test_statistics(
        np.where(is_complete, np.minimum(p_value_bounds, 1), np.nan), results.df
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.asarray(distances.max(axis=0) / distances.min(axis=0) * (max_statistic / min_statistic))


def _check_rounding(results: _TestResults) -> None:
    """Raise if rounding leaves a row's σ undetermined, and warn if it leaves σ imprecise."""
    ratios = _compute_rounding_ratios(results)
    locate_row = partial(results.data_table.format_location, column=None)
    is_undetermined = ratios > MAX_ROUNDING_RATIO
    if is_undetermined.any():
        row_index = int(is_undetermined.argmax())
        p_value_limit = float(results.p_values[is_undetermined].min())
        exclusion = results.format_exclusion(results.p_value_column, f"<{format_number(p_value_limit)}")
        excluded_count = int((results.p_values >= p_value_limit).sum())
        raise RiskmcError(
            f"the value {format_number(float(results.values[row_index]))} and the p-value "
            f"{format_number(float(results.p_values[row_index]))} have too few digits: their rounding allows "
            f"standard errors that differ by a factor of {ratios[row_index]:.1f}, and the limit is "
            f"{MAX_ROUNDING_RATIO}. Use more digits, or exclude {format_count(excluded_count, 'row')} with "
            f"{exclusion}. {SELECTION_CAVEAT}",
            (locate_row(row_index),),
        )
    warn_about_rows(
        ratios > MAX_UNREPORTED_ROUNDING_RATIO,
        "the rounding of the value and the p-value allows standard errors that differ by a factor of over "
        f"{MAX_UNREPORTED_ROUNDING_RATIO}",
        locate_row,
    )


def _warn_about_censoring(results: _TestResults) -> None:
    """Warn if different values share the smallest p-value, as when software reports 2.2e-16 for any less."""
    min_p_value = float(np.nanmin(results.p_values))
    is_minimum = results.p_values == min_p_value
    if np.unique(abs(results.values[is_minimum])).size >= MIN_CENSORED_ROW_COUNT:
        warn_about_rows(
            is_minimum,
            f"the p-value equals the minimum, {format_number(min_p_value)}. If that is a reporting limit, "
            "their standard errors are too large",
            partial(results.data_table.format_location, column=None),
        )


def _warn_about_inconsistent_ranks(results: _TestResults) -> None:
    """Warn if the p-values suit the other null better, or increase with the distance from the null."""
    is_complete = ~np.isnan(results.p_values)
    values = results.values[is_complete]
    significance = -results.p_values[is_complete]
    threshold = max(MIN_CORRELATION, MIN_CORRELATION_Z_SCORE / math.sqrt(values.size))
    correlation = _compute_rank_correlation(significance, abs(results.transform.apply(values)))
    if (values > 0).all():
        other_transform = IDENTITY if results.transform is LOG else LOG
        other_correlation = _compute_rank_correlation(significance, abs(other_transform.apply(values)))
        if other_correlation - correlation > threshold:
            logger.warning(
                f"The p-values decrease with the distance from {1 - results.null_value:g} rather than from "
                f"{results.null_value:g}. If that is their null, the standard errors are wrong: replace "
                f"{results.transform.flag} with {other_transform.flag}."
            )
            return
    if correlation < -threshold:
        logger.warning(
            f"The p-values increase with the distance from the null, {results.null_value:g}. If column "
            f'"{results.p_value_column}" holds -log10 p or 1 - p, or tests another null, the standard errors '
            "are wrong."
        )


def read_sigma_from_p_values(
    data_table: DataTable,
    *,
    value_column: str,
    p_value_column: str,
    stated_transform: Transform | None,
    df: float | None,
) -> FloatArray:
    """Return the standard error that each row's value and two-sided p-value imply.

    Args:
        data_table: The rows of the file.
        value_column: The column of values, which are inside the domain of the transform.
        p_value_column: The column of p-values.
        stated_transform: IDENTITY for a null of 0, LOG for a null of 1, or None if the user stated neither.
        df: The degrees of freedom of a t test, or None for a z test.

    Returns:
        σ on the transformed scale, of shape (rows,), with NaN where the value or the p-value is missing.
    """
    _reject_inequalities(data_table, p_value_column)
    values = data_table.get_numbers(value_column)
    p_values = data_table.get_numbers(p_value_column)
    is_missing = np.isnan(values) | np.isnan(p_values)
    if is_missing.all():
        return np.full(values.size, np.nan)
    results = _TestResults(
        data_table=data_table,
        value_column=value_column,
        p_value_column=p_value_column,
        values=np.where(is_missing, np.nan, values),
        p_values=np.where(is_missing, np.nan, p_values),
        transform=stated_transform or IDENTITY,
        df=df,
    )
    _reject_out_of_range(results)
    if stated_transform is None:
        _reject_ambiguous_null(results)
    _reject_undetermined_rows(results)
    _check_rounding(results)

    tests = "z tests" if df is None else f"t tests with {df:g} degrees of freedom"
    tested_quantity = "the log of the ratio" if results.transform is LOG else "the value"
    logger.warning(
        f"Assumed that the p-values are two-sided, not adjusted for multiple testing, and from {tests} that "
        f"{tested_quantity} is 0."
    )
    _warn_about_censoring(results)
    _warn_about_inconsistent_ranks(results)
    distances = abs(results.transform.apply(results.values))
    return np.asarray(distances / compute_test_statistics(results.p_values, df))
