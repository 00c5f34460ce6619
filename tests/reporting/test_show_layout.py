"""Tests of the rows, columns, headings and titles of `show`."""

import csv
import io
import json
import math
import re
from xml.etree import ElementTree

import pyarrow as pa
import pytest

import riskmc
from support.report_inspection import (
    get_latex_lines,
    parse_html_rows,
    run_show_as_json,
)
from support.sample_tables import (
    SAMPLE_TABLE_NAMES,
    fill_columns,
    get_metrics_table,
    get_sample_table,
    get_single_theta_table,
    get_theta_grid_table,
    repeat_with_noise,
    run_exact_study,
    save_sample_table,
)


@pytest.mark.parametrize("layout", ["", "--rows estimator", "--columns k", "--rows k --columns estimator"])
@pytest.mark.parametrize("name", SAMPLE_TABLE_NAMES)
def test_show_gives_each_row_one_cell(cli, name, layout):
    records = run_show_as_json(cli, save_sample_table(name), "--value", "excess", *layout.split())
    headings = {*get_sample_table(name).column_names} - {"excess"}
    cells = [
        float(value)
        for record in records
        for key, value in record.items()
        if key not in headings and value is not None
    ]
    assert sorted(cells) == sorted(get_sample_table(name)["excess"].to_pylist())


def test_show_aligns_cells_with_headings(cli):
    records = run_show_as_json(
        cli, save_sample_table("spikes"), "--value", "exact_risk", "-w", "estimator=james_stein,oracle_origin"
    )
    assert [(record["k"], record["estimator"], record["theta_norm=0"]) for record in records] == [
        (k, name, pytest.approx(risk, abs=1e-9))
        for k in (4, 10)
        for name, risk in (("james_stein", 2), ("oracle_origin", 0))
    ]


def test_show_keeps_every_number_on_narrow_terminal():
    wide, narrow = (
        riskmc.show(get_sample_table("spikes")).to_text(width).splitlines() for width in (math.inf, 35)
    )
    assert set(" ".join(narrow).split()) == set(" ".join(wide).split())
    assert [len(line) <= 35 for line in narrow if line.startswith("k ")] == [True] * 3


@pytest.mark.parametrize("layout", [{}, {"columns": "theta_count,theta_value"}])
def test_show_nests_header_for_theta_grid(layout):
    report = riskmc.show(get_theta_grid_table(), **layout)
    assert get_latex_lines(report)[2:5] == [
        r"Count & \multicolumn{3}{c}{$1$} & \multicolumn{3}{c}{$5$} \\",
        r"\cmidrule(lr){2-4} \cmidrule(lr){5-7}",
        r"Value & $3$ & $4$ & $7$ & $3$ & $4$ & $7$ \\",
    ]
    assert parse_html_rows(report.to_html())[:2] == [["Count", "1", "5"], ["Value", *"347347"]]
    assert [line.split() for line in str(report).splitlines()[2:4]] == [
        ["theta_count", "1", "5"],
        ["theta_value", *"347347"],
    ]


def test_show_csv_keeps_full_theta_label():
    assert (
        riskmc.show(get_theta_grid_table())
        .to_csv()
        .startswith('estimator,"sparse(count=1, value=3)","sparse(count=1, v')
    )


@pytest.mark.parametrize("rows", [None, "k,estimator", "theta"])
@pytest.mark.parametrize("value", ["risk", "risk,verdict"])
@pytest.mark.parametrize("name", SAMPLE_TABLE_NAMES)
def test_show_latex_and_html_rows_span_all_columns(name, value, rows):
    report = riskmc.show(get_sample_table(name), value, rows=rows, scale=10, se=True)
    html_rows = ElementTree.fromstring(report.to_html()).iter("tr")
    (column_count,) = {sum(int(cell.get("colspan", 1)) for cell in row) for row in html_rows}
    first_line, *other_lines = get_latex_lines(report)
    column_count += first_line.count("r@{}l")
    assert len(first_line.replace("@{}", "")) == len(r"\begin{tabular}{}") + column_count
    for line in (line for line in other_lines if line.endswith(r" \\")):
        spans = re.findall(r"\\multicolumn\{(\d+)\}", line)
        assert len(re.split(r"(?<!\\)&", line)) + sum(int(span) - 1 for span in spans) == column_count


def test_show_spreads_vector_over_position_columns():
    records = json.loads(
        riskmc.show(get_metrics_table(), "bias", columns="position", where="position>1").to_json()
    )
    expected = {(row["estimator"], row["theta"]): row["bias"][1:] for row in get_metrics_table().to_pylist()}
    assert sorted([record["position=2"], record["position=3"]] for record in records) == sorted(
        expected.values()
    )


def test_show_labels_heterogeneous_noise_in_full():
    results = repeat_with_noise(
        get_single_theta_table(),
        {"sigmas": "trials=20", "trials": 20},
        {"sigmas": "trials=linear(low=1, high=9)", "trials": None},
        {"sigmas": "student_t(mean=9, df=3), df=5", "trials": None},
    )
    assert next(csv.reader(io.StringIO(riskmc.show(results).to_csv()))) == [
        "estimator",
        "trials=20",
        "trials=linear(low=1, high=9)",
        "sigma=student_t(mean=9, df=3), df=5",
    ]


def test_show_export_layout_counts_error_columns():
    assert riskmc.show(get_theta_grid_table()).to_csv().startswith("estimator,")
    assert (
        riskmc.show(get_theta_grid_table(), se=True)
        .to_csv()
        .startswith('theta,"james_stein, risk","james_stein, risk_se"')
    )


def test_show_uses_renamed_theta_as_heading(cli):
    flags = [save_sample_table("spikes"), "-w", "k=4", "--rename", "spike(norm=0)=origin"]
    assert cli("show", *flags).stdout.splitlines()[2].split()[:3] == ["estimator", "origin", "spike(norm=2)"]
    assert "theta_norm=0" in run_show_as_json(cli, *flags)[0]


def test_show_export_includes_scale_in_headings():
    header = riskmc.show(run_exact_study(), scale=100).to_csv().splitlines()[0]
    assert header == 'estimator,"theta_norm=0, risk*100","theta_norm=2, risk*100"'


@pytest.mark.parametrize("columns", ["c", "theta_norm"])
def test_show_displays_every_varying_setting(columns):
    theta = {"shape": "constant", "value": 1}
    estimators = ["james_stein", "james_stein_plus"]
    report = riskmc.show(run_exact_study(k=[5, 10], theta=theta, estimator=estimators), columns=columns)
    assert parse_html_rows(report.to_html())[0] == ["k", "5", "10"]
    assert "k=" not in report.to_csv()


def test_show_displays_estimator_when_its_parameter_identifies_rows():
    results = run_exact_study(
        estimator=[{"name": "james_stein", "c": 1}, {"name": "james_stein_plus", "c": 2}]
    )
    assert parse_html_rows(riskmc.show(results, rows="c").to_html())[2][:2] == ["James-Stein", "1"]


@pytest.mark.parametrize("name", ["total", "norm"])
def test_show_keeps_name_of_data_function_parameter(name):
    results = fill_columns(run_exact_study(), theta_shape="mine").append_column(
        "own_data", pa.repeat(True, 2)
    )
    assert parse_html_rows(riskmc.show(results, rows=f"theta_{name}").to_html())[0][0] == name


def test_show_title_includes_baseline_or_level_only_if_relevant():
    def get_title(value):
        return str(riskmc.show(get_metrics_table(), value)).splitlines()[0]

    assert "baseline=bayes," in get_title("baseline_excess") and "level=0.9" in get_title("coverage")
    assert not re.search("baseline|level", get_title("risk") + get_title("mse"))


@pytest.mark.parametrize(
    ("value", "changes"), [("baseline_excess", {"baseline": "ordinary"}), ("coverage", {"level": 0.5})]
)
def test_show_splits_concatenated_tables_by_baseline_and_level(value, changes):
    stacked = pa.concat_tables(
        [get_metrics_table().take([1]), fill_columns(get_metrics_table().take([2]), **changes)]
    )
    text = riskmc.show(stacked, value).to_markdown()
    assert "**" not in text and all(f"{name}={label}" in text for name, label in changes.items())


def test_show_splits_noise_into_renamable_headings():
    cases = ({"sigmas": f"trials={n}, df=3", "trials": n, "df": 3} for n in (5, 20))
    report = riskmc.show(repeat_with_noise(run_exact_study(), *cases), rename={"trials": "n", "df": "nu"})
    title, _, header, first_row, *_ = str(report).splitlines()
    assert (header.split()[0], first_row.split()[0], "nu=3" in title) == ("n", "5", True)
    assert report.to_csv().startswith("sigmas,")


def test_show_does_not_label_first_mean_of_spike_as_total(cli):
    theta = {"shape": "spike", "total": [1, 2], "rest": 0.5}
    riskmc.run({"k": 3, "theta": theta, "estimator": "james_stein", "method": "exact"}, "spikes.parquet")
    for output_format in ("text", "csv", "latex"):
        output = cli("show", "spikes.parquet", "-f", output_format).stdout.lower()
        assert "first" in output
        assert "total" not in output


def test_show_keeps_user_label_distinct_from_display_name():
    estimators = ["james_stein", {"name": "pretest", "label": "James-Stein"}, "james_stein_plus"]
    results = riskmc.run(
        {"k": 5, "theta": {"shape": "spike", "norm": 1}, "estimator": estimators}, method="exact"
    )
    names = [row[0] for row in parse_html_rows(riskmc.show(results).to_html())[1:4]]
    assert names == ["james_stein", "James-Stein", "James-Stein+"]
    assert "james_stein_plus" in riskmc.show(results, where="estimator=James-Stein+").to_csv()
