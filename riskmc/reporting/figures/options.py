"""Parsing and validation of the options of `riskmc plot`: labels, axis limits, log scale and figure size."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

from riskmc.errors import RiskmcError, truncate_text
from riskmc.reporting.option_names import format_option

type AxisLimits = tuple[float | None, float | None]
"""The two limits of an axis. None selects an automatic limit."""

INCHES_PER_UNIT = {"in": 1.0, "cm": 1 / 2.54, "mm": 1 / 25.4, "pt": 1 / 72.27}  # "pt" is the TeX point.
MIN_SIZE_INCHES = 1
MAX_SIZE_INCHES = 50


class FigureSize(NamedTuple):
    """The size of a figure in inches. None selects an automatic dimension."""

    width: float | None = None
    height: float | None = None


@dataclass(frozen=True, kw_only=True)
class PlotOptions:
    """The user's options for the appearance of a risk plot. None selects the default."""

    title: str | None
    xlabel: str | None
    ylabel: str | None
    xlim: AxisLimits | None
    ylim: AxisLimits | None
    size: FigureSize
    is_log_y: bool
    reference: float | None
    """The y value of the reference line, which replaces the default for the plotted column."""

    def __post_init__(self) -> None:
        if self.is_log_y:
            for limit in self.ylim or ():
                if limit is not None and limit <= 0:
                    raise RiskmcError(
                        f"{format_option('ylim')} must be above 0 with {format_option('log')}; "
                        f"got a limit of {limit:g}."
                    )
        is_finite = isinstance(self.reference, Real) and math.isfinite(self.reference)
        if self.reference is not None and not is_finite:
            raise RiskmcError(
                f"{format_option('reference')} must be a finite number; got {truncate_text(self.reference)}."
            )


def parse_axis_limits(option_name: str, argument: Sequence[float | None] | str | None) -> AxisLimits | None:
    """Parse a pair, or a string such as "0,10". Either limit may be omitted."""
    if argument is None:
        return None
    try:
        items = re.split("[,:]", argument) if isinstance(argument, str) else argument
        low, high = (None if item is None or item == "" else float(item) for item in items)
        if low != high and all(limit is None or math.isfinite(limit) for limit in (low, high)):
            return low, high
    except TypeError, ValueError:
        pass
    raise RiskmcError(
        f'{format_option(option_name)} must be two different finite limits, as in 0,10, or one, as in "0,"; '
        f'got "{truncate_text(argument)}".'
    )


def _convert_to_inches(argument: Any) -> list[float]:
    """Return the lengths in `argument`: a number or sequence in inches, or a string with an optional unit."""
    if isinstance(argument, str):
        text = argument.strip().lower()
        unit = text[-2:] if text[-2:] in INCHES_PER_UNIT else "in"
        return [INCHES_PER_UNIT[unit] * float(length) for length in re.split("[x×,]", text.replace(unit, ""))]
    lengths = argument if hasattr(argument, "__len__") else [argument]
    return [float(length) for length in lengths]


def parse_figure_size(argument: float | Sequence[float] | str | None) -> FigureSize:
    """Parse a width or a (width, height) pair in inches, or a string such as "3.3x2.5" or "84mm"."""
    if argument is None:
        return FigureSize()
    try:
        lengths = _convert_to_inches(argument)
        if len(lengths) in (1, 2) and all(MIN_SIZE_INCHES <= length <= MAX_SIZE_INCHES for length in lengths):
            return FigureSize(*lengths)
    except TypeError, ValueError:
        pass
    raise RiskmcError(
        f"{format_option('size')} must be a width, or a width and a height, each from {MIN_SIZE_INCHES} "
        f"to {MAX_SIZE_INCHES} inches, as in 3.3, 3.3x2.5 or 84x60mm; "
        f'got "{truncate_text(argument)}".'
    )
