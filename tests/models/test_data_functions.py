"""Risks under a user-defined data function match theory, and their intervals and flags are valid."""

import math

import numpy as np
import pyarrow.parquet as pq
import pytest

import riskmc
from support.calibration import heavy_tail_coverage
from support.helpers import (
    MAX_STANDARD_ERRORS,
    assert_risk_close,
    run_one_row,
    run_rows,
)
from support.study_functions import (
    BASE_CONFIG,
    HALVING_RULE,
    assert_column_close,
    draw_linked,
    draw_linked_batch,
    draw_standard_normal,
    make_grouped_zeros,
)


@pytest.mark.parametrize(
    "data",
    [draw_linked, {"name": draw_linked, "noise": "uniform"}, {"name": draw_linked_batch, "batched": True}],
)
def test_data_function_risk_excess_and_ratio_match_theory(data):
    halved, ordinary = run_rows(**BASE_CONFIG, data=data, estimator=[HALVING_RULE, "ordinary"])
    expected_risk = 6 * (0.55 + 0.37) / 4
    assert_risk_close(halved, expected_risk)
    assert_column_close(halved, "ordinary_risk", 3.3)
    assert_column_close(halved, "excess", expected_risk - 3.3)
    assert_column_close(halved, "risk_ratio", expected_risk / 3.3)
    assert halved["risk"] == pytest.approx(halved["ordinary_risk"] + halved["excess"])
    assert halved["verdict"] == "better"
    assert halved["flags"] == ""
    assert halved["exact_risk"] is None
    assert halved["sigma"] is None
    assert (ordinary["excess"], ordinary["excess_se"], ordinary["verdict"]) == (0, 0, "tie")


def test_control_variates_apply_only_if_riskmc_draws_the_noise():
    data = {"name": draw_linked, "noise": ["normal", "uniform"]}
    builtin_noise, user_noise = run_rows(**BASE_CONFIG, data=data, estimator="ordinary")
    assert builtin_noise["exact_risk"] is None
    assert builtin_noise["exact_excess"] is None
    assert (builtin_noise["controls"], user_noise["controls"]) == ("all", "none")
    # Only the sum of the variances contributes to the standard error.
    assert builtin_noise["risk_se"] == pytest.approx(math.sqrt(6 * 0.81 / 12 / 4000), rel=0.1)
    for replicate_count in (30, 4000):
        row = run_one_row(
            k=6, replicates=replicate_count, data=draw_standard_normal, sigma=2, estimator=HALVING_RULE
        )
        assert (row["ordinary_risk"], row["ordinary_risk_se"]) == (pytest.approx(24), 0)


@pytest.mark.slow
@pytest.mark.parametrize("noise", ["normal", "uniform"])
def test_intervals_have_nominal_coverage_at_fifty_replicates(noise):
    config = {
        "k": 6,
        "replicates": 50,
        "data": {"name": draw_linked, "noise": noise},
        "estimator": HALVING_RULE,
    }
    seed_count = 300
    rows = [run_one_row(**config, seed=seed) for seed in range(seed_count)]
    min_coverage = 0.95 - 3 * math.sqrt(0.95 * 0.05 / seed_count)
    expected_values = {"excess": 1.38 - 3.3, "risk_ratio": 1.38 / 3.3, "ordinary_risk": 3.3}
    for column, expected in expected_values.items():
        is_covered = [abs(row[column] - expected) <= 1.96 * row[f"{column}_se"] for row in rows]
        assert np.mean(is_covered) >= min_coverage, column
    assert np.mean([row["risk_low"] <= 1.38 <= row["risk_high"] for row in rows]) >= min_coverage
    assert np.mean([bool(row["flags"]) for row in rows]) < 0.05


def test_pole_does_not_imply_infinite_risk_under_user_defined_noise():
    def draw_two_point_noise(rng, k):
        return {"theta": np.zeros(k), "x": rng.choice([-1.0, 1], k)}

    row = run_one_row(
        k=2, sigma=1, replicates=99, data=draw_two_point_noise, estimator={"name": "james_stein", "c": 1}
    )
    assert row["risk"] == pytest.approx(0.5)  # The risk is infinite under normal noise.
    assert row["flags"] == "heavy_tail"


@pytest.mark.slow
@pytest.mark.parametrize("data", [heavy_tail_coverage.draw_t_noise, heavy_tail_coverage.draw_t_means])
def test_loss_with_infinite_variance_is_flagged_or_has_nominal_coverage(data):
    seed_count = 150
    _, *miss_rates = heavy_tail_coverage.measure_miss_rates(data, 3, 500, seed_count)
    assert max(miss_rates) <= 0.05 + 3 * math.sqrt(0.05 * 0.95 / seed_count)


def test_heavy_tail_allows_a_verdict_only_against_the_estimator_whose_loss_it_increases():
    def run_halving_rule(data_function):
        data = {"name": data_function, "df": 2.5, "batched": True}
        return run_one_row(k=10, data=data, estimator=HALVING_RULE, replicates=5000)

    heavy_noise = run_halving_rule(heavy_tail_coverage.draw_t_noise)
    heavy_means = run_halving_rule(heavy_tail_coverage.draw_t_means)
    assert (heavy_noise["flags"], heavy_means["flags"]) == ("heavy_tail", "heavy_tail")
    assert heavy_noise["verdict"] in ("better", "unresolved")
    assert heavy_means["verdict"] in ("worse", "unresolved")


def test_data_function_with_rare_counts_uses_importance_sampling():
    def make_theta_with_rare_count(k):
        return {"theta": np.array([1e-6, 2, 2, 2, 2])}

    row = run_one_row(
        model="poisson", k=5, replicates=20_000, data=make_theta_with_rare_count, estimator="clevenson_zidek"
    )
    assert_risk_close(row, 3.465, 2e-4)
    assert row["risk_se"] < 0.05


def test_data_function_may_spawn_generators_from_the_replicate_rng():
    def draw_from_spawned_generator(rng, k):
        return {"theta": rng.spawn(2)[1].normal(size=k)}

    assert_risk_close(run_one_row(**BASE_CONFIG, data=draw_from_spawned_generator, estimator=HALVING_RULE), 3)


def test_data_function_supports_baseline_precision_coordinates_and_keep(tmp_path):
    config = {
        "k": 3,
        "data": draw_linked,
        "estimator": [HALVING_RULE, "ordinary"],
        "baseline": "half",
        "coordinates": True,
    }
    keep_path = tmp_path / "kept.parquet"
    halved, ordinary = riskmc.run(config, precision=0.01, keep=keep_path).to_pylist()
    assert max(halved["risk_se"], ordinary["risk_se"]) <= 0.01
    assert_column_close(ordinary, "baseline_excess", 3 * 0.32)
    tolerance = MAX_STANDARD_ERRORS * 0.3 / math.sqrt(halved["replicates"])
    assert halved["coordinate_risks"] == pytest.approx([0.23] * 3, abs=tolerance)
    assert pq.read_metadata(keep_path).num_rows == 2 * halved["replicates"]


def test_data_parameters_with_the_same_text_form_remain_distinct():
    def fill_with_target(x, target):
        return np.full(x.size, target())

    data = [
        {"name": make_grouped_zeros, "label": f"at {value}", "target": {"fixed": lambda value=value: value}}
        for value in (1, 2)
    ]
    rows = run_rows(k=1, data=data, estimator=fill_with_target, replicates=40)
    assert [row["risk"] for row in rows] == pytest.approx([1, 4])


def test_show_accepts_a_data_label_with_parentheses_and_a_text_norm(cli):
    data = {"name": make_grouped_zeros, "label": "AR(1)", "rho": [0, 0.5]}
    riskmc.run({"k": 3, "data": data, "estimator": "james_stein_plus", "replicates": 100}, "ar.parquet")
    assert "theta_rho" in cli("show", "ar.parquet").stdout
