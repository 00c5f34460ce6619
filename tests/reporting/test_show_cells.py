"""Tests of the precision, standard errors and markers in the cells of `show`."""

import json
import math

import pyarrow.parquet as pq
import pytest

import riskmc
from riskmc.reporting.digits import format_with_error
from support.report_inspection import (
    get_latex_lines,
    run_show_as_json,
)
from support.sample_tables import fill_columns, get_metrics_table, get_theta_grid_table, save_sample_table


@pytest.mark.parametrize(
    ("value", "error", "expected"),
    [
        (2.03456, 0.004, ("2.035", "0.004")),
        (1234.5, 30, ("1230", "30")),
        (-0.0004, 0.02, ("0.00", "0.02")),
        (9.9996, 0.002, ("10.000", "0.002")),
        (-6.4123e-11, 2e-13, ("-6.41e-11", "2e-13")),
        (1 / 3, 1e-12, ("0.3333333333", "1e-12")),
        (1.0923e7, 7e4, ("1.092e+07", "7e+04")),
        (1.6171e-4, 5e-7, ("0.0001617", "0.0000005")),
        (1 / 3, 0, ("0.333333", "")),
        (math.inf, 0, ("inf", "")),
    ],
)
def test_format_with_error_rounds_at_leading_digit_of_error(value, error, expected):
    assert format_with_error(value, error) == expected


def test_show_applies_digits_and_scale_per_value(cli):
    (row,) = (
        row for row in get_metrics_table().to_pylist() if (row["estimator"], row["theta_sd"]) == ("bayes", 1)
    )
    pq.write_table(get_metrics_table(), "m.parquet")
    flags = [
        "m.parquet",
        "-w",
        "theta_sd=1",
        "--value",
        "mse,coverage",
        "--scale",
        "1000,1",
        "--digits",
        "0,3",
    ]
    markdown = cli("show", *flags, "--se", "-f", "markdown").stdout
    assert "| mse × 1000 | coverage |" in markdown
    mse = f"{1000 * row['mse']:.0f}"
    coverage = f"{row['coverage']:.3f} ({row['coverage_se']:.3f})"
    assert f"| bayes | **{mse}** ({1000 * row['mse_se']:.0f}) | {coverage} |" in markdown
    exported = run_show_as_json(cli, *flags, "--se")[1]
    assert (exported["mse*1000"], exported["mse_se*1000"]) == (float(mse), round(1000 * row["mse_se"]))
    assert r"{Risk $\times$ $1000$}" in get_latex_lines(riskmc.show(get_theta_grid_table(), scale=1000))[2]
    report = riskmc.show(get_theta_grid_table(), "excess", scale=1000)
    assert r"(Risk \ensuremath{-} ordinary risk) $\times$" in get_latex_lines(report)[2]


def test_show_exports_standard_error_of_each_value():
    config = {"k": 10, "theta": {"shape": "spike", "norm": 2}, "estimator": "james_stein", "replicates": 500}
    results = riskmc.run(config)
    risk_se = results["risk_se"][0].as_py()
    report = riskmc.show(results, ["risk_ratio", "excess", "exact_risk", "verdict"], columns="", se=True)
    (row,) = json.loads(report.to_json())
    errors = {name: value for name, value in row.items() if name.endswith("_se")}
    assert errors == pytest.approx({"risk_ratio_se": risk_se / 10, "excess_se": risk_se})
    assert report.to_csv().splitlines()[0].endswith("risk_ratio_se,excess_se")


def test_show_marks_best_estimator_excluding_oracles(cli):
    markdown = cli(
        "show", save_sample_table("spikes"), "-w", "k=10", "--value", "exact_risk", "-f", "markdown"
    ).stdout
    is_bold = {
        line.split()[1]: ["**" in cell for cell in line.split("|")[2:-1]]
        for line in markdown.splitlines()[2:5]
    }
    assert is_bold == {"james_stein": [0, 1, 1], "pretest": [1, 0, 0], "oracle_origin": [0, 0, 0]}
    rows = [
        line.split() for line in cli("show", save_sample_table("constants"), "-w", "c>=0").stdout.splitlines()
    ]
    assert [row for row in rows if row and row[-1].endswith("*")] == [["james_stein", "c=8", "2*"]]


@pytest.mark.parametrize("is_old_format", [False, True])
def test_show_identifies_oracle_by_estimator_not_label(cli, is_old_format):
    estimators = [
        {"name": "oracle_origin", "label": "Bayes oracle"},
        {"name": "james_stein", "label": "oracle_not"},
        "ordinary",
    ]
    results = riskmc.run(
        {"k": 10, "theta": {"shape": "spike", "norm": 1}, "estimator": estimators}, method="exact"
    )
    if is_old_format:
        results = results.drop_columns(["builtin", "oracle", "controls"])
    pq.write_table(results, "labels.parquet")
    lines = cli("show", "labels.parquet").stdout.splitlines()
    assert [line.split()[0] for line in lines if line.rstrip().endswith("*")] == ["oracle_not"]


def test_show_does_not_rank_user_metric_by_its_name():
    def rmse(estimate):
        return estimate[0]

    config = {"k": 3, "theta": {"shape": "normal"}, "estimator": ["bayes", "ordinary"]}
    frame = riskmc.run(config, metric=["rmse", rmse], replicates=300).to_pandas()
    assert ["**" in riskmc.show(frame, name).to_markdown() for name in ("rmse", "own_rmse")] == [True, False]


@pytest.mark.parametrize(
    ("value", "loss", "is_marked"),
    [
        ("coverage", "squared", True),
        ("mse", "absolute", True),
        ("mse", "squared", False),
        ("risk_per_coordinate", "absolute", False),
    ],
)
def test_show_marks_heavy_metric_flag_only_on_metrics(value, loss, is_marked):
    assert (
        "?" in str(riskmc.show(fill_columns(get_metrics_table(), flags="heavy_metric", loss=loss), value))
    ) == is_marked


@pytest.mark.parametrize(("replicate_count", "expected"), [(100, "2.7"), (10**5, "2.73"), (10**7, "2.729")])
def test_show_rounds_coordinate_risks_by_replicate_count(replicate_count, expected):
    table = fill_columns(get_theta_grid_table().slice(0, 1), risk_se=0.0, replicates=replicate_count)
    table = table.append_column("max_coordinate_risk", [[2.72943]])
    table = table.append_column("coordinate_risks", [[[2.72943]]])
    report = riskmc.show(table, "max_coordinate_risk,coordinate_risks", se=True)
    assert report.to_text().split().count(expected) == 2
    assert report.to_csv().count("2.72943") == 2


def test_messages_spell_options_as_the_caller_does(cli, caplog):
    report = riskmc.show(get_theta_grid_table(), caption="风险")
    with pytest.raises(riskmc.RiskmcError, match="Give `format`"):
        report.save("table.unknown")
    report.to_latex()
    assert "LuaLaTeX, or `rename`" in caplog.text
    assert "--" not in caplog.text
    pq.write_table(get_theta_grid_table(), "table.parquet")
    assert "Give --format" in cli("show", "table.parquet", "-o", "table.unknown").stderr


def test_exact_risk_is_not_marked_lowest_if_a_rival_has_none():
    config = {"k": 10, "df": 5, "theta": {"shape": "spike", "norm": 9}, "replicates": 100}
    table = riskmc.run(config, estimator=["ordinary", "james_stein", "hard_threshold"])
    assert "* marks" not in str(riskmc.show(table, "exact_risk"))
    assert "* marks" in str(riskmc.show(table, "risk"))


def test_notes_explain_the_risks_of_coordinates():
    config = {"k": [2, 5], "theta": {"shape": "spike", "norm": [0, 1]}, "replicates": 200}
    table = riskmc.run(config, estimator={"name": "james_stein", "c": 1}, coordinates=True)
    text = riskmc.show(table, ["coordinate_risks", "verdict"]).to_text()
    assert all(phrase in text for phrase in ("relative error of about", "is infinite", "for the total risk"))
    assert riskmc.plot(table, value="coordinate_risks", where="position=1").axes[0].get_xlabel() == "‖θ‖"
    with pytest.raises(riskmc.RiskmcError, match="coordinates = true"):
        riskmc.show(get_theta_grid_table(), "max_coordinate_risk")


def test_ratio_is_marked_if_the_baseline_failed_although_its_rows_are_filtered_out():
    def halve_or_fail(x):
        return x / 2 if x[0] > 0 else x * float("nan")

    config = {"k": 5, "theta": {"shape": "spike", "norm": 0}, "replicates": 100, "metric": "baseline_ratio"}
    estimators = ["james_stein_plus", {"name": halve_or_fail, "on_error": "ordinary"}]
    table = riskmc.run(config, estimator=estimators, baseline="halve_or_fail")
    text = riskmc.show(table, "baseline_ratio", where="estimator=james_stein_plus").to_text()
    assert "! marks failed replicates" in text
    assert "the baseline, up to" in text
    assert "!" not in riskmc.show(table, "risk", where="estimator=james_stein_plus").to_text()


def test_bound_names_the_estimators_that_lack_its_column(caplog):
    config = {"k": 5, "theta": {"shape": "spike", "norm": 0}, "method": "exact"}
    riskmc.show(riskmc.run(config, estimator=["james_stein", "soft_threshold"]), where="c<=16")
    assert "have no c: soft_threshold." in caplog.text
