"""Exports tables as CSV or Parquet, in a form that spreadsheets, pandas and polars read safely."""

from collections.abc import Collection, Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
lazy import pyarrow.parquet as pq

from riskmc.errors import format_count, logger, truncate_text
from riskmc.io.cell_text import format_cells
from riskmc.io.names import MAX_NAME_LIST_LENGTH, deduplicate_names
from riskmc.io.writing.output_policy import OutputKind, open_output

EXPORT_EXTENSIONS = (".csv", ".parquet")
SHRINK_OUTPUT = OutputKind("a result of shrink", EXPORT_EXTENSIONS)
COMPARE_OUTPUT = OutputKind("a result of compare", EXPORT_EXTENSIONS)
FORMULA_PATTERN = r"^\s*[=+\-@]"
"""Text that a spreadsheet may evaluate as a formula."""
SIGNED_NUMBER_PATTERN = r"^\s*[+-]([\d.,'%\s\p{Zs}-]*([eE][+-]?\d+)?|inf|Inf)\s*$"
"""Signed numbers in any notation, and dashes. They match FORMULA_PATTERN but need no escaping."""
NEEDS_QUOTES_PATTERN = '[",;\t\r\n]'
BATCH_ROW_COUNT = 2**16


def _rename_duplicate_columns(table: pa.Table) -> pa.Table:
    """Make the column names distinct, as pandas and polars require."""
    names = deduplicate_names(table.column_names)
    new_names = [f'"{new}"' for old, new in zip(table.column_names, names, strict=True) if new != old]
    if not new_names:
        return table
    name_list = truncate_text(", ".join(new_names), MAX_NAME_LIST_LENGTH)
    logger.warning(f"Renamed the columns with duplicate names to {name_list}.")
    return table.rename_columns(names)


def _format_csv_fields(cells: pa.Array) -> tuple[pa.Array, int]:
    """Return the cells as CSV fields, and the number of formulas that were escaped."""
    fields = format_cells(cells).cast(pa.string())
    if pa.types.is_floating(cells.type) or pa.types.is_integer(cells.type):
        return fields, 0
    is_formula = pc.and_not(
        pc.match_substring_regex(fields, FORMULA_PATTERN),
        pc.match_substring_regex(fields, SIGNED_NUMBER_PATTERN),
    )
    if is_formula.true_count:
        fields = pc.if_else(is_formula, pc.binary_join_element_wise("'", fields, ""), fields)
    needs_quotes = pc.match_substring_regex(fields, NEEDS_QUOTES_PATTERN)
    if needs_quotes.true_count:
        quoted_fields = pc.binary_join_element_wise('"', pc.replace_substring(fields, '"', '""'), '"', "")
        fields = pc.if_else(needs_quotes, quoted_fields, fields)
    return fields, is_formula.true_count


def iterate_csv_blocks(table: pa.Table) -> Iterator[bytes]:
    """Yield `table` as blocks of UTF-8 CSV, with minimal quoting and with formulas escaped by a leading '."""
    table = _rename_duplicate_columns(table)
    header_columns = [pa.array([name]) for name in table.column_names]
    batches = [header_columns, *(batch.columns for batch in table.to_batches(BATCH_ROW_COUNT))]
    escaped_count = 0
    for columns in batches:
        field_columns, formula_counts = zip(*map(_format_csv_fields, columns), strict=True)
        escaped_count += sum(formula_counts)
        lines = pc.binary_join_element_wise(*field_columns, ",").to_pylist()
        yield "\n".join([*lines, ""]).encode()
    if escaped_count:
        logger.warning(
            f"Added a leading ' to {format_count(escaped_count, 'cell')} that a spreadsheet would evaluate "
            "as a formula."
        )


def export_table(table: pa.Table, path: Path, kind: OutputKind, input_paths: Collection[Path]) -> None:
    """Write a table. An existing file is replaced or backed up, as `output_policy` describes.

    Args:
        table: The table. Duplicate column names are renamed, with a warning.
        path: The output path. The extension .parquet selects Parquet, and any other selects CSV.
        kind: The purpose of the file, and its permitted extensions.
        input_paths: The files that the table was computed from, which must not be overwritten.
    """
    with open_output(path, kind, input_paths) as file:
        if path.suffix.lower() == ".parquet":
            pq.write_table(_rename_duplicate_columns(table), file, compression="zstd")
        else:
            file.writelines(iterate_csv_blocks(table))
