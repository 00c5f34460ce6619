"""The colours, Matplotlib settings (rcParams) and text handling that all figures share."""

import textwrap
from contextlib import AbstractContextManager
from typing import Any

import matplotlib

from riskmc.errors import truncate_text
from riskmc.reporting.tables.escapes import escape_latex
from riskmc.reporting.terminal import escape_unprintable

type ArtistProperties = dict[str, Any]
"""Keyword arguments for a Matplotlib artist."""
type RcParams = dict[Any, Any]
"""Matplotlib settings by name. Matplotlib's type stubs do not accept `str` as the key type."""

COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
"""The colour-blind-safe palette of Okabe and Ito, without its yellow."""
GREY = "#777777"
THEME_RC_PARAMS: RcParams = {
    "font.size": 9,
    "axes.titlesize": "medium",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.fontsize": 8,
    "legend.frameon": False,
    "legend.columnspacing": 1.2,
    "lines.linewidth": 1.3,
}
"""The default theme. It applies only if the user has no Matplotlib style, so that two styles never mix."""
STYLE_KEY_PREFIXES = ("font.", "axes.", "xtick.", "ytick.", "lines.", "legend.", "grid.")
"""The groups of settings in which any non-default value counts as a Matplotlib style of the user's."""
FALLBACK_RC_PARAMS: RcParams = {
    "axes.formatter.useoffset": False,
    "legend.handlelength": 3,
    "lines.markersize": 3,
    "pdf.fonttype": 42,  # TrueType, since publishers reject Type 3 fonts.
    "text.hinting": "no_hinting",  # Hinting makes the width of text depend on the dpi.
}
"""The settings that apply under any style, each unless the user has changed it."""
LITERAL_TEXT_RC_PARAMS: RcParams = {"text.parse_math": False, "text.usetex": False}


def is_customised(key: Any) -> bool:
    """Return whether the Matplotlib setting `key` differs from its default."""
    return bool(matplotlib.rcParams[key] != matplotlib.rcParamsDefault[key])


def get_fallback_rc_params() -> RcParams:
    """Return the items of `FALLBACK_RC_PARAMS` that the user has not changed."""
    return {key: value for key, value in FALLBACK_RC_PARAMS.items() if not is_customised(key)}


def apply_rc_params(include_theme: bool = True) -> AbstractContextManager[None]:
    """Return a context with FALLBACK_RC_PARAMS, and the theme if `include_theme` and the user has none."""
    style_keys = (key for key in matplotlib.rcParamsDefault if key.startswith(STYLE_KEY_PREFIXES))
    has_user_style = any(map(is_customised, style_keys))
    theme = THEME_RC_PARAMS if include_theme and not has_user_style else {}
    return matplotlib.rc_context(theme | get_fallback_rc_params() | {"axes.formatter.use_mathtext": False})


def escape_text(text: str) -> str:
    """Escape `text` so that Matplotlib draws it literally under the current settings, even if it has a $."""
    if matplotlib.rcParams["text.usetex"]:
        return "\n".join(map(escape_latex, text.split("\n")))
    return text.replace("$", r"\$") if matplotlib.rcParams["text.parse_math"] else text


def wrap_label(label: str, line_length: int, max_length: int = 120) -> str:
    """Truncate, wrap and escape a label, so that Matplotlib draws it literally.

    Args:
        label: The unescaped text.
        line_length: The maximum number of characters on a line.
        max_length: The length above which `label` is truncated, or 3 * `line_length` if that is larger.
    """
    truncated = truncate_text(escape_unprintable(label), max(max_length, 3 * line_length))
    return escape_text(textwrap.fill(truncated, line_length, break_on_hyphens=False))
