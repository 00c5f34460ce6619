"""Missing values and decimal marks in numeric columns."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import riskmc
from riskmc import RiskmcError
from support.data_files import (
    extract_suggested_flags,
    format_lines,
    parse_estimates,
    read_file,
    read_numbers,
    shrink_text,
    write_file,
)

EFFECTS = [(".9", ".2"), (".1", ".3"), ("-.4", ".25"), (".5", ".4"), ("1.6", ".3"), ("-.2", ".2")]


def shrink_effects():
    return riskmc.shrink(*np.array(EFFECTS, float).T)


def test_missing_values_and_short_rows_are_nan(tmp_path):
    values = read_numbers(write_file(tmp_path, "id,x\na,1\nb,\nc,NA\nd\ne,5\n"), "x")
    np.testing.assert_array_equal(values, [1, np.nan, np.nan, np.nan, 5])


@pytest.mark.parametrize("marker", ["No Data", ".", "-999", "#DIV/0!"])
def test_na_option_declares_a_missing_value_marker(cli, marker):
    text = "effect,se\n" + format_lines("{1},{2}", [*EFFECTS, (marker, marker)])
    flags = "--value effect --se se "
    if marker == "-999":  # A numeric marker causes no error, so nothing suggests it.
        flags += "--na -999"
    else:
        flags += extract_suggested_flags(shrink_text(cli, text, flags), "--na")
    assert_allclose(parse_estimates(shrink_text(cli, text, flags)), [*shrink_effects(), np.nan])


@pytest.mark.parametrize("name", ["x", "scale", "weights"])
@pytest.mark.parametrize("missing_index", [0, 1, 2])
def test_missing_value_is_located_for_any_covariate_name(cli, name, missing_index):
    names = ["y", "se", name]
    rows = [[str(index**2 % 7), "1", str(index + 0.5)] for index in range(8)]
    rows[2][missing_index] = ""
    Path("data.csv").write_text("\n".join(map(",".join, [names, *rows])))
    result = cli("shrink", "data.csv", "--value", "y", "--se", "se", "--covariate", name, "-e", "eb_adm")
    assert (
        f'The first is data.csv, row 4, column "{names[missing_index]}", which is missing.' in result.stderr
    )


@pytest.mark.parametrize("template", ["£{}.5", "{}.5%"])
def test_column_of_amounts_is_rejected_with_advice_to_remove_the_symbol(cli, template):
    Path("data.csv").write_text("y,se\n" + "".join(f"{template.format(index)},1\n" for index in range(9)))
    assert "Remove the symbol" in cli("shrink", "data.csv", "--value", "y", "--se", "se").stderr


def test_censored_count_is_rejected_without_advice_to_drop_it(cli):
    Path("data.csv").write_text("y,n\n7,50\n<5,60\n9,70\n")
    assert "is a limit, not a number" in cli("shrink", "data.csv", "--value", "y", "--trials", "n").stderr


def test_excluded_rows_can_make_the_decimal_mark_ambiguous(tmp_path):
    path = write_file(tmp_path, "name\tpop\na\t845.000\nb\t312.000\nTotal\t1.157.000\n", "towns.tsv")
    with pytest.raises(RiskmcError, match="may have a decimal mark or a thousands separator"):
        read_file(path, "pop", where=("name!=Total",)).get_numbers("pop")
    values = read_file(path, "pop", where=("name!=Total",), decimal=",").get_numbers("pop")
    assert values.tolist() == [845_000, 312_000]
