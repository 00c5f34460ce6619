"""Assembly of a report's sections into one HTML document, which has no script and no external resource."""

import re
from collections.abc import Sequence
from importlib.resources import files

from riskmc.errors import format_count
from riskmc.reporting.name_formatter import NameFormatter
from riskmc.reporting.report.design import build_design_section
from riskmc.reporting.report.diagnostics import build_diagnostics_section, render_diagnostics_link
from riskmc.reporting.report.markup import Section, escape_text, render_note, render_notice
from riskmc.reporting.report.provenance import build_provenance_section, render_config_comment
from riskmc.reporting.report.ranking import build_ranking_section
from riskmc.reporting.report.tables import index_problems
from riskmc.reporting.report.values import build_value_sections
from riskmc.reporting.rows import ResultRows

CONTENT_SECURITY_POLICY = (
    "default-src 'none'; img-src data:; style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'"
)
CELL_STYLE_PATTERN = re.compile(r'(<t[dh](?: colspan="\d+")?) style="([^"]*)"')
"""A cell's start tag with an inline style. Users' text cannot match, since its < and " are escaped."""
PAGE_TEMPLATE = """\
<!DOCTYPE html>
<html lang="en-GB">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<link rel="icon" href="data:,">
<style>
{style_sheet}</style>
</head>
<body>
<header>
<h1>{title}</h1>
{introduction}
</header>
<nav aria-label="Contents">
{links}
</nav>
<main>
{content}
</main>
</body>
</html>
"""


def _replace_cell_styles(content: str) -> tuple[str, str]:
    """Return `content` with a class for each distinct inline style of its cells, and the rules of those."""
    class_by_style: dict[str, str] = {}

    def replace_style(match: re.Match[str]) -> str:
        class_name = class_by_style.setdefault(match[2], f"c{len(class_by_style)}")
        return f'{match[1]} class="{class_name}"'

    content = CELL_STYLE_PATTERN.sub(replace_style, content)
    return content, "".join(f".{name} {{ {style} }}\n" for style, name in class_by_style.items())


def _render_section(section: Section) -> str:
    """Render a section with its heading."""
    start = f'<section id="{section.element_id}">\n<h2>{section.heading}</h2>'
    return "\n".join([start, *section.elements, "</section>"])


def _render_introduction(rows: ResultRows, table_row_count: int) -> list[str]:
    """Render the size of the study, the config's comment, and what a reader should know first."""
    estimators = format_count(rows.count_distinct_keys(["estimator"]), "estimator")
    problems = format_count(int(index_problems(rows).max()) + 1, "problem")
    elements = [render_note(f"{estimators} on {problems}; {format_count(rows.row_count, 'row')}")]
    elements += render_config_comment(rows)
    if rows.row_count < table_row_count:
        selection = f"{rows.row_count:,} of the table's {table_row_count:,} rows"
        elements.append(render_notice(f"This report covers a selection: {selection}."))
    return elements + render_diagnostics_link(rows)


def render_page(
    rows: ResultRows, value_columns: Sequence[str], names: NameFormatter, title: str, table_row_count: int
) -> str:
    """Render the HTML document of a report.

    Args:
        rows: The selected rows of the result table.
        value_columns: The columns that each get a figure and a table.
        names: The formatter of publication names, in plain text.
        title: The unescaped title.
        table_row_count: The number of rows before the selection.
    """
    rows.find_distinguishing_columns([])  # Raises if a row is duplicated.
    sections = [
        build_design_section(rows, names),
        build_ranking_section(rows, names),
        *build_value_sections(rows, value_columns, names),
        build_diagnostics_section(rows, names),
        build_provenance_section(rows),
    ]
    content, cell_rules = _replace_cell_styles("\n".join(map(_render_section, sections)))
    return PAGE_TEMPLATE.format(
        policy=CONTENT_SECURITY_POLICY,
        title=escape_text(title),
        style_sheet=cell_rules + files().joinpath("page.css").read_text(encoding="utf-8"),
        introduction="\n".join(_render_introduction(rows, table_row_count)),
        links="\n".join(f'<a href="#{section.element_id}">{section.heading}</a>' for section in sections),
        content=content,
    )
