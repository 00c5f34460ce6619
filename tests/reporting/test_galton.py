"""Tests of the command `galton`."""

from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

from riskmc.api.galton import simulate_galton_sample
from riskmc.reporting.figures.galton import draw_galton

THETA = [1, 4, 2, 8, 5, 7]


def test_galton_lines_match_closed_forms():
    sample = simulate_galton_sample({"theta": {"values": THETA}, "sigma": 2})
    x = sample.x
    factor = 1 - 3 * 2**2 / np.sum((x - x.mean()) ** 2)
    expected = [x, x.mean() + factor * (x - x.mean()), np.polyval(np.polyfit(x, THETA, 1), x)]
    figure = Figure()
    draw_galton(figure, sample)
    assert_allclose(figure.axes[0].collections[0].get_offsets(), np.column_stack([x, THETA]))
    for line, estimates in zip(figure.axes[0].lines, expected, strict=True):
        x0, y0 = line.get_xy1()
        assert_allclose(y0 + line.get_slope() * (x - x0), estimates)
        assert float(line.get_label().split()[-1]) == pytest.approx(np.sum((estimates - THETA) ** 2), 1e-3)


def test_galton_slope_and_loss_approach_bayes_rule_for_large_k(cli):
    # For θ ~ N(0, 4), both lines have slope 0.8 and a loss of 0.8 per point, within 5 standard errors.
    k = 20_000
    result = cli("galton", "-k", k, "--sd", 2, "--dpi", 40)
    for line in result.stdout.splitlines()[2:]:
        slope, loss = map(float, line.split()[-2:])
        assert slope == pytest.approx(0.8, abs=5 * 0.4 / k**0.5)
        assert loss / k == pytest.approx(0.8, abs=5 * 0.8 * (2 / k) ** 0.5)
    assert len(result.stdout.splitlines()) == 4
    assert Path("galton.png").read_bytes().startswith(b"\x89PNG")


def test_galton_reads_theta_from_list_or_file(cli):
    Path("means.csv").write_text("id;true mean\n" + "".join(f"a;{value},0\n" for value in THETA))
    from_list = cli("galton", "--theta", ",".join(map(str, THETA)), "-o", "a.svg")
    from_file = cli("galton", "--theta", "means.csv", "--column", "true mean", "-o", "b.svg")
    assert (from_list.exit_code, from_list.stdout) == (0, from_file.stdout)


@pytest.mark.parametrize(
    ("flags", "message"),
    [("-k 3", "from k = 4"), ("--theta 1,2,3,4 -k 4", "Remove them"), ("-o a.gif", ".png, .pdf, .svg")],
)
def test_galton_rejects_invalid_options(cli, flags, message):
    result = cli("galton", *flags.split())
    assert result.exit_code == 2
    assert message in result.stderr
    assert not list(Path().iterdir())
