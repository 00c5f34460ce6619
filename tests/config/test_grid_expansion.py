"""Expressions and grids."""

import numpy as np
import pytest

import riskmc
from riskmc.api.loading import load_study
from riskmc.config.expressions import evaluate_expression


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("2*(k-2)", 16),
        ("-2**2", -4),
        ("max(1, k/4, 2)", 2.5),
        ("floor(k/3) + k % 3", 4),
        ("1 if 2 < k < 9 else e", np.e),
    ],
)
def test_expression_evaluates_at_k(expression, expected):
    assert evaluate_expression(expression, 10) == expected


def test_implicit_product_is_rejected_with_the_fix():
    with pytest.raises(riskmc.RiskmcError, match=r"Write 2\*\(k-2\) for 2\(k-2\)"):
        evaluate_expression("2(k-2)", 10)


def test_grids_expand_to_cartesian_product_and_keep_expression_labels():
    config = {
        "k": {"from": 3, "to": 100, "steps": 3, "scale": "log"},
        "theta": {"shape": "spike", "norm": {"from": 0, "to": 0.4, "steps": 5}},
        "estimator": {"name": "james_stein", "c": ["k - 2", 1, 1.0]},
    }
    table = riskmc.run(config, method="exact").to_pydict()
    assert sorted(set(table["k"])) == [3, 17, 100]
    assert table["theta_norm"][:10:2] == [0, 0.1, 0.2, 0.3, 0.4]
    assert table["params"][-2:] == ["c=k-2", "c=1"]
    assert table["c"][-2:] == [98, 1]


def test_grid_of_counts_is_rounded_to_integers():
    counts = [{"from": 1, "to": "sqrt(k*10)", "steps": 3, "scale": "log"}, "0.07*k"]
    study = load_study(
        {"k": 100, "theta": {"shape": "sparse", "count": counts, "value": 1}, "estimator": "ordinary"}
    )
    assert [theta_spec.values.head_count for theta_spec in study.problems[0].theta_specs] == [1, 6, 32, 7]


@pytest.mark.parametrize(
    ("mean", "parameters", "has_warning"),
    [(0, {}, True), (0, {"tau": "sd"}, False), (5, {"tau": "sd"}, True), (5, {"mean": "mean"}, False)],
)
def test_default_prior_of_bayes_is_reported_if_theta_has_a_prior(mean, parameters, has_warning, caplog):
    theta = {"shape": "normal", "mean": mean, "sd": 3}
    load_study({"k": 5, "theta": theta, "estimator": {"name": "bayes", **parameters}})
    assert ("bayes assumes the prior" in caplog.text) == has_warning


@pytest.mark.parametrize(
    ("model", "key"), [("normal", "sigma"), ("poisson", "exposure"), ("binomial", "trials")]
)
def test_list_of_k_scales_is_not_silently_a_grid(model, key, caplog):
    config = {"model": model, "k": 4, "theta": {"shape": "constant", "value": 0.5}, "estimator": "ordinary"}
    with pytest.raises(riskmc.RiskmcError, match=f"{key} lists k = 4 values"):
        load_study(config | {key: [15, 10, 16, 10]})
    assert len(load_study(config | {key: [15, 10, 16]}).problems) == 3
    assert not caplog.text
    assert len(load_study(config | {key: [1, 2, 3, 4]}).problems) == 4
    assert f"{key} = {{ values = [...] }}" in caplog.text
