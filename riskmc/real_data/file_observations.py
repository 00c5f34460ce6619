"""Reads the values of a data file and their scale: each row's standard error σ, exposure or trials."""

from functools import partial

import numpy as np

from riskmc.arrays import BoolArray, FloatArray
from riskmc.config import validation
from riskmc.errors import add_error_context, logger, raise_if_any_invalid
from riskmc.io.reading.data_table import DataTable
from riskmc.models.base import Model
from riskmc.real_data.confidence_bounds import compute_half_widths
from riskmc.real_data.dataset_options import DatasetOptions
from riskmc.real_data.p_values import read_sigma_from_p_values
from riskmc.real_data.transforms import IDENTITY, LOG, Transform

DEFAULT_SIGMA = 1
"""The standard error of every row if no option specifies a scale."""
DEFAULT_LEVEL = 0.95
"""The confidence level of --low and --high, or of --margin, if --level is not given."""


def _reject_outside_domain(
    data_table: DataTable, column: str | None, is_outside: BoolArray, transform: Transform
) -> None:
    """Raise for the first cell of `column` that `is_outside` marks as outside the domain of `transform`."""
    if transform is LOG:
        cause = (
            "has no logarithm. --log requires positive values, such as ratios. Omitting the zeros would bias "
            "the other rows: if the values come from counts, shrink those with --exposure or --trials"
        )
    else:
        cause = "has no logit. --logit requires values between 0 and 1, and --logit-percent between 0 and 100"
    locate_row = partial(data_table.format_location, column=column)
    raise_if_any_invalid(is_outside, data_table.get_numbers(column), cause, locate_row)


def _read_where_observed(data_table: DataTable, column: str, x: FloatArray) -> FloatArray:
    """Read a numeric column, with NaN in the rows where `x` is missing."""
    return np.where(np.isnan(x), np.nan, data_table.get_numbers(column))


def _read_bound(data_table: DataTable, column: str, x: FloatArray, transform: Transform) -> FloatArray:
    """Read a column of confidence bounds, which may equal the ends of the transform's domain."""
    bounds = _read_where_observed(data_table, column, x)
    is_outside = (bounds < transform.lower_bound) | (bounds > transform.upper_bound)
    _reject_outside_domain(data_table, column, is_outside, transform)
    return bounds


def _parse_level(options: DatasetOptions) -> float:
    """Return the confidence level of the bounds or margins."""
    with add_error_context("--level"):
        return validation.parse_level(options.level or DEFAULT_LEVEL)


def _read_margins(data_table: DataTable, column: str, x: FloatArray) -> FloatArray:
    """Read a column of margins of error, which must be positive."""
    margins = _read_where_observed(data_table, column, x)
    cause = (
        "is not a valid margin of error; it must be positive. If it marks a missing or controlled margin, "
        "specify it with --na, or exclude the row with --where"
    )
    raise_if_any_invalid(margins <= 0, margins, cause, partial(data_table.format_location, column=column))
    return margins


def _read_non_negative(data_table: DataTable, column: str, x: FloatArray, quantity_name: str) -> FloatArray:
    """Read a column of variances or standard deviations. `Dataset` decides whether 0 is valid."""
    values = _read_where_observed(data_table, column, x)
    cause = f"is not a valid {quantity_name}; it must not be negative"
    raise_if_any_invalid(values < 0, values, cause, partial(data_table.format_location, column=column))
    return values


def _read_scale(data_table: DataTable, options: DatasetOptions, model: Model, x: FloatArray) -> FloatArray:
    """Return each row's σ, exposure or trials. `x` is untransformed, but σ is on the transformed scale."""
    if options.low and options.high:
        low = _read_bound(data_table, options.low, x, options.get_transform())
        high = _read_bound(data_table, options.high, x, options.get_transform())
        level = _parse_level(options)
        # The location has no column, since the error may be in the value or in either bound.
        locate_row = partial(data_table.format_location, column=None)
        half_widths = compute_half_widths(x, low, high, options.get_stated_transform(), locate_row)
        return half_widths / model.compute_critical_value(level)
    if options.margin:
        sigma = _read_margins(data_table, options.margin, x) / model.compute_critical_value(
            _parse_level(options)
        )
        if not options.level:
            logger.warning(
                f"Assumed that the margins of error are at the {DEFAULT_LEVEL:.0%} confidence level. "
                "Otherwise specify --level, such as --level 0.9 for the US Census Bureau's."
            )
        return sigma
    if options.p_value and options.value:
        return read_sigma_from_p_values(
            data_table,
            value_column=options.value,
            p_value_column=options.p_value,
            stated_transform=options.get_stated_transform(),
            df=model.df,
        )
    if options.variance:
        return np.sqrt(_read_non_negative(data_table, options.variance, x, "variance"))
    if options.sd:
        standard_deviations = _read_non_negative(data_table, options.sd, x, "standard deviation")
        sample_sizes = data_table.get_numbers(options.sample_size)
        return standard_deviations / np.sqrt(np.maximum(sample_sizes, 1))  # `Dataset` rejects smaller sizes.
    column = options.se or options.exposure or options.trials
    if column:
        return _read_where_observed(data_table, column, x)
    with add_error_context("--sigma"):
        return np.full(x.size, validation.parse_number(options.sigma or DEFAULT_SIGMA))


def read_observations(
    data_table: DataTable, options: DatasetOptions, model: Model
) -> tuple[FloatArray, FloatArray]:
    """Return the transformed values, and each row's σ, exposure or trials, both of shape (rows,).

    Args:
        data_table: The rows of the file.
        options: The columns to read, and the transform of the values.
        model: The sampling model, which determines the quantiles that convert other inputs to σ.
    """
    values = data_table.get_numbers(options.value)
    transform = options.get_transform()
    _reject_outside_domain(data_table, options.value, transform.is_outside_domain(values), transform)
    scale = _read_scale(data_table, options, model, values)
    if transform is not IDENTITY and not (options.low or options.p_value):
        logger.warning(
            f"Assumed that the standard errors are those of the natural {transform.scale_name}s, not of the "
            f"{transform.data_description}."
        )
    return transform.apply(values), scale
