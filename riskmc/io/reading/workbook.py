"""Selects a sheet of a workbook, and converts its cells to rows of text."""

import io
import zipfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import cast

import python_calamine as calamine

from riskmc.errors import RiskmcError, logger, make_unknown_name_error
from riskmc.io.names import normalize_name
from riskmc.io.reading.file_content import check_byte_count
from riskmc.io.reading.header import list_column_numbers
from riskmc.io.reading.options import ReaderOptions
from riskmc.io.reading.raw_rows import LEADING_ROW_COUNT, RawRows
from riskmc.io.reading.sheet_xml import CellIndex, CellRange, read_sheet_details

type SheetCells = list[list[object]]
"""The typed values of a sheet, by row index and column index."""


def _format_cell(cell: object, decimal_mark: str) -> str:
    """Format a typed cell as it would be written in a text file."""
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0").replace(".", decimal_mark)
    if isinstance(cell, calamine.CellError):
        return cell.value
    return str(cell).upper() if isinstance(cell, bool) else str(cell)


def _open_workbook(content: bytes) -> calamine.CalamineWorkbook:
    """Open a workbook, after checking its uncompressed size if it is a ZIP archive."""
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(io.BytesIO(content)) as archive:
        check_byte_count(sum(part.file_size for part in archive.infolist()))
    try:
        return calamine.CalamineWorkbook.from_filelike(io.BytesIO(content))
    except calamine.CalamineError:
        raise RiskmcError(
            "the file is damaged, is password-protected, or is not a workbook. Save it again."
        ) from None


def _load_sheet(workbook: calamine.CalamineWorkbook, sheet_name: str) -> calamine.CalamineSheet:
    """Load a sheet, with its merged cells if calamine supports them for the format."""
    try:
        return workbook.get_sheet_by_name(sheet_name, load_merged_cells=True)
    except calamine.MergedCellsNotSupported:
        return workbook.get_sheet_by_name(sheet_name, load_merged_cells=False)


def _count_matched_columns(sheet: calamine.CalamineSheet, names: set[str]) -> int:
    """Return the most `names` found in one of the first rows. A valid column number counts as found."""
    width = sheet.end[1] + 1 if sheet.end else 0
    column_numbers = set(list_column_numbers(width))
    names_by_row = (
        {normalize_name(_format_cell(cell, ".")) for cell in row}
        for row in sheet.to_python(nrows=LEADING_ROW_COUNT)
    )
    return max((len(names & (row_names | column_numbers)) for row_names in names_by_row), default=0)


def _select_sheet(
    workbook: calamine.CalamineWorkbook, columns: Sequence[str], requested_name: str | None
) -> calamine.CalamineSheet | None:
    """Return the requested sheet, or else the first visible one with the most `columns`; None if no cells."""
    if requested_name is not None and requested_name not in workbook.sheet_names:
        raise make_unknown_name_error("sheet", requested_name, workbook.sheet_names)
    visible_names = [
        metadata.name
        for metadata in workbook.sheets_metadata
        if metadata.visible == calamine.SheetVisibleEnum.Visible
    ]
    sheet_names = [requested_name] if requested_name else visible_names
    column_names = set(map(normalize_name, columns))

    best_sheet = None
    max_match_count = -1  # So that a sheet with no match can be selected.
    unreadable_names = []
    for sheet_name in sheet_names:
        try:
            sheet = _load_sheet(workbook, sheet_name)
        except calamine.CalamineError:
            unreadable_names.append(sheet_name)
            continue
        match_count = _count_matched_columns(sheet, column_names)
        if sheet.height and match_count > max_match_count:
            best_sheet = sheet
            max_match_count = match_count
        if max_match_count == len(column_names):
            break
    if unreadable_names and max_match_count < len(column_names):
        raise RiskmcError(
            f'sheet "{unreadable_names[0]}" is damaged, or has a cell too far from the others to be loaded. '
            "Delete that cell."
        )

    sheet_count = len(workbook.sheet_names)
    if best_sheet is not None and not requested_name and sheet_count > 1:
        hidden_count = sheet_count - len(visible_names)
        hidden_note = f" ({hidden_count} hidden)" if hidden_count else ""
        logger.warning(
            f'Read "{best_sheet.name}", one of {sheet_count} sheets{hidden_note}. To read another, specify '
            "--sheet."
        )
    return best_sheet


def _fill_merged_cells(cells: SheetCells, merged_ranges: Sequence[CellRange]) -> dict[int, int]:
    """Copy each merged value to all its rows. Return the last row number so filled, by column index."""
    last_row_numbers: dict[int, int] = {}
    for (top_index, column_index), (bottom_index, _) in sorted(merged_ranges):
        if column_index < len(cells[0]):
            for row_index in range(top_index + 1, min(bottom_index + 1, len(cells))):
                cells[row_index][column_index] = cells[top_index][column_index]
                last_row_numbers[column_index] = row_index + 1
    return last_row_numbers


def _apply_overrides(cells: SheetCells, overrides: Mapping[CellIndex, str]) -> None:
    """Write uncalculated formulas and errors, which calamine omits, into `cells`, extending it as needed."""
    if not overrides:
        return
    height = max(row_index for row_index, _ in overrides) + 1
    cells += [[] for _ in range(height - len(cells))]
    width = max(len(cells[0]), max(column_index for _, column_index in overrides) + 1)
    for row in cells:
        row += [""] * (width - len(row))
    for (row_index, column_index), text in overrides.items():
        cells[row_index][column_index] = text


def read_workbook(content: bytes, columns: Sequence[str], options: ReaderOptions) -> RawRows:
    """Return the rows of one sheet of a workbook.

    Args:
        content: The bytes of an XLSX, XLSM, XLSB, XLS or ODS file.
        columns: The requested columns, which determine the sheet unless `options.sheet` is set.
        options: The user's sheet name and decimal mark, where stated.
    """
    sheet = _select_sheet(_open_workbook(content), columns, options.sheet)
    if sheet is None:
        return RawRows(iter(()))
    cells = cast(SheetCells, sheet.to_python(skip_empty_area=False, preserve_errors=True))
    details = read_sheet_details(content, sheet.name)
    _apply_overrides(cells, details.cell_overrides)
    try:
        merged_ranges = sheet.merged_cell_ranges
    except calamine.MergedCellsNotSupported:
        merged_ranges = details.merged_ranges
    last_merged_row_numbers = _fill_merged_cells(cells, merged_ranges)

    # Formatting a fractional value writes a decimal mark, which is then known for the whole sheet.
    has_fractions = any(isinstance(cell, float) and cell % 1 for row in cells for cell in row)
    decimal_mark = options.decimal or "."
    return RawRows(
        ([_format_cell(cell, decimal_mark) for cell in row] for row in cells),
        decimal_mark=decimal_mark if options.decimal or has_fractions else None,
        last_merged_row_numbers=last_merged_row_numbers,
    )
