"""The section of a report that ranks the estimators: the summary of `run` or `worst`, and a count of wins.

A problem is a combination of model, loss, dimension k, noise and θ.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pyarrow as pa

from riskmc.errors import format_count
from riskmc.reporting.incidents import find_conditional_rows
from riskmc.reporting.name_formatter import NameFormatter
from riskmc.reporting.report.markup import Section, escape_text, render_list_table, render_note
from riskmc.reporting.report.tables import index_problems
from riskmc.reporting.rows import ResultRows
from riskmc.reporting.search_summary import build_search_summary
from riskmc.reporting.summary import SummaryBlock, SummaryTable, build_summary
from riskmc.reporting.tables.pivot import build_pivot_table
from riskmc.reporting.terminal import escape_unprintable

MAX_ESTIMATOR_COUNT = 50
WIN_NOTE = (
    "A problem is one model, loss, k, noise level and θ. Each estimator is at its best parameters for the "
    "problem, ties count for all, and oracles and rows that drop failed replicates do not compete. The "
    "count is no test of significance, and depends on the grid."
)


def _with_display_names(rows: ResultRows, names: NameFormatter) -> ResultRows:
    """Return `rows` with each estimator's label replaced by its name in the tables and figures."""
    display_names = pa.array(
        [escape_unprintable(names.format_value("estimator", label)) for label in rows["estimator"]]
    )
    column_index = rows.table.column_names.index("estimator")
    return replace(rows, table=rows.table.set_column(column_index, "estimator", display_names))


def _render_table(table: SummaryTable, title: str, names: NameFormatter) -> list[str]:
    """Render a table of the summary, and the number of lines that it omits."""
    headings = [
        escape_text(names.format_heading(header) if header in names.rows else header[:1].upper() + header[1:])
        for header in table.headers
    ]
    lines = [list(map(escape_text, cells)) for cells in table.lines]
    elements = [render_list_table(headings, lines, table.alignments, escape_text(title.strip()))]
    if table.omitted_count > 0:
        omitted_lines = format_count(table.omitted_count, "more line")
        elements.append(render_note(f"This summary omits {omitted_lines}: see the tables below."))
    return elements


def _render_blocks(blocks: Sequence[SummaryBlock], names: NameFormatter) -> list[str]:
    """Render a summary. A line of text is the caption of the table that follows it, or else a note."""
    elements = []
    title = ""
    for block, next_block in pairwise([*blocks, ""]):
        if isinstance(block, SummaryTable):
            elements += _render_table(block, title, names)
            title = ""
        elif isinstance(next_block, SummaryTable):
            title = block
        else:
            elements.append(render_note(block))
    return elements


def _count_wins(rows: ResultRows) -> list[SummaryBlock]:
    """Return a table of how often each estimator has the lowest risk; none for one problem or estimator."""
    is_best = build_pivot_table(rows, None, [], ["risk"]).find_best_rows("risk")
    problem_indices = index_problems(rows)
    # A problem with one competitor has no best row.
    is_competing = np.isin(problem_indices, problem_indices[is_best]) & ~rows.get_booleans("oracle")
    is_competing &= ~find_conditional_rows(rows)
    all_problems = defaultdict(set)
    won_problems = defaultdict(set)
    for row_index in np.flatnonzero(is_competing).tolist():
        estimator = rows["estimator"][row_index]
        all_problems[estimator].add(problem_indices[row_index])
        if is_best[row_index]:
            won_problems[estimator].add(problem_indices[row_index])
    if len(all_problems) < 2 or not problem_indices.any():
        return []
    ranking = sorted(all_problems, key=lambda estimator: -len(won_problems[estimator]))
    lines = [
        [estimator, f"{len(won_problems[estimator]):,} of {len(all_problems[estimator]):,}"]
        for estimator in ranking[:MAX_ESTIMATOR_COUNT]
    ]
    table = SummaryTable(["estimator", "problems"], lines, "<>", len(ranking) - len(lines))
    return ["How often each estimator has the lowest risk", table, WIN_NOTE]


def build_ranking_section(rows: ResultRows, names: NameFormatter) -> Section:
    """Build the section, given the formatter of publication names in plain text."""
    rows = _with_display_names(rows, names)
    if rows.is_search:
        return Section("ranking", "Worst cases", _render_blocks([*build_search_summary(rows.table)], names))
    return Section("ranking", "Ranking", _render_blocks([*_count_wins(rows), *build_summary(rows)], names))
