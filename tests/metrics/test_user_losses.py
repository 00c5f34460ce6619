"""A user-defined loss has the theoretical risk, and receives the same arguments for every estimator."""

import math
from functools import partial

import numpy as np
import pytest

from support.helpers import (
    assert_risk_close,
    make_spike_theta,
    run_one_row,
    run_rows,
)
from support.study_functions import (
    BASE_CONFIG,
    HALVING_RULE,
    assert_column_close,
    compute_linex_loss,
    draw_standard_normal,
)


def test_linex_loss_matches_theory():
    """The linex risk of X + a is k(exp(a + σ²/2) − a − 1), which has its minimum at a = −σ²/2."""
    rows = run_rows(
        **BASE_CONFIG,
        theta=make_spike_theta(1),
        sigma=0.5,
        loss=compute_linex_loss,
        estimator={"rule": "x + a", "a": [-0.125, 0.3], "units": "data"},
    )
    for row in rows:
        assert_risk_close(row, 6 * (math.exp(row["a"] + 0.125) - row["a"] - 1))
        assert_column_close(row, "ordinary_risk", 6 * (math.exp(0.125) - 1))
    assert [row["loss"] for row in rows] == ["compute_linex_loss"] * 2
    assert [row["verdict"] for row in rows] == ["better", "worse"]


def test_loss_or_metric_default_is_not_replaced_by_an_estimator_parameter():
    def compute_scaled_loss(estimate, theta, c=1.0):
        return c * np.sum((estimate - theta) ** 2)

    def get_arguments(c, level=0.5):
        return [c, level]

    config = BASE_CONFIG | {"theta": make_spike_theta(0), "estimator": "james_stein", "metric": get_arguments}
    row = run_one_row(**config, loss=compute_scaled_loss)
    assert_risk_close(row, 2)
    assert row["get_arguments"] == pytest.approx([4, 0.5])
    assert run_one_row(**config, level=0.9)["get_arguments"] == pytest.approx([4, 0.9])


def test_loss_has_one_level_for_all_estimators_and_a_partial_keeps_its_level():
    def compute_weighted_loss(estimate, theta, level=0.25):
        return level * np.sum((estimate - theta) ** 2)

    def report_level(x, level=0.9):
        return {"estimate": x / 2, "received_level": level}

    config = BASE_CONFIG | {"data": draw_standard_normal, "metric": "received_level"}
    with_level, without_level = run_rows(
        **config, loss=compute_weighted_loss, estimator=[report_level, HALVING_RULE]
    )
    assert with_level["risk"] == pytest.approx(without_level["risk"])
    row = run_one_row(
        **config,
        level=0.8,
        loss=partial(compute_weighted_loss, level=1),
        estimator=partial(report_level, level=0.5),
    )
    assert row["received_level"] == 0.5
    assert_risk_close(row, 3)
