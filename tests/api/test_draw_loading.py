"""`riskmc.draw` loads estimators, losses and metrics only if the data depend on them."""

import numpy as np
import pytest

import riskmc


def draw_means(rng, k):
    return {"theta": rng.normal(size=k)}


def draw_design(rng, k):
    return draw_means(rng, k) | {"design": np.ones(k)}


def draw_design_and_sigma(rng, k):
    return draw_design(rng, k) | {"sigma": 2}


@pytest.mark.parametrize(
    "data_keys",
    [
        {"theta": {"shape": "spike", "norm": 1}},
        {"data": draw_means},
        {"data": draw_design_and_sigma},
        {"data": draw_design, "sigma": 2},
    ],
)
def test_draw_does_not_load_analysis_functions(data_keys, caplog):
    config = {"k": 3, **data_keys}
    analysis_keys = dict.fromkeys(("estimator", "loss", "metric"), "missing.R:fit")
    data = riskmc.draw(config | analysis_keys, replicate=4)
    assert not caplog.text
    expected = riskmc.replay(config | {"estimator": "ordinary", "method": "full"}, replicate=4)
    np.testing.assert_array_equal(data["x"], expected)


def test_draw_omits_default_noise_only_if_estimator_reads_auxiliary_data():
    config = {"k": 3, "data": draw_design}
    assert set(riskmc.draw(config | {"estimator": lambda design: design})) == {"theta", "design"}
    assert set(riskmc.draw(config | {"estimator": "ordinary"})) == {"theta", "design", "x", "sigma"}
