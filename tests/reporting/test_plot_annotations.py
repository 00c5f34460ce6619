"""Tests of the reference line and the dominance ranges of `plot`."""

import numpy as np
import pytest
from matplotlib.collections import LineCollection
from numpy.testing import assert_allclose

import riskmc
from support.report_inspection import (
    get_legend_labels,
    get_vertices,
    plot_sample_table,
)
from support.sample_tables import get_sample_table, repeat_with_noise, run_exact_study


@pytest.mark.parametrize("value", ["risk", "risk_ratio", "excess", "risk_per_coordinate"])
@pytest.mark.parametrize("other_estimators", [[], ["ordinary"]])
def test_plot_excludes_ordinary_risk_that_would_flatten_curves(value, other_estimators):
    config = {
        "k": [10, 1000],
        "theta": {"shape": "spike", "norm": [0, 5, 10]},
        "estimator": ["james_stein", *other_estimators],
    }
    small_k_axes, large_k_axes = riskmc.plot(riskmc.run(config, method="exact"), value=value).axes
    assert np.ptp(get_vertices(large_k_axes, LineCollection)[0][:, 1]) > 0.7 * np.ptp(large_k_axes.get_ylim())
    reference = {"risk": 1000, "excess": 0}.get(value, 1)
    assert [text.get_text() for text in large_k_axes.texts] == [f"↑ ordinary estimator: {reference}"]
    assert not small_k_axes.texts and small_k_axes.lines[-1].get_ydata()[0] < small_k_axes.get_ylim()[1]


def test_plot_shades_range_of_c_where_risk_ratio_is_below_one():
    (axes,) = plot_sample_table("constants", value="risk_ratio").axes
    parabola, pretest = get_vertices(axes, LineCollection)
    c = np.arange(21)
    assert_allclose(parabola, np.column_stack([c, 1 + c * (c - 16) / 80]))
    assert (pretest[:, 0].tolist(), np.ptp(pretest[:, 1])) == ([0, 20], 0)
    assert [(patch.get_x(), patch.get_width()) for patch in axes.patches] == [(0, 16)]


def test_plot_shades_dominance_only_under_proved_loss():
    upper_limits = {
        axes.get_title(): [patch.get_width() + patch.get_x() for patch in axes.patches]
        for axes in plot_sample_table("counts", "c").axes
    }
    assert upper_limits == {"squared loss": [], "normalized loss": [pytest.approx(8)]}


def test_plot_identifies_dominance_by_estimator_not_label():
    def get_dominance_labels(estimator):
        config = {"k": 10, "theta": {"shape": "spike", "norm": 0}, "estimator": estimator | {"c": [1, 4, 20]}}
        figure = riskmc.plot(riskmc.run(config, method="exact"), x="c")
        return [text for text in get_legend_labels(figure) if "dominates" in text]

    assert get_dominance_labels({"phi": "-c", "label": "james_stein"}) == []
    assert get_dominance_labels({"name": "james_stein", "label": "JS"}) == ["JS dominates: 0 < c < 2(k − 2)"]


def test_plot_shades_a_dominance_range_that_only_one_of_several_estimators_has():
    estimators = [{"name": "james_stein", "c": [1, 4, 20]}, {"phi": "-c", "c": [1, 4, 20]}]
    config = {"k": 10, "theta": {"shape": "spike", "norm": 0}, "estimator": estimators}
    (patch,) = riskmc.plot(riskmc.run(config, method="exact"), x="c").axes[0].patches
    assert patch.get_x() + patch.get_width() == pytest.approx(16)
    assert patch.get_height() < 0.5  # It is a strip, as the full height would apply to both curves.


def test_plot_dominance_narrows_with_df_and_requires_equal_exposures():
    def get_upper_limits(base, *cases):
        figure = riskmc.plot(repeat_with_noise(base, *cases), x="c")
        return {
            axes.get_title(): [patch.get_x() + patch.get_width() for patch in axes.patches]
            for axes in figure.axes
        }

    assert get_upper_limits(
        get_sample_table("constants"), {"sigmas": "df=6", "df": 6}, {"sigmas": "", "df": 6}
    ) == {
        "df=6, spike(norm=0)": [12],
        "spike(norm=0)": [16],  # Here df is a parameter of an estimator.
    }
    counts = get_sample_table("counts").slice(4, 1)
    cases = [{"sigmas": "exposure=2", "exposure": 2}, {"sigmas": "exposure=linear()", "exposure": None}]
    assert list(get_upper_limits(counts, *cases).values()) == [[pytest.approx(8)], []]


def test_plot_draws_dominance_strips_below_curves():
    estimators = [{"name": name, "c": [1, 8, 20]} for name in ("james_stein", "james_stein_plus")]
    (axes,) = riskmc.plot(run_exact_study(estimator=estimators), x="c", where="theta_norm=0").axes
    min_y = np.concatenate(get_vertices(axes, LineCollection))[:, 1].min()
    bottom, top = axes.get_ylim()
    assert max(patch.get_y() + patch.get_height() for patch in axes.patches) < (min_y - bottom) / (
        top - bottom
    )


def test_plot_widens_y_axis_of_a_constant_risk():
    config = {"k": 2, "theta": {"shape": "spike", "norm": [0, 1, 2]}, "estimator": "james_stein_plus"}
    (axes,) = riskmc.plot(riskmc.run(config, replicates=1000)).axes
    assert_allclose(axes.get_ylim(), [1.9, 2.1])
