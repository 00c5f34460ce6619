"""Row conditions in data files, configs and result tables, which share one meaning."""

import csv
import io
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import riskmc
from riskmc import RiskmcError
from riskmc.io.conditions import parse_condition
from support.data_files import read_file, read_numbers, write_file
from support.helpers import make_spike_theta

COUNTS_BY_YEAR = "sex,the year,n\nF,2019,1\nF,2020,2\nM,2019,3\nM,2020,5\nTotal,all,11\n"


def run_exact(estimators):
    config = {
        "k": [4, 10],
        "theta": make_spike_theta([0.1 + 0.2, 2]),
        "estimator": estimators,
        "method": "exact",
    }
    return riskmc.run(config)


def count_shown_rows(table, condition):
    report = riskmc.show(table, where=condition, rows="k", columns="")
    return len(list(csv.DictReader(io.StringIO(report.to_csv()))))


@pytest.mark.parametrize(
    ("condition", "expected_count"),
    [
        ("estimator=JAMES_STEIN", 4),
        ("Estimator!=Ordinary", 8),
        ("estimator=ko\u0308ln, ORDINARY", 8),
        ("verdict=Better", 4),
        ("K=4.0", 6),
        ("k>4", 6),
        ("theta_norm=0.3", 6),
        ("theta_norm<=0.3", 6),
        ("theta=SPIKE(norm=2)", 6),
        ("oracle=False", 12),
        ("seed=1000000000", 12),
        ("seed<1000000001", 12),
    ],
)
def test_condition_has_one_meaning(tmp_path, condition, expected_count):
    table = run_exact(["james_stein", "ordinary", {"name": "ordinary", "label": "Köln"}])
    table = table.set_column(table.column_names.index("seed"), "seed", [[10**9] * 12])
    pq.write_table(table, tmp_path / "table.parquet")
    data = read_file(tmp_path / "table.parquet", "risk", where=(condition,), keep_totals=True)
    assert (data.row_numbers.size, count_shown_rows(table, condition)) == (expected_count, expected_count)


def test_result_labels_that_differ_only_in_case_remain_distinct():
    table = run_exact([{"name": "james_stein", "label": "JS"}, {"name": "ordinary", "label": "js"}])
    assert count_shown_rows(table, "estimator=js") == 4


def test_result_value_that_matches_no_row_gives_a_warning(caplog):
    assert count_shown_rows(run_exact("james_stein"), "verdict=better,wrse") == 4
    assert 'No row has verdict = "wrse".' in caplog.messages


def test_long_identifiers_are_compared_exactly(tmp_path):
    (tmp_path / "data.csv").write_text("id,x\n09007199254740992,1\n09007199254740993,2\n")
    data = read_file(tmp_path / "data.csv", "x", where=("id=9007199254740993",))
    assert data.get_numbers("x").tolist() == [2]


@pytest.mark.parametrize("spelling", ["New York.", "New  York", "Ｎｅｗ York"])
@pytest.mark.parametrize("operator", ["=", "!="])
def test_condition_that_separates_two_spellings_is_rejected(tmp_path, spelling, operator):
    path = tmp_path / "data.csv"
    path.write_text(f"town,x\nNew York,1\n{spelling},2\nBoston,4\n", encoding="utf-8")
    with pytest.raises(riskmc.RiskmcError, match="Use one spelling, or list both"):
        read_file(path, "x", where=(f"town{operator}New York",))
    data = read_file(path, "x", where=(f"town{operator}New York,{spelling}",))
    assert data.get_numbers("x").tolist() == {"=": [1, 2], "!=": [4]}[operator]


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        (["sex=f"], [1, 2]),
        (["the year>2019", "sex=F,M"], [2, 5]),
        (["2=2019.0"], [1, 3]),
        (["sex=Total"], [11]),
        (["sex!=Total,F", "n<=3"], [3]),
    ],
)
def test_conditions_select_rows_of_a_data_file(tmp_path, where, expected):
    path = write_file(tmp_path, COUNTS_BY_YEAR)
    assert read_numbers(path, "n", where=where).tolist() == expected


def test_condition_with_an_unknown_name_or_no_match_is_rejected(tmp_path):
    path = write_file(tmp_path, COUNTS_BY_YEAR)
    for where, message in (
        ("sex=F,Male", 'unknown value "Male"'),
        ("sx=F", 'unknown column "sx"'),
        ("n>99", "no rows"),
    ):
        with pytest.raises(RiskmcError, match=message):
            read_numbers(path, "n", where=[where])


def test_conditions_apply_in_configs_and_in_galton(cli):
    Path("data.csv").write_text(COUNTS_BY_YEAR + "F,2021,-9\n")
    source = {"file": "data.csv", "column": 3, "na": -9}
    study = {
        "theta": [source | {"where": f"sex={sex}"} for sex in "FM"],
        "estimator": "ordinary",
        "method": "exact",
    }
    assert riskmc.run(study)["theta_total"].to_pylist() == [3, 8]
    with pytest.raises(RiskmcError, match="not aligned"):
        riskmc.run(
            study | {"theta": source | {"where": "sex=M"}, "sigma": source | {"where": "the year=2019"}}
        )
    assert "--where" in cli("galton", "--theta", "data.csv", "--column", "n").stderr
    assert (
        cli("galton", "--theta", "data.csv", "--column", "n", "--where", "sex!=Total", "--dpi", 30).exit_code
        == 0
    )


def test_commas_inside_parentheses_do_not_separate_choices():
    condition = parse_condition("theta=linear(low=0, high=4), spike(norm=max(1,k))")
    assert condition.choices == ["linear(low=0, high=4)", "spike(norm=max(1,k))"]


def test_unmatched_parenthesis_does_not_join_choices():
    assert parse_condition("name=a (x,b),c (y,d").choices == ["a (x,b)", "c (y", "d"]
    assert parse_condition("name=1) a,b (c,d)").choices == ["1) a", "b (c,d)"]
