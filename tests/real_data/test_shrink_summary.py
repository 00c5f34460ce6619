"""The rows that `riskmc shrink` lists for --top and --bottom, and its notice of single-row categories."""

import numpy as np
import pandas as pd
import pytest
from real_data_samples import AREAS, NORMAL_FLAGS

import riskmc
from support.data_files import parse_csv_output

NAMED_AREAS = AREAS.assign(name=[f"area{index}" for index in range(24)])


def parse_listed_rows(result):
    """Return the words of each line of the list."""
    return [line.split() for line in result.stderr.split("correct: ")[1].splitlines()[2:]]


@pytest.mark.parametrize("side", ["top", "bottom"])
def test_share_is_listed_in_descending_probability_and_the_table_keeps_its_order(run_shrink, side):
    result = run_shrink(f"{NORMAL_FLAGS} --{side} 0.25 --label name", NAMED_AREAS)
    table = parse_csv_output(result)
    expected = table.nlargest(6, f"prob_{side}")
    assert [words[0] for words in parse_listed_rows(result)] == expected.name.tolist()
    assert f"(expected number correct: {expected[f'prob_{side}'].sum():.1f})" in result.stderr
    assert table.name.tolist() == NAMED_AREAS.name.tolist()


def test_share_is_listed_within_each_group_that_has_a_posterior(run_shrink):
    frame = NAMED_AREAS.assign(region=["a"] * 14 + ["b"] * 8 + ["c"] * 2)
    result = run_shrink(f"{NORMAL_FLAGS} --top 0.25 --by region", frame)
    table = parse_csv_output(result).set_index("name")
    expected = [*table.prob_top[:14].nlargest(4).index, *table.prob_top[14:22].nlargest(2).index]
    assert [words[1] for words in parse_listed_rows(result)] == expected


def test_unique_identifier_is_preferred_to_repeated_text(run_shrink):
    frame = AREAS[["y", "se"]].assign(town=[f"town{index // 2}" for index in range(24)])
    frame.insert(0, "id", range(100, 124))
    result = run_shrink(f"{NORMAL_FLAGS} --top 0.25", frame)
    expected = parse_csv_output(result).nlargest(6, "prob_top").id
    assert [int(words[0]) for words in parse_listed_rows(result)] == expected.tolist()


def test_listed_share_counts_frequency_weights(run_shrink):
    frame = NAMED_AREAS[:5].assign(y=[0, 9, 3, 6, 1], se=0.5, copies=[7, 3, 5, 4, 1])
    result = run_shrink(f"{NORMAL_FLAGS} --top 0.25 --weight copies --label name", frame)
    assert "The 5 units with the highest prob_top" in result.stderr
    assert [words[0] for words in parse_listed_rows(result)] == ["area1", "area3"]


def test_long_list_is_truncated(run_shrink):
    result = run_shrink(f"{NORMAL_FLAGS} --top 0.5", pd.concat([AREAS] * 5))
    assert [" ".join(words) for words in parse_listed_rows(result)[50:]] == [
        "... and 10 less probable rows, in the output table."
    ]


def test_row_that_is_alone_in_its_category_is_reported(run_shrink):
    assert "at most 3 rows" not in run_shrink(f"{NORMAL_FLAGS} --category region").stderr
    frame = AREAS.assign(region=[*AREAS.region[:22], "isle", "isle"], y=[*AREAS.y[:23], np.nan])
    result = run_shrink(f"{NORMAL_FLAGS} --category region -e eb_adm", frame)
    assert 'In 1 of its levels, "region" has at most 3 rows' in result.stderr
    assert 'see data.csv, row 24, column "region".' in result.stderr
    assert "at most 3 rows" in riskmc.fit(frame.y, frame.se, "eb_adm", covariates=frame[["region"]]).reason


def test_list_has_the_requested_intervals(run_shrink):
    result = run_shrink(f"{NORMAL_FLAGS} --top 0.25 --interval 0.9 --label name", NAMED_AREAS)
    table = parse_csv_output(result).set_index("name")
    name, *numbers = parse_listed_rows(result)[0]
    expected = table.loc[name, ["estimate", "low", "high"]].tolist()
    assert list(map(float, numbers[:3])) == pytest.approx(expected, rel=1e-3)


def test_outlying_covariate_is_reported(run_shrink):
    flags = f"{NORMAL_FLAGS} --covariate income"
    assert "outlying" not in run_shrink(flags).stderr
    frame = AREAS.assign(income=[*AREAS.income[:23], 1e9])
    assert 'the slope of "income": data.csv, row 25' in run_shrink(flags, frame).stderr


def test_na_is_a_category_label_unless_it_is_declared_missing(run_shrink):
    frame = AREAS.assign(region=["EU", "APAC", "NA"] * 8)
    flags = f"{NORMAL_FLAGS} --category region"
    result = run_shrink(flags, frame)
    assert 'Read NA in "region" as a label' in result.stderr
    assert result.stdout.replace(",NA,", ",NB,") == run_shrink(flags, frame.replace("NA", "NB")).stdout
    assert "Could not estimate 8 of 24 rows" in run_shrink(f"{flags} --na NA", frame).stderr
    codes = frame.replace({"EU": "1", "APAC": "2"})
    assert "Could not estimate 8 of 24 rows" in run_shrink(flags, codes).stderr


def test_tie_at_the_end_of_the_list_is_reported(run_shrink):
    frame = pd.DataFrame({"y": [9, 5, 5, 5, 1, 0, -3, -8], "se": 1})
    assert "tied with 2 unlisted rows" in run_shrink("--value y --se se --top 0.25", frame).stderr
    assert "tied" not in run_shrink("--value y --se se --top 0.5", frame).stderr
