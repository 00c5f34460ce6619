"""Detection of the header: absent, numeric, or one cell short of the data."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import riskmc
from riskmc import RiskmcError
from support.data_files import format_lines, parse_estimates, read_file, read_numbers, shrink_text, write_file

EFFECTS = [(".9", ".2"), (".1", ".3"), ("-.4", ".25"), (".5", ".4"), ("1.6", ".3"), ("-.2", ".2")]


def shrink_effects():
    return riskmc.shrink(*np.array(EFFECTS, float).T)


def test_file_without_a_header_is_read_by_column_number(cli):
    text = format_lines("{},{},{}", EFFECTS)
    assert_allclose(parse_estimates(shrink_text(cli, text, "--value 2 --se 3")), shrink_effects())
    assert len(parse_estimates(shrink_text(cli, text, "--value 2 --sigma 1"))) == 6
    assert "columns by number, from 1 to 3" in shrink_text(cli, text, "--value .9 --se .2").stderr
    assert "Specify one of: 1, 2, 3" in shrink_text(cli, text, "--sigma 1").stderr


@pytest.mark.parametrize(
    ("header", "flags"),
    [
        ("region,2018,2019", "--value 2018 --se 2019"),
        ("region,2018,2019", "--value 2 --se 3"),
        ("region,2019,se", "--value 2019 --se se"),
        ("dose,0.5,1.5", "--value 0.5 --se 1.5 --header"),
        ("0,1,2", "--value 1 --se 2 --header"),
        ("# id,effect,se", "--value effect --se se"),
    ],
)
def test_header_may_contain_numbers(cli, header, flags):
    text = header + "\n" + format_lines("r{},{},{}", EFFECTS)
    assert_allclose(parse_estimates(shrink_text(cli, text, flags)), shrink_effects())
    if "--header" in flags:
        assert "may be data or a header" in shrink_text(cli, text, flags.removesuffix("--header")).stderr


def test_row_names_are_retained_and_an_extra_cell_is_rejected(cli):
    result = shrink_text(
        cli, '"effect"\t"se"\n' + format_lines('"g{}"\t{}\t{}', EFFECTS), "--value effect --se se"
    )
    assert_allclose(parse_estimates(result), shrink_effects())
    assert result.stdout.startswith(",effect,se,estimate\ng1,.9,.2,")
    for text in ("effect,se\n1,5,2\n2,5,3\n3,1,2\n", "effect se\n.9 .2 a\n.1 .3 b\n"):
        assert "but the header has 2" in shrink_text(cli, text, "--value effect --se se").stderr


@pytest.mark.parametrize("content", ["1.5\n-2\n", "z\n1.5\n-2\n", "My values\n\nz\n1.5\n-2"])
def test_single_column_needs_no_name_and_no_header(tmp_path, content):
    assert read_numbers(write_file(tmp_path, content, "z.txt"), None).tolist() == [1.5, -2]


def test_row_whose_label_equals_a_column_name_is_not_the_header(tmp_path):
    path = write_file(tmp_path, ",outcome,deaths\n0,deaths,12\n1,deaths,7\n", "d.csv")
    assert read_file(path, "deaths").get_numbers("deaths").tolist() == [12, 7]


@pytest.mark.parametrize("cell", ["inf", "-Infinity", "#DIV/0!", "#SPILL!"])
def test_failed_calculation_in_the_first_row_is_not_a_header(tmp_path, cell):
    with pytest.raises(RiskmcError, match=f'row 1: "{cell}" is not a number'):
        read_numbers(write_file(tmp_path, f"{cell}\n-2.25\n4\n"), None)


def test_single_column_header_that_contains_a_number_gives_a_warning(tmp_path, caplog):
    assert read_numbers(write_file(tmp_path, "about 1.5\n-2.25\n4\n"), None).tolist() == [-2.25, 4]
    assert 'Read row 1, "about 1.5", as the header' in caplog.text


def test_single_column_with_trailing_delimiters_needs_no_name(tmp_path):
    assert read_numbers(write_file(tmp_path, "1.5,\n-2.25,\n4,\n"), None).tolist() == [1.5, -2.25, 4]
