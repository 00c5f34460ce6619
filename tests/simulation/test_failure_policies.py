"""The key `on_error`, against a NumPy loop on the same draws; warnings; and `riskmc.replay`."""

import json
import traceback
import warnings

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import riskmc
from riskmc.api.execution import DEFAULT_EXECUTION
from riskmc.api.loading import load_study
from riskmc.api.run import run_study
from riskmc.estimators.forms import user
from riskmc.kernels.sampling import draw_batch
from riskmc.reporting.summary import print_summary
from riskmc.simulation.checkpoint import store
from riskmc.simulation.execution import local_executor
from support import failing_estimators as functions
from support.failing_estimators import LOWER_LIMIT, UPPER_LIMIT
from support.helpers import make_fixed_theta

THETA = np.array([1.0, 0.0, 0.5, -1.0, 2.0])
REPLICATE_COUNT = 600
HALVE = {"name": functions.halve_unless_large, "label": "halve"}
SHRINK = {"name": functions.shrink_unless_small, "label": "shrink"}


def make_config(*estimators, **keys):
    defaults = {"theta": make_fixed_theta(THETA), "replicates": REPLICATE_COUNT, "on_error": "skip"}
    return {**defaults, "estimator": list(estimators), **keys}


def run_config(config, **options):
    return riskmc.run(config, **options).to_pylist()


def draw_observations(config):
    study = load_study(config)
    return draw_batch(study.problems[0], 0, study.seed, study.replicate_count).x


def compute_losses(estimates):
    return ((estimates - THETA) ** 2).sum(axis=1)


def compute_standard_error(values):
    return values.std(ddof=1) / np.sqrt(values.size)


def squared_loss(estimate, theta):
    return float(((estimate - theta) ** 2).sum())


@pytest.mark.parametrize("replicate_count", [REPLICATE_COUNT, 9001])
@pytest.mark.parametrize("loss", ["squared", squared_loss])
@pytest.mark.parametrize(
    "estimator",
    [
        HALVE,
        {**HALVE, "compile": True},
        {"name": functions.halve_batch_unless_large, "batched": True},
        {"rule": "x / 2 + 0 * sqrt(3.5 - x)"},
    ],
    ids=["python", "compiled", "batched", "rule"],
)
def test_skip_matches_numpy_loop(estimator, loss, replicate_count):
    config = make_config(estimator, loss=loss, replicates=replicate_count)
    (row,) = run_config(config)
    x = draw_observations(config)
    x = x[(x <= 3.5).all(axis=1) if "rule" in estimator else x[:, 0] <= UPPER_LIMIT]
    losses = compute_losses(x / 2)
    ordinary_losses = compute_losses(x)
    assert row["failures"] == replicate_count - len(x) > 0
    assert row["risk"] == pytest.approx(losses.mean(), rel=1e-12)
    assert row["ordinary_risk"] == pytest.approx(ordinary_losses.mean(), rel=1e-12)
    assert row["excess"] == pytest.approx((losses - ordinary_losses).mean(), rel=1e-12)
    assert row["risk_ratio"] == pytest.approx(losses.mean() / ordinary_losses.mean(), rel=1e-12)
    assert row["risk_se"] == pytest.approx(compute_standard_error(losses), rel=0.05)
    assert row["excess_se"] == pytest.approx(compute_standard_error(losses - ordinary_losses), rel=0.05)
    assert (row["flags"], row["verdict"], row["controls"]) == ("failed_replicates", "unresolved", "none")
    assert row["exact_risk"] is None


@pytest.mark.parametrize("baseline", ["halve", "shrink", "james_stein"])
def test_baseline_excess_uses_replicates_that_both_rows_have(baseline):
    # At this k and θ, james_stein has importance sampling, and σ = 2 tests the units of the sums.
    estimators = [{**HALVE, "units": "data"}, {**SHRINK, "units": "data"}, "james_stein"]
    config = make_config(*estimators, baseline=baseline, sigma=2)
    x = draw_observations(config)
    losses = {
        "halve": np.where(x[:, 0] > UPPER_LIMIT, np.nan, compute_losses(x / 2)),
        "shrink": np.where(x[:, 1] < LOWER_LIMIT, np.nan, compute_losses(0.8 * x)),
        "james_stein": compute_losses(x * (1 - 3 * 4 / (x**2).sum(axis=1, keepdims=True))),
    }
    for row in run_config(config):
        differences = losses[row["estimator"]] - losses[baseline]
        assert row["baseline_replicates"] == np.isfinite(differences).sum()
        assert row["baseline_excess"] == pytest.approx(np.nanmean(differences), rel=1e-9)
        if row["estimator"] == "james_stein":
            assert row["exact_risk"] and row["controls"] != "none"
        else:
            assert row["risk"] == pytest.approx(np.nanmean(losses[row["estimator"]]), rel=1e-12)


@pytest.mark.parametrize("on_error", ["skip", "ordinary"])
def test_metrics_and_kept_values_match_numpy_loop(on_error, tmp_path):
    keep_path = tmp_path / "keep.parquet"
    metrics = ["coverage", "bias", "first"]
    config = make_config(functions.halve_with_intervals, on_error=on_error, metric=metrics, coordinates=True)
    (row,) = run_config(config, keep=str(keep_path))
    x = draw_observations(config)
    has_failed = x[:, 0] > UPPER_LIMIT
    is_scored = ~has_failed | (on_error == "ordinary")
    estimates = np.where(has_failed[:, None], x, x / 2)
    is_covered = abs(estimates - THETA) <= np.where(has_failed[:, None], 1.959963984540054, 1)
    assert row["coverage"] == pytest.approx(is_covered[is_scored].mean())
    assert row["bias"] == pytest.approx((estimates - THETA)[is_scored].mean(axis=0))
    assert row["first"] == pytest.approx(x[~has_failed, 0].mean())
    coordinate_losses = ((estimates - THETA)[is_scored] ** 2).mean(axis=0)
    assert row["coordinate_risks"] == pytest.approx(coordinate_losses * row["risk"] / coordinate_losses.sum())
    kept_losses = pq.read_table(keep_path)["loss_value"].to_numpy()
    np.testing.assert_allclose(kept_losses, np.where(is_scored, compute_losses(estimates), np.nan))


def test_ordinary_policy_equals_function_that_returns_x():
    def halve_or_return_x(x):
        return x if x[0] > UPPER_LIMIT else x / 2

    (actual,) = run_config(make_config(HALVE, on_error="ordinary"))
    (expected,) = run_config(make_config(halve_or_return_x, on_error="stop"))
    assert actual["failures"] > 0
    for column in ("risk", "risk_se", "controls", "verdict", "flags"):
        assert actual[column] == expected[column]


@pytest.mark.parametrize("on_error", ["skip", "ordinary"])
def test_policy_does_not_change_row_without_failures(on_error):
    config = make_config(lambda x: x - np.tanh(x), "james_stein", baseline="james_stein")
    expected_rows = run_config(config, on_error="stop")
    for actual, expected in zip(run_config(config, on_error=on_error), expected_rows, strict=True):
        for column in ("risk", "risk_se", "baseline_excess", "exact_risk", "controls", "verdict", "flags"):
            assert actual[column] == expected[column]


def test_outputs_are_inferred_if_first_replicates_fail():
    x = draw_observations(make_config(HALVE))

    def fail_at_first(x, rejected=tuple(x[:20, 0])):
        if x[0] in rejected:
            raise ValueError("rejected")
        return {"estimate": x, "low": x - 1, "high": x + 1}

    (row,) = run_config(make_config(fail_at_first, metric="width"))
    assert (row["failures"], row["width"]) == (20, pytest.approx(2))


@pytest.mark.parametrize(
    "keys", [{}, {"metric": "rmse"}, {"theta": {"shape": "spike", "norm": [0, 1]}, "k": 5}]
)
def test_row_in_which_every_replicate_fails_has_no_risk(keys, capsys, caplog):
    config = make_config(functions.fail_always, HALVE, "ordinary", baseline="halve", **keys)
    table = riskmc.run(config)
    row = table.to_pylist()[0]
    assert (row["failures"], row["flags"]) == (REPLICATE_COUNT, "failed_replicates")
    assert all(row[name] is None for name in ("risk", "risk_se", "risk_low", "excess", "baseline_excess"))
    assert "Too few remain for a risk" in caplog.text
    print_summary(table)
    summary = capsys.readouterr().out
    assert "ValueError: no fit" in summary and "nan" not in summary
    assert "fail_always, up to 100% dropped" in str(riskmc.show(table))
    riskmc.plot(table)
    riskmc.check(config, table)
    riskmc.check(config, table, seed=2)


def test_row_with_too_few_successes_has_no_risk():
    x = draw_observations(make_config(HALVE))
    limit = np.sort(x[:, 0])[3]
    (row,) = run_config(make_config(lambda x: x if x[0] < limit else x * np.nan))
    assert (row["failures"], row["risk"]) == (REPLICATE_COUNT - 3, None)


def test_precision_is_reached_despite_failures():
    config = make_config(HALVE, functions.fail_always)
    row, failed_row = run_config(config, precision=0.02)
    assert row["risk_se"] <= 0.02 and row["replicates"] > failed_row["replicates"]


def test_compiled_function_that_leaks_memory_runs_as_python(monkeypatch, caplog):
    (expected,) = run_config(make_config(HALVE))
    monkeypatch.setattr(user, "MAX_LEAKED_BYTES", 1000)
    assert run_config(make_config({**HALVE, "compile": True})) == [expected]
    assert "leaks memory" in caplog.text


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize("on_error", ["stop", "skip", "ordinary"])
def test_warnings_are_counted_and_not_displayed(on_error, batched, caplog):
    estimator = {"name": functions.halve_with_warning, "batched": batched}
    config = make_config(estimator, on_error=on_error, k=50, theta={"shape": "constant", "value": 1})
    with warnings.catch_warnings(action="error"):
        filters = list(warnings.filters)
        (row,) = run_config(config)
        assert warnings.filters == filters
    has_warning = draw_observations(config)[:, 2] > UPPER_LIMIT
    assert (row["warnings"], row["failures"]) == (has_warning.sum(), 0)
    (message,) = json.loads(row["warning_messages"])
    assert (message["replicate_count"], message["replicate"]) == (has_warning.sum(), has_warning.argmax() + 1)
    assert "raised a warning" in caplog.text


@pytest.mark.parametrize("replicate_count", [REPLICATE_COUNT, 9001])
def test_messages_have_counts_and_replicates_that_replay(replicate_count):
    config = make_config(functions.fail_in_two_ways, replicates=replicate_count)
    (row,) = run_config(config)
    x = draw_observations(config)
    is_small = x[:, 1] < LOWER_LIMIT
    expected_counts = {
        ZeroDivisionError: is_small.sum(),
        ValueError: (~is_small & (x[:, 0] > UPPER_LIMIT)).sum(),
    }
    messages = json.loads(row["failure_messages"])
    for message, (exception_type, count) in zip(messages, expected_counts.items(), strict=True):
        assert message["message"].startswith(exception_type.__name__)
        # Beyond 4,096 replicates the counts may be estimates, from groups that hold over 90% of the failures.
        assert message["replicate_count"] == pytest.approx(count, rel=0 if message["is_exact"] else 0.1)
        assert message["is_exact"] or replicate_count > 4096
        with pytest.raises(exception_type):
            riskmc.replay(config, replicate=message["replicate"])


@pytest.mark.parametrize("k", [3, 5])
def test_stop_names_key_and_replay_and_carries_cause(k):
    def fail_near_pole(x, rng):  # At k = 3, the pole gives this row importance sampling.
        if 0.01 < x @ x < 0.05 * k and rng.random() < 0.2:
            raise ArithmeticError(f"{x} {rng.random()}")
        return x * (1 - 1 / (x @ x))

    config = {"k": k, "theta": {"shape": "spike", "norm": 0}, "estimator": fail_near_pole, "replicates": 2e4}
    with pytest.raises(riskmc.RiskmcError, match=r'on_error = "skip".*riskmc\.replay\(') as run_error:
        riskmc.run(config)
    replicate = int(str(run_error.value).split("replicate=")[1].split(",")[0])
    with pytest.raises(ArithmeticError) as replay_error:
        riskmc.replay(config, replicate=replicate)
    assert repr(replay_error.value) == repr(run_error.value.__cause__)
    assert traceback.extract_tb(replay_error.tb)[-1].name == "fail_near_pole"


def test_replay_selects_grid_point_and_estimator():
    config = make_config(HALVE, "ordinary", k=5, theta={"shape": "spike", "norm": [0, 1]})
    x = riskmc.draw(config, 3, norm=0, seed=7)["x"]
    np.testing.assert_array_equal(riskmc.replay(config, 3, "halve", norm=0, seed=7), x / 2)
    with pytest.raises(riskmc.RiskmcError, match="replay requires exactly one grid point"):
        riskmc.replay(config, 3, "halve")
    with pytest.raises(riskmc.RiskmcError, match="replay requires estimator"):
        riskmc.replay(config, 3, norm=0)
    with pytest.raises(riskmc.RiskmcError, match="sufficient statistics"):
        riskmc.replay(config, 3, "ordinary", norm=0)


def test_on_error_is_validated_and_overridden_by_estimator():
    with pytest.raises(riskmc.RiskmcError, match='Did you mean "skip"'):
        riskmc.run(make_config(HALVE, on_error="skipp"))
    with pytest.raises(riskmc.RiskmcError, match='estimator "halve" failed'):
        riskmc.run(make_config({**HALVE, "on_error": "stop"}))
    with pytest.raises(riskmc.RiskmcError, match="worst does not support"):
        riskmc.worst(make_config(HALVE))
    rows = run_config(make_config(HALVE, {**SHRINK, "on_error": "ordinary"}, "james_stein"))
    assert [row["on_error"] for row in rows] == ["skip", "ordinary", "stop"]


def test_quiet_run_show_and_plot_report_failures(cli, tmp_path):
    reference = f"{functions.__file__}:halve_unless_large"
    (tmp_path / "study.toml").write_text(
        f"""model = "normal"
        k = 5
        replicates = 600
        on_error = "skip"
        baseline = "halve"
        theta = {{ shape = "spike", norm = [0, 1] }}
        estimator = [{{ name = "{reference}", label = "halve" }}, "james_stein"]"""
    )
    assert "conditional on success" in cli("run", "study.toml", "-o", "out.parquet", "--quiet").stderr
    assert "!" in cli("show", "out.parquet").stdout
    assert (
        cli("show", "out.parquet", "-w", "norm=1").stdout
        == cli("show", "out.parquet", "-w", "theta_norm=1").stdout
    )
    assert "dropped" in cli("show", "out.parquet", "--format", "csv").stderr
    report = riskmc.show("out.parquet", "baseline_excess", where="estimator=james_stein")
    assert "james_stein, up to" not in str(report)
    assert "the baseline, up to" in str(report) and r"\% dropped" in report.to_latex()
    legend = riskmc.plot("out.parquet", title="").legends[0]
    assert any("Failed replicates" in text.get_text() for text in legend.get_texts())


def test_check_detects_changed_failure_rate():
    table = riskmc.run(make_config({"name": lambda x: x, "label": "f"}))
    failing = {"name": lambda x, rng: x if rng.random() < 0.9 else x * np.nan, "label": "f"}
    with pytest.raises(AssertionError, match="failures"):
        riskmc.check(make_config(failing), table, seed=2)


def test_old_table_with_metric_named_failures_opens():
    table = riskmc.run(make_config("james_stein", on_error="stop"))
    for name in ("failures", "failures_se"):
        table = table.append_column(name, pa.array([0.25]))
    assert "0.2" in str(riskmc.show(table, "metric_failures"))


def make_mixed_config():
    estimators = (functions.fail_in_two_ways, functions.fail_at_random, {**SHRINK, "on_error": "ordinary"})
    return make_config(*estimators, "james_stein", baseline="fail_at_random", replicates=20_001)


@pytest.mark.slow
def test_resumed_run_has_same_bits(tmp_path, monkeypatch):
    def interrupt_halfway(fraction):
        if fraction > 0.3:
            raise KeyboardInterrupt

    config = make_mixed_config()
    expected = riskmc.run(config, threads=1)
    monkeypatch.setattr(store, "SAVE_INTERVAL_SECONDS", 0)
    output_path = tmp_path / "out.parquet"
    with pytest.raises(KeyboardInterrupt):
        run_study(load_study(config), output_path, interrupt_halfway, execution=DEFAULT_EXECUTION)
    assert list(tmp_path.glob("*.checkpoints/*.riskmc"))
    assert riskmc.run(config, output_path, threads=3).equals(expected)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"scheduler": "local"}], ids=["processes", "dask"])
def test_workers_give_same_bits_and_cause(options, monkeypatch):
    def fail_rarely(x):
        if x[0] > 5.2:
            raise FloatingPointError("rare")
        return x / 2

    config = make_mixed_config()
    expected = riskmc.run(config, threads=1)
    monkeypatch.setattr(local_executor, "PROCESS_POOL_THRESHOLD_SECONDS", 0)
    monkeypatch.setattr(local_executor, "MIN_MEASUREMENT_SECONDS", 0)
    assert riskmc.run(config, threads=2, **options).equals(expected)
    with pytest.raises(riskmc.RiskmcError) as error:
        riskmc.run(
            make_config({"name": fail_rarely, "compile": False}),
            threads=2,
            on_error="stop",
            replicates=1e6,
            **options,
        )
    assert isinstance(error.value.__cause__, FloatingPointError)
    assert "fail_rarely" in error.value.__cause__.__notes__[0]


def test_on_error_flag_sets_the_policy(cli, tmp_path):
    (tmp_path / "fragile.py").write_text("def fit(x):\n    assert x[0] < 1\n    return x / 2\n")
    arguments = ["run", "-k", 3, "--norm", 0, "-e", "fragile.py:fit", "-n", 100]
    assert cli(*arguments).exit_code == 2
    assert cli(*arguments, "--on-error", "skip").exit_code == 0
    (row,) = pq.read_table("results/run.parquet").to_pylist()
    assert row["on_error"] == "skip"
    assert row["failures"] > 0


def test_rare_counts_from_a_data_function_with_mixed_policies():
    def draw_rates(rng, k):
        return {"theta": rng.gamma(8, 1 / 8, k), "exposure": 0.2}

    def shrink_rates(x, exposure):
        return (x + 8) / (exposure + 8)

    estimators = [{"name": shrink_rates, "on_error": "ordinary"}, {"name": shrink_rates, "label": "strict"}]
    config = {"model": "poisson", "k": 40, "loss": "squared", "data": draw_rates, "estimator": estimators}
    for row in riskmc.run(config, replicates=200).to_pylist():
        # The Bayes risk is the mean posterior variance: k times the prior mean over (8 + exposure).
        assert row["risk"] == pytest.approx(40 / 8.2, abs=4 * row["risk_se"])


def test_failure_on_the_draws_without_importance_sampling_reports_its_exception(tmp_path):
    def require_an_event(x):
        if not x.any():
            raise ValueError("no events")
        return x

    config = {"model": "poisson", "k": 3, "theta": {"shape": "constant", "value": 0.7}, "replicates": 300}
    for seed in range(8):
        with pytest.raises(riskmc.RiskmcError, match="ValueError: no events"):
            riskmc.run(config, estimator=require_an_event, keep=tmp_path / "draws.parquet", seed=seed)
