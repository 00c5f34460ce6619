"""Selection of the sheet, and merged cells, error cells and formulas in workbooks."""

import re
from functools import partial

import numpy as np
import openpyxl
import pytest

from riskmc import RiskmcError
from support.data_files import FIXTURE_DIRECTORY, read_file, read_numbers, write_file
from support.workbooks import (
    SCHOOL_ROWS,
    SCHOOLS,
    build_ods,
    build_xlsx,
    build_zip,
    format_ods_cell,
    read_zip,
)


@pytest.fixture
def workbook():
    workbook = openpyxl.Workbook()
    for row in [["group", "x", "other"], ["a", 1, "#DIV/0!"], [None, 2, 0], ["b", 4, 0]]:
        workbook.active.append(row)
    return workbook


def save_workbook(workbook, directory):
    path = directory / "data.xlsx"
    workbook.save(path)
    return path


def test_sheet_with_the_requested_column_is_read_unless_another_is_named(tmp_path):
    workbook = openpyxl.Workbook()
    for row in [["Effects"], [], ["id", "Effect"], ["007", 1.234], [8, "2.5"], [], [9, None]]:
        workbook.active.append(row)
    workbook.create_sheet("cover", 0).append(["Read me"])
    workbook.create_sheet("other").append(["effect"])
    workbook["other"].append([7])
    path = save_workbook(workbook, tmp_path)
    data = read_file(path, "effect")
    np.testing.assert_array_equal(data.get_numbers("effect"), [1.234, 2.5, np.nan])
    assert data.table["id"].to_pylist() == ["007", "8", "9"]
    assert data.row_numbers.tolist() == [4, 5, 7]
    assert read_file(path, "effect", sheet="other").get_numbers("effect").tolist() == [7]


def test_hidden_and_unreadable_sheets_are_skipped(workbook, tmp_path):
    hidden_sheet = workbook.create_sheet("old", 0)
    hidden_sheet.append(["x"])
    hidden_sheet.append([99])
    hidden_sheet.sheet_state = "hidden"
    oversized_sheet = workbook.create_sheet("oversized", 1)
    oversized_sheet["A1"] = 1
    oversized_sheet["XFD1048576"] = 1
    assert read_numbers(save_workbook(workbook, tmp_path), "x").tolist() == [1, 2, 4]
    assert read_numbers(save_workbook(workbook, tmp_path), "x", sheet="old").tolist() == [99]
    with pytest.raises(RiskmcError, match='sheet "oversized"'):
        read_numbers(save_workbook(workbook, tmp_path), "y")


def test_sheet_that_describes_the_columns_is_not_selected(tmp_path):
    with pytest.raises(RiskmcError, match='2 columns are named "population"'):
        read_file(FIXTURE_DIRECTORY / "duplicate_header.xlsx", "deaths", "population")
    dictionary = [["column", "meaning"], ["effect", "Estimate"], ["se", "Standard error"]]
    data = read_file(write_file(tmp_path, build_xlsx(dictionary, SCHOOL_ROWS), "data.xlsx"), "effect", "se")
    assert data.get_numbers("effect").tolist() == SCHOOLS["effect"]


def test_column_numbers_do_not_select_a_sheet_by_its_values(tmp_path):
    data = read_file(
        write_file(tmp_path, build_xlsx(SCHOOL_ROWS, [["a", "b", "c"], [1, 2, 3]]), "data.xlsx"), "2", "3"
    )
    assert data.get_numbers("2").tolist() == SCHOOLS["effect"]


def test_error_cells_and_merged_cells_are_rejected_only_in_numeric_columns(workbook, tmp_path):
    workbook.active.merge_cells("A2:A3")
    data = read_file(save_workbook(workbook, tmp_path), "x", where=["group=a"])
    assert data.table.to_pydict() == {"group": ["a", "a"], "x": ["1", "2"], "other": ["#DIV/0!", "0"]}
    with pytest.raises(RiskmcError, match=r"row 2.*#DIV/0!"):
        read_numbers(save_workbook(workbook, tmp_path), "other")
    workbook.active.merge_cells("B2:B3")
    with pytest.raises(RiskmcError, match=r"row 3.*merged"):
        read_numbers(save_workbook(workbook, tmp_path), "x")


def test_ods_merged_label_applies_to_each_row(tmp_path):
    format_merged_cell = partial(format_ods_cell, attributes='table:number-rows-spanned="2"')
    covered = "<table:covered-table-cell/>"
    content = build_ods(
        [
            ["group", "x", "y"],
            [format_merged_cell("a"), 1, format_merged_cell(5)],
            [covered, 2, covered],
            ["b", 4, 6],
        ]
    )
    assert read_file(write_file(tmp_path, content, "data.ods"), "x").table["group"].to_pylist() == [
        "a",
        "a",
        "b",
    ]
    with pytest.raises(RiskmcError, match=r'row 5, column "y".*merged'):
        read_file(write_file(tmp_path, content, "data.ods"), "y")


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ('<table:table-cell table:formula="of:=[.A4]*2"/>', "never calculated"),
        ('<table:table-cell table:formula="of:=[.A4]*2" office:value-type="float"/>', "never calculated"),
        (
            '<table:table-cell table:formula="of:=[.A4]*2" office:value-type="percentage"><text:p/>'
            "</table:table-cell>",
            "never calculated",
        ),
        (
            '<table:table-cell table:formula="of:=1/0" office:value-type="string" office:string-value="" '
            'calcext:value-type="error"><text:p>#DIV/0!</text:p></table:table-cell>',
            '"#DIV/0!" is not a number',
        ),
    ],
)
def test_ods_formula_without_a_number_is_rejected(tmp_path, cell, message):
    calculated = format_ods_cell(3, 'table:formula="of:=1+2" table:number-columns-repeated="3"')
    repeated = format_ods_cell(7, 'table:number-columns-repeated="2"')
    content = build_ods([["a", "b", "x"], [calculated], [repeated, cell], [1, 2, 4]])
    with pytest.raises(RiskmcError, match=f'row 5, column "x".*{message}'):
        read_file(write_file(tmp_path, content, "data.ods"), "x").get_numbers("x")


@pytest.mark.parametrize(
    ("cached_value", "is_calculated"), [("", False), ("0", False), ("0", True), ("2", True)]
)
def test_xlsx_formula_is_read_only_if_calculated(workbook, tmp_path, cached_value, is_calculated):
    workbook.active["B3"] = "=B2*2"
    workbook.calculation.fullCalcOnLoad = not is_calculated
    parts = {
        name: re.sub("</f><v ?/>|</f><v></v>", f"</f><v>{cached_value}</v>", content.decode())
        for name, content in read_zip(save_workbook(workbook, tmp_path).read_bytes()).items()
    }
    path = write_file(tmp_path, build_zip(parts), "edited.xlsx")
    if is_calculated:
        assert read_numbers(path, "x").tolist() == [1, float(cached_value), 4]
    else:
        with pytest.raises(RiskmcError, match=r'row 3.*"=B2\*2" is a formula that was never calculated'):
            read_numbers(path, "x")


@pytest.mark.parametrize(
    ("pattern", "replacement"),
    [
        (rb'<c r="B3"', b'<c s="0" r="B3"'),
        (rb'<c r="B3"', b"<c r='B3'"),
        (rb' r="[A-Z]*\d+"', b""),
        (rb"(<f>|<v ?/>|<v></v>|</c>)", rb"\n  \1"),
        (rb"<v ?/>|<v></v>", b""),
    ],
    ids=["attribute order", "single quotes", "no references", "indentation", "no value element"],
)
def test_xlsx_uncalculated_formula_is_rejected_in_any_serialization(tmp_path, pattern, replacement):
    parts = read_zip(build_xlsx([["id", "x"], ["a", 1], ["b", "=B2*2"], ["c", 4]]))
    sheet_part = "xl/worksheets/sheet1.xml"
    parts[sheet_part], replacement_count = re.subn(pattern, replacement, parts[sheet_part])
    assert replacement_count
    with pytest.raises(RiskmcError, match=r"row 3.*never calculated"):
        read_file(write_file(tmp_path, build_zip(parts), "data.xlsx"), "x").get_numbers("x")


def test_xlsx_uncalculated_formula_is_rejected_with_a_namespace_prefix():
    with pytest.raises(RiskmcError, match=r"row 3.*never calculated"):
        read_file(FIXTURE_DIRECTORY / "formula_prefixed.xlsx", "x", "se").get_numbers("x")
