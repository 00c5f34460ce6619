"""Formats the report of `riskmc check`, which compares a new result table with a stored baseline table."""

import math

from riskmc.errors import format_count
from riskmc.reporting.terminal import escape_unprintable, format_table
from riskmc.results.paired_rows import RELATIVE_TOLERANCE
from riskmc.results.regression_check import RegressionResult, RowChange

MAX_LISTED_ROWS = 20


def _compute_relative_change(change: RowChange) -> float:
    """Return the relative size of a change; infinity unless both values are finite numbers."""
    if not (isinstance(change.old, float) and isinstance(change.new, float)):
        return math.inf
    relative_change = abs(change.new - change.old) / max(abs(change.old), 1e-300)
    return relative_change if math.isfinite(relative_change) else math.inf


def _format_change(change: RowChange) -> list[str]:
    """Return the cells of one changed row."""
    if not (isinstance(change.old, float) and isinstance(change.new, float)):
        return [str(change.key), change.column, str(change.old) or "none", str(change.new) or "none", ""]
    difference = f"{change.new - change.old:+.3g}"
    if change.z_score is not None:
        difference += f" ({change.z_score:+.1f} SE)"
    return [str(change.key), change.column, f"{change.old:.10g}", f"{change.new:.10g}", difference]


def _format_omitted_count(category: str, row_count: int) -> list[str]:
    """Return a line that counts the rows beyond MAX_LISTED_ROWS, if there are any."""
    omitted_count = row_count - MAX_LISTED_ROWS
    return [f"... and {omitted_count:,} more {category}"] if omitted_count > 0 else []


def _format_conclusion(result: RegressionResult) -> str:
    """Return the last line, which states the result and the tolerances."""
    counts_and_criteria = [
        (result.same_draw_count, f"with the same draws, to {RELATIVE_TOLERANCE:g}"),
        (result.other_draw_count, f"with other draws, to {result.min_threshold:.1f} standard errors"),
    ]
    phrases = [f"{format_count(count, 'row')} {text}" for count, text in counts_and_criteria if count]
    compared = " and ".join(phrases) or "no rows"
    if result.passed:
        return f"OK: compared {compared}."
    return (
        f"FAILED: {len(result.changes):,} moved, {len(result.missing_keys):,} missing, "
        f"{len(result.extra_keys):,} extra. Compared {compared}."
    )


def format_regression_report(result: RegressionResult, plain: bool = False) -> str:
    """Return the report, with the largest changes first. With `plain`, it has no colour or width limit."""
    changes = sorted(result.changes, key=_compute_relative_change, reverse=True)
    lines = []
    if changes:
        cells = [_format_change(change) for change in changes[:MAX_LISTED_ROWS]]
        headers = ["row", "column", "baseline", "new", "change"]
        lines.append(format_table(headers, cells, align="<<>>>", plain=plain))
    lines += _format_omitted_count("moved", len(changes))
    for category, keys in (("missing", result.missing_keys), ("extra", result.extra_keys)):
        lines += [f"{category}: {escape_unprintable(str(key))}" for key in keys[:MAX_LISTED_ROWS]]
        lines += _format_omitted_count(category, len(keys))
    return "\n".join([*lines, _format_conclusion(result)])
