"""A run to an earlier run's output simulates only the new work, and gives the bits of a fresh run."""

import warnings

import numpy as np
import pyarrow.parquet as pq
import pytest

import riskmc
from riskmc.api.loading import load_study
from riskmc.estimators.forms.user import InterpreterRequiredError
from riskmc.estimators.registry import get_builtin_estimators
from riskmc.simulation import runner
from riskmc.simulation.checkpoint import store
from riskmc.simulation.checkpoint.fingerprint import Fingerprints
from riskmc.simulation.execution import local_executor
from riskmc.user_functions.calling import CallSequence
from support.helpers import plan_jobs
from support.study_functions import HALVING_RULE, compute_linex_loss, compute_max_error, draw_linked


def shrink_softly(x, c=1.0):
    return x * x**2 / (c + x**2)


def shrink_batch(x):
    return x * (1 - 1 / (1 + np.mean(x**2, axis=1, keepdims=True)))


def shrink_by_batch_size(x):
    return x * (0.5 + 1e-15 * len(x))


SOFT = {"name": shrink_softly, "label": "soft"}
STUDY = {"k": 6, "replicates": 300, "theta": {"shape": "spike", "norm": [0, 3]}, "estimator": [SOFT]}
TUNED_STUDY = STUDY | {"estimator": [{"name": "james_stein", "c": [2, 4]}]}


def add_estimator(config, estimator):
    return config | {"estimator": [estimator, *config["estimator"]]}


def set_norms(config, *norms):
    return config | {"theta": {"shape": "spike", "norm": list(norms)}}


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"replicates": 4500, "k": 3},
        {"k": 60, "replicates": 1000},  # The oracle's loss is a control variate.
        {"baseline": "soft"},
        {"metric": ["mse", "bias", compute_max_error], "baseline": "soft"},
        {"loss": compute_linex_loss},
        {"model": "poisson", "theta": {"shape": "constant", "value": [0.01, 3]}},
    ],
    ids=["plain", "large_groups", "oracle_control", "baseline", "metrics", "loss", "poisson"],
)
def test_added_estimator_and_replicates_are_the_only_work(rerun, settings):
    config = STUDY | settings
    count = 2 * config["replicates"]
    assert rerun(config) == {"soft": count}
    assert rerun(config) == {}
    config = add_estimator(config, HALVING_RULE)
    assert rerun(config) == {"half": count}
    job_count = 2 if settings == {"baseline": "soft"} else 1  # The SIMD kernel's job has the baseline too.
    assert rerun(config, replicates=count + 7)["soft"] == job_count * (count + 14)


def test_tuned_baseline_does_not_prevent_reuse(rerun):
    config = STUDY | {"estimator": [SOFT, "james_stein"], "baseline": "james_stein", "replicates": 4200}
    rerun(config)
    config = add_estimator(config, "sure_soft")
    assert rerun(config) == {"sure_soft": 8400}
    assert rerun(set_norms(config, 0, 1, 3))["soft"] == 4200


@pytest.mark.parametrize(
    "change",
    [
        {"theta": {"shape": "spike", "norm": [1, 0, 3, 5]}},
        {"k": [4, 6]},
        {"sigma": [1, 2], "estimator": [SOFT | {"c": 1.5, "units": "sigma"}]},
        {"estimator": [SOFT | {"c": [0.5, 1.5], "units": "sigma"}]},
    ],
    ids=["theta", "k", "sigma", "parameter"],
)
def test_added_grid_value_is_the_only_work(rerun, change):
    config = STUDY | {"estimator": [SOFT | {"c": 1.5, "units": "sigma"}]}
    rerun(config)
    assert rerun(config | change) == {"soft": 600}


def test_added_data_function_value_is_the_only_work(rerun):
    config = {"k": 6, "replicates": 300, "estimator": [SOFT | {"units": "data"}]}
    rerun(config | {"data": {"name": draw_linked, "noise": ["uniform"]}})
    config["data"] = {"name": draw_linked, "noise": ["normal", "uniform"]}
    assert rerun(config) == {"soft": 300}
    assert rerun(add_estimator(config, "ordinary")) == {"ordinary": 600}


def test_removed_relabelled_and_reordered_rows_need_no_simulation(rerun):
    rerun(add_estimator(STUDY, "sure_soft"))
    assert rerun(set_norms(STUDY, 3) | {"estimator": [SOFT | {"label": "other"}]}) == {}
    assert rerun(set_norms(add_estimator(STUDY, "sure_soft"), 3, 0) | {"baseline": "soft"}) == {}


def test_compiled_rows_continue_through_several_group_sizes(rerun):
    config = STUDY | {"estimator": ["sure_soft"]}
    previous_count = 0
    for count in 1000, 5001, 5002, 70_003, 2**17:
        assert rerun(config, replicates=count) == {"sure_soft": 2 * (count - previous_count)}
        previous_count = count
    assert rerun(add_estimator(config, SOFT), replicates=5001) == {"soft": 10_002}


@pytest.mark.parametrize(
    ("settings", "theta", "key"),
    [
        ({"k": 6}, {"shape": "spike"}, "norm"),  # The first two θ use importance sampling.
        ({"k": 30, "estimator": ["james_stein", "james_stein_plus"]}, {"shape": "spike"}, "norm"),
        (
            {"model": "poisson", "estimator": "clevenson_zidek", "loss": "normalized"},
            {"shape": "constant"},
            "value",
        ),
    ],
)
def test_sufficient_rows_are_reused_and_continued(rerun, settings, theta, key):
    count = 9_000_001
    config = TUNED_STUDY | settings | {"replicates": count, "theta": theta | {key: [1, 3]}}
    first_count = sum(rerun(config).values())
    config["theta"] = theta | {key: [1, 3, 9]}
    assert sum(rerun(config).values()) < first_count
    assert sum(rerun(config, replicates=2 * count).values()) < 1.8 * first_count


@pytest.mark.slow
def test_coordinatewise_rows_are_continued_but_not_divided(rerun):
    config = STUDY | {"k": 200, "estimator": [HALVING_RULE], "replicates": 2_200_000}
    rerun(config)
    assert rerun(config, replicates=2_300_000)["half"] < 210_000
    assert rerun(set_norms(config, 0, 3, 5)) == {"half": 3 * 2_200_000}


def test_batched_function_is_reused_unless_its_rounding_depends_on_the_batch(rerun):
    config = STUDY | {"estimator": [{"name": shrink_batch, "label": "batch", "batched": True}]}
    rerun(config)
    assert rerun(add_estimator(config, SOFT)) == {"soft": 600}
    assert rerun(config, replicates=500) == {"batch": 400}

    config = STUDY | {"estimator": [{"name": shrink_by_batch_size, "label": "batch", "batched": True}]}
    rerun(config)
    assert rerun(config) == {}
    assert rerun(config, replicates=500) == {"batch": 1000}


def test_coordinate_risks_are_reused_only_for_the_same_rows(rerun):
    config = STUDY | {"coordinates": True}
    rerun(config)
    assert rerun(config | {"k": [4, 6]}) == {"soft": 600}
    assert rerun(add_estimator(config, "sure_soft")) == {"soft": 600, "sure_soft": 600}


def test_kept_replicates_are_those_of_a_fresh_run(tmp_path, output_path, store_all_work, simulated_counts):
    config = STUDY | {"metric": compute_max_error, "keep": tmp_path / "reused.parquet"}
    riskmc.run(config, output_path)
    config = add_estimator(config, HALVING_RULE) | {"replicates": 500}
    simulated_counts.clear()
    riskmc.run(config, output_path)
    assert simulated_counts == {"soft": 400, "half": 1000}
    riskmc.run(config | {"keep": tmp_path / "fresh.parquet"})
    assert pq.read_table(tmp_path / "reused.parquet").equals(pq.read_table(tmp_path / "fresh.parquet"))


def test_precision_reuses_the_pilot_and_continues_the_rows(rerun, simulated_counts):
    config = {key: value for key, value in STUDY.items() if key != "replicates"}
    first_count = rerun(config, precision=0.02)["soft"]
    assert set(rerun(add_estimator(config, "sure_soft"), precision=0.02)) == {"sure_soft"}
    added_count = rerun(config, precision=0.01)["soft"]
    fresh_count = simulated_counts["soft"] - added_count
    assert 0 < added_count == fresh_count - first_count


@pytest.mark.slow
def test_worker_processes_reuse_and_extend_the_work_of_threads(rerun, monkeypatch):
    rerun(STUDY, threads=1)
    monkeypatch.setattr(local_executor, "PROCESS_POOL_THRESHOLD_SECONDS", 0)
    monkeypatch.setattr(local_executor, "MIN_MEASUREMENT_SECONDS", 0)
    config = add_estimator(STUDY, "sure_soft") | {"baseline": "soft"}
    assert rerun(config, threads=2, replicates=500) == {"soft": 400, "sure_soft": 1000}
    assert rerun(config, threads=1, replicates=501) == {"soft": 2, "sure_soft": 2}


@pytest.mark.slow
def test_dask_reuses_and_extends_the_work_of_threads(rerun):
    pytest.importorskip("distributed")
    rerun(STUDY)
    config = add_estimator(STUDY, "sure_soft") | {"baseline": "soft"}
    assert rerun(config, scheduler="local", threads=2, replicates=500) == {"soft": 400, "sure_soft": 1000}
    assert rerun(config, replicates=501) == {"soft": 2, "sure_soft": 2}


@pytest.mark.parametrize("should_compile", [False, True])
def test_reused_rows_repeat_no_validation_audit_or_diagnostic(
    output_path, store_all_work, monkeypatch, should_compile
):
    monkeypatch.setattr(store, "SAVE_INTERVAL_SECONDS", 1e9)  # Each save checks the snapshots.
    config = STUDY | {"estimator": [SOFT | {"compile": should_compile}]}
    riskmc.run(config, output_path)
    calls = []
    original_method = CallSequence._call_once

    def call_once(self, *arguments):
        calls.append(self.bound.function)
        original_method(self, *arguments)

    monkeypatch.setattr(CallSequence, "_call_once", call_once)
    riskmc.run(add_estimator(config, "sure_soft"), output_path)
    # Each of the two rows has four probes. The rest are the dry run and the snapshots.
    assert len(calls) <= 2 * 4 + 11


def test_restart_with_an_interpreted_function_keeps_the_other_rows(rerun, monkeypatch):
    def reject_compiled_rows(rows):
        for row in rows:
            estimator = row.configured_estimator.estimator
            if estimator.compile:
                raise InterpreterRequiredError(estimator.identity, "its results differ")

    monkeypatch.setattr(runner, "audit_rows", reject_compiled_rows)
    config = STUDY | {"estimator": [SOFT | {"compile": True}, "sure_soft"]}
    assert rerun(config) == {"soft": 1200, "sure_soft": 600}
    assert rerun(config) == {}


def fail_or_warn_rarely(x):
    if x[1] > 1.5:
        raise ValueError("too large")
    if x[1] < -1.5:
        warnings.warn("too small", stacklevel=1)
    return x / 2


@pytest.mark.parametrize("on_error", ["skip", "ordinary"])
@pytest.mark.parametrize("baseline", [None, "james_stein", "fragile"])
def test_rows_with_failures_are_reused_and_continued(rerun, on_error, baseline):
    fragile = {"name": fail_or_warn_rarely, "label": "fragile", "on_error": on_error}
    config = STUDY | {"estimator": [fragile, "james_stein"]} | ({"baseline": baseline} if baseline else {})
    first_count = rerun(config)["fragile"]
    assert rerun(config) == {}
    assert rerun(config, replicates=4200)["fragile"] == 13 * first_count
    is_paired = on_error == "skip" and baseline is not None
    assert ("fragile" in rerun(add_estimator(config, "sure_soft"))) == is_paired
    config["estimator"][0] = fragile | {"on_error": "skip" if on_error == "ordinary" else "ordinary"}
    assert rerun(config)["fragile"] == first_count


def test_run_reports_the_reused_rows(output_path, store_all_work, caplog):
    riskmc.run(STUDY, output_path)
    with caplog.at_level("INFO", "riskmc"):
        riskmc.run(add_estimator(STUDY, "sure_soft"), output_path)
        riskmc.run(STUDY, output_path, replicates=400)
    assert f"Reusing 2 of 4 simulated rows from {output_path}.checkpoints." in caplog.text
    assert "Reusing the first replicates of 2 of 2 simulated rows" in caplog.text


def test_run_reports_why_nothing_is_reused(output_path, store_all_work, caplog, monkeypatch):
    with caplog.at_level("INFO", "riskmc"):
        riskmc.run(STUDY, output_path)
        assert "reused" not in caplog.text
        riskmc.run(STUDY, output_path, seed=2)
        assert "a change to the settings, functions or files" in caplog.text
        monkeypatch.setattr(store, "describe_libraries", dict)
        riskmc.run(STUDY, output_path)
        assert "an installed package has changed" in caplog.text


def draw_matrix(rng, k):
    theta = np.ones((k, 2))
    return {"theta": theta, "sample": theta + rng.normal(size=(3, k, 2))}


def average_sample(sample, weight=1.0):
    return weight * sample.mean(axis=0)


def make_matrix_study(design_labels):
    designs = [
        {"name": draw_matrix, "label": "small", "k": 2},
        {"name": draw_matrix, "label": "large", "k": 3},
    ]
    estimators = [
        {"name": average_sample, "label": "mean"},
        {"name": average_sample, "label": "shrunk", "weight": 0.5, "data": design_labels},
    ]
    return {"data": designs, "estimator": estimators, "replicates": 200}


def test_edited_data_key_simulates_only_the_new_design(rerun):
    assert rerun(make_matrix_study("small")) == {"mean": 400, "shrunk": 200}
    assert rerun(make_matrix_study("large")) == {"shrunk": 200}
    assert rerun(make_matrix_study(["small", "large"])) == {}


def test_interrupted_matrix_study_resumes(run_until_interrupted, rerun):
    config = make_matrix_study("large")
    run_until_interrupted(config)
    assert rerun(config).get("mean", 0) < 400


def test_fresh_and_check_reuse_nothing(rerun, output_path, simulated_counts, cli):
    rerun(add_estimator(STUDY, "sure_soft"))
    assert rerun(STUDY, fresh=True) == {"soft": 600}
    simulated_counts.clear()
    riskmc.check(STUDY, output_path)
    assert simulated_counts == {"soft": 600}
    assert rerun(add_estimator(STUDY, "sure_soft")) == {"sure_soft": 600}

    arguments = ["run", "-k", 6, "--norm", 1, "-e", "sure_soft", "-n", 100]
    cli(*arguments)
    assert "Reusing 1 of 1 simulated row" in cli(*arguments).stderr
    assert "Reusing" not in cli(*arguments, "--fresh").stderr


@pytest.mark.parametrize("name", get_builtin_estimators())
def test_fingerprint_of_a_builtin_estimator_is_stable(name):
    estimator = get_builtin_estimators()[name]
    study = load_study(STUDY | {"estimator": "ordinary"})
    assert len({Fingerprints(study)._fingerprint_value(estimator) for _ in range(2)}) == 1


def test_fingerprints_are_stable_and_distinct_for_a_text_parameter_grid():
    def shrink(x, kernel):
        return x * len(kernel) / 10

    config = STUDY | {"estimator": {"name": shrink, "kernel": list("abcdef"), "compile": False}}
    fingerprints = set()
    for study in (load_study(config) for _ in range(3)):
        (job,) = plan_jobs(study)
        fingerprints.update(Fingerprints(study).compute_row_fingerprints(job))
    assert len(fingerprints) == 12
