"""The function `riskmc.report`, which builds one self-contained HTML page from a result table."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from riskmc.errors import logger
from riskmc.io.writing.output_policy import OutputKind, list_dependencies, open_output, validate_output_path
from riskmc.reporting.name_formatter import make_name_formatter
from riskmc.reporting.report.page import render_page
from riskmc.reporting.report.values import list_default_values
from riskmc.reporting.rows import read_rows
from riskmc.reporting.selection import select_report_rows
from riskmc.reporting.where import WhereArgument
from riskmc.results.storage import TableSource, get_source_path

REPORT_OUTPUT = OutputKind("a page of report", (".html", ".htm"))
DEFAULT_TITLE = "Simulation study"


@dataclass(frozen=True, repr=False)
class HtmlReport:
    """The HTML page of a study."""

    _html: str
    _source_path: Path | None

    def to_html(self) -> str:
        """Return the HTML document."""
        return self._html

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the page to `path`, which must end in .html or .htm."""
        with open_output(Path(path), REPORT_OUTPUT, list_dependencies(self._source_path)) as file:
            file.write(self._html.encode())
        logger.info(f"Wrote {path}")

    def __repr__(self) -> str:
        return f"<HtmlReport of {len(self._html):,} characters>"


def _list_value_columns(value: str | Iterable[str] | None) -> list[str]:
    """Return the distinct column names in the argument `value` of `report`."""
    if value is None:
        return []
    items = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    return list(dict.fromkeys(map(str, items)))


def report(
    table: TableSource,
    output: str | os.PathLike[str] | None = None,
    *,
    value: str | Iterable[str] | None = None,
    where: WhereArgument = None,
    title: str | None = None,
    rename: Mapping[str, str] | None = None,
) -> HtmlReport:
    """Build a page with a study's design, ranking, tables, figures, flags, failures, config and versions.

    Args:
        table: A path, an Arrow table, or a pandas or polars DataFrame.
        output: An .html file in which to save the page.
        value: A column or metric, or a list of them, that each get a figure and a table. The default is the
            risk, its comparisons with the ordinary estimator and the baseline, and every metric.
        where: The row filter: a condition such as "theta_norm<=5", a list of conditions, or {"k": [3, 10]}.
        title: The title, as literal text. The default is the name of the table's file, without extension.
        rename: Display names for columns and estimators, as in {"sure_soft": "SURE"}.

    Returns:
        The page, with the methods `to_html` and `save`.
    """
    source_path = get_source_path(table)
    all_rows = read_rows(table)
    if output is not None:
        validate_output_path(Path(output), REPORT_OUTPUT, list_dependencies(source_path))
    requested_columns = _list_value_columns(value)
    rows = select_report_rows(all_rows, where, [], should_unroll_vectors=False)
    html = render_page(
        rows,
        requested_columns or list_default_values(rows),
        make_name_formatter(all_rows, rows, rename).with_publication_names(),
        title or (source_path.stem if source_path else DEFAULT_TITLE),
        all_rows.row_count,
    )
    page = HtmlReport(html, source_path)
    if output is not None:
        page.save(output)
    return page
