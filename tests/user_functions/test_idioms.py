"""riskmc gives the same numbers as a reference loop, for functions that are written in common styles."""

import copy
import random
from functools import partial
from pathlib import Path

import idioms_data as designs
import idioms_estimators as estimators
import idioms_modern as modern
import idioms_scores as scores
import numpy as np
import pyarrow.parquet as pq
import pytest
from scipy import stats

import riskmc
from support.helpers import MAX_STANDARD_ERRORS

K = 12
REPLICATE_COUNT = 12
TOLERANCE = {"rtol": 1e-9, "atol": 1e-12}

NORMAL_MODEL = {"model": "normal"}
NORMAL = {"model": "normal", "theta": {"shape": "normal", "mean": 0.5, "sd": 2}}
UNEQUAL_SIGMA = NORMAL | {"sigma": {"shape": "linear", "low": 0.5, "high": 2}}
ESTIMATED_SIGMA = NORMAL | {"sigma": 2, "df": 7}
POISSON = {"model": "poisson", "theta": {"shape": "gamma", "alpha": 3}}
RATES = POISSON | {"exposure": {"shape": "linear", "low": 2, "high": 20}}
BINOMIAL = {
    "model": "binomial",
    "theta": {"shape": "beta", "alpha": 3, "beta": 5},
    "trials": {"shape": "linear", "low": 8, "high": 41},
}
REGRESSION = {"model": "normal", "data": designs.draw_regression}
SMALL_AREAS = {"model": "normal", "data": designs.draw_small_areas}
GROUPS = {"model": "normal", "data": designs.draw_grouped_frame}
PUPILS = {"model": "normal", "data": designs.draw_pupils}


def format_reference(module, name):
    """Return the "file.py:function" form, with which riskmc loads a separate copy of the module."""
    return f"{Path(module.__file__)}:{name}"


def make_config(study, **overrides):
    return {"k": K, "replicates": REPLICATE_COUNT, "loss": "squared"} | study | overrides


def run_and_keep(config, directory):
    """Return the only row of the table, and the kept values in the order of the replicates."""
    path = directory / "kept.parquet"
    (row,) = riskmc.run(config | {"keep": str(path)}, quiet=True).to_pylist()
    kept = pq.read_table(path).sort_by("replicate").to_pydict()
    assert kept["replicate"] == list(range(1, config["replicates"] + 1))
    return row, kept


def draw_replicates(config):
    return [riskmc.draw(config, replicate=replicate) for replicate in range(1, config["replicates"] + 1)]


def compute_squared_error(estimate, theta):
    return np.sum((np.asarray(estimate, float).ravel() - np.asarray(theta, float)) ** 2)


def make_case(module, name, study, call, *, from_file=False, **parameters):
    """Return a case for the function `name`. `call(function, data)` calls it without riskmc."""
    function = getattr(module, name)
    table = {"name": format_reference(module, name) if from_file else function, **parameters}
    return pytest.param(table, study, partial(call, function), id=name)


make_object_case = partial(make_case, estimators)
make_file_case = partial(make_case, estimators, from_file=True)


def make_callable_case(identifier, function, study, call, **parameters):
    """Return a case for any callable. `call(data)` returns the expected estimate."""
    return pytest.param({"name": function, **parameters}, study, call, id=identifier)


def call_with_x(function, data):
    return function(data["x"])


def call_with_x_and_sigma(function, data):
    return function(data["x"], data["sigma"])


def call_with_integer_x(function, data):
    return function(data["x"].astype(int))


def call_with_regression_data(function, data):
    return function(data["X"], data["y"])


def call_with_integer_trials(function, data):
    return function(data["x"].astype(int), data["trials"].astype(int))


ESTIMATOR_CASES = [
    # SciPy
    make_file_case("fit_marginal_likelihood", UNEQUAL_SIGMA, call_with_x_and_sigma),
    make_object_case("fit_paule_mandel", UNEQUAL_SIGMA, call_with_x_and_sigma),
    make_object_case(
        "apply_tweedie_formula",
        NORMAL,
        lambda function, data: function(data["x"], "scott"),
        bw_method="scott",
    ),
    make_object_case(
        "threshold_by_fdr",
        UNEQUAL_SIGMA,
        lambda function, data: data["sigma"] * function(data["x"] / data["sigma"], 0.2),
        q=0.2,
        units="sigma",
    ),
    make_file_case(
        "shrink_spike_and_slab",
        NORMAL,
        lambda function, data: function(data["x"], 0.3, 4),
        weight=0.3,
        slab_sd="2 * sd",
    ),
    make_object_case(
        "smooth_with_spline", NORMAL, lambda function, data: function(data["x"], 0.01), lam=0.01
    ),
    make_object_case(
        "truncate_cosine_series", NORMAL, lambda function, data: function(data["x"], 4), term_count=4
    ),
    make_object_case("compute_trimmed_mean", NORMAL, call_with_x),
    make_object_case(
        "shrink_with_student_interval",
        ESTIMATED_SIGMA,
        lambda function, data: function(data["x"], data["sigma"], 7)["estimate"],
    ),
    make_file_case(
        "integrate_cauchy_posterior", NORMAL, lambda function, data: function(data["x"], 2.0), scale=2.0
    ),
    make_object_case(
        "vectorized_firm_threshold",
        NORMAL,
        lambda function, data: function(data["x"], 1, 3),
        lower=1,
        upper=3,
    ),
    # statsmodels
    make_object_case("smooth_with_lowess", NORMAL, call_with_x),
    make_file_case(
        "fit_fay_herriot",
        SMALL_AREAS,
        lambda function, data: function(data["x"], data["sigma"], data["covariates"]),
    ),
    make_object_case("fit_quadratic_trend", NORMAL, call_with_x),
    make_object_case(
        "fit_poisson_trend", RATES, lambda function, data: function(data["x"], data["exposure"])
    ),
    make_object_case(
        "fit_ols_with_intervals",
        REGRESSION,
        lambda function, data: function(data["X"], data["y"])["estimate"],
    ),
    # scikit-learn
    make_file_case("fit_isotonic", NORMAL, call_with_x),
    make_object_case("fit_lasso_with_fixed_folds", REGRESSION, call_with_regression_data),
    make_object_case(
        "fit_ridge_by_leave_one_out",
        REGRESSION,
        lambda function, data: function(data["X"], data["y"], [0.5, 5, 50]),
        alphas={"fixed": [0.5, 5, 50]},
    ),
    make_file_case("refit_shared_pipeline", REGRESSION, call_with_regression_data),
    make_object_case("shrink_toward_mixture", NORMAL, call_with_x),
    make_object_case(
        "shrink_toward_forest",
        SMALL_AREAS,
        lambda function, data: function(data["x"], data["covariates"]),
        units="data",
    ),
    # pandas and polars
    make_file_case("shrink_within_groups", GROUPS, lambda function, data: function(data["x"], data["group"])),
    make_object_case(
        "pool_school_means", PUPILS, lambda function, data: function(data["observations"])["estimate"]
    ),
    make_object_case("average_neighbours", NORMAL, lambda function, data: function(data["x"], 5), window=5),
    make_object_case("shrink_within_quantiles", UNEQUAL_SIGMA, call_with_x_and_sigma),
    make_object_case(
        "shrink_with_polars_window",
        GROUPS,
        lambda function, data: function(data["x"], data["group"])["estimate"],
    ),
    # Classes
    make_callable_case(
        "callable_instance",
        estimators.SoftThreshold(0.8),
        NORMAL,
        lambda data: estimators.SoftThreshold(0.8)(data["x"]),
    ),
    make_callable_case(
        "bound_method_from_file",
        format_reference(estimators, "PRIOR.compute_posterior_mean"),
        UNEQUAL_SIGMA,
        lambda data: 0.5 + 3 / (3 + data["sigma"] ** 2) * (data["x"] - 0.5),
    ),
    make_callable_case(
        "class_method_from_file",
        format_reference(estimators, "NormalPrior.fit_and_predict"),
        UNEQUAL_SIGMA,
        lambda data: estimators.NormalPrior.fit_and_predict(data["x"], data["sigma"]),
    ),
    make_callable_case(
        "static_method",
        estimators.NormalPrior.compute_pooled_mean,
        UNEQUAL_SIGMA,
        lambda data: np.sum(data["x"] / data["sigma"] ** 2) / np.sum(1 / data["sigma"] ** 2),
    ),
    make_callable_case(
        "method_that_stores_its_fit",
        estimators.MomentShrinker().fit_predict,
        NORMAL,
        lambda data: estimators.MomentShrinker().fit_predict(data["x"]),
    ),
    make_file_case(
        "summarize_posterior",
        UNEQUAL_SIGMA,
        lambda function, data: function(data["x"], data["sigma"], 2, 0.95).estimate,
        tau=2,
    ),
    make_file_case("fit_two_groups", NORMAL, lambda function, data: function(data["x"]).estimate),
    make_object_case(
        "fit_fused_ridge", NORMAL, lambda function, data: function(data["x"], 2)["estimate"], penalty=2
    ),
    # functools, decorators and closures
    make_callable_case(
        "partial_with_positional_and_keyword",
        partial(estimators.shrink_toward, 1.0, weight=0.6),
        NORMAL,
        lambda data: 1 + 0.6 * (data["x"] - 1),
    ),
    make_callable_case(
        "partial_of_library_function",
        partial(stats.trim_mean, proportiontocut=0.25),
        NORMAL,
        lambda data: np.sort(data["x"])[3:-3].mean(),
    ),
    make_callable_case(
        "partial_that_fixes_sigma",
        partial(estimators.shrink_with_default_sigma, sigma=0.5),
        NORMAL,
        lambda data: data["x"] / 1.25,
    ),
    make_callable_case("numpy_function", np.median, NORMAL, lambda data: np.sort(data["x"])[5:7].mean()),
    make_callable_case("numpy_ufunc", np.arcsinh, NORMAL, lambda data: np.arcsinh(data["x"])),
    make_callable_case(
        "lambda_with_captured_default",
        lambda x, k, c=3: (1 - (k - c) / np.sum(x**2)) * x,
        NORMAL,
        lambda data: (1 - 9 / np.sum(data["x"] ** 2)) * data["x"],
    ),
    make_callable_case(
        "closure",
        estimators.make_limited_translation(0.3),
        NORMAL,
        lambda data: estimators.make_limited_translation(0.3)(data["x"]),
    ),
    make_file_case("smooth_with_cached_matrix", NORMAL, call_with_x),
    make_file_case(
        "shrink_james_stein",
        UNEQUAL_SIGMA,
        lambda function, data: function(data["x"], data["sigma"], 10),
        c="k-2",
    ),
    make_object_case("shrink_lindley", NORMAL, lambda function, data: function(data["x"], 9), c="k-3"),
    make_object_case("subtract_offset", NORMAL, call_with_x),
    make_file_case(
        "apply_garrote",
        UNEQUAL_SIGMA,
        lambda function, data: function(data["x"], data["sigma"], threshold=1.5),
        threshold=1.5,
    ),
    make_object_case("threshold_hard", NORMAL, call_with_x),
    make_object_case("shrink_each_count", POISSON, call_with_x),
    make_object_case("winsorize", NORMAL, lambda function, data: function(data["x"], 2), limit=2),
    # Signatures and result types
    make_file_case(
        "shrink_with_markers",
        UNEQUAL_SIGMA,
        lambda function, data: function(data["x"], data["sigma"], strength=60, positive_part=False),
        strength=60,
        positive_part=False,
    ),
    make_object_case(
        "smooth_with_kernel",
        NORMAL,
        lambda function, data: function(data["x"], 2, "gaussian", power=1.5),
        bandwidth=2,
        kernel="gaussian",
        power=1.5,
    ),
    make_object_case("shrink_in_pure_python", NORMAL, call_with_x),
    make_object_case("shrink_column_vector", NORMAL, call_with_x),
    make_object_case(
        "retain_largest_in_place", NORMAL, lambda function, data: function(data["x"], 5), count=5
    ),
    make_callable_case(
        "integer_expression_parameter",
        estimators.retain_largest_in_place,
        NORMAL,
        lambda data: estimators.retain_largest_in_place(data["x"], 6),
        count="k // 2",
    ),
    make_object_case(
        "compute_oracle_linear", NORMAL, lambda function, data: function(data["x"], data["theta"])
    ),
    make_object_case("shrink_with_optional_sigma", UNEQUAL_SIGMA, call_with_x_and_sigma),
    make_object_case("shrink_with_masked_array", NORMAL, call_with_x),
    # Counts
    make_file_case("apply_robbins_formula", POISSON, call_with_integer_x),
    make_object_case("look_up_posterior_mean", POISSON, call_with_integer_x),
    make_object_case(
        "shrink_counts_in_loop", POISSON, lambda function, data: function(data["x"].astype(float))
    ),
    make_object_case(
        "map_cached_posterior", POISSON, lambda function, data: function([int(count) for count in data["x"]])
    ),
    make_object_case("apply_robbins_with_pandas", POISSON, call_with_integer_x),
    make_file_case("fit_marshall_rates", RATES, lambda function, data: function(data["x"], data["exposure"])),
    make_object_case("fit_beta_binomial", BINOMIAL, call_with_integer_trials),
    make_object_case("average_over_grid", BINOMIAL, call_with_integer_trials),
    make_object_case("pool_unless_significant", BINOMIAL, call_with_integer_trials),
    # Batched
    make_file_case("shrink_batch", ESTIMATED_SIGMA, call_with_x_and_sigma, batched=True),
    make_object_case(
        "shrink_batch_toward_median", NORMAL, lambda function, data: function(data["x"][None]), batched=True
    ),
    make_object_case(
        "solve_ridge_batch",
        REGRESSION,
        lambda function, data: function(data["X"][None], data["y"][None], 3),
        batched=True,
        penalty=3,
    ),
    # Python 3.15
    make_case(modern, "filter_with_lazy_import", NORMAL, call_with_x, from_file=True),
    make_case(
        modern,
        "shrink_with_deferred_annotations",
        UNEQUAL_SIGMA,
        lambda function, data: function(data["x"], data["sigma"], 3),
        from_file=True,
        passes="k / 4",
    ),
    make_case(
        modern, "scale_generically", NORMAL, lambda function, data: function(data["x"], 0.6), factor=0.6
    ),
    make_case(
        modern,
        "shrink_toward_center",
        NORMAL,
        lambda function, data: function(data["x"], "mean"),
        center="mean",
    ),
    make_case(modern, "shrink_blocks", NORMAL, call_with_x, from_file=True),
    make_case(
        modern,
        "shrink_with_frozendict",
        NORMAL,
        lambda function, data: function(data["x"], "heavy")["estimate"],
        strength="heavy",
    ),
    make_case(modern, "threshold_with_sentinel", NORMAL, call_with_x, from_file=True),
    make_case(
        modern,
        "return_generic_dataclass",
        NORMAL,
        lambda function, data: function(data["x"]).estimate,
        from_file=True,
    ),
]


@pytest.mark.parametrize(("table", "study", "compute_estimate"), ESTIMATOR_CASES)
def test_estimator_matches_reference_loop(table, study, compute_estimate, tmp_path):
    config = make_config(study, estimator=table)
    _, kept = run_and_keep(config, tmp_path)
    expected = [
        compute_squared_error(compute_estimate(data), data["theta"]) for data in draw_replicates(config)
    ]
    np.testing.assert_allclose(kept["loss_value"], expected, **TOLERANCE)


def draw_normal_means(rng):
    theta = rng.normal(0.5, 2, K)
    return {"theta": theta, "x": rng.normal(theta), "rng": rng}


def draw_poisson_means(rng):
    theta = rng.gamma(3, size=K)
    return {"theta": theta, "x": rng.poisson(theta), "rng": rng}


@pytest.fixture
def seeded_global_generators():
    numpy_state = np.random.get_state()
    python_state = random.getstate()
    np.random.seed(1)
    random.seed(1)
    yield
    np.random.set_state(numpy_state)
    random.setstate(python_state)


def call_with_x_and_rng(function, data):
    return function(data["x"], data["rng"])


@pytest.mark.usefixtures("seeded_global_generators")
@pytest.mark.parametrize(
    ("name", "study", "draw_data", "call"),
    [
        pytest.param(*case, id=case[0])
        for case in [
            (
                "fit_on_random_half",
                REGRESSION,
                partial(designs.draw_regression, k=K),
                call_with_regression_data,
            ),
            (
                "fit_by_stochastic_gradient",
                REGRESSION,
                partial(designs.draw_regression, k=K),
                call_with_regression_data,
            ),
            ("bag_soft_threshold", NORMAL, draw_normal_means, call_with_x_and_rng),
            ("average_chains", NORMAL, draw_normal_means, call_with_x_and_rng),
            ("drop_at_random", NORMAL, draw_normal_means, call_with_x),
            ("thin_counts", POISSON, draw_poisson_means, call_with_x_and_rng),
        ]
    ],
)
def test_randomized_estimator_has_risk_of_independent_loop(name, study, draw_data, call):
    function = getattr(estimators, name)
    replicate_count = 500
    config = make_config(study, estimator=function, replicates=replicate_count)
    (row,) = riskmc.run(config, quiet=True).to_pylist()
    rng = np.random.default_rng(1)
    samples = [draw_data(rng) for _ in range(replicate_count)]
    losses = [compute_squared_error(call(function, data), data["theta"]) for data in samples]
    assert row["risk_se"] < 2 * stats.sem(losses)
    difference_se = np.hypot(row["risk_se"], stats.sem(losses))
    assert abs(row["risk"] - np.mean(losses)) <= MAX_STANDARD_ERRORS * difference_se


# Data functions


@pytest.fixture(scope="module")
def replicate_generators():
    """Return each replicate's `rng` in its initial state, which depends only on the seed and replicate."""
    captured_generators = []

    def capture_generator(rng, k):
        captured_generators.append(copy.deepcopy(rng))
        return {"theta": rng.normal(size=k)}

    config = make_config(NORMAL_MODEL, data=capture_generator, estimator=halve_x)
    generators = []
    for replicate in range(1, REPLICATE_COUNT + 1):
        riskmc.draw(config, replicate=replicate)
        generators.append(captured_generators[-1])
    return generators


def halve_x(x):
    return x / 2


def shrink_by_variance(x, sigma):
    return x / (1 + sigma**2)


def convert_to_dict(result):
    if hasattr(result, "columns"):
        return {column: result[column].to_numpy() for column in result.columns}
    if hasattr(result, "_asdict"):
        return result._asdict()
    return dict(result if hasattr(result, "keys") else vars(result))


def make_data_case(
    identifier, function, call, estimator=shrink_by_variance, input_keys=("x", "sigma"), **table
):
    """Return a case for a data function.

    `call(rng)` calls it without riskmc. `estimator` takes the values of `input_keys`, in that order.
    """
    model = table.pop("model", "normal")
    return pytest.param({"name": function, **table}, model, call, estimator, input_keys, id=identifier)


def make_simple_data_case(module, name, *arguments, from_file=False, **overrides):
    """Return a case for a data function whose only arguments are `rng` and k."""
    function = getattr(module, name)
    reference = format_reference(module, name) if from_file else function
    return make_data_case(name, reference, lambda rng: function(rng, K), *arguments, **overrides)


DATA_FUNCTION_CASES = [
    make_simple_data_case(designs, "draw_heteroscedastic", from_file=True),
    make_data_case(
        "draw_student_noise",
        designs.draw_student_noise,
        lambda rng: designs.draw_student_noise(K, rng, 7),
        nu=7,
    ),
    make_data_case(
        "draw_correlated",
        format_reference(designs, "draw_correlated"),
        lambda rng: designs.draw_correlated(rng, K, 0.7),
        rho=0.7,
    ),
    make_simple_data_case(designs, "draw_autoregressive"),
    make_simple_data_case(designs, "draw_sample_means", from_file=True),
    make_simple_data_case(
        designs, "draw_small_areas", estimators.fit_fay_herriot, ("x", "sigma", "covariates"), from_file=True
    ),
    make_simple_data_case(designs, "draw_grouped_frame", estimators.shrink_within_groups, ("x", "group")),
    make_simple_data_case(designs, "draw_polars_frame", estimators.shrink_with_polars_window, ("x", "group")),
    make_simple_data_case(
        designs,
        "draw_pupils",
        lambda observations: observations.groupby("school")["score"].mean(),
        ("observations",),
    ),
    make_simple_data_case(designs, "draw_polars_records", estimators.average_with_polars, ("records",)),
    make_simple_data_case(designs, "draw_regression", lambda X, y: np.linalg.lstsq(X, y)[0], ("X", "y")),
    make_data_case(
        "integer_expression_parameter",
        designs.draw_regression,
        lambda rng: designs.draw_regression(rng, K, 36),
        lambda X, y: np.linalg.lstsq(X, y)[0],
        ("X", "y"),
        n="3 * k",
    ),
    make_simple_data_case(designs, "draw_sklearn_regression", estimators.refit_shared_pipeline, ("X", "y")),
    make_simple_data_case(
        designs, "draw_named_predictors", estimators.fit_ols_to_frame, ("predictors", "outcome")
    ),
    make_simple_data_case(
        designs, "draw_disease_counts", estimators.fit_marshall_rates, ("x", "exposure"), model="poisson"
    ),
    make_simple_data_case(
        designs, "draw_batting", lambda x, trials: (x + 1) / (trials + 2), ("x", "trials"), model="binomial"
    ),
    make_simple_data_case(designs, "draw_with_fixed_means"),
    make_simple_data_case(designs, "draw_from_spawned_streams"),
    make_data_case(
        "partial_with_frozen_distribution",
        partial(designs.draw_from_prior, stats.skewnorm(4)),
        lambda rng: designs.draw_from_prior(stats.skewnorm(4), rng, K),
    ),
    make_data_case("draw_common_mean", designs.draw_common_mean, designs.draw_common_mean),
    make_data_case("callable_dataclass", designs.DESIGN, lambda rng: designs.DESIGN(rng, K)),
    make_data_case(
        "bound_method_from_file",
        format_reference(designs, "DESIGN.draw_with_signs"),
        lambda rng: designs.DESIGN.draw_with_signs(rng, K),
    ),
    make_data_case(
        "draw_contaminated",
        designs.draw_contaminated,
        lambda rng: designs.draw_contaminated(rng, K, 3),
        spread=3,
    ),
    make_data_case(
        "closure",
        designs.make_step_design([0, 2, 5]),
        lambda rng: designs.make_step_design([0, 2, 5])(rng, K),
    ),
    make_data_case(
        "draw_clusters",
        format_reference(modern, "draw_clusters"),
        lambda rng: modern.draw_clusters(rng, K, 3),
        cluster_count=3,
    ),
    make_data_case(
        "draw_by_family",
        modern.draw_by_family,
        lambda rng: modern.draw_by_family(rng, K, "flat"),
        family="flat",
    ),
]


@pytest.mark.parametrize(("table", "model", "draw_data", "estimator", "input_keys"), DATA_FUNCTION_CASES)
def test_data_function_matches_reference_loop(
    table, model, draw_data, estimator, input_keys, replicate_generators, tmp_path
):
    config = make_config({"model": model}, data=table, estimator=estimator)
    _, kept = run_and_keep(config, tmp_path)
    expected_losses = []
    for rng, drawn in zip(copy.deepcopy(replicate_generators), draw_replicates(config), strict=True):
        expected = convert_to_dict(draw_data(rng))
        for key, value in expected.items():
            np.testing.assert_array_equal(np.asarray(drawn[key]), np.asarray(value), err_msg=key)
        # Only x is taken from riskmc, and only if the data function does not return it.
        data = {"x": drawn.get("x"), "sigma": 1.0} | expected
        estimate = estimator(*(data[key] for key in input_keys))
        expected_losses.append(compute_squared_error(estimate, data["theta"]))
    assert len(set(expected_losses)) == REPLICATE_COUNT
    np.testing.assert_allclose(kept["loss_value"], expected_losses, **TOLERANCE)


def test_estimator_that_mutates_a_data_frame_does_not_affect_the_next():
    functions = [estimators.winsorize_scores_in_place, estimators.pool_school_means]
    config = make_config(PUPILS, estimator=functions, metric=scores.compute_total_error)
    rows = riskmc.run(config, quiet=True).to_pylist()
    for row, function in zip(rows, functions, strict=True):
        errors = [
            np.sum(function(data["observations"])["estimate"] - data["theta"])
            for data in draw_replicates(config)
        ]
        np.testing.assert_allclose(row["compute_total_error"], np.mean(errors), **TOLERANCE)


@pytest.mark.parametrize(
    "table",
    [
        pytest.param({"name": designs.draw_with_numpy_global}, id="numpy_global"),
        pytest.param({"name": format_reference(designs, "draw_with_python_global")}, id="python_global"),
        pytest.param({"name": designs.draw_batch, "batched": True}, id="batch"),
        pytest.param(
            {"name": designs.draw_batch_with_scalar_sigma, "batched": True}, id="batch_scalar_sigma"
        ),
    ],
)
def test_data_function_has_bayes_risk(table, tmp_path):
    """The loss of the Bayes rule x/5 is 0.8 chi-square(k), for theta ~ N(0, 1) and sigma = 2."""
    replicate_count = 600
    config = make_config(NORMAL_MODEL, data=table, estimator=shrink_by_variance, replicates=replicate_count)
    row, kept = run_and_keep(config, tmp_path)
    assert abs(row["risk"] - 0.8 * K) <= MAX_STANDARD_ERRORS * 0.8 * np.sqrt(2 * K / replicate_count)
    assert len(set(kept["loss_value"])) == replicate_count
    for replicate in (1, 2, 256, 257, replicate_count):
        data = riskmc.draw(config, replicate=replicate)
        expected = compute_squared_error(data["x"] / 5, data["theta"])
        np.testing.assert_allclose(kept["loss_value"][replicate - 1], expected, **TOLERANCE)


# Losses and metrics


def make_posterior_config(**overrides):
    return make_config(
        UNEQUAL_SIGMA, estimator={"name": estimators.summarize_posterior, "tau": 1.5}, level=0.8, **overrides
    )


def compute_reference_scores(score, config):
    return [
        score(estimators.summarize_posterior(data["x"], data["sigma"], 1.5, 0.8), data)
        for data in draw_replicates(config)
    ]


LOSS_CASES = {
    "huber": (
        format_reference(scores, "compute_huber_loss"),
        lambda fit, data: scores.compute_huber_loss(fit.estimate, data["theta"]),
    ),
    "pinball": (
        scores.compute_pinball_loss,
        lambda fit, data: scores.compute_pinball_loss(data["theta"], fit.estimate),
    ),
    "weighted": (
        scores.compute_weighted_loss,
        lambda fit, data: np.sum(((fit.estimate - data["theta"]) / data["sigma"]) ** 2),
    ),
    "callable_dataclass": (
        scores.Linex(0.5),
        lambda fit, data: scores.Linex(0.5)(fit.estimate, data["theta"]),
    ),
    "interval_score": (
        scores.compute_interval_score,
        lambda fit, data: scores.compute_interval_score(fit.low, fit.high, data["theta"], level=0.8),
    ),
    "lambda": (
        lambda estimate, theta: np.linalg.norm(estimate - theta, np.inf),
        lambda fit, data: np.abs(fit.estimate - data["theta"]).max(),
    ),
}


@pytest.mark.parametrize(("loss", "score"), LOSS_CASES.values(), ids=LOSS_CASES)
def test_loss_matches_reference_loop(loss, score, tmp_path):
    config = make_posterior_config(loss=loss)
    _, kept = run_and_keep(config, tmp_path)
    np.testing.assert_allclose(kept["loss_value"], compute_reference_scores(score, config), **TOLERANCE)


SCALAR_METRIC_CASES = {
    "compute_rank_correlation": lambda function, fit, data: function(fit.estimate, data["theta"]),
    "detect_best_unit": lambda function, fit, data: float(function(fit.estimate, data["theta"])),
    "compute_selection_bias": lambda function, fit, data: function(data["x"], fit.estimate, data["theta"]),
    "compute_scaled_width": lambda function, fit, data: function(fit.low, fit.high, 1.5),
}


@pytest.mark.parametrize(("name", "call"), SCALAR_METRIC_CASES.items(), ids=SCALAR_METRIC_CASES)
def test_scalar_metric_matches_reference_loop(name, call, tmp_path):
    config = make_posterior_config(metric=getattr(scores, name))
    row, kept = run_and_keep(config, tmp_path)
    expected = compute_reference_scores(partial(call, getattr(scores, name)), config)
    np.testing.assert_allclose(kept[name], expected, **TOLERANCE)
    np.testing.assert_allclose(row[name], np.mean(expected), **TOLERANCE)


def test_vector_metric_matches_reference_loop():
    config = make_posterior_config(metric=format_reference(scores, "compute_bias_by_rank"))
    (row,) = riskmc.run(config, quiet=True).to_pylist()
    expected = compute_reference_scores(
        lambda fit, data: scores.compute_bias_by_rank(data["x"], fit.estimate, data["theta"]), config
    )
    np.testing.assert_allclose(row["compute_bias_by_rank"], np.mean(expected, axis=0), **TOLERANCE)


REJECTED_CASES = {
    # sigma could be the default or the value in the data.
    "default_for_sigma": (UNEQUAL_SIGMA, estimators.shrink_with_default_sigma, 'has a default for "sigma"'),
    # The threshold could be in the units of the data or of sigma.
    "unstated_units": (UNEQUAL_SIGMA, estimators.SoftThreshold(1.0), "depend on the units of x"),
    # Without an annotation, "sd" could be the name of a method or the sd of the prior.
    "text_or_value": (
        UNEQUAL_SIGMA,
        {"name": estimators.summarize_posterior, "tau": "sd"},
        '"sd" is ambiguous',
    ),
    # A wrapper(*args, **kwargs) without functools.wraps names no parameter to which sigma could be bound.
    "hidden_signature": (UNEQUAL_SIGMA, estimators.subtract_standard_error, "missing 1 required .* 'sigma'"),
    # An integer array from integer counts could also hold truncated estimates, as np.empty_like(x) would.
    "integer_estimates": (POISSON, estimators.thin_to_integers, "may hold truncated estimates"),
    # A tuple does not identify which element is the estimate.
    "unnamed_results": (NORMAL, estimators.return_unnamed_tuple, "returned a tuple of length 3"),
    # Reading by position and reading by index give different estimates.
    "permuted_index": (NORMAL, estimators.return_sorted_series, "may be in another order"),
    # Labels such as "C(school)[10]" do not show that the order is that of theta.
    "formula_term_index": (PUPILS, estimators.fit_cell_means, "may be in another order"),
    # The result is not a function of the seed and the replicate.
    "unseeded_generator": (
        NORMAL,
        estimators.jitter_without_seed,
        "different results for the same replicate",
    ),
    # A tuple does not identify which element is theta.
    "unnamed_data": (
        NORMAL_MODEL | {"data": designs.draw_unnamed_tuple},
        halve_x,
        'not a dict with the key "theta"',
    ),
    # The fixed seed could be intended, but then the mean loss is conditional on one draw of the noise.
    "fixed_noise": (NORMAL_MODEL | {"data": designs.draw_with_fixed_noise}, halve_x, "adds the same noise"),
}


@pytest.mark.parametrize(("study", "estimator", "message"), REJECTED_CASES.values(), ids=REJECTED_CASES)
def test_ambiguous_idiom_is_rejected(study, estimator, message):
    with pytest.raises(riskmc.RiskmcError, match=message):
        riskmc.run(make_config(study, estimator=estimator), quiet=True)
