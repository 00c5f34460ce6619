"""Rows of totals are rejected by their labels or their values, in any position and within groups."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import riskmc
from riskmc import RiskmcError
from riskmc.io.reading.data_table import DataTable
from riskmc.io.reading.options import ReaderOptions
from riskmc.io.reading.reader import read_data_file
from support.data_files import (
    FIXTURE_DIRECTORY,
    extract_suggested_flags,
    format_lines,
    parse_estimates,
    read_file,
    shrink_text,
)

TOTAL_LABEL = "Statewide"
COUNTS = [3, 9, 5, 12, 2, 7]
FIRST_BLOCK = format_lines("a{},{}", COUNTS[:3])
SECOND_BLOCK = format_lines("b{},{}", COUNTS[3:])


def shrink_counts():
    return riskmc.shrink(COUNTS, model="poisson")


@pytest.mark.parametrize(
    ("text", "location"),
    [
        (f"{FIRST_BLOCK}Total,17\n{SECOND_BLOCK}Total,21\nTotal,38\n", "rows 5, 9, 10"),
        (f"{FIRST_BLOCK}A Total,17\n{SECOND_BLOCK}B Total,21\nGrand Total,38\n", "rows 5, 9, 10"),
        (f"{FIRST_BLOCK}{SECOND_BLOCK}Total,38\nSource: made up\n", "row 8"),
        (f"{FIRST_BLOCK}Subtotal (95% CI),4\n{SECOND_BLOCK}", "row 5"),
        (f"All units,38\n{FIRST_BLOCK}{SECOND_BLOCK}", "row 2"),
        (f"United States,38\n{FIRST_BLOCK}{SECOND_BLOCK}", "row 2"),
        (f"{FIRST_BLOCK}{SECOND_BLOCK},38\n", "row 8"),
        (f"{FIRST_BLOCK}{SECOND_BLOCK}Average,6.3\n", "row 8"),
        (f"{FIRST_BLOCK}Total East,17\n{SECOND_BLOCK}Total West,21\n", "rows 5, 9"),
        (f"{FIRST_BLOCK}Persons,17\n{SECOND_BLOCK}Persons,21\n", "rows 5, 9"),
        (f"{FIRST_BLOCK}{SECOND_BLOCK}RE Model,7.9\n", "row 8"),
        (f'{FIRST_BLOCK}"Subtotal (I2 = 0%, p = 0.6)",5\n{SECOND_BLOCK}"Overall, DL",7\n', "rows 5, 9"),
        (f"{FIRST_BLOCK}{SECOND_BLOCK}Average,6.3\nMin,2\nMax,12\n", "rows 8, 9, 10"),
        (f"{FIRST_BLOCK}All,17\n{SECOND_BLOCK}All,21\n", "rows 5, 9"),
    ],
)
def test_total_is_rejected_and_the_suggested_condition_excludes_it(cli, text, location):
    text = "unit,n\n" + text
    flags = "--value n --model poisson "
    result = shrink_text(cli, text, flags)
    assert f"{location}: " in result.stderr
    flags += extract_suggested_flags(result, "--where")
    assert_allclose(parse_estimates(shrink_text(cli, text, flags)), shrink_counts())
    assert len(parse_estimates(shrink_text(cli, text, "--value n --sigma 1 --keep-totals"))) > 6


@pytest.mark.parametrize(
    "labels",
    [
        "Poor Fair Good Fine Best Average",
        "Average Poor Average Good Poor Average",
        "Allen Meany Sumter Totnes Allier Bothell",
    ],
)
def test_category_whose_label_resembles_a_total_is_data(cli, labels):
    text = "rating,n\n" + "".join(f"{label},{n}\n" for label, n in zip(labels.split(), COUNTS, strict=True))
    assert_allclose(parse_estimates(shrink_text(cli, text, "--value n --model poisson")), shrink_counts())


def test_total_with_a_suppressed_part_is_rejected(cli):
    parts = f"{FIRST_BLOCK}{SECOND_BLOCK}c,Suppressed\n"
    for text in (f"{parts}All,42\n", f"United States,42\n{parts}"):
        result = shrink_text(cli, "unit,n\n" + text, "--value n --model poisson --na Suppressed")
        assert "totals" in result.stderr


def build_frame(seed, group_count, groups_with_total):
    """Return shuffled counts for groups of 8 hospitals."""
    rng = np.random.default_rng(seed)
    rows = []
    for group in range(group_count):
        cases = rng.integers(50, 500, 8)
        deaths = rng.binomial(cases, 0.05)
        rows += [(f"H{group}-{index}", 2000 + group, cases[index], deaths[index]) for index in range(8)]
        if group in groups_with_total:
            rows.append((TOTAL_LABEL, 2000 + group, cases.sum(), deaths.sum()))
    return pd.DataFrame(rows, columns=["hospital", "year", "cases", "deaths"]).sample(
        frac=1, random_state=seed
    )


def read_frame(frame, directory, size_column, group_columns=()) -> DataTable:
    frame.to_csv(directory / "data.csv", index=False)
    columns = ["deaths", size_column] if size_column else ["deaths"]
    return read_data_file(
        directory / "data.csv", columns, ReaderOptions(), group_columns, size_column, group_columns
    )


def test_total_in_the_middle_is_rejected_and_the_suggested_condition_corrects_the_fit(cli):
    command = (
        "shrink",
        FIXTURE_DIRECTORY / "statewide_row.csv",
        "--value",
        "deaths",
        "--trials",
        "cases",
        "-e",
        "beta_eb",
    )
    result = cli(*command)
    assert result.exit_code == 2
    assert "row 15" in result.stderr
    fit_summary = cli(*command, "--where", re.search("--where '(.*?)'", result.stderr)[1]).stderr
    alpha, beta = map(float, re.search(r"alpha = ([\d.]+), beta = ([\d.]+)", fit_summary).groups())
    assert (round(alpha, 2), round(beta, 1)) == (7.94, 569.2)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("group_count", "groups_with_total", "size_column", "group_columns"),
    [
        (1, [0], "cases", []),
        (1, [0], None, []),
        (4, range(4), "cases", ["year"]),
        (4, range(4), "cases", []),
        (4, range(4), None, ["year"]),
        (4, range(4), None, []),
        (4, [2], "cases", ["year"]),
        (4, [2], "cases", []),
        (30, range(25), None, []),
        (4, [2], None, ["year"]),
    ],
)
def test_totals_are_rejected_in_shuffled_rows(
    tmp_path, seed, group_count, groups_with_total, size_column, group_columns
):
    frame = build_frame(seed, group_count, groups_with_total)
    with pytest.raises(RiskmcError, match=f"--where 'hospital!={TOTAL_LABEL}'"):
        read_frame(frame, tmp_path, size_column, group_columns)


def test_total_is_rejected_with_rounded_exposures_or_a_suppressed_part(tmp_path):
    frame = build_frame(1, 1, [0])
    rounded = frame.assign(cases=(frame.cases / 7).round(1))
    suppressed = frame.assign(deaths=frame.deaths.mask(frame.deaths == frame.deaths.min()))
    for variant in (rounded, suppressed):
        with pytest.raises(RiskmcError, match=TOTAL_LABEL):
            read_frame(variant, tmp_path, "cases")


def test_count_that_equals_the_sum_is_data_if_its_size_does_not(tmp_path):
    frame = build_frame(1, 1, [0])
    frame.loc[frame.hospital == TOTAL_LABEL, "cases"] = 400
    assert read_frame(frame, tmp_path, "cases").row_numbers.size == 9


@pytest.mark.parametrize("size_column", ["cases", None])
@pytest.mark.parametrize("group_columns", [["year"], []])
def test_many_small_groups_of_skewed_counts_are_data(tmp_path, size_column, group_columns):
    rng = np.random.default_rng(4)
    cases = rng.geometric(0.1, 6000)
    frame = pd.DataFrame({"year": np.arange(6000) // 6, "cases": cases, "deaths": rng.binomial(cases, 0.3)})
    assert read_frame(frame, tmp_path, size_column, group_columns).row_numbers.size == 6000


NORTH = "A,12,1500\nB,8,1000\nC,30,1600\nD,7,1100\nE,21,900\nF,14,1100\n"
SOUTH = "G,9,1300\nH,25,1200\nI,11,1400\nJ,33,1000\nK,17,1100\nL,13,800\n"
HIERARCHY = f"England,200,14000\nNorth,92,7200\n{NORTH}South,108,6800\n{SOUTH}"


def read_rows(directory, rows, *conditions) -> DataTable:
    (directory / "data.csv").write_text(f"area,deaths,cases\n{rows}")
    return read_data_file(
        directory / "data.csv", ["deaths", "cases"], ReaderOptions(where=conditions), size_column="cases"
    )


@pytest.mark.parametrize(
    ("rows", "conditions", "total"),
    [
        (HIERARCHY, [], "England"),
        (HIERARCHY, ["area!=England"], "North"),
        (f"{NORTH}England,92,7200\nUnited Kingdom,92,7200\n", [], "England"),
        (f"{NORTH}England,92,7200\n", ["cases>=1000"], "England"),
        (f"{NORTH}England,92,7200\n", ["area!=B"], "England"),
    ],
)
def test_total_is_rejected_beside_other_totals_or_without_some_parts(tmp_path, rows, conditions, total):
    with pytest.raises(RiskmcError, match=f'"{total}" looks like a total'):
        read_rows(tmp_path, rows, *conditions)


def test_conditions_may_select_one_level_of_a_hierarchy(tmp_path):
    assert read_rows(tmp_path, HIERARCHY, "area!=England,North,South").row_numbers.size == 12
    assert read_rows(tmp_path, HIERARCHY, "area!=England", "cases>5000").row_numbers.size == 2
    assert read_rows(tmp_path, f"{NORTH}G,suppressed,900\n", "area!=G").row_numbers.size == 6


@pytest.mark.parametrize("label", ["D+L Overall", "Overall effect", "Summary estimate", "Total [note 1]"])
def test_pooled_row_of_a_meta_analysis_is_rejected(tmp_path, label):
    with pytest.raises(RiskmcError, match="looks like a total"):
        read_rows(tmp_path, f"{NORTH}{label},15,400\n")


@pytest.mark.parametrize("seed", range(3))
def test_average_row_of_a_ranked_table_is_rejected(tmp_path, seed):
    scores = np.random.default_rng(seed).normal(480, 30, 20).round()
    labels = [f"Country {index}" for index in range(scores.size)]
    frame = pd.DataFrame({"country": [*labels, "OECD average"], "score": [*scores, scores.mean().round()]})
    frame.sort_values("score").to_csv(tmp_path / "data.csv", index=False)
    with pytest.raises(RiskmcError, match="country!=OECD average"):
        read_file(tmp_path / "data.csv", "score")


def test_middle_level_of_a_rating_scale_is_data(tmp_path):
    frame = pd.DataFrame({"rating": ["Bad", "Poor", "Average", "Good", "Best"], "score": range(11, 16)})
    frame.to_csv(tmp_path / "data.csv", index=False)
    assert read_file(tmp_path / "data.csv", "score").get_numbers("score").tolist() == [*range(11, 16)]
