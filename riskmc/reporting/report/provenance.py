"""The parts of a report that come from the table's metadata: the config, its comment and the versions."""

import json
from collections.abc import Mapping
from itertools import groupby, takewhile

from riskmc import __version__
from riskmc.reporting.report.markup import (
    Section,
    escape_text,
    render_code,
    render_code_block,
    render_collapsed,
    render_definitions,
    render_list_table,
    render_notice,
    render_paragraph,
)
from riskmc.reporting.rows import ResultRows
from riskmc.results.storage import get_provenance

MAX_CONFIG_LENGTH = 200_000
MAX_EXPANDED_CONFIG_LENGTH = 5_000
"""The number of characters above which the config is collapsed."""
DIGEST_CAPTION = "User-defined functions. The table stores a digest of their code, not the code"


def get_mapping(rows: ResultRows, key: str) -> Mapping[str, object]:
    """Return the mapping under `key` in the table's metadata; empty if there is none."""
    mapping = get_provenance(rows.table).get(key)
    return mapping if isinstance(mapping, dict) else {}


def _get_config_text(rows: ResultRows) -> str:
    """Return the stored config. One that was a dict is JSON, and gets a line for each top-level key."""
    text = str(get_provenance(rows.table).get("config") or "")
    if not text.startswith("{"):
        return text
    try:
        config = json.loads(text)
    except ValueError:
        return text
    lines = (f"  {json.dumps({key: value}, ensure_ascii=False)[1:-1]}" for key, value in config.items())
    return f"{{\n{',\n'.join(lines)}\n}}"


def render_config_comment(rows: ResultRows) -> list[str]:
    """Render the comment with which the config starts, as paragraphs."""
    comment_lines = takewhile(lambda line: line.startswith("#"), _get_config_text(rows).splitlines())
    texts = (line.lstrip("#").strip() for line in comment_lines)
    return [render_paragraph(" ".join(lines)) for has_text, lines in groupby(texts, bool) if has_text]


def _render_config(rows: ResultRows) -> list[str]:
    """Render the text of the config."""
    text = _get_config_text(rows)
    if not text:
        return [render_notice("The table stores no config. pandas and polars drop it when they save one.")]
    block = render_code_block(text[:MAX_CONFIG_LENGTH])
    if len(text) <= MAX_EXPANDED_CONFIG_LENGTH:
        return [block]
    summary = f'Config <span class="note">({len(text):,} characters)</span>'
    elements = [render_collapsed(summary, block, is_printed=False)]
    if len(text) > MAX_CONFIG_LENGTH:
        elements.append(render_notice(f"Only the first {MAX_CONFIG_LENGTH:,} characters are shown."))
    return elements


def build_provenance_section(rows: ResultRows) -> Section:
    """Build the section that records how the table was computed."""
    provenance = get_provenance(rows.table)
    versions = ", ".join(f"{name} {version}" for name, version in get_mapping(rows, "versions").items())
    seconds = provenance.get("seconds")
    definitions = [
        ("Computed with", versions),
        ("Random stream", f"version {', '.join(map(str, rows.get_distinct_values('stream')))}"),
        ("Device", provenance.get("device", "")),
        ("Run time", f"{seconds:,.2f} s" if isinstance(seconds, int | float) else ""),
        ("Reported with", f"riskmc {__version__}"),
    ]
    elements = _render_config(rows)
    elements.append(render_definitions((term, escape_text(text)) for term, text in definitions))
    digest_lines = [list(map(render_code, item)) for item in get_mapping(rows, "plugins").items()]
    if digest_lines:
        elements.append(render_list_table(["Function", "Digest"], digest_lines, "<<", DIGEST_CAPTION))
    return Section("config", "Config and versions", elements)
