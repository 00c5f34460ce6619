"""Delimited text in any dialect or encoding is read correctly, or is rejected with the cause and the row."""

import csv
import io
import re

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import riskmc
from riskmc import RiskmcError
from support.data_files import parse_estimates, read_file, read_numbers, shrink_text, write_file

CANONICAL_CSV = "id,town,effect,se\n007,Zürich,28.5,15\n008,São Paulo,-1200.25,10.5\n009,Köln,0.125,16\n"
TOWNS = ["Zürich", "São Paulo", "Köln"]
EFFECTS = [28.5, -1200.25, 0.125]
DECIMAL_COMMA_CSV = CANONICAL_CSV.replace(",", ";").replace(".", ",")
CSV_VARIANTS = {
    "canonical": CANONICAL_CSV,
    "byte-order mark": CANONICAL_CSV.encode("utf-8-sig"),
    "UTF-16 with tabs": CANONICAL_CSV.replace(",", "\t").encode("utf-16"),
    "Windows code page": CANONICAL_CSV.encode("cp1252"),
    "CRLF": CANONICAL_CSV.replace("\n", "\r\n"),
    "CR": CANONICAL_CSV.replace("\n", "\r"),
    "decimal commas": DECIMAL_COMMA_CSV,
    "thousands points": DECIMAL_COMMA_CSV.replace("1200", "1.200"),
    "thousands spaces": DECIMAL_COMMA_CSV.replace("1200", "1\xa0200"),
    "thousands commas": CANONICAL_CSV.replace("-1200.25", '"-1,200.25"'),
    "minus sign": CANONICAL_CSV.replace("-", "−"),
    "title": "Effects, by town\n\n" + CANONICAL_CSV,
    "title that is a column's name": "Effect\n" + CANONICAL_CSV,
    "sep line": "sep=;\n" + DECIMAL_COMMA_CSV,
    "empty rows": CANONICAL_CSV.replace("\n008", "\n\n  \n,,,\n008") + ",,,\n\n",
    "header case and spaces": CANONICAL_CSV.replace("effect", " EFFECT "),
    "spaces after commas": CANONICAL_CSV.replace(",", ", "),
    "trailing commas": CANONICAL_CSV.replace("\n", ",\n"),
}


@pytest.mark.parametrize("content", CSV_VARIANTS.values(), ids=CSV_VARIANTS)
def test_csv_variant_gives_the_canonical_table(tmp_path, content):
    data = read_file(write_file(tmp_path, content), "effect")
    assert data.get_numbers("effect").tolist() == EFFECTS
    assert [name.lower() for name in data.table.column_names if name] == ["id", "town", "effect", "se"]
    assert data.table["id"].to_pylist() == ["007", "008", "009"]
    assert data.table["town"].to_pylist() == TOWNS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("x,y\n1,2\n\nabout 3,4\n", 'row 4, column "x": "about 3" is not a number'),
        ("x,y\n1,2\ninf,4\n", 'row 3, column "x": "inf" is not a number'),
        ("x,y\n12²,2\n", "is not a number"),
        ("x,y\n1e999,2\n", "too large"),
        ("x;y\n1.234;1\n5.678;2\n", "row 2.* decimal mark or a thousands separator"),
        ("x\ty\n1,234\t1\n5,678\t2\n", "row 2.* decimal mark or a thousands separator"),
        ("x;y\n1.5;1\n2.5;2\n3,5;3\n", 'row 4.*"3,5" is not a number with the decimal mark "."'),
        ("x\n1,5\n2,5\n", "row 2: the row has 2 cells, but the header has 1"),
        ('x,y\n1,"a\n2,b\n', "a quotation mark is misplaced"),
        ("x,X ,x\n1,2,3\n", '2 columns are named "x"'),
        ("name,x\na,1\nb,2\nTotal,3\n", "row 4.* totals"),
        ("A title\n\nxx,y\n1,2\n", 'unknown column "x". Did you mean "xx"'),
        ("x,y\n", "no rows of data"),
        ("", "the file is empty"),
    ],
)
def test_invalid_file_is_rejected_with_the_cause(tmp_path, content, message):
    with pytest.raises(RiskmcError, match=f"data.csv.*{message}"):
        read_numbers(write_file(tmp_path, content), "x")


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        (
            "   n   pop  crude rate\n0  12  1000        1.5\n1  30  1001        1.5\n",
            "--value n",
            "is aligned with column 2",
        ),
        (
            " year   n      age\n 2001  12 65 years\n 2002  30 65 years\n",
            "--value n",
            "is aligned with column 2",
        ),
        ("state,n\nA,1,200\nB,2,350\n", "--value n", "but the header has 2"),
        ("state n\nA 1 200\nB 2 350\n", "--value n", "but the header has 2"),
        ("state,n,\n,2019,2020\nA,12,13\nB,30,31\n", "--value n", "second row of the header"),
        (",0\nA,28.5\nB,8.25\n", "--value 2", "may be data or a header"),
        ("state,0,1,5\nA,9,3,4\nB,2,21,3\n", "--value 3", "may be data or a header"),
        ("28,5\n8,25\n", "--value 1", "or be decimal marks"),
        ('"x" "se"\n"1" 28.5 2\n"2" 3.5 1\n', "--value 1", "holds the row names"),
        ("4.5*\n1.5\n2.5\n", "", '"4.5*" is not a number'),
        ("yi\n28,5\n8,25\n", "", "--decimal ,"),
        ("unit,n\nA,1\nB,2\n\nSecond table\nunit,age\nA,45\n", "--value n", "second table"),
    ],
)
def test_ambiguous_layout_is_rejected_without_suggesting_na(cli, text, flags, message):
    result = shrink_text(cli, text, f"{flags} --sigma 1")
    assert result.exit_code == 2, result.stderr
    assert message in result.stderr
    assert "--na" not in result.stderr


def test_reader_options_resolve_ambiguous_files(tmp_path):
    path = write_file(tmp_path, "x;y\n1.234;1\n")
    assert read_numbers(path, "x", decimal=".").tolist() == [1.234]
    assert read_numbers(path, "x", decimal=",").tolist() == [1234]
    path = write_file(tmp_path, "x\n1,5\n2,5\n")
    assert read_numbers(path, "x", delimiter=";").tolist() == [1.5, 2.5]
    path = write_file(tmp_path, "x,y\n1,Ñuñoa\n".encode("cp850"))
    assert read_file(path, "x", encoding="cp850").table["y"].to_pylist() == ["Ñuñoa"]


@pytest.mark.parametrize("flags", ["", "--delimiter ' '"])
def test_space_aligned_columns_are_read_unless_a_row_has_the_wrong_width(cli, flags):
    text = (
        "site      n  hours\nEast      4  21000\nWest      6  18000\nHarbor   15   9100\nHill      2  19500\n"
    )
    assert_allclose(
        parse_estimates(shrink_text(cli, text, f"--value n --model poisson {flags}")),
        riskmc.shrink([4, 6, 15, 2], model="poisson"),
    )
    for invalid_text in (text.replace("  6", "   "), text.replace("West", "West End"), text + "Park 9\n"):
        assert re.search(
            r"row \d: the row has \d cells",
            shrink_text(cli, invalid_text, f"--value n --model poisson {flags}").stderr,
        )


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        ("yi\n28,5\n-3,5\n", "--decimal ,"),
        ('"x"\n"1" 28.5\n"2" -3.5\n', ""),
        ("        yi   se\n  1.  28.5   15\n  2.  -3.5   16\n", "--value yi"),
        ("study,yi,se\nA,28.5,1\nB,-3.5,1\n\nUpdated,2024\n", "--value yi"),
    ],
)
def test_decimal_commas_row_names_and_footers_are_read(cli, text, flags):
    assert parse_estimates(shrink_text(cli, text, f"{flags} --sigma 1 -e ordinary")) == [28.5, -3.5]


@pytest.mark.parametrize("padding", range(0, 40, 7))
def test_wide_quoted_csv_is_read(tmp_path, padding):
    names = ["i" * padding, *(f"Share of households, in income band {index}" for index in range(200))]
    rows = [[f"Tract {index}, North County", *[index + 0.5] * 200] for index in range(6)]
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows([names, *rows])
    data = read_file(write_file(tmp_path, text.getvalue()), "3", "4")
    assert data.get_numbers("3").tolist() == [0.5, 1.5, 2.5, 3.5, 4.5, 5.5]


@pytest.mark.parametrize(
    ("name", "encoding"),
    [("Peña", "cp1252"), ("Genève", "cp1252"), ("O’Neil", "cp1252"), ("Plzeň České Budějovice", "cp1250")],
)
def test_code_page_of_a_small_file_is_detected(tmp_path, name, encoding):
    path = write_file(tmp_path, f"name,x\n{name},1\nLopez,2\n".encode(encoding), "t.csv")
    assert read_file(path, "x").table["name"][0].as_py() == name


def test_column_must_be_specified_if_the_file_has_several(tmp_path):
    with pytest.raises(RiskmcError, match=r"4 columns. Specify one of: id, town, effect, se"):
        read_numbers(write_file(tmp_path, CANONICAL_CSV), None)


def test_theta_file_of_a_config_uses_the_reader(tmp_path):
    theta = {"file": str(write_file(tmp_path, DECIMAL_COMMA_CSV.encode("utf-16"))), "column": "effect"}
    table = riskmc.run({"theta": theta, "estimator": "ordinary", "method": "exact"})
    assert table["theta_total"].to_pylist() == [sum(EFFECTS)]


def test_last_row_that_may_be_data_or_a_comment_is_rejected(cli):
    pd.DataFrame({"name": [*"ABCDEFG", "# 7 Clinic"], "x": [28.0, 8, -3, 7, -1, 1, 18, 12]}).to_csv(
        "data.csv", index=False
    )
    result = cli("shrink", "data.csv", "--value", "x", "--sigma", 5, "-e", "eb_reml")
    assert result.exit_code == 2
    assert 'row 9: the row starts with "# "' in result.stderr
