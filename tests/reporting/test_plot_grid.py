"""The arrangement of panels, and of markers that would otherwise coincide."""

import riskmc

STUDY = {
    "model": "poisson",
    "k": [3, 4, 5],
    "loss": ["squared", "normalized"],
    "estimator": [{"rule": "x + 1"}, {"rule": "x + 2"}],
    "theta": {"shape": "gamma", "alpha": [0.5, 3]},
    "replicates": 100,
}


def test_grid_of_fixed_height_has_one_y_label():
    figure = riskmc.plot(riskmc.run(STUDY), size="150x85mm")
    assert figure.get_supylabel() == "risk"
    assert not any(axes.get_ylabel() for axes in figure.axes)


def test_each_grid_row_shares_its_k():
    figure = riskmc.plot(riskmc.run(STUDY))
    grid_rows = [axes.get_subplotspec().rowspan.start for axes in figure.axes]
    assert grid_rows == [0, 0, 1, 1, 2, 2]


def test_infinite_risks_of_two_estimators_are_both_visible():
    axes = riskmc.plot(riskmc.run(STUDY, k=3, loss="normalized")).axes[0]
    markers = [line for line in axes.lines if line.get_label() == "_infinite"]
    heights = {line.get_transform().transform(line.get_xydata())[0, 1] for line in markers}
    assert len(markers) == len(heights) == 2
