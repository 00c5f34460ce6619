"""A tick locator for a horizontal axis whose labels may be too long for the usual number of ticks."""

from collections.abc import Sequence

import numpy as np
from matplotlib import rcParams
from matplotlib.axis import XAxis
from matplotlib.font_manager import FontProperties
from matplotlib.ticker import Locator

CHARACTER_WIDTH = 0.64
"""The width of a digit, as a multiple of the font size."""
POINTS_PER_INCH = 72


class NonOverlappingLocator(Locator):
    """The ticks of the first of `candidates` whose labels are a character apart, or else of the last."""

    def __init__(self, candidates: Sequence[Locator]) -> None:
        self._candidates = candidates

    def _has_overlap(self, ticks: Sequence[float]) -> bool:
        axis = self.axis
        assert isinstance(axis, XAxis)
        lower, upper = axis.get_view_interval()
        visible_ticks = [tick for tick in ticks if lower <= tick <= upper]
        lengths = np.array([len(label) for label in axis.get_major_formatter().format_ticks(visible_ticks)])
        font_size = FontProperties(size=rcParams["xtick.labelsize"]).get_size_in_points()
        character_pixels = CHARACTER_WIDTH * font_size * axis.axes.figure.dpi / POINTS_PER_INCH
        pixels = axis.axes.get_xaxis_transform().transform(np.c_[visible_ticks, np.zeros(lengths.size)])[:, 0]
        return bool((np.diff(pixels) < character_pixels * (1 + (lengths[1:] + lengths[:-1]) / 2)).any())

    def __call__(self) -> Sequence[float]:
        for candidate in self._candidates:
            candidate.set_axis(self.axis)
            ticks = candidate()
            if not self._has_overlap(ticks):
                break
        return ticks
