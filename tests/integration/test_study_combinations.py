"""Seeded combinations of failures, reuse, R, Dask, matrices and metrics, against a plain NumPy loop.

The data function returns x, so that no control variate applies, and every result is a plain mean.
"""

import distributed
import numpy as np
import pytest
from scipy import stats

import riskmc
from riskmc.api.loading import load_study
from riskmc.api.run import run_study
from riskmc.kernels.sampling import draw_batch
from riskmc.simulation.checkpoint import store
from riskmc.simulation.execution import job_parts, local_executor
from support.long_runs import LOOPBACK_CLUSTER_OPTIONS
from support.r_functions import HAS_R

QUICK_SEED_COUNT = 6
SLOW_SEED_COUNT = 120
CRITICAL_VALUE = stats.norm.ppf(0.975)
FAILURE_LIMIT = 0.6
PROBABILITIES = [0.25, 0.5]
DESIGN_SIZES = {"small": 3, "large": 5}
R_SOURCE = """\
shrink <- function(x, weight, limit) {
  if (x[1] > limit) stop("no convergence")
  list(estimate = weight * x, low = weight * x - 1, high = weight * x + 2)
}
"""


def draw_data(rng, k, columns: int):
    shape = (k, columns) if columns else (k,)
    theta = rng.normal(size=shape) * np.arange(np.prod(shape)).reshape(shape) / k
    return {"theta": theta, "x": theta + rng.normal(size=shape), "sigma": 1}


def shrink_or_raise(x, weight: float, limit: float):
    if x.flat[0] > limit:
        raise RuntimeError("no convergence")
    return {"estimate": weight * x, "low": weight * x - 1, "high": weight * x + 2}


def shrink_or_return_nan(x, weight: float, limit: float):
    estimate = weight * x if x.flat[0] <= limit else np.full_like(x, np.nan)
    return {"estimate": estimate, "low": weight * x - 1, "high": weight * x + 2}


def shrink_batch_or_raise(x, weight: float, limit: float):
    if x.reshape(len(x), -1)[:, 0].max() > limit:
        raise RuntimeError("no convergence")
    return {"estimate": weight * x, "low": weight * x - 1, "high": weight * x + 2}


def max_error(estimate, theta):
    return abs(estimate - theta).max()


def second_error(estimate, theta):
    return (estimate - theta).flat[1]


LOSSES = {
    "squared": lambda estimate, theta: np.square(estimate - theta).sum(),
    "absolute": lambda estimate, theta: abs(estimate - theta).sum(),
    max_error: max_error,
}


def choose_item(rng, items):
    return items[rng.integers(len(items))]


def generate_estimator(rng, index, r_path):
    forms = [
        {"name": shrink_or_raise},
        {"name": shrink_or_return_nan},
        {"name": shrink_batch_or_raise, "batched": True},
    ]
    form = choose_item(rng, [*forms, {"name": f"{r_path}:shrink"}])
    if isinstance(form["name"], str) and not HAS_R:
        form = forms[0]
    on_error = choose_item(rng, ["stop", "skip", "ordinary"])
    limit = 100.0 if on_error == "stop" else FAILURE_LIMIT
    designs = {"data": "large"} if index and rng.random() < 0.3 else {}
    return (
        form
        | designs
        | {"label": f"e{index}", "weight": 0.9 - 0.2 * index, "limit": limit, "on_error": on_error}
    )


def generate_config(rng, r_path):
    columns = choose_item(rng, [0, 2])
    metrics = ["mse", "bias", "empirical_se", "coverage", "width", "seconds", second_error]
    config = {
        "seed": int(rng.integers(1000)),
        "replicates": int(rng.integers(40, 90)),
        "data": [
            {"name": draw_data, "label": label, "k": k, "columns": columns}
            for label, k in DESIGN_SIZES.items()
        ],
        "estimator": [generate_estimator(rng, index, r_path) for index in range(rng.integers(2, 4))],
        "loss": choose_item(rng, list(LOSSES)),
        "metric": [metric for metric in metrics if rng.random() < 0.5] or ["bias"],
    }
    if rng.random() < 0.5:
        config["baseline"] = "e0"
        config["metric"] += ["baseline_ratio"] * (rng.random() < 0.5)
    if rng.random() < 0.5:
        config["quantiles"] = PROBABILITIES
    return config


def interrupt_run(completed_fraction):
    if completed_fraction > 0.6:
        raise KeyboardInterrupt


def run_earlier_study(rng, config, output_path):
    """Leave the checkpoints of a related study, some of which must be reused and some not."""
    first, *others = config["estimator"]
    change = choose_item(
        rng,
        [
            {"estimator": [first]},
            {"replicates": 25},
            {"estimator": [first | {"weight": 0.1}, *others]},
            {"estimator": [first | {"on_error": "skip"}, *others]},
            {"data": config["data"][1:]},
            None,
        ],
    )
    if change:
        riskmc.run(config | change, output_path)
    else:
        with pytest.raises(KeyboardInterrupt):
            run_study(load_study(config), output_path, interrupt_run)


def simulate_replicates(estimator, config, x, theta):
    """Return each scored replicate's values by its index, and the number of failures."""
    values = {}
    failure_count = 0
    for index, (data, means) in enumerate(zip(x, theta, strict=True)):
        estimate = estimator["weight"] * data
        low = estimate - 1
        high = estimate + 2
        if data[0] > estimator["limit"]:
            failure_count += 1
            if estimator["on_error"] == "skip":
                continue
            estimate = data
            low = data - CRITICAL_VALUE
            high = data + CRITICAL_VALUE
        values[index] = {
            "risk": LOSSES[config["loss"]](estimate, means),
            "ordinary_risk": LOSSES[config["loss"]](data, means),
            "mse": np.mean(np.square(estimate - means)),
            "bias": estimate - means,
            "coverage": np.mean((low <= means) & (means <= high)),
            "width": np.mean(high - low),
            "second_error": second_error(estimate, means),
        }
    return values, failure_count


def compute_expected_row(estimator, config, x, theta):
    values, failure_count = simulate_replicates(estimator, config, x, theta)
    columns = {
        name: np.array([each[name] for each in values.values()]) for name in next(iter(values.values()))
    }
    baseline_values, _ = simulate_replicates(config["estimator"][0], config, x, theta)
    pairs = np.array(
        [(values[i]["risk"], baseline_values[i]["risk"]) for i in values.keys() & baseline_values.keys()]
    )
    return {name: column.mean(axis=0) for name, column in columns.items()} | {
        "failures": failure_count,
        "empirical_se": columns["bias"].std(axis=0, ddof=1),
        "loss_quantiles": np.quantile(columns["risk"], PROBABILITIES),
        "baseline_excess": pairs[:, 0].mean() - pairs[:, 1].mean(),
        "baseline_ratio": pairs[:, 0].mean() / pairs[:, 1].mean(),
    }


def compute_expected_rows(config):
    """Return the expected columns by (k, estimator)."""
    study = load_study({key: config[key] for key in ("seed", "data")} | {"estimator": "ordinary"})
    rows = {}
    for problem, (label, k) in zip(study.problems, DESIGN_SIZES.items(), strict=True):
        batch = draw_batch(problem, 0, study.seed, config["replicates"])
        for estimator in config["estimator"]:
            if estimator.get("data", label) == label:
                rows[k, estimator["label"]] = compute_expected_row(estimator, config, batch.x, batch.theta)
    return rows


def list_requested_columns(config):
    metrics = [getattr(metric, "__name__", metric) for metric in config["metric"] if metric != "seconds"]
    optional = [("baseline", "baseline_excess"), ("quantiles", "loss_quantiles")]
    return [
        "risk",
        "ordinary_risk",
        "failures",
        *metrics,
        *(column for key, column in optional if key in config),
    ]


@pytest.fixture(scope="module")
def cluster():
    options = {"n_workers": 1, "threads_per_worker": 2, "processes": False} | LOOPBACK_CLUSTER_OPTIONS
    with distributed.LocalCluster(**options) as local_cluster:
        yield local_cluster


@pytest.mark.parametrize(
    "seed",
    [
        *range(QUICK_SEED_COUNT),
        *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(QUICK_SEED_COUNT, SLOW_SEED_COUNT)),
    ],
)
def test_study_matches_numpy_loop(seed, cluster, tmp_path, monkeypatch):
    for name in ("MIN_RETAINED_SECONDS", "MIN_STORED_CALL_SECONDS", "SAVE_INTERVAL_SECONDS"):
        monkeypatch.setattr(store, name, 0)
    monkeypatch.setattr(job_parts, "MIN_SECONDS_PER_STORED_BYTE", 0)
    rng = np.random.default_rng(seed)
    r_path = tmp_path / "rival.R"
    r_path.write_text(R_SOURCE)
    output_path = tmp_path / "out.parquet"
    config = generate_config(rng, r_path)
    run_earlier_study(rng, config, output_path)

    execution = choose_item(rng, [{"threads": 1}, {"threads": 2}, {"scheduler": cluster}])
    if seed >= QUICK_SEED_COUNT and seed % 3 == 0:  # Starting the worker processes takes seconds.
        monkeypatch.setattr(local_executor, "PROCESS_POOL_THRESHOLD_SECONDS", -1)
    table = riskmc.run(config, output_path, **execution)

    expected_rows = compute_expected_rows(config)
    assert table.num_rows == len(expected_rows)
    for row in table.to_pylist():
        expected = expected_rows[row["k"], row["estimator"]]
        for column in list_requested_columns(config):
            assert row[column] == pytest.approx(expected[column], rel=1e-9, abs=1e-12), (
                row["estimator"],
                column,
            )
    assert "e1" in str(riskmc.show(table, value=list_requested_columns(config)[0], se=True))
