"""The figure of `riskmc galton`: true means θ against observations X, with three linear estimates of θ."""

from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from riskmc.arrays import FloatArray
from riskmc.reporting.figures.theme import COLOURS, GREY

LINE_STYLES = ((GREY, "solid"), (COLOURS[1], "solid"), (COLOURS[0], "dashed"))
"""The colour and line style of each estimator, in the order of `estimates_by_label`."""
MIN_TRANSLUCENT_POINT_COUNT = 300
MAX_VECTOR_POINT_COUNT = 10**4
"""The number of points above which they are rasterised in a PDF or SVG."""
MARGIN_FRACTION = 0.06


class GaltonSample(NamedTuple):
    """A replicate, with the estimates of three estimators that are linear in X. Each array has shape (k,)."""

    x: FloatArray
    theta: FloatArray
    estimates_by_label: dict[str, FloatArray]


def compute_slope(x: FloatArray, estimates: FloatArray) -> float:
    """Return the slope of `estimates`, which are linear in `x`. Both have shape (k,)."""
    return float((estimates[x.argmax()] - estimates[x.argmin()]) / np.ptp(x))


def format_squared_loss(estimates: FloatArray, theta: FloatArray) -> str:
    """Format ‖estimates − θ‖² to four significant digits."""
    return f"{np.square(estimates - theta).sum():#.4g}".removesuffix(".")


def draw_galton(figure: Figure, sample: GaltonSample) -> None:
    """Draw `sample` on an empty `figure`, with the loss of each line in the legend."""
    x, theta, estimates_by_label = sample
    axes = figure.add_subplot()
    axes.scatter(
        x,
        theta,
        s=float(np.clip(1500 / x.size, 1, 14)),  # The marker area, in points².
        c="black",
        linewidths=0,
        alpha=1 if x.size < MIN_TRANSLUCENT_POINT_COUNT else 0.4,
        rasterized=x.size > MAX_VECTOR_POINT_COUNT,
    )
    for (label, estimates), (colour, line_style) in zip(estimates_by_label.items(), LINE_STYLES, strict=True):
        axes.axline(
            (x[0], estimates[0]),
            slope=compute_slope(x, estimates),
            color=colour,
            linestyle=line_style,
            label=f"{label}: loss {format_squared_loss(estimates, theta)}",
        )
    low = min(x.min(), theta.min())
    high = max(x.max(), theta.max())
    margin = MARGIN_FRACTION * (high - low)
    limits = (low - margin, high + margin)
    axes.set(
        xlim=limits,
        ylim=limits,
        aspect="equal",
        xlabel="observed X",
        ylabel="true θ",
        title=f"k = {x.size:,}",
    )
    axes.legend(loc="upper left", handlelength=2, frameon=True, edgecolor="none")
    figure.set_size_inches(4.2, 4.3)
