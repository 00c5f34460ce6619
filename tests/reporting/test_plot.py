"""Tests of the options, style and output files of `plot`."""

from pathlib import Path

import matplotlib
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import riskmc
from support.report_inspection import (
    get_legend_labels,
    get_unwrapped_title,
    plot_sample_table,
)
from support.sample_tables import MARKUP_LABEL, save_sample_table


@pytest.mark.parametrize(
    ("flags", "name", "magic_bytes"),
    [("--dpi 40", "one.png", b"\x89PNG"), ("-o a/b.PDF --log", "a/b.PDF", b"%PDF")],
)
def test_plot_writes_format_of_file_extension(cli, flags, name, magic_bytes):
    assert cli("plot", save_sample_table("one"), *flags.split()).stderr == f"Wrote {Path(name)}\n"
    assert Path(name).read_bytes().startswith(magic_bytes)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--x nrom", "unknown --x"),
        ("--x sigma", "no row has"),
        ("-o a.jpg", ".png, .pdf"),
        ("--value risc", 'Did you mean "risk"'),
        ("--value verdict", "does not hold numbers"),
        ("--value excess --log", "--log requires positive values"),
        ("--xlim 1", "two different finite limits"),
        ("--ylim 0,1 --log", "above 0"),
        ("--size 84", "from 1 to 50 inches"),
        ("--reference nan", "finite"),
    ],
)
def test_plot_rejects_invalid_options(cli, flags, message):
    result = cli("plot", save_sample_table("counts"), *flags.split())
    assert result.exit_code == 2, result.stderr
    assert message in result.stderr


def test_plot_escapes_labels_and_reports_omitted_rows(cli):
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        result = cli("plot", save_sample_table("mixed"), "--x", "norm", "-w", "sigma=1", "-o", "risk.svg")
    assert "Left out the rows that have no theta_norm: 12 of 36" in result.stderr
    text = Path("risk.svg").read_text().replace("&amp;", "&").replace("&lt;", "<").replace("&gt;", ">")
    assert f">{MARKUP_LABEL}</text>" in text
    assert ">infinite risk</text>" in text


def test_plot_applies_labels_limits_and_size():
    label_options = {"title": "T", "xlabel": "X", "ylabel": "Y", "rename": {"pretest": "P"}}
    figure = plot_sample_table(
        "spikes", where="k=10", xlim=(1, 4), ylim="0,", size="84x60mm", reference=3, **label_options
    )
    (axes,) = figure.axes
    assert (axes.get_title(), axes.get_xlabel(), axes.get_ylabel(), get_legend_labels(figure)[1]) == (
        *"TXYP",
    )
    assert (axes.get_xlim(), axes.get_ylim()[0], axes.lines[-1].get_ydata()[0]) == ((1, 4), 0, 3)
    assert_allclose(figure.get_size_inches() * 25.4, [84, 60])
    figure.draw_without_rendering()
    assert figure.legends[0].get_window_extent().width <= figure.bbox.width
    assert plot_sample_table("spikes", title="T").get_suptitle() == "T"


def test_plot_keeps_user_style_and_restores_rc_params():
    user_style = {
        "font.size": 14,
        "axes.prop_cycle": matplotlib.cycler(color="rgb"),
        "figure.figsize": (7, 2),
    }
    original_rc_params = dict(matplotlib.rcParams.copy().find_all("font|axes|text|pdf"))
    with matplotlib.rc_context(user_style):
        figure = plot_sample_table("spikes")
    axes = figure.axes[0]
    assert (axes.xaxis.label.get_size(), *figure.get_size_inches()) == (14, 7, 2)
    assert axes.spines["top"].get_visible()
    assert axes.collections[1].get_colors()[0].tolist() == [1, 0, 0, 1]
    assert dict(matplotlib.rcParams.find_all("font|axes|text|pdf")) == original_rc_params


def test_plot_ticks_are_plain_under_mathtext_style(cli):
    with matplotlib.rc_context({"axes.formatter.use_mathtext": True, "svg.fonttype": "none"}):
        assert cli("plot", save_sample_table("spikes"), "-o", "risk.svg").exit_code == 0
    assert ">10<" in Path("risk.svg").read_text()
    assert "mathdefault" not in Path("risk.svg").read_text()


def test_plot_figure_keeps_its_style_when_saved_later(tmp_path):
    figure = plot_sample_table("spikes", title="$5 and $6")
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(tmp_path / "a.svg")
    assert ">$5 and $6</text>" in (tmp_path / "a.svg").read_text()
    assert {label.get_size() for label in figure.axes[0].get_yticklabels()} == {9}
    figure.savefig(tmp_path / "a.pdf")
    assert b"/Type3" not in (tmp_path / "a.pdf").read_bytes()
    assert figure._repr_png_()[0].startswith(b"\x89PNG")


def test_plot_draws_on_user_axes():
    figure = Figure(figsize=(9, 3))
    axes = figure.subplots(1, 3)
    assert (
        plot_sample_table("spikes", ax=axes[:2])
        is plot_sample_table("spikes", ax=axes[2], where="k=4")
        is figure
    )
    assert [
        get_unwrapped_title(panel_axes).removeprefix("normal model, squared loss, ") for panel_axes in axes
    ] == [
        "σ=1, k=4, spike",
        "σ=1, k=10, spike",
        "k=4, σ=1, spike",
    ]
    assert (axes[2].get_legend().texts[0].get_text(), figure.get_figwidth()) == ("James-Stein", 9)
    with pytest.raises(riskmc.RiskmcError, match="2 panels"):
        plot_sample_table("spikes", ax=axes[0])


def test_plot_text_width_is_independent_of_dpi(tmp_path):
    figure = plot_sample_table("spikes")
    widths = []
    figure.canvas.mpl_connect(
        "draw_event",
        lambda event: widths.append(figure.legends[0].get_window_extent(event.renderer).width / figure.dpi),
    )
    for dpi in (70, 300):
        figure.savefig(tmp_path / "a.png", dpi=dpi)
    assert max(widths) < 1.02 * min(widths)
