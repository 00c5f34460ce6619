"""`riskmc shrink --save-study` and `Fit.save_study`."""

import json
import runpy
import shutil
import tomllib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from real_data_samples import AREAS, NORMAL_FLAGS, SCHOOL_EFFECTS, SCHOOL_STANDARD_ERRORS, SIGMA, SPARSE_X
from scipy import stats

import riskmc
from riskmc.priors.posterior import compute_mixtures
from riskmc.priors.prior import Units
from riskmc.real_data.fit_result import get_fitted_model
from riskmc.real_data.study_design import FIT_COSTS
from riskmc.user_functions.loader import load_function, user_module_scope

STUDY_FILE_NAMES = ("study.toml", "study_data.py", "study_data.json")
DRAW_COUNT = 4000
MAX_STANDARD_ERRORS = 5
MIN_P_VALUE = 1e-4


def read_config(path="study.toml"):
    """Return the parsed config."""
    return tomllib.loads(Path(path).read_text())


def draw_study(k=None):
    """Return DRAW_COUNT draws of θ from the saved data function, and the other arrays that it returns."""
    draw_replicate = runpy.run_path("study_data.py")["fitted_prior"]
    rng = np.random.default_rng(1)
    k = k or read_config()["k"]
    replicates = [draw_replicate(rng, k) for _ in range(DRAW_COUNT)]
    return np.array([replicate.pop("theta") for replicate in replicates]), replicates[0]


def assert_mean_close(draws, expected):
    """Assert that the mean of each column is within MAX_STANDARD_ERRORS of its expected value."""
    assert (abs(draws.mean(axis=0) - expected) <= MAX_STANDARD_ERRORS * stats.sem(draws)).all()


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("estimator", "scale_key", "build_distribution"),
    [
        ("eb_reml", "sigma", lambda fitted: stats.norm(fitted["mean"], np.sqrt(fitted["A"]))),
        (
            "gamma_eb",
            "exposure",
            lambda fitted: stats.gamma(fitted["shape"], 0, fitted["mean"] / fitted["shape"]),
        ),
        ("beta_eb", "trials", lambda fitted: stats.beta(fitted["alpha"], fitted["beta"])),
    ],
)
def test_theta_has_the_reported_conjugate_prior(estimator, scale_key, build_distribution):
    x, scale = (AREAS.y, AREAS.se) if scale_key == "sigma" else (AREAS.hits, AREAS.n)
    fit = riskmc.fit(x, estimator=estimator, level=None, **{scale_key: scale})
    fit.save_study("study.toml")
    theta, arrays = draw_study()
    assert stats.kstest(theta.ravel(), build_distribution(fit.fitted).cdf).pvalue > MIN_P_VALUE
    assert_allclose(arrays[scale_key], np.sort(scale))


def test_theta_follows_the_trend_at_the_observed_size_if_sigma_depends_on_x():
    rng = np.random.default_rng(2)
    exposure = np.exp(rng.uniform(4, 8, 200))
    x = rng.poisson(exposure * rng.uniform(0.5, 2, 200)) / exposure
    sigma = np.sqrt(x / exposure)
    riskmc.fit(x, sigma, "eb_ml", level=None).save("prior.json")
    document = json.loads(Path("prior.json").read_text())
    prior = document["fits"][0]["priors"]["estimation"]
    prior |= {
        "weights": [0.7, 0.3],
        "locations": [-0.1, 0.4],
        "spreads": [0.1, 0.2],
        "coefficients": [1, 0.6, -0.2],
        "covariance": np.eye(3).tolist(),  # This and variance_factor must not affect θ.
        "variance_factor": 2,
        "variance_function": "rate",
        "size_limits": [-3.8, -2.2],
        "knots": [-3.8, -3, -2.2],
        "scale_exponent": 1,
    }
    Path("prior.json").write_text(json.dumps(document))
    riskmc.load_fit("prior.json").predict(x, sigma, level=None).save_study("study.toml")

    sizes = np.clip(-np.log(exposure) / 2, *prior["size_limits"])[np.argsort(sigma)]
    intercept, *rises = prior["coefficients"]
    centres = intercept - sum(rises) / 2 + np.interp(sizes, prior["knots"], np.cumsum([0, *rises]))
    multipliers = np.exp(prior["scale_exponent"] * (sizes - np.mean(prior["size_limits"])))
    theta, arrays = draw_study()
    residuals = (theta - centres) / multipliers
    weights = np.array(prior["weights"])
    second_moment = weights @ (np.square(prior["locations"]) + np.square(prior["spreads"]))
    assert_mean_close(residuals, weights @ prior["locations"])
    for columns in np.array_split(residuals, 4, axis=1):
        assert_mean_close(columns.ravel() ** 2, second_moment)
    assert_allclose(arrays["sigma"], np.sort(sigma))  # They are not smoothed.
    assert "may be computed from the values" in Path("study.toml").read_text()


@pytest.mark.parametrize("scale_key", ["exposure", "trials"])
def test_count_theta_has_the_moments_of_a_unit_without_data(scale_key):
    rng = np.random.default_rng(3)
    sizes = np.arange(20.0, 220)
    covariate = rng.normal(size=200)
    counts = rng.binomial(sizes.astype(int), rng.beta(4 * np.exp(covariate / 2), 20))
    fit = riskmc.fit(counts, covariates=covariate, level=None, **{scale_key: sizes})
    fit.save_study("study.toml")
    priors = get_fitted_model(fit).priors
    prior = priors.estimation
    prior = replace(prior, covariance=0 * prior.covariance, variance_factor=1)
    expected = compute_mixtures(prior, Units(np.full(200, np.nan), sizes, priors.units.covariates))
    theta, arrays = draw_study()
    assert_mean_close(theta, expected.compute_mean())
    assert_mean_close((((theta - expected.compute_mean()) / expected.compute_sd()) ** 2).ravel(), 1)
    assert_allclose(abs(np.corrcoef(arrays["covariates"][:, 0], covariate)[0, 1]), 1)


def test_ash_theta_is_zero_with_probability_pi0():
    fit = riskmc.fit(SPARSE_X, SIGMA, "ash", level=None)
    fit.save_study("study.toml")
    assert_mean_close(draw_study()[0].ravel() == 0, fit.fitted["pi0"])


@pytest.mark.parametrize("estimator", ["eb_ml", "efron_morris_plus", "ash", "npmle"])
def test_point_mass_is_replaced_by_a_prior_with_variance(estimator):
    x = np.divide(SCHOOL_EFFECTS, 10)
    riskmc.fit(x, SCHOOL_STANDARD_ERRORS, estimator, level=None).save_study("study.toml")
    assert stats.iqr(draw_study()[0]) > 1
    assert "no prior with a positive variance" in Path("study.toml").read_text()


@pytest.mark.parametrize(
    ("flags", "estimator_names"),
    [
        (NORMAL_FLAGS, "location_scale eb_adm npmle ordinary"),
        (f"{NORMAL_FLAGS} -e location_scale --independent-se", "location_scale eb_adm npmle ordinary"),
        (f"{NORMAL_FLAGS} --category code --covariate income", "location_scale eb_adm npmle ordinary"),
        (f"{NORMAL_FLAGS} -e eb_trend --df 20", "eb_trend location_scale eb_adm npmle ordinary"),
        (f"{NORMAL_FLAGS} -e horseshoe", "horseshoe location_scale eb_adm npmle ordinary"),
        (f"{NORMAL_FLAGS} -p mean=0", "eb_adm location_scale npmle ordinary"),
        ("--value y --sigma 0.5 --where region=west", "efron_morris_plus location_scale npmle ordinary"),
        ("--value n --se se --log", "location_scale eb_adm npmle ordinary"),
        ("--value hits --model poisson --weight code", "location_scale gamma_eb npmle ordinary"),
        ("--value hits --exposure n -e npmle", "npmle location_scale gamma_eb ordinary"),
        ("--value hits --trials n --covariate income", "location_scale beta_eb npmle ordinary"),
    ],
)
def test_saved_study_runs(run_shrink, flags, estimator_names):
    result = run_shrink(f"{flags} --save-study study.toml")
    assert "Next: riskmc run study.toml" in result.stderr
    assert result.stdout == run_shrink(flags).stdout
    table = riskmc.run("study.toml", replicates=20).to_pandas()
    assert table.estimator.tolist() == estimator_names.split()
    assert (table.loss == "squared").all()
    assert np.isfinite(table[["risk", "coverage", "width"]]).all(axis=None)


def test_config_states_the_settings_of_the_fit(run_shrink):
    run_shrink(
        "--value n --se se --log --df 9 --weight code --interval 0.8 -e efron_morris_plus -c k-4 "
        "--save-study study.toml"
    )
    config = read_config()
    assert (config["k"], config["df"], config["level"]) == (AREAS.code.sum(), 9, 0.8)
    assert config["estimator"][0] == {"name": "efron_morris_plus", "c": "k-4"}
    assert "on the log scale" in Path("study.toml").read_text()


def test_saved_prior_gives_theta_for_rows_of_one_category(run_shrink):
    flags = f"{NORMAL_FLAGS} --category region"
    run_shrink(f"{flags} -e eb_reml --save-prior prior.json")
    run_shrink(f"{flags} --where region=west --prior prior.json --save-study study.toml")
    centre = riskmc.load_fit("prior.json").predict([np.nan], 1, covariates={"region": ["west"]}).estimate
    theta, arrays = draw_study()
    assert_mean_close(theta, centre)
    assert "covariates" not in arrays
    assert riskmc.run("study.toml", replicates=20)["estimator"][0].as_py() == "eb_reml"


def test_large_input_is_thinned_evenly_and_a_larger_k_repeats_units(monkeypatch):
    monkeypatch.setitem(FIT_COSTS, "normal", FIT_COSTS["normal"]._replace(max_unit_count=40))
    riskmc.fit(SPARSE_X, SIGMA, level=None).save_study("study.toml")
    assert "40 of your 200 units" in Path("study.toml").read_text()
    assert_allclose(draw_study()[1]["sigma"], np.sort(SIGMA)[2::5])
    assert_allclose(draw_study(k=80)[1]["sigma"], np.sort(SIGMA)[2::5].repeat(2))


def test_files_are_deterministic_and_omit_values_and_labels(run_shrink):
    contents = []
    for _ in range(2):
        run_shrink(f"{NORMAL_FLAGS} --category region --covariate income --save-study study.toml")
        contents.append("".join(Path(name).read_text() for name in STUDY_FILE_NAMES))
    assert contents[0] == contents[1]
    for text in ("data.csv", "region", "north", "income", str(AREAS.y[0])[:8], str(AREAS.income[0])[:8]):
        assert text not in contents[0]


def test_study_with_special_characters_in_its_name_runs_after_a_move():
    name = 'a "b": \\ é\x7f\n[x].1.toml'
    Path("first").mkdir()
    riskmc.fit(AREAS.y, AREAS.se).save_study(Path("first", name))
    expected = riskmc.run(Path("first", name), replicates=10)["risk"]
    shutil.move("first", "second")
    assert riskmc.run(Path("second", name), replicates=10)["risk"] == expected


@user_module_scope
def test_edit_to_the_design_changes_the_digest_of_the_data_function():
    riskmc.fit(AREAS.y, AREAS.se).save_study("study.toml")
    reference = read_config()["data"][0]["name"]
    digest = load_function(reference, Path()).digest
    path = Path("study_data.json")
    path.write_text(json.dumps({**json.loads(path.read_text()), "null_weight": 0.5}))
    assert load_function(reference, Path()).digest != digest


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--save-study study.toml -e james_stein --save-prior prior.json", "james_stein has no prior"),
        ("--save-study study.toml --by region", "--where"),
        ("--save-study study.txt", "must end in one of .toml"),
        ("--save-study study.toml --save-prior study_data.json", "refer to the same file"),
        ("--save-study \udcff.toml", "must be valid UTF-8"),
    ],
)
def test_invalid_request_writes_no_file(run_shrink, flags, message):
    result = run_shrink(f"{NORMAL_FLAGS} {flags}")
    assert result.exit_code == 2
    assert message in result.stderr
    assert [path.name for path in Path().iterdir()] == ["data.csv"]


def test_study_does_not_overwrite_an_input(run_shrink):
    run_shrink(f"{NORMAL_FLAGS} --save-prior study_data.json")
    result = run_shrink(f"{NORMAL_FLAGS} --prior study_data.json --save-study study.toml")
    assert "it is an input" in result.stderr
    assert not Path("study.toml").exists()


def test_too_few_rows_are_an_error(run_shrink):
    result = run_shrink(f"{NORMAL_FLAGS} --save-study study.toml", pd.DataFrame({"y": [1, 2], "se": [1, 2]}))
    assert "--save-study: a posterior requires at least 4 rows" in result.stderr
