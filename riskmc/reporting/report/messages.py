"""The commonest messages of failures and warnings, each with a replicate that raised it."""

from riskmc.reporting import labels
from riskmc.reporting.incidents import MessageTotal, find_commonest_messages
from riskmc.reporting.name_formatter import NameFormatter
from riskmc.reporting.report.markup import escape_text, render_code, render_note, render_notice
from riskmc.reporting.rows import SETTING_COLUMNS, ResultRows
from riskmc.results.schema import INCIDENT_COUNT_COLUMNS

MAX_MESSAGE_COUNT = 20
"""The number of messages that are listed for failures, and for warnings."""
MESSAGE_NOTE = "Messages that differ only in their numbers count as one. riskmc.replay repeats a replicate."


def _render_message(total: MessageTotal, location_columns: list[str], names: NameFormatter) -> str:
    """Render a list item with one message, its count, and an example's values in `location_columns`."""
    estimator, *location = (
        names.format_phrase(
            column, labels.round_label(labels.format_value(names.rows[column][total.row_index]))
        )
        for column in ("estimator", *location_columns)
    )
    count = f"{'' if total.is_exact else 'about '}{total.replicate_count:,}"
    example = labels.join_nonempty([f"replicate {total.replicate}", *location])
    description = escape_text(f"{estimator}: {count}, for example at {example}")
    return f"<li>{description}<br>{render_code(total.message)}</li>"


def render_messages(rows: ResultRows, names: NameFormatter) -> list[str]:
    """Render a list for failures and one for warnings, given the formatter of `rows` in plain text."""
    totals = find_commonest_messages(rows)
    location_columns = ["params", *rows.find_varying_columns([*SETTING_COLUMNS, "theta"])]
    elements = []
    for column in INCIDENT_COUNT_COLUMNS:
        listed = [total for total in totals if total.count_column == column]
        if listed:
            items = (_render_message(total, location_columns, names) for total in listed[:MAX_MESSAGE_COUNT])
            elements.append(f"<h3>Commonest {column}</h3>\n<ul>\n{'\n'.join(items)}\n</ul>")
        if len(listed) > MAX_MESSAGE_COUNT:
            elements.append(
                render_notice(f"Only {MAX_MESSAGE_COUNT} of {len(listed):,} messages are listed.")
            )
    return [*elements, render_note(MESSAGE_NOTE)] if totals else []
