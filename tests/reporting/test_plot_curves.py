"""Tests of the panels, curves, confidence bands and axis scales of `plot`."""

import itertools

import numpy as np
import pyarrow as pa
import pytest
from matplotlib.collections import LineCollection, PolyCollection
from numpy.testing import assert_allclose

import riskmc
from riskmc.reporting.figures.curves import arrange_panels
from riskmc.reporting.name_formatter import NameFormatter
from riskmc.reporting.rows import ResultRows
from support.report_inspection import (
    get_legend_labels,
    get_unwrapped_title,
    get_vertices,
    plot_sample_table,
)
from support.sample_tables import (
    SAMPLE_TABLE_NAMES,
    fill_columns,
    get_metrics_table,
    get_sample_table,
    get_single_theta_table,
    repeat_with_noise,
    run_exact_study,
)


def get_estimator_column(results, name, estimator):
    return np.array([row[name] for row in results.to_pylist() if row["estimator"] == estimator])


@pytest.mark.parametrize("x", [None, "k", "theta", "estimator"])
@pytest.mark.parametrize("name", SAMPLE_TABLE_NAMES)
def test_plot_draws_each_row_once_with_increasing_x(monkeypatch, name, x):
    monkeypatch.setattr("riskmc.reporting.figures.curves.MAX_PANELS", 100)
    rows = ResultRows(get_sample_table(name))
    curves = [
        curve
        for panel in arrange_panels(rows, x, NameFormatter(rows).with_publication_names())
        for curve in panel.curves
    ]
    assert sorted(row for curve in curves for row in curve.row_indices) == list(
        range(get_sample_table(name).num_rows)
    )
    assert all((np.diff(curve.x) > 0).all() for curve in curves)


def test_plot_defaults_to_risk_against_theta_with_panel_per_k():
    figure = plot_sample_table("spikes")
    assert [(axes.get_title(), axes.get_xlabel()) for axes in figure.axes] == [
        ("k=4, spike", "‖θ‖"),
        ("k=10, spike", "‖θ‖"),
    ]
    assert get_legend_labels(figure) == [
        "James-Stein",
        "Pretest",
        "Oracle (line through 0)",
        "ordinary estimator",
    ]
    axes = figure.axes[1]
    rows = get_sample_table("spikes").take([9, 12, 15]).to_pydict()
    assert_allclose(get_vertices(axes, LineCollection)[0], np.column_stack([[0, 2, 5], rows["exact_risk"]]))
    assert_allclose(get_vertices(axes, PolyCollection)[0][:6, 1], rows["risk_low"] + rows["risk_high"][::-1])
    assert_allclose(axes.lines[0].get_ydata(), rows["risk"])
    assert_allclose(axes.lines[-1].get_ydata(), 10)


def test_plot_uses_colour_scale_for_many_curves():
    figure = plot_sample_table("many")
    assert len(get_vertices(figure.axes[0], LineCollection)) == 50
    assert (figure.axes[1].get_ylabel(), get_legend_labels(figure)) == (
        "c",
        ["James-Stein", "ordinary estimator"],
    )


def test_plot_uses_log_x_axis_for_geometric_grid():
    assert (
        plot_sample_table("counts").axes[0].get_xscale(),
        plot_sample_table("spikes").axes[0].get_xscale(),
    ) == ("log", "linear")


def test_tick_labels_of_a_wide_log_x_axis_do_not_overlap():
    config = {"k": [3, 10, 100, 10**6], "theta": {"shape": "spike", "norm": 0}, "estimator": "james_stein"}
    figure = riskmc.plot(riskmc.run(config, method="exact"), x="k", size="60x50mm")
    figure.draw_without_rendering()
    boxes = [label.get_window_extent() for label in figure.axes[0].get_xticklabels()]
    assert not any(left.overlaps(right) for left, right in itertools.pairwise(boxes))


def test_plot_draws_worst_case_table_against_k():
    (axes,) = plot_sample_table("worst").axes
    assert [line[:, 0].tolist() for line in get_vertices(axes, LineCollection)] == [[4, 10], [4, 10]]


def test_plot_clips_band_that_reaches_zero_on_log_axis():
    config = {"k": 10, "theta": {"shape": "constant", "value": [0.01, 0.1, 1, 2]}}
    results = riskmc.run(config | {"estimator": {"name": "hard_threshold", "threshold": 5}}, replicates=100)
    assert min(results["risk_low"].to_pylist()) == 0
    (axes,) = riskmc.plot(results, log=True).axes
    assert np.isfinite(axes.transData.transform(get_vertices(axes, PolyCollection)[0])).all()
    assert axes.get_ylim()[0] > min(results["risk"].to_pylist()) / 10


def test_plot_omits_zero_risk_on_log_axis(caplog):
    (axes,) = plot_sample_table("spikes", where={"k": 10, "estimator": "oracle_origin"}, log=True).axes
    assert np.isnan(get_vertices(axes, LineCollection)[0][0, 1])
    assert get_vertices(axes, PolyCollection)[0][:, 0].min() == 2
    assert "Omitted 1 point of oracle_origin" in caplog.text


def test_plot_band_has_colour_of_its_curve():
    figure = riskmc.plot(get_sample_table("spikes").take([0, 1, 3, 4, 6, 7]))
    bands, lines = figure.axes[0].collections
    assert_allclose(bands.get_facecolor()[:, :3], lines.get_colors()[:, :3])


@pytest.mark.parametrize(
    ("value", "reference", "label"),
    [("coverage", 0.9, "nominal level"), ("baseline_excess", 0, "baseline"), ("mse", 1, "Ordinary")],
)
def test_plot_draws_band_and_reference_for_any_column(value, reference, label):
    figure = riskmc.plot(get_metrics_table(), value=value, where="estimator!=third")
    mean, error = (
        get_estimator_column(get_metrics_table(), name, "ordinary") for name in (value, f"{value}_se")
    )
    band = get_vertices(figure.axes[0], PolyCollection)[1][:6, 1]
    assert_allclose(band, [*(mean - 1.96 * error), *(mean + 1.96 * error)[::-1]])
    assert (figure.axes[0].lines[-1].get_ydata()[0], get_legend_labels(figure)[-1]) == (reference, label)


def test_plot_keeps_estimator_colour_when_another_lacks_metric(caplog):
    risk, coverage = (riskmc.plot(get_metrics_table(), value=value) for value in ("risk", "coverage"))
    assert get_legend_labels(coverage) == ["Bayes", "Ordinary", "nominal level"]
    assert_allclose(
        coverage.axes[0].collections[1].get_colors(), risk.axes[0].collections[1].get_colors()[1:]
    )
    assert "with no coverage, from: third" in caplog.text


@pytest.mark.parametrize("value", ["bias", "coordinate_risks"])
def test_plot_draws_vector_by_position_or_one_position_against_theta(value):
    vectors = get_estimator_column(get_metrics_table(), value, "third")
    figure = riskmc.plot(get_metrics_table(), value=value)
    for axes, vector in zip(figure.axes, vectors, strict=True):
        assert_allclose(get_vertices(axes, LineCollection)[0], np.column_stack([[1, 2, 3], vector]))
    (axes,) = riskmc.plot(get_metrics_table(), value=value, x="sd", where="position=2").axes
    assert_allclose(get_vertices(axes, LineCollection)[0][:, 1], vectors[:, 1])
    if value == "bias":
        lower = vectors[0] - 1.96 * get_estimator_column(get_metrics_table(), "bias_se", "third")[0]
        assert_allclose(get_vertices(figure.axes[0], PolyCollection)[0][:3, 1], lower)


def test_plot_draws_standard_errors_of_a_vector_by_position():
    expected = get_estimator_column(get_metrics_table(), "bias_se", "third")
    figure = riskmc.plot(get_metrics_table(), value="bias_se")
    for axes, vector in zip(figure.axes, expected, strict=True):
        assert_allclose(get_vertices(axes, LineCollection)[0][:, 1], vector)


@pytest.mark.parametrize("name", ["trials", "exposure", "df"])
def test_plot_puts_varying_noise_parameter_on_x_axis(name):
    cases = [
        {"sigmas": f"{sigma}, {name}={n}", name: n}
        for sigma in ("linear(low=1, high=2)", "student_t(mean=9, df=3)")
        for n in (5, 10, 20)
    ]
    figure = riskmc.plot(repeat_with_noise(get_single_theta_table(), *cases))
    assert [(get_unwrapped_title(axes), axes.get_xlabel()) for axes in figure.axes] == [
        ("σ=linear(low=1, high=2), spike(norm=2)", name),
        ("σ=student_t(mean=9, df=3), spike(norm=2)", name),
    ]
    assert [line[:, 0].tolist() for line in get_vertices(figure.axes[0], LineCollection)] == [[5, 10, 20]] * 3


def test_plot_distinguishes_estimator_df_from_model_df():
    results = (
        get_sample_table("many").rename_columns({"c": "df"}).append_column("c", pa.nulls(150, pa.float64()))
    )
    params = pa.array([text.replace("c=", "df=") for text in results["params"].to_pylist()])
    results = results.set_column(results.column_names.index("params"), "params", params)
    (axes,) = riskmc.plot(results, x="df").axes
    assert [len(line) for line in get_vertices(axes, LineCollection)] == [50] * 3


@pytest.mark.parametrize(
    ("value", "changes", "titles"),
    [
        ("baseline_excess", {"baseline": "ordinary"}, ["baseline=Bayes", "baseline=Ordinary"]),
        ("coverage", {"level": 0.5}, ["level=0.9", "level=0.5"]),
    ],
)
def test_plot_has_panel_per_baseline_and_level(value, changes, titles):
    figure = riskmc.plot(
        pa.concat_tables([get_metrics_table(), fill_columns(get_metrics_table(), **changes)]), value=value
    )
    assert [get_unwrapped_title(axes).split(",")[0] for axes in figure.axes] == titles


def test_plot_titles_include_fixed_settings():
    results = run_exact_study(sigma=2, df=5, estimator=[{"name": "james_stein", "c": 4}, "james_stein_plus"])
    (axes,) = riskmc.plot(results, rename={"df": "nu"}).axes
    assert (
        get_unwrapped_title(axes) == "normal model, squared loss, k=10, σ=2, nu=5, spike; James-Stein has c=4"
    )
    assert plot_sample_table("spikes").get_suptitle() == "normal model, squared loss, σ=1"
    assert plot_sample_table("spikes", title="").get_suptitle() == ""
    assert get_unwrapped_title(plot_sample_table("worst").axes[0]).endswith(
        "each at the worst θ found for the total risk"
    )


def test_plot_rejects_x_that_is_not_monotonic_in_swept_parameter():
    results = run_exact_study(theta={"shape": "constant", "value": [-2, -1, 0, 1, 2]})
    with pytest.raises(riskmc.RiskmcError, match="Set `x` to value"):
        riskmc.plot(results, x="norm")
    assert (
        riskmc.plot(results, x="total").axes and riskmc.plot(results, x="norm", where="theta_value<=0").axes
    )


def test_plot_draws_baseline_that_lacks_x_parameter_as_separate_line():
    estimators = ["eb_ml", {"name": "eb_ml", "mean": [-1, 0, 1]}]
    config = {"k": 5, "theta": {"shape": "spike", "norm": 1}, "estimator": estimators, "baseline": "eb_ml"}
    figure = riskmc.plot(riskmc.run(config, replicates=100))
    assert sum("no mean" in text.get_text() for legend in figure.legends for text in legend.texts) == 1
