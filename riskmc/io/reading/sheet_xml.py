"""Reads from a workbook's XML the details that the calamine library omits.

These are uncalculated formulas (which have no stored result) in XLSX and ODS, and merged cells and error
cells in ODS. Both formats are ZIP archives. XLSX calls a file in its archive a part.
"""

import io
import posixpath
import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import product
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from riskmc.errors import RiskmcError

type CellIndex = tuple[int, int]
"""A row index and a column index, from 0."""
type CellRange = tuple[CellIndex, CellIndex]
"""The top left and the bottom right cell of a rectangle."""

ZIP_SIGNATURE = b"PK"
FORMULA_TAG = re.compile(rb"[<:]f[\s/>]")
"""A sheet without a match has no formula, and need not be parsed."""
CELL_REFERENCE = re.compile(r"([A-Z]+)(\d+)")
# XML namespaces, in the form of ElementTree's prefixes for tags and attributes.
ODS_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
ODS_OFFICE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}"
ODS_NUMERIC_TYPES = ("float", "percentage", "currency")
LIBREOFFICE_VALUE_TYPE = "{urn:org:documentfoundation:names:experimental:calc:xmlns:calcext:1.0}value-type"


@dataclass
class SheetDetails:
    """The corrections to calamine's reading of one sheet."""

    cell_overrides: dict[CellIndex, str] = field(default_factory=dict)
    """The text of cells that calamine reports as empty or 0: a formula with its "=", or an error's name."""
    merged_ranges: list[CellRange] = field(default_factory=list)


def _read_relationships(archive: zipfile.ZipFile, part_name: str) -> Iterator[tuple[Element, str]]:
    """Yield each relationship of an XLSX part, with the name of its target in the archive."""
    directory, file_name = posixpath.split(part_name)
    relationships_xml = _read_part(archive, posixpath.join(directory, "_rels", f"{file_name}.rels"))
    for relationship in ElementTree.fromstring(relationships_xml):
        target = posixpath.join(directory, relationship.attrib["Target"].replace("\\", "/"))
        yield relationship, posixpath.normpath(target).lstrip("/")


def _read_part(archive: zipfile.ZipFile, part_name: str) -> bytes:
    """Read an XLSX part, whose name is case-insensitive."""
    names = {name.replace("\\", "/").lower(): name for name in archive.namelist()}
    return archive.read(names[part_name.lower()])


def _parse_column_letters(letters: str) -> int:
    """Return the column index for letters such as A (0) or AA (26)."""
    digits = (ord(letter) - ord("A") + 1 for letter in reversed(letters))
    return int(sum(digit * 26**power for power, digit in enumerate(digits))) - 1


def _iterate_xlsx_cells(sheet_xml: bytes) -> Iterator[tuple[CellIndex, Element]]:
    """Yield each cell with its index. A row or cell with no address "r" follows the previous one."""
    row_index = -1
    for _, row in ElementTree.iterparse(io.BytesIO(sheet_xml)):
        if row.tag.rpartition("}")[2] != "row":
            continue
        row_number = row.get("r")
        row_index = row_index + 1 if row_number is None else int(row_number) - 1
        column_index = -1
        for cell in row.iterfind("{*}c"):
            column_index += 1
            if reference := CELL_REFERENCE.fullmatch(cell.get("r", "").upper()):
                column_index = _parse_column_letters(reference[1])
                row_index = int(reference[2]) - 1
            yield (row_index, column_index), cell
        row.clear()


def _read_xlsx_details(archive: zipfile.ZipFile, sheet_name: str) -> SheetDetails:
    """Find the uncalculated formulas: those with no value, or with 0 if the workbook sets fullCalcOnLoad."""
    details = SheetDetails()
    workbook_part = next(
        target
        for link, target in _read_relationships(archive, "")
        if link.attrib["Type"].endswith("/officeDocument")
    )
    if workbook_part.endswith(".bin"):  # XLSB
        return details
    workbook = ElementTree.fromstring(_read_part(archive, workbook_part))
    entry = next(sheet for sheet in workbook.iterfind(".//{*}sheet") if sheet.get("name") == sheet_name)
    link_id = next(value for key, value in entry.items() if key.endswith("}id"))
    sheet_part = next(
        target for link, target in _read_relationships(archive, workbook_part) if link.get("Id") == link_id
    )
    sheet_xml = _read_part(archive, sheet_part)
    if not FORMULA_TAG.search(sheet_xml):
        return details
    requests_calculation = any(
        settings.get("fullCalcOnLoad") in ("1", "true") for settings in workbook.iterfind("{*}calcPr")
    )
    for index, cell in _iterate_xlsx_cells(sheet_xml):
        formula = cell.findtext("{*}f")
        if formula is None or cell.find("{*}is") is not None:  # An "is" element is an inline string value.
            continue
        value = cell.findtext("{*}v", "").strip()
        is_placeholder = requests_calculation and value in ("", "0")
        lacks_value = not value and cell.get("t") != "str"  # A string result may be empty.
        if is_placeholder or lacks_value:
            details.cell_overrides[index] = f"={formula}"
    return details


def _get_ods_count(element: Element, name: str) -> int:
    """Return the attribute "number-`name`", a repeat count or a span, which is 1 by default."""
    return int(element.get(f"{ODS_TABLE}number-{name}", 1))


def _get_ods_override(cell: Element) -> str | None:
    """Return the text of an error cell or an uncalculated formula."""
    if cell.get(LIBREOFFICE_VALUE_TYPE) == "error":
        return "".join(cell.itertext()).strip()
    formula = cell.get(f"{ODS_TABLE}formula")
    value_type = cell.get(f"{ODS_OFFICE}value-type")
    is_empty = value_type is None and not len(cell)
    lacks_number = value_type in ODS_NUMERIC_TYPES and not cell.get(f"{ODS_OFFICE}value")
    if formula and (is_empty or lacks_number):
        return "=" + formula.split("=", 1)[-1]
    return None


def _iterate_ods_rows(archive: zipfile.ZipFile, sheet_name: str) -> Iterator[Element]:
    """Yield the row elements of one sheet."""
    is_in_sheet = False
    with archive.open("content.xml") as file:
        for event, element in ElementTree.iterparse(file, ("start", "end")):
            if event == "start" and element.tag == f"{ODS_TABLE}table":
                is_in_sheet = element.get(f"{ODS_TABLE}name") == sheet_name
            elif event == "end" and element.tag == f"{ODS_TABLE}table-row":
                if is_in_sheet:
                    yield element
                element.clear()


def _read_ods_details(archive: zipfile.ZipFile, sheet_name: str) -> SheetDetails:
    """Find the merged cells, error cells and uncalculated formulas."""
    details = SheetDetails()
    row_indices = range(0)
    for row in _iterate_ods_rows(archive, sheet_name):
        row_indices = range(row_indices.stop, row_indices.stop + _get_ods_count(row, "rows-repeated"))
        column_indices = range(0)
        for cell in row:
            column_count = _get_ods_count(cell, "columns-repeated")
            column_indices = range(column_indices.stop, column_indices.stop + column_count)
            text = _get_ods_override(cell)
            if text is not None:
                details.cell_overrides |= dict.fromkeys(product(row_indices, column_indices), text)
            row_span = _get_ods_count(cell, "rows-spanned")
            if row_span > 1:
                column_span = _get_ods_count(cell, "columns-spanned")
                top_left = (row_indices.start, column_indices.start)
                bottom_right = (row_indices.start + row_span - 1, column_indices.start + column_span - 1)
                details.merged_ranges.append((top_left, bottom_right))
    return details


def read_sheet_details(content: bytes, sheet_name: str) -> SheetDetails:
    """Read the details of one sheet of a workbook. XLS and XLSB, which are not XML, have none."""
    if not content.startswith(ZIP_SIGNATURE):
        return SheetDetails()
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            read_details = _read_ods_details if "content.xml" in archive.namelist() else _read_xlsx_details
            return read_details(archive, sheet_name)
    except (zipfile.BadZipFile, ElementTree.ParseError, KeyError, StopIteration, ValueError) as error:
        raise RiskmcError(f'sheet "{sheet_name}" is damaged ({error}). Save the workbook again.') from None
