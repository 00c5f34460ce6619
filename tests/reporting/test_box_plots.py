"""Box plots from a `keep` file."""

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import riskmc
from riskmc.results import replicate_samples


def halve_or_fail(x):
    if x[1] > 0.5:
        raise ValueError("no fit")
    return x / 2


@pytest.fixture(scope="module")
def keep_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("boxes") / "kept.parquet"
    config = {
        "k": 3,
        "theta": {"shape": "spike", "norm": [0, 2]},
        "estimator": ["ordinary", {"name": halve_or_fail, "on_error": "skip"}],
        "metric": ["estimate", "low", "rmse"],
        "replicates": 200,
    }
    riskmc.run(config, keep=path)
    return path


def get_box_edges(axes):
    """Return the lower and upper quartile of each box, from left to right."""
    outlines = sorted((patch.get_path().vertices[:4] for patch in axes.patches), key=lambda xy: xy[0, 0])
    return [(outline[:, 1].min(), outline[:, 1].max()) for outline in outlines]


def read_values(path, column, norm, estimator):
    table = pq.read_table(path).filter(
        (pc.field("theta_norm") == norm) & (pc.field("estimator") == estimator)
    )
    return np.array(table[column].drop_null().to_pylist())


@pytest.mark.parametrize("value", [None, "rmse"])
def test_boxes_span_the_quartiles_of_retained_replicates(keep_path, value, monkeypatch):
    monkeypatch.setattr(replicate_samples, "READ_BATCH_ROW_COUNT", 70)
    figure = riskmc.plot(keep_path, value=value)
    expected = [
        np.quantile(read_values(keep_path, value or "loss_value", norm, estimator), [0.25, 0.75])
        for norm in (0, 2)
        for estimator in ("ordinary", "halve_or_fail")
    ]
    np.testing.assert_allclose(get_box_edges(figure.axes[0]), expected)
    assert "Omitted replicates" in figure.legends[0].get_texts()[-1].get_text()


def test_vector_has_a_box_for_each_selected_position(keep_path, monkeypatch):
    monkeypatch.setattr(replicate_samples, "READ_BATCH_ROW_COUNT", 201)
    where = ["theta_norm=2", "estimator=halve_or_fail", "position>=2"]
    figure = riskmc.plot(keep_path, value="estimate", where=where)
    expected = np.quantile(
        read_values(keep_path, "estimate", 2, "halve_or_fail")[:, 1:], [0.25, 0.75], axis=0
    )
    np.testing.assert_allclose(get_box_edges(figure.axes[0]), expected.T)


def test_estimator_without_the_metric_has_no_box(keep_path):
    assert len(riskmc.plot(keep_path, value="low", where="theta_norm=0").axes[0].patches) == 3


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_reordered_data_frame_gives_the_same_boxes(keep_path, library):
    frame = pytest.importorskip(library).read_parquet(keep_path)
    frame = (
        frame.sort_values("replicate", kind="stable")
        if library == "pandas"
        else frame.sort("replicate", maintain_order=True)
    )
    assert get_box_edges(riskmc.plot(frame).axes[0]) == get_box_edges(riskmc.plot(keep_path).axes[0])


@pytest.mark.parametrize(
    ("options", "message"),
    [({"value": "risk"}, "loss_value"), ({"value": "estimate", "log": True}, "requires positive values")],
)
def test_invalid_options_are_rejected(keep_path, options, message):
    with pytest.raises(riskmc.RiskmcError, match=message):
        riskmc.plot(keep_path, **options)


def test_command_writes_box_plot(keep_path, cli, tmp_path):
    assert cli("plot", str(keep_path), "--log", "--reference", "3", "-o", "boxes.svg").exit_code == 0
    assert (tmp_path / "boxes.svg").exists()
