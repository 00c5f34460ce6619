"""Converts confidence bounds to half-widths, and checks that they are symmetric on the scale in use.

A scale here is that of a `Transform`: linear, log or logit. The asymmetry of an interval is
(high + low − 2x)/(high − low). An array `intervals` has shape (3, rows), and holds x, low and high.
"""

import numpy as np

from riskmc.arrays import BoolArray, FloatArray
from riskmc.errors import LocationFormatter, RiskmcError, format_count, logger, raise_if_any_invalid
from riskmc.real_data.transforms import IDENTITY, TRANSFORMS, Transform

MAX_MEDIAN_ASYMMETRY = 0.03
"""The median asymmetry up to which a scale is always accepted."""
MAX_ROW_ASYMMETRY = 0.5
"""The asymmetry at which one bound is three times as far from the value as the other."""
MIN_ASYMMETRY_RATIO = 3
"""The factor by which a scale's median asymmetry must be smaller than another's to fit better."""


def _compute_asymmetry(x: FloatArray, low: FloatArray, high: FloatArray) -> FloatArray:
    """Return each interval's asymmetry: from −1, for a value at its upper bound, to 1 at its lower."""
    return np.asarray((high + low - 2 * x) / (high - low))


def _compute_median_asymmetries(intervals: FloatArray) -> dict[Transform, float]:
    """Return the absolute median asymmetry on each scale, over the rows strictly inside its domain.

    A scale is omitted unless those rows outnumber the rows with a bound outside the domain. A bound that is
    rounded to an end of the domain, such as 0.00, counts as neither.
    """
    asymmetries = {}
    _, low, high = intervals
    for transform in TRANSFORMS:
        is_strictly_inside = ~transform.is_outside_domain(intervals).any(axis=0)
        is_strictly_outside = (low < transform.lower_bound) | (high > transform.upper_bound)
        if is_strictly_inside.sum() > is_strictly_outside.sum():
            row_asymmetries = _compute_asymmetry(*transform.apply(intervals[:, is_strictly_inside]))
            asymmetries[transform] = float(abs(np.median(row_asymmetries)))
    return asymmetries


def _validate_scale(intervals: FloatArray, stated_transform: Transform | None) -> None:
    """Raise or warn if the bounds are more symmetric on another scale, unless --no-log stated IDENTITY."""
    asymmetries = _compute_median_asymmetries(intervals[:, ~np.isnan(intervals).any(axis=0)])

    def list_better_scales(transform: Transform) -> list[Transform]:
        """Return the transforms on whose scale the bounds are clearly more symmetric."""
        asymmetry = asymmetries.get(transform, 0)  # A scale with no measured asymmetry is accepted.
        thresholds = {
            other: max(MAX_MEDIAN_ASYMMETRY, MIN_ASYMMETRY_RATIO * asymmetries[other])
            for other in asymmetries
        }
        return [other for other, threshold in thresholds.items() if asymmetry > threshold]

    better_scales = list_better_scales(stated_transform or IDENTITY)
    if not better_scales or stated_transform is IDENTITY:
        return
    best_scales = [transform for transform in better_scales if not list_better_scales(transform)]
    alternatives = " or ".join(
        f"{transform.flag} for {transform.data_description}" for transform in best_scales
    )
    if stated_transform is None:
        raise RiskmcError(
            f"the confidence bounds are not symmetric about the values, so a scale is required. "
            f"Add {alternatives}, on whose scale they are symmetric; or --no-log to shrink the values "
            "untransformed."
        )
    cause = f"the confidence bounds are not symmetric on the {stated_transform.scale_name} scale"
    if IDENTITY in best_scales:
        raise RiskmcError(f"{cause}, but on the linear scale. Omit {stated_transform.flag}.")
    logger.warning(f"The standard errors are approximate, as {cause}. Use {alternatives}.")


def warn_about_rows(is_affected: BoolArray, message: str, locate_row: LocationFormatter) -> None:
    """Warn with the count of the affected rows and the location of the first, if there are any.

    Args:
        is_affected: A mask of shape (rows,).
        message: The text that follows "In 3 rows, ", without a full stop.
        locate_row: A function that formats the location of a row index.
    """
    if row_count := int(is_affected.sum()):
        first_row = locate_row(int(is_affected.argmax()))
        logger.warning(f"In {format_count(row_count, 'row')}, {message}. The first is {first_row}.")


def compute_half_widths(
    x: FloatArray,
    low: FloatArray,
    high: FloatArray,
    stated_transform: Transform | None,
    locate_row: LocationFormatter,
) -> FloatArray:
    """Return half the width of each confidence interval, on the scale of the transform.

    Args:
        x: The values, of shape (rows,), inside the domain of the transform, with NaN where missing.
        low: The lower bounds, which may equal the lower end of that domain.
        high: The upper bounds, which may equal its upper end.
        stated_transform: The scale that the user stated. If None, the bounds must suit the linear scale.
        locate_row: A function that formats the location of a row index, for messages.
    """
    raise_if_any_invalid(low >= high, low, "is the lower bound, and is not below the upper bound", locate_row)
    raise_if_any_invalid(
        (x < low) | (x > high), x, "is the value, and must lie within its bounds", locate_row
    )
    intervals = np.array([x, low, high])
    _validate_scale(intervals, stated_transform)
    transform = stated_transform or IDENTITY
    centre, lower, upper = transform.apply(intervals)

    is_one_sided = np.isinf(upper - lower)
    half_widths = np.where(is_one_sided, np.minimum(centre - lower, upper - centre), (upper - lower) / 2)
    cause = f"is the value, and its bounds give no standard error on the {transform.scale_name} scale"
    raise_if_any_invalid(np.isinf(half_widths) | (half_widths == 0), x, cause, locate_row)
    with np.errstate(invalid="ignore"):
        is_asymmetric = abs(_compute_asymmetry(centre, lower, upper)) > MAX_ROW_ASYMMETRY
    warn_about_rows(
        is_one_sided,
        f"one bound is infinite on the {transform.scale_name} scale, so the other gives the standard error",
        locate_row,
    )
    warn_about_rows(
        is_asymmetric,
        "one bound is more than three times as far from the value as the other, so the standard error is "
        "approximate",
        locate_row,
    )
    return np.asarray(half_widths)
