"""`riskmc shrink --plot --label`, and the figure of rows that have no raw value."""

from dataclasses import replace
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.collections import LineCollection
from matplotlib.text import Text

from riskmc.real_data import figure as figure_module
from riskmc.reporting.figures.shrinkage import draw_shrinkage
from support.data_files import parse_csv_output

FLAGS = "--value y --se se -e eb_adm --plot figure.svg --label name"


def build_frame(row_count):
    rng = np.random.default_rng(4)
    se = rng.uniform(0.2, 1, row_count)
    return pd.DataFrame(
        {
            "code": [f"code {index}" for index in range(row_count)],
            "name": [f"$x_{index}$" for index in range(row_count)],
            "y": rng.normal(0, np.hypot(1, se)),
            "se": se,
        }
    )


@pytest.fixture
def figures(monkeypatch):
    """Return a list that receives each figure that is drawn."""
    drawn_figures = []

    def record_figure(figure, data):
        draw_shrinkage(figure, data)
        drawn_figures.append(figure)

    monkeypatch.setattr(figure_module, "draw_shrinkage", record_figure)
    return drawn_figures


def test_label_requires_a_plot_or_a_share(run_shrink):
    result = run_shrink("--value y --se se --label region")
    assert result.exit_code == 2
    assert "requires --plot" in result.stderr


def test_unknown_label_column_is_rejected(run_shrink):
    assert 'Did you mean "name"?' in run_shrink(f"{FLAGS}s", build_frame(8)).stderr
    assert not Path("figure.svg").exists()


def test_forest_labels_are_literal_distinct_and_truncated(run_shrink, figures):
    names = ["$\\frac$", "same", "same", "", "two\nlines", "w" * 90]
    run_shrink(FLAGS, build_frame(6).assign(name=names))
    labels = {text.get_text() for text in figures[0].axes[0].get_yticklabels()}
    assert labels == {"$\\frac$", "same (row 3)", "same (row 4)", "(row 5)", "two lines", "w" * 29 + "..."}


@pytest.mark.parametrize("row_count", [51, 25_000])
def test_funnel_labels_its_extremes_and_draws_their_intervals(run_shrink, figures, row_count):
    output = parse_csv_output(run_shrink(f"{FLAGS} --interval 0.9", build_frame(row_count)))
    (figure,) = figures
    figure.draw_without_rendering()
    intervals = [lines for lines in figure.axes[1].collections if isinstance(lines, LineCollection)]
    segments = np.array([segment[:, 1] for lines in intervals for segment in lines.get_segments()])
    for axes, column in zip(figure.axes, ["y", "estimate"], strict=True):
        extremes = output.sort_values(column).iloc[np.r_[0:5, -5:0]]
        assert [text.get_text() for text in axes.texts] == extremes.name.tolist()
        assert not any(text.get_parse_math() for text in axes.texts)
        for bounds in extremes[["low", "high"]].to_numpy():
            assert np.isclose(segments, bounds).all(axis=1).any()
    boxes = [Text.get_window_extent(text) for axes in figure.axes for text in axes.texts]
    assert not any(first.overlaps(second) for first, second in combinations(boxes, 2))
    assert all(box.x1 <= figure.bbox.x1 for box in boxes)


def test_funnel_label_has_a_row_number_if_an_unlabelled_row_shares_it(run_shrink, figures):
    frame = build_frame(60).sort_values("y", ignore_index=True)
    frame.loc[[0, 30], "name"] = "Washington"
    run_shrink(FLAGS, frame)
    assert figures[0].axes[0].texts[0].get_text() == "Washington (row 2)"


@pytest.mark.parametrize("transform_flag", ["", "--log"])
@pytest.mark.parametrize(
    ("row_count", "prediction_count", "panel_count"),
    [(8, 2, 1), (8, 8, 1), (60, 1, 3), (60, 59, 3), (60, 60, 1)],
)
def test_figure_shows_rows_without_a_raw_value(
    run_shrink, figures, monkeypatch, row_count, prediction_count, panel_count, transform_flag
):
    build_plot_data = figure_module._build_plot_data

    def build_with_predictions(result, columns):
        dataset = result.file.dataset
        mask = np.where(np.arange(row_count) < prediction_count, np.nan, 1)
        dataset = replace(dataset, x=dataset.x * mask, scale=dataset.scale * mask)
        return build_plot_data(replace(result, file=replace(result.file, dataset=dataset)), columns)

    monkeypatch.setattr(figure_module, "_build_plot_data", build_with_predictions)
    frame = build_frame(row_count)
    result = run_shrink(f"{FLAGS} --interval 0.9 {transform_flag}", frame.assign(y=np.exp(frame.y)))
    assert result.exit_code == 0
    assert "invalid value" not in result.stderr
    all_axes = figures[0].axes
    assert len(all_axes) == panel_count
    if row_count == 8:
        assert len(all_axes[0].get_yticklabels()) == 8
    else:
        assert len(all_axes[-1].collections[0].get_offsets()) == prediction_count


@pytest.mark.parametrize(
    "size_limits", [(200, 20_000), (1e4, 2e6), (1e5, 1.8e5), (1e-4, 1.9e-4), (1e-4, 1e5)], ids=str
)
def test_funnel_axis_names_the_size_column_and_its_tick_labels_do_not_overlap(
    run_shrink, figures, size_limits
):
    frame = build_frame(60).assign(events=np.arange(60) % 7, years=np.geomspace(*size_limits, 60))
    run_shrink("--value events --exposure years --label name --plot figure.png", frame)
    figures[0].draw_without_rendering()
    for axes in figures[0].axes:
        assert axes.get_xlabel() == "years"
        lower, upper = axes.get_xlim()
        labels = [label for label in axes.get_xticklabels() if lower <= label.get_position()[0] <= upper]
        assert len(labels) >= 2
        for left, right in combinations(labels, 2):
            assert not left.get_window_extent().overlaps(right.get_window_extent())


@pytest.mark.parametrize("row_count", [20, 100], ids=["forest", "funnel"])
def test_rows_of_each_share_are_marked(run_shrink, figures, row_count):
    table = parse_csv_output(run_shrink(f"{FLAGS} --top 0.1 --bottom 0.2", build_frame(row_count)))
    lines = {line.get_label(): line for line in figures[0].axes[-1].lines}
    for side, percent in ("top", 10), ("bottom", 20):
        x, y = lines[f"Most probably in the {side} {percent}%"].get_data()
        expected = table.nlargest(row_count * percent // 100, f"prob_{side}").estimate
        np.testing.assert_allclose(np.sort(x if row_count == 20 else y), np.sort(expected))
