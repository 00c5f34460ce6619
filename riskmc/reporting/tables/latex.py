"""Rendering of a table as LaTeX, for the booktabs package.

The stub is the columns on the left that label the rows, and the body is the rest. A body column is split into
two tabular columns, numbers and suffixes, if any cell has a suffix: a standard error, or the "?" that marks
a value whose standard error may be too small.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby

from riskmc.reporting.name_formatter import MathText, TextSegments
from riskmc.reporting.tables.cells import TableCell
from riskmc.reporting.tables.escapes import MATH_COMMANDS, escape_latex
from riskmc.reporting.tables.formatted_table import FormattedTable

PACKAGE_COMMENT = r"% Needs \usepackage{booktabs}."
MAX_NORMAL_SIZE_COLUMN_COUNT = 8
"""The column count above which a `table` environment is compact: it has a small font and less padding."""
TEXT_WIDTH_MM = 130
"""The assumed text width, slightly more than that of the `article` class."""
MM_PER_POINT = 25.4 / 72.27
NORMAL_CHARACTER_WIDTH_POINTS = 4.7
NORMAL_COLUMN_PADDING_POINTS = 12
COMPACT_CHARACTER_WIDTH_POINTS = 4.3
COMPACT_COLUMN_PADDING_POINTS = 8
MATH_TRANSLATION = str.maketrans(
    {symbol: rf"\{command} " for symbol, command in MATH_COMMANDS.items()} | {"*": r"\cdot "}
)


def _render_number(text: str) -> str:
    """Convert a formatted number, such as "1.5e-07" or "inf", to math-mode source."""
    mantissa, _, exponent = text.partition("e")
    if exponent:
        text = rf"{mantissa}\times 10^{{{int(exponent)}}}"
    return text.replace("inf", r"\infty")


def _render_formula(formula: str) -> str:
    """Convert an expression in config syntax, such as "max(0,k-2)", to inline math."""
    formula = re.sub(r"(?<=\d)\*(?=[a-z(])", "", formula)  # 2*k becomes 2k.
    formula = re.sub(r"[\d.]+e[+-]\d+", lambda match: _render_number(match[0]), formula)
    formula = re.sub(r"max|min|log|exp", r"\\\g<0>", formula)
    formula = formula.replace("sqrt", r"\surd").replace("df", r"\mathrm{df}")
    # An empty group preserves the spacing of an equals sign at either end.
    formula = re.sub("=$", "={}", formula)
    formula = re.sub("^=", "{}=", formula)
    return f"${formula.translate(MATH_TRANSLATION).strip()}$"


def render_latex_name(segments: TextSegments) -> str:
    """Render a display name from its text and mathematical segments."""
    parts = []
    for is_math, group in groupby(segments, lambda segment: isinstance(segment, MathText)):
        text = "".join(group)
        parts.append(_render_formula(text) if is_math else escape_latex(text))
    return "".join(parts)


def _render_cell(cell: TableCell, is_split: bool) -> str:
    """Render one cell. If `is_split`, its suffix goes in a second column, so that the numbers align."""
    if not (cell.is_number and cell.text):
        text = escape_latex(cell.text)
        return f"{text} &" if is_split else text
    number = f"${_render_number(cell.text)}$"
    if cell.is_best:
        number = rf"{{\boldmath{number}}}"
    if not is_split:
        return number
    error = f"~(${_render_number(cell.error_text)}$)" if cell.error_text else ""
    return f"{number} & {cell.flag_marker}{error}".rstrip()


def _render_row(cells: Sequence[str]) -> str:
    """Join rendered cells into one row."""
    return " & ".join(cells) + r" \\"


def _render_span(text: str, column_count: int, alignment: str = "c") -> str:
    """Render `text` across `column_count` columns of the tabular."""
    return rf"\multicolumn{{{column_count}}}{{{alignment}}}{{{text}}}" if column_count > 1 else text


def _render_header(table: FormattedTable, is_split: Sequence[bool]) -> Iterator[str]:
    """Yield the header rows. `cmidrule`s follow each row with a multi-column heading, except the last."""
    stub_column_count = len(table.stub_headings)
    header_rows = table.build_header_rows()
    # The 1-based tabular column at which each body column starts, followed by the one after the last.
    start_columns = list(accumulate((2 if split else 1 for split in is_split), initial=stub_column_count + 1))
    for row in header_rows:
        is_last_row = row is header_rows[-1]
        if row.variable_name and stub_column_count:
            cells = [_render_span(row.variable_name, stub_column_count, "r")]
        elif is_last_row:
            cells = list(table.stub_headings)
        else:
            cells = [""] * stub_column_count
        rules = []
        body_index = 0
        for span in row.spans:
            start = start_columns[body_index]
            body_index += span.column_count
            stop = start_columns[body_index]
            cells.append(_render_span(span.text, stop - start))
            if span.text:
                rules.append(rf"\cmidrule(lr){{{start}-{stop - 1}}}")
        yield _render_row(cells)
        if not is_last_row and len(row.spans) < len(is_split):
            yield " ".join(rules)


def _get_column_specifier(is_numeric: bool, is_split: bool) -> str:
    """Return the tabular specifier of one body column."""
    if is_split:
        return "r@{}l"
    return "r" if is_numeric else "l"


def _render_tabular(table: FormattedTable) -> Iterator[str]:
    """Yield the lines of the `tabular` environment."""
    is_split = [any(cell.suffix for cell in column) for column in zip(*table.body, strict=True)]
    specifiers = ["l"] * len(table.stub_headings)
    specifiers += map(_get_column_specifier, table.is_numeric, is_split, strict=True)
    yield rf"\begin{{tabular}}{{{''.join(specifiers)}}}"
    yield r"\toprule"
    yield from _render_header(table, is_split)
    yield r"\midrule"
    group_starts = table.find_group_starts()
    for index, (row_labels, cells) in enumerate(zip(table.build_sparse_stub_rows(), table.body, strict=True)):
        if index in group_starts:
            yield r"\addlinespace"
        yield _render_row([*row_labels, *map(_render_cell, cells, is_split, strict=True)])
    yield r"\bottomrule"
    yield r"\end{tabular}"


def _uses_table_environment(table: FormattedTable, label: str | None) -> bool:
    """Return whether the tabular is wrapped in a `table` environment."""
    return bool(table.caption or label)


def _is_compact(table: FormattedTable, label: str | None) -> bool:
    """Return whether the table has a small font and reduced padding."""
    return _uses_table_environment(table, label) and table.column_count > MAX_NORMAL_SIZE_COLUMN_COUNT


def estimate_width_mm(table: FormattedTable, label: str | None) -> float:
    """Estimate the typeset width in a 10-point document from character counts.

    The names in `table` must be plain text, not LaTeX source.
    """
    stub_columns = zip(table.stub_headings, *table.stub_rows, strict=True)
    character_counts: list[float] = [max(map(len, column)) for column in stub_columns]
    spans = table.build_header_rows()[-1].expand_spans()
    for span, cells in zip(spans, zip(*table.body, strict=True), strict=True):
        max_cell_length = max(len(cell.text + cell.suffix) for cell in cells)
        character_counts.append(max(len(span.text) / span.column_count, max_cell_length))
    is_compact = _is_compact(table, label)
    character_width = COMPACT_CHARACTER_WIDTH_POINTS if is_compact else NORMAL_CHARACTER_WIDTH_POINTS
    padding = COMPACT_COLUMN_PADDING_POINTS if is_compact else NORMAL_COLUMN_PADDING_POINTS
    return MM_PER_POINT * (character_width * sum(character_counts) + padding * len(character_counts))


def render_latex(table: FormattedTable, label: str | None) -> Iterator[str]:
    """Yield the lines of a `tabular`, inside a `table` if there is a caption or a cross-reference `label`."""
    notes = table.build_notes(best_note_prefix="Bold is")
    if not _uses_table_environment(table, label):
        for comment in (table.title, *notes):
            yield f"% {comment}"
        yield PACKAGE_COMMENT
        yield from _render_tabular(table)
        return
    yield PACKAGE_COMMENT
    yield r"\begin{table}"
    yield r"\centering"
    yield rf"\caption{{{table.caption or table.title + '.'}}}"
    if label:
        yield rf"\label{{{label}}}"
    if _is_compact(table, label):
        yield r"\small\setlength{\tabcolsep}{4pt}"
    yield r"\smallskip"
    yield from _render_tabular(table)
    if notes:
        yield rf"\par\smallskip\parbox{{\linewidth}}{{\footnotesize {' '.join(notes)}}}"
    yield r"\end{table}"
