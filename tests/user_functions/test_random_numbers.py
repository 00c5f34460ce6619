"""Global generators are seeded per replicate. Irreproducible results and repeated noise are rejected."""

import functools
import random
import threading

import numpy as np
import pytest
from scipy import stats

import riskmc
from riskmc.simulation.execution import local_executor
from riskmc.user_functions import calling
from support.helpers import assert_risk_close, make_spike_theta, run_one_row, run_rows
from support.study_functions import BASE_CONFIG, add_normal_noise, draw_standard_normal

SMALL_STUDY = {"k": 6, "replicates": 2000}
SHARED_GENERATOR = np.random.default_rng(0)


def add_numpy_noise(x):
    return x + np.random.normal(size=x.size)


def add_python_noise(x):
    return x + [random.gauss(0, 1) for _ in x]


def add_noise_rarely(x):
    return add_numpy_noise(x) if x[0] > 2.5 else x


def draw_from_global_generator(k):
    theta = np.random.normal(size=k)
    return {"theta": theta, "x": stats.norm.rvs(theta)}


def add_noise_after_seeding(x, rng):
    np.random.seed(rng.integers(2**32))
    return x + np.random.normal(size=x.size)


@pytest.mark.parametrize("estimator", [add_normal_noise, add_noise_after_seeding])
@pytest.mark.parametrize("design", [{"theta": make_spike_theta(1)}, {"data": draw_standard_normal}])
def test_estimator_rng_is_independent_of_the_data(estimator, design):
    row = run_one_row(**BASE_CONFIG, **design, estimator=estimator)
    assert_risk_close(row, 12)
    assert row["flags"] == ""


@pytest.mark.parametrize("estimator", [add_numpy_noise, add_python_noise])
def test_global_draws_are_independent_of_the_data_and_between_replicates(estimator):
    assert_risk_close(run_one_row(**SMALL_STUDY, data=draw_from_global_generator, estimator=estimator), 12)


@pytest.mark.parametrize(
    ("estimator", "is_compiled"),
    [
        (add_python_noise, False),
        (add_noise_rarely, True),
        pytest.param(add_numpy_noise, False, marks=pytest.mark.slow),
        pytest.param(add_numpy_noise, True, marks=pytest.mark.slow),
        pytest.param(add_python_noise, True, marks=pytest.mark.slow),
        pytest.param(add_noise_rarely, False, marks=pytest.mark.slow),
    ],
)
@pytest.mark.slow
def test_global_state_does_not_affect_results_and_is_restored(estimator, is_compiled, monkeypatch):
    monkeypatch.setattr(local_executor, "PROCESS_POOL_THRESHOLD_SECONDS", 0)
    monkeypatch.setattr(local_executor, "MIN_MEASUREMENT_SECONDS", 0)
    config = SMALL_STUDY | {
        "theta": make_spike_theta(0),
        "estimator": {"name": estimator, "compile": is_compiled},
    }
    tables = []
    for thread_count in (1, 2):
        np.random.seed(thread_count)
        random.seed(thread_count)
        tables.append(riskmc.run(config, threads=thread_count))
        assert np.random.random() == np.random.RandomState(thread_count).random()
        assert random.random() == random.Random(thread_count).random()
    assert tables[0].equals(tables[1])


def test_function_that_ignores_the_global_generators_is_called_without_seeding_them(monkeypatch):
    seeded_replicates = []
    monkeypatch.setattr(calling, "seed_global_generators", lambda *key: seeded_replicates.append(key))
    run_rows(
        **SMALL_STUDY,
        theta=make_spike_theta(0),
        estimator=lambda x, rng: x + rng.normal(),
        metric=lambda x: x[0],
    )
    assert seeded_replicates == []


def test_fixed_seed_inside_an_estimator_is_part_of_the_estimator():
    def add_fixed_noise(x, rng=None):
        generator = np.random.default_rng() if rng is None else np.random.default_rng(0)
        return x + generator.normal(size=x.size)

    offsets = np.random.default_rng(0).normal(size=6)
    row = run_one_row(**SMALL_STUDY, theta=make_spike_theta(0), estimator=add_fixed_noise)
    assert_risk_close(row, 6 + offsets @ offsets)


@pytest.mark.parametrize(
    "overrides",
    [
        {"estimator": lambda x: x + SHARED_GENERATOR.normal()},
        {"estimator": lambda x: x + np.random.default_rng().normal()},
        {"data": lambda k: {"theta": SHARED_GENERATOR.normal(size=k)}},
        {"metric": lambda x: SHARED_GENERATOR.normal()},
        {"loss": lambda x: SHARED_GENERATOR.random()},
    ],
)
def test_irreproducible_results_are_rejected(overrides):
    with pytest.raises(riskmc.RiskmcError, match=r"different results for the same replicate.*`rng`"):
        riskmc.run(SMALL_STUDY | {"theta": make_spike_theta(0), "estimator": "ordinary"} | overrides)


def draw_normal(rng, k, noise_rng):
    theta = rng.normal(size=k)
    return {"theta": theta, "x": noise_rng.normal(theta)}


def draw_heteroscedastic(rng, k, noise_rng):
    theta = rng.normal(size=k)
    return {"theta": theta, "x": theta + rng.uniform(0.5, 2, k) * noise_rng.standard_t(5, k)}


def draw_one_sided(rng, k, noise_rng):
    theta = rng.normal(size=k)
    return {"theta": theta, "x": theta + noise_rng.exponential(size=k)}


def draw_small_counts(rng, k, noise_rng):
    theta = rng.uniform(4, 6, k)
    return {"theta": theta, "x": noise_rng.poisson(theta)}


def draw_large_counts(rng, k, noise_rng):
    theta = rng.uniform(50, 200, k)
    return {"theta": theta, "x": noise_rng.poisson(theta)}


def draw_rates(rng, k, noise_rng):
    theta = rng.gamma(5, 0.002, k)
    exposure = rng.integers(200, 900, k)
    return {"theta": theta, "exposure": exposure, "x": noise_rng.poisson(theta * exposure)}


def draw_successes(rng, k, noise_rng):
    theta = rng.beta(3, 7, k)
    return {"theta": theta, "trials": 30, "x": noise_rng.binomial(30, theta)}


def draw_gamma_counts(rng, k, noise_rng):
    theta = rng.gamma(30, size=k)
    return {"theta": theta, "x": noise_rng.poisson(theta)}


def draw_unequal_trials(rng, k, noise_rng):
    theta = rng.beta(3, 7, k)
    trials = rng.integers(10, 60, k)
    return {"theta": theta, "trials": trials, "x": noise_rng.binomial(trials, theta)}


DESIGNS = [
    ("poisson", draw_gamma_counts),
    ("binomial", draw_unequal_trials),
    ("normal", draw_normal),
    ("normal", draw_heteroscedastic),
    ("normal", draw_one_sided),
    ("poisson", draw_small_counts),
    ("poisson", draw_large_counts),
    ("poisson", draw_rates),
    ("binomial", draw_successes),
]


@pytest.mark.parametrize(("model", "draw_data"), DESIGNS)
@pytest.mark.parametrize("make_generator", [np.random.default_rng, np.random.RandomState])
def test_noise_from_a_fixed_seed_is_rejected(model, draw_data, make_generator):
    def draw_with_fixed_seed(rng, k):
        return draw_data(rng, k, make_generator(42))

    with pytest.raises(riskmc.RiskmcError, match="same noise"):
        run_rows(model=model, k=12, replicates=5, data=draw_with_fixed_seed, estimator="ordinary")


def test_fixed_seed_in_a_batched_data_function_is_rejected():
    def draw_batch(rng, n, k):
        return draw_normal(rng, (n, k), np.random.default_rng(42))

    with pytest.raises(riskmc.RiskmcError, match="same noise"):
        run_rows(**SMALL_STUDY, data={"name": draw_batch, "batched": True}, estimator="ordinary")


def draw_rare_counts(rng, k, noise_rng):
    theta = rng.uniform(0, 0.002, k)
    return {"theta": theta, "x": noise_rng.poisson(theta)}


def draw_precise_counts(rng, k, noise_rng):
    theta = 10 ** rng.uniform(2, 9, k)
    return {"theta": theta, "x": noise_rng.poisson(theta)}


def draw_near_certain_successes(rng, k, noise_rng):
    theta = np.resize([1e-4, 1 - 1e-4], k)
    return {"theta": theta, "trials": 5, "x": noise_rng.binomial(5, theta)}


@pytest.mark.parametrize(
    ("model", "draw_data"),
    [
        *DESIGNS,
        ("poisson", draw_rare_counts),
        ("poisson", draw_precise_counts),
        ("binomial", draw_near_certain_successes),
    ],
)
def test_independent_noise_is_accepted(model, draw_data):
    config = {"model": model, "data": lambda rng, k: draw_data(rng, k, rng), "estimator": "ordinary"}
    for seed in range(20):
        k = 1 + seed % 4
        assert riskmc.draw(config, k=k, seed=seed)["x"].size == k


def test_censored_data_are_accepted():
    theta = np.linspace(-5, 5, 100)

    def draw_censored(rng):
        return {"theta": theta, "x": np.maximum(rng.normal(theta), 0)}

    assert riskmc.draw({"k": 100, "data": draw_censored, "estimator": "ordinary"})["x"].min() == 0


def test_global_draws_that_are_cached_or_made_on_import_are_reproducible(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import numpy as np\nSHIFT = np.random.normal()\nshift = lambda x: x + SHIFT\n"
    )

    def run_study(global_seed):
        np.random.seed(global_seed)
        get_theta = functools.cache(lambda k: np.random.normal(size=k))
        config = {
            "data": lambda k: {"theta": get_theta(k)},
            "estimator": [f"{tmp_path}/mine.py:shift", {"rule": "0"}],
        }
        return riskmc.run(config, k=3, replicates=10)

    assert run_study(1).equals(run_study(2))


def test_other_threads_do_not_affect_the_global_python_generator():
    def make_estimator(thread_draw_count):
        def add_noise(x):
            thread = threading.Thread(target=lambda: [random.random() for _ in range(thread_draw_count)])
            thread.start()
            thread.join()
            return add_python_noise(x)

        return add_noise

    expected = riskmc.shrink([0.0, 1], 1, make_estimator(thread_draw_count=0), units="data")
    actual = riskmc.shrink([0.0, 1], 1, make_estimator(thread_draw_count=3), units="data")
    assert actual.tolist() == expected.tolist()
