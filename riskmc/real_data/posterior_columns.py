"""The columns that --summary, --above, --top and --bottom add to the output of `riskmc shrink`."""

from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from riskmc.arrays import FloatArray
from riskmc.config import validation
from riskmc.errors import RiskmcError, add_error_context
from riskmc.priors.families import FAMILIES
from riskmc.real_data.file_input import LoadedFile
from riskmc.real_data.fit_result import Fit, parse_fraction

SUMMARY_NAMES = ("sd", "lfsr", "svalue", "rank", "lfdr", "qvalue")
"""The choices of --summary, each of which is an attribute of `Fit`."""


class PosteriorColumn(NamedTuple):
    """A requested column."""

    name: str
    compute: Callable[[Fit], FloatArray]
    share: float | None = None
    """The value of --top or --bottom, for their columns."""


def _parse_threshold(text: str, file: LoadedFile) -> float:
    """Convert a threshold in the units of the values to the scale of the fit."""
    threshold = validation.parse_number(text)
    transform = file.transform
    lower, upper = (
        FAMILIES[file.dataset.model.name].support
        if file.dataset.model.name in FAMILIES
        else (-np.inf, np.inf)
    )
    lower = max(lower, transform.lower_bound)
    upper = min(upper, transform.upper_bound)
    if not lower < threshold < upper:
        raise RiskmcError(
            f"the threshold is in the units of the estimates, so it must be in ({lower:g}, {upper:g}); "
            f"got {threshold:g}."
        )
    return float(transform.apply(np.array(threshold)))


def parse_posterior_columns(
    file: LoadedFile, *, summary: Sequence[str], above: str | None, top: str | None, bottom: str | None
) -> list[PosteriorColumn]:
    """Validate the options, and return their columns in order.

    Args:
        file: The data, which determine the valid thresholds.
        summary: The values of --summary, each a list of names separated by commas.
        above, top, bottom: The values of the options with those names.
    """
    names = dict.fromkeys(name.strip() for text in summary for name in text.split(","))
    columns = [
        PosteriorColumn(name, attrgetter(validation.parse_choice("--summary", name, SUMMARY_NAMES)))
        for name in names
    ]
    if above is not None:
        with add_error_context("--above"):
            columns.append(
                PosteriorColumn("prob_above", partial(Fit.prob_above, t=_parse_threshold(above, file)))
            )
    if top is not None:
        with add_error_context("--top"):
            share = parse_fraction(top)
        columns.append(PosteriorColumn("prob_top", partial(Fit.prob_top, share=share), share))
    if bottom is not None:
        with add_error_context("--bottom"):
            share = parse_fraction(bottom)
        columns.append(PosteriorColumn("prob_bottom", partial(Fit.prob_bottom, share=share), share))
    return columns
