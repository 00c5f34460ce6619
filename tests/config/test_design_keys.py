"""The keys `k` of a [[data]] table, and `data` and `oracle` of an [[estimator]] table."""

import numpy as np
import pytest

import riskmc
from riskmc import RiskmcError
from riskmc.reporting.summary import print_summary

REPLICATE_COUNT = 10
NARROW = {"label": "narrow", "k": 2}
WIDE = {"label": "wide", "k": [6, 7]}


def draw_regression(rng, k):
    design = rng.normal(size=(5, k))
    return {"theta": np.ones(k), "x": design, "response": design.sum(axis=1) + rng.normal(size=5)}


def fit_ridge(x, response, penalty=1.0):
    return np.linalg.solve(x.T @ x + penalty * np.eye(x.shape[1]), x.T @ response)


def guess_theta(response, k):
    return np.full(k, 0.99)


def make_config(designs=(NARROW, WIDE), **keys):
    estimators = [
        {"name": guess_theta, "label": "guess", "oracle": True},
        {"name": fit_ridge, "label": "unpenalized", "penalty": 0, "data": "narrow"},
        {"name": fit_ridge, "label": "ridge", "data": ["narrow", "wide"]},
    ]
    data = [{"name": draw_regression, **design} for design in designs]
    return {"replicates": REPLICATE_COUNT, "data": data, "estimator": estimators} | keys


def compute_losses(config, k, penalty):
    draws = [riskmc.draw(config, replicate=index + 1, k=k) for index in range(REPLICATE_COUNT)]
    return np.array([np.square(fit_ridge(draw["x"], draw["response"], penalty) - 1).sum() for draw in draws])


def test_each_design_has_its_k_and_estimators():
    config = make_config(baseline="ridge")
    rows = {(row["theta"], row["k"], row["estimator"]): row for row in riskmc.run(config).to_pylist()}
    assert list(rows) == [
        *(("narrow", 2, label) for label in ("guess", "unpenalized", "ridge")),
        *(("wide", k, label) for k in (6, 7) for label in ("guess", "ridge")),
    ]
    assert rows["wide", 7, "ridge"]["risk"] == pytest.approx(compute_losses(config, 7, 1).mean())
    differences = compute_losses(config, 2, 0) - compute_losses(config, 2, 1)
    assert rows["narrow", 2, "unpenalized"]["baseline_excess"] == pytest.approx(differences.mean())
    assert all(row["oracle"] == (row["estimator"] == "guess") for row in rows.values())


def test_top_level_k_applies_to_tables_without_their_own():
    config = make_config(designs=(NARROW, {"label": "wide"}), k=[6, 8])
    rows = riskmc.run(config).to_pylist()
    assert {(row["theta"], row["k"]) for row in rows} == {("narrow", 2), ("wide", 6), ("wide", 8)}
    assert riskmc.draw(config, k=8)["theta"].shape == (8,)
    assert riskmc.draw(config, label="narrow")["theta"].shape == (2,)


def test_one_label_names_an_estimator_for_each_design():
    estimators = [
        {"name": fit_ridge, "label": "best", "data": "narrow"},
        {"name": guess_theta, "label": "best", "data": "wide"},
    ]
    table = riskmc.run(make_config(estimator=estimators, baseline="best"))
    assert table["baseline_excess"].to_pylist() == [0, 0, 0]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"k": 3}, 'top-level "k" is not used'),
        ({"designs": (NARROW, {"label": "wide"})}, '"k" is missing'),
        ({"designs": (NARROW, WIDE | {"k": 0})}, "data 2.*k = 0"),
        ({"baseline": "unpenalized"}, 'does not apply to data "wide"'),
        ({"baseline": "rigde"}, "unknown baseline"),
        ({"estimator": {"name": fit_ridge, "data": "narow"}}, 'unknown data "narow"'),
        ({"estimator": {"name": fit_ridge, "data": []}}, "empty list"),
        ({"estimator": {"name": fit_ridge, "data": "narrow"}}, 'no estimator applies to data "wide"'),
        ({"estimator": {"name": fit_ridge, "oracle": 1}}, "oracle"),
        ({"estimator": {"name": lambda x, data: x, "data": "narrow"}}, '"data" is ambiguous'),
        ({"estimator": {"label": "scaled", "rule": "data * x", "data": 2}}, '"data" is ambiguous'),
        ({"estimator": {"name": lambda x, oracle: x, "oracle": True}}, '"oracle" is ambiguous'),
    ],
)
def test_invalid_design_keys_are_rejected(keys, message):
    with pytest.raises(RiskmcError, match=message):
        riskmc.run(make_config(**keys))


def test_reports_without_ordinary_estimator_rank_each_design_by_risk(capsys):
    table = riskmc.run(make_config(sigma=1))
    print_summary(table)
    heading, _, *lines = capsys.readouterr().out.splitlines()
    assert heading.startswith("Ranked by risk (7 rows")
    assert [line.split()[1:4] for line in lines[3:5]] == [["wide", "oracle", "guess"], ["wide", "1", "ridge"]]
    text = str(riskmc.show(table, where="k=2"))
    title = text.splitlines()[0]
    assert "narrow" in title
    assert "normal" not in title
    assert "sigma" not in title
    (marked_line,) = [line for line in text.splitlines() if line.rstrip().endswith("*")]
    assert "guess" not in marked_line
    risks = {row["estimator"]: row["risk"] for row in table.to_pylist() if row["k"] == NARROW["k"]}
    shown_table = riskmc.show(table[::-1], where="k=2")
    first_words = [line.partition(" ")[0] for line in str(shown_table).splitlines()]
    assert [word for word in first_words if word in risks][: len(risks)] == sorted(risks, key=risks.get)
