import logging
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.compute as pc

import riskmc
from riskmc.reporting import terminal
from riskmc.reporting.digits import format_with_error
from riskmc.reporting.summary import print_summary
from support.sample_tables import (
    get_metrics_table,
    get_sample_table,
    get_single_theta_table,
    repeat_with_noise,
)


def capture_summary(capsys, table):
    """Return the words of each line of the summary."""
    print_summary(table)
    return [line.split() for line in capsys.readouterr().out.splitlines()]


def test_summary_ranks_single_theta_and_gives_oracle_no_rank(capsys):
    lines = capture_summary(capsys, get_single_theta_table())
    assert lines[1] == ["rank", "estimator", "risk", "ratio", "verdict"]
    ranked_rows = sorted(get_single_theta_table().to_pylist()[:2], key=lambda row: row["risk"])
    assert [line[:2] for line in lines[2:5]] == [
        ["oracle", "oracle_origin"],
        ["1", ranked_rows[0]["estimator"]],
        ["2", ranked_rows[1]["estimator"]],
    ]


def test_summary_ranks_long_sweep_by_best_row_of_each_estimator(capsys):
    lines = capture_summary(capsys, get_sample_table("constants"))
    assert lines[2][:2] == ["1", "pretest"]
    assert lines[3][:4] == ["2", "james_stein,", "c=8", "2"]
    assert lines[4][:4] == ["...", "and", "20", "more,"]


def test_summary_shows_metric_value_for_one_theta_and_range_for_several(capsys):
    table = get_metrics_table()
    rows = [row for row in table.to_pylist() if row["estimator"] == "bayes"]
    max_coverage, error = format_with_error(rows[0]["coverage"], rows[0]["coverage_se"])
    min_coverage, _ = format_with_error(rows[2]["coverage"], rows[2]["coverage_se"])
    lines = capture_summary(capsys, table.filter(pc.field("theta_sd") == 1))
    assert lines[1][4:8] == ["baseline_excess", "mse", "coverage", "bias"]
    assert f"{max_coverage} ({error})" in next(" ".join(line) for line in lines if "bayes" in line)
    bayes_lines = [" ".join(line) for line in capture_summary(capsys, table) if "bayes" in line]
    assert f"{min_coverage} to {max_coverage}" in bayes_lines[1]


def test_summary_labels_settings_by_noise_parameter(capsys):
    cases = ({"sigmas": f"trials={count}", "trials": count} for count in (5, 20))
    lines = capture_summary(capsys, repeat_with_noise(get_single_theta_table(), *cases))
    assert [line[0] for line in lines[2:8:3]] == ["trials=5", "trials=20"]


def test_summary_omits_missing_vector_metric(capsys):
    frame = get_metrics_table().to_pandas()
    frame.loc[frame.estimator == "third", ["bias", "bias_se"]] = None
    metrics_line = [line for line in capture_summary(capsys, pa.table(frame)) if "third" in line][1]
    assert metrics_line.count("to") == 2


def test_summary_with_baseline_shows_paired_difference_and_no_advice(capsys):
    table = get_metrics_table().filter(pc.field("theta_sd") == 1)
    text = " ".join(word for line in capture_summary(capsys, table) for word in line)
    row = table.to_pylist()[0]
    assert "{} ({})".format(*format_with_error(row["baseline_excess"], row["baseline_excess_se"])) in text
    assert "less that of bayes" in text
    assert "set a baseline" not in text


def test_summary_labels_grid_point_by_varying_parameters(capsys):
    cases = ({"sigmas": f"exposure=linear(low=1, high={high})"} for high in (5, 9))
    line = capture_summary(capsys, repeat_with_noise(get_sample_table("spikes"), *cases))[2]
    assert line[3:5] == ["exposure=linear(high=5),", "norm=0"]


def test_summary_notes_a_ratio_that_contradicts_the_exact_verdict(capsys):
    table = get_single_theta_table()
    print_summary(table)
    assert "contradicts" not in capsys.readouterr().out
    ratios = pa.array([1.01, *table["risk_ratio"].to_pylist()[1:]])
    assert table["verdict"][0].as_py() == "better"
    print_summary(table.set_column(table.schema.get_field_index("risk_ratio"), "risk_ratio", ratios))
    assert "In 1 row, simulation error puts the ratio on the other side" in capsys.readouterr().out


def test_heavy_tail_is_marked_in_the_ranking_in_vector_cells_and_in_figures(capsys):
    theta = {"shape": "student_t", "df": 3}
    estimators = [lambda x: x / 2, "ordinary"]
    config = {"k": 5, "theta": theta, "estimator": estimators, "metric": "bias", "replicates": 200}
    table = riskmc.run(config)
    assert table["flags"].to_pylist() == ["heavy_tail", ""]
    print_summary(table)
    assert capsys.readouterr().out.count(")?") == 1
    assert "? marks a heavy tail" in riskmc.show(table, "bias").to_text()
    assert any("heavy tail" in text.get_text() for text in riskmc.plot(table).legends[0].get_texts())


def test_remaining_time_of_a_long_run_is_logged_once_without_a_terminal(monkeypatch, caplog):
    clock = SimpleNamespace(monotonic=lambda: seconds)
    monkeypatch.setattr(terminal, "time", clock)
    with caplog.at_level(logging.INFO, "riskmc"), terminal.show_progress("Simulating") as report_progress:
        for seconds in (0, 6, 12, 18):
            report_progress(0.5 + seconds / 1200)
    assert caplog.messages == ["Simulating will take about 10 more minutes."]
