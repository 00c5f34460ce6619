"""--save-prior, --prior, `Fit.save`, `Fit.predict` and `riskmc.load_fit`."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from real_data_samples import AREAS, NORMAL_FLAGS, SCHOOL_EFFECTS, SCHOOL_STANDARD_ERRORS

import riskmc
from support.data_files import parse_csv_output
from support.prior_samples import draw_computed_sigma_sample, draw_named_sample

SAVE = "--save-prior prior.json"
APPLY = "--prior prior.json"
COVARIATE_FLAGS = f"{NORMAL_FLAGS} --category region --covariate income"
RATIOS = pd.DataFrame(
    {"ratio": np.exp(AREAS.y), "lower": np.exp(AREAS.y - AREAS.se), "upper": np.exp(AREAS.y + AREAS.se)}
)
RATIO_FLAGS = "--value ratio --low lower --high upper --log"
PRIOR_KEYS = ("fits", 0, "priors", "estimation")


@cache
def fit_areas():
    return riskmc.fit(AREAS.y, AREAS.se, covariates=AREAS[["region", "income"]], level=None)


def assert_rejected(result, message):
    assert result.exit_code == 2
    assert message in result.stderr


@pytest.mark.parametrize(
    ("data_flags", "fit_flags", "output_flags"),
    [
        (NORMAL_FLAGS, "", "--summary sd,lfsr"),
        (NORMAL_FLAGS, "-e ash", "--summary sd,lfsr,lfdr"),
        (NORMAL_FLAGS, "-e horseshoe", "--summary sd,lfsr"),
        (NORMAL_FLAGS, "--weight code", "--above 1"),
        (COVARIATE_FLAGS, "", "--summary sd,lfsr"),
        ("--value y --sigma 0.5", "--df 8 -e npmle", "--summary sd"),
        ("--value hits --trials n --category region", "", "--summary sd --above 0.2"),
        ("--value hits --exposure n", "", "--summary sd --above 0.2"),
    ],
)
def test_saved_prior_reproduces_the_columns_of_a_subset_of_rows(
    run_shrink, data_flags, fit_flags, output_flags
):
    flags = f"{data_flags} {output_flags} --interval 0.9"
    expected = parse_csv_output(run_shrink(f"{flags} {fit_flags} {SAVE}"))
    rows = [17, 2, 4]  # They omit the first category, and have the others in reverse order.
    table = parse_csv_output(run_shrink(f"{flags} {APPLY}", AREAS.loc[rows]))
    assert_allclose(table.loc[:, "estimate":], expected.loc[rows, "estimate":], atol=1e-7)


@pytest.mark.parametrize("kind", ["variance", "rate", "percentage", "log_ratio"])
def test_saved_prior_keeps_its_trend_and_variance_function(tmp_path, kind):
    draw_sample = draw_named_sample if kind == "variance" else draw_computed_sigma_sample
    x, sigma = draw_sample(np.random.default_rng(1), kind, 300).data.values()
    fit = riskmc.fit(x, sigma)
    fit.save(tmp_path / "prior.json")
    prediction = riskmc.load_fit(tmp_path / "prior.json").predict(x[:1], sigma[:1])
    for name in ("estimate", "low", "high", "sd", "lfsr"):
        assert_allclose(getattr(prediction, name), getattr(fit, name)[:1], atol=1e-8)


def test_prediction_for_new_schools_applies_the_fitted_normal_prior(tmp_path):
    fit = riskmc.fit(SCHOOL_EFFECTS, SCHOOL_STANDARD_ERRORS)
    fit.save(str(tmp_path / "prior.json"))
    saved = riskmc.load_fit(str(tmp_path / "prior.json"))
    assert saved.estimator == "eb_adm"
    x = np.array([40, -10, np.nan])
    sigma = np.array([5, 30, 1])
    expected = fit.fitted["mean"] + fit.fitted["A"] / (fit.fitted["A"] + sigma**2) * (x - fit.fitted["mean"])
    assert_allclose(saved.predict(x, sigma).estimate, expected)
    assert_allclose(fit.predict(x, sigma).estimate, expected)


def test_new_value_that_contradicts_the_prior_is_rejected():
    fit = riskmc.fit(SCHOOL_EFFECTS, SCHOOL_STANDARD_ERRORS)
    with pytest.raises(riskmc.RiskmcError, match="the prior contradicts this value"):
        fit.predict([8, 2800], 15)


def test_python_and_the_command_read_each_others_priors(run_shrink):
    expected = parse_csv_output(run_shrink(f"{COVARIATE_FLAGS} {SAVE}")).estimate
    covariates = {"INCOME": AREAS.income, "region": AREAS.region}
    assert_allclose(
        riskmc.load_fit("prior.json").predict(AREAS.y, AREAS.se, covariates=covariates).estimate, expected
    )
    fit_areas().save("python.json")
    assert_allclose(parse_csv_output(run_shrink(f"{COVARIATE_FLAGS} --prior python.json")).estimate, expected)


def test_saving_a_loaded_prior_writes_the_same_document(tmp_path):
    fit_areas().save(tmp_path / "first.json")
    riskmc.load_fit(tmp_path / "first.json").save(tmp_path / "second.json")
    assert json.loads((tmp_path / "second.json").read_text()) == json.loads(
        (tmp_path / "first.json").read_text()
    )


def test_saved_prior_predicts_a_file_without_any_value(run_shrink):
    run_shrink(f"{COVARIATE_FLAGS} {SAVE}")
    table = parse_csv_output(run_shrink(f"{COVARIATE_FLAGS} {APPLY}", AREAS.assign(y=np.nan, se=np.nan)))
    # An observation with an enormous standard error contains no information.
    limit = fit_areas().predict(np.zeros(24), 1e9, covariates=AREAS[["region", "income"]], level=None)
    assert_allclose(table.estimate, limit.estimate)


def test_each_group_gets_its_own_saved_prior(run_shrink):
    expected = parse_csv_output(run_shrink(f"{NORMAL_FLAGS} --by region {SAVE}"))
    frame = AREAS[::-1].replace({"region": {"south": "east"}})
    result = run_shrink(f"{NORMAL_FLAGS} --by region {APPLY}", frame)
    assert "region=east: the file of --prior has no prior for this group" in result.stderr
    assert_allclose(parse_csv_output(result).estimate[::-1], expected.estimate.where(AREAS.region != "south"))
    west = expected[expected.region == "west"]
    saved = riskmc.load_fit("prior.json", {"region": "west"})
    assert_allclose(saved.predict(west.y, west.se).estimate, west.estimate)


def test_grouped_prior_requires_its_group_columns(run_shrink):
    run_shrink(f"{NORMAL_FLAGS} --by code {SAVE}")
    for flags in ("", "--by region", "--by code --by region"):
        assert_rejected(run_shrink(f"{NORMAL_FLAGS} {flags} {APPLY}"), 'requires exactly --by "code"')
    assert riskmc.load_fit("prior.json", {"code": 2}).estimator == "eb_adm"
    assert (
        riskmc.load_fit("prior.json", {"CODE": 1}).fitted == riskmc.load_fit("prior.json", {"code": 1}).fitted
    )
    for group in (None, {"code": 4}):
        with pytest.raises(riskmc.RiskmcError, match="has no prior for group"):
            riskmc.load_fit("prior.json", group)


def test_ungrouped_prior_applies_to_every_group(run_shrink):
    expected = parse_csv_output(run_shrink(f"{NORMAL_FLAGS} {SAVE}")).estimate
    assert_allclose(parse_csv_output(run_shrink(f"{NORMAL_FLAGS} --by region {APPLY}")).estimate, expected)


def test_group_without_a_prior_is_omitted_from_the_file(run_shrink):
    result = run_shrink(f"{NORMAL_FLAGS} --by region {SAVE}", AREAS.assign(region=["big"] * 22 + ["two"] * 2))
    assert "The group has no prior." in result.stderr
    assert [fit["group"] for fit in json.loads(Path("prior.json").read_text())["fits"]] == [{"region": "big"}]


def test_prior_on_the_log_scale_requires_that_scale(run_shrink):
    expected = parse_csv_output(run_shrink(f"{RATIO_FLAGS} {SAVE}", RATIOS)).estimate
    assert_allclose(parse_csv_output(run_shrink(f"{RATIO_FLAGS} {APPLY}", RATIOS)).estimate, expected)
    assert_rejected(run_shrink(f"{NORMAL_FLAGS} {APPLY}"), "fitted on the log scale; got the linear scale")
    saved = riskmc.load_fit("prior.json")
    assert_allclose(
        saved.predict(AREAS.y, AREAS.se / 1.959964, scale="log").estimate, np.log(expected), atol=1e-6
    )
    with pytest.raises(riskmc.RiskmcError, match='pass scale="log"'):
        saved.predict(AREAS.y, AREAS.se)


@pytest.mark.parametrize(
    ("fit_flags", "flags", "message"),
    [
        (
            NORMAL_FLAGS,
            "--value hits --trials n",
            "values with standard errors; got binomial counts with trials",
        ),
        ("--value hits --exposure n", "--value hits --model poisson", "got poisson counts without exposure"),
        (NORMAL_FLAGS, f"{NORMAL_FLAGS} --covariate income", 'of its fit, none; got "income"'),
        (COVARIATE_FLAGS, f"{NORMAL_FLAGS} --covariate income", "requires the covariates of its fit"),
        (f"{NORMAL_FLAGS} --category code", f"{NORMAL_FLAGS} --covariate code", "had category labels"),
        (NORMAL_FLAGS, "--value y --sigma 1 --df 5", "Omit df"),
        (NORMAL_FLAGS, f"{NORMAL_FLAGS} -e ash", "cannot be combined with an estimator"),
        (NORMAL_FLAGS, f"{NORMAL_FLAGS} --independent-se", "cannot be combined with an estimator"),
        (NORMAL_FLAGS, f"{NORMAL_FLAGS} {SAVE}", "prior.json"),
    ],
)
def test_prior_that_does_not_match_the_command_is_rejected(run_shrink, fit_flags, flags, message):
    assert run_shrink(f"{fit_flags} {SAVE}").exit_code == 0
    assert_rejected(run_shrink(f"{flags} {APPLY}"), message)


def test_unknown_category_is_rejected_with_its_row(run_shrink):
    fit_areas().save("prior.json")
    result = run_shrink(f"{COVARIATE_FLAGS} {APPLY}", AREAS.replace({"region": {"south": "east"}}))
    assert_rejected(result, 'row 3, column "region": the label "east" did not occur in the fit')


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (f"{SAVE} -e james_stein", "has no prior"),
        (f"{SAVE} -e efron_morris_plus", "Use eb_adm"),
        ("--save-prior prior.csv", ".json"),
        (APPLY, "prior.json"),
    ],
)
def test_failed_command_writes_no_file(run_shrink, flags, message):
    assert_rejected(run_shrink(f"{NORMAL_FLAGS} {flags} -o out.csv"), message)
    assert [path.name for path in Path().iterdir()] == ["data.csv"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is not valid JSON"),
        (b'{"format": "riskmc prior", "fits": [', "is not valid JSON"),
        (b"\xff\x00\xfe", "is not valid JSON"),
        (b"[1]", "is not a saved prior"),
        (b'{"format": "other"}', "is not a saved prior"),
        (
            b'{"format": "riskmc prior", "format_version": 4}',
            "format_version 4; this riskmc reads 1 to 3. Upgrade",
        ),
        (b'{"format": "riskmc prior", "format_version": 1}', "the key 'fits' is missing"),
    ],
)
def test_file_that_is_not_a_supported_prior_is_rejected(run_shrink, content, message):
    Path("prior.json").write_bytes(content)
    result = run_shrink(f"{NORMAL_FLAGS} {APPLY}")
    assert_rejected(result, message)
    assert "prior.json" in result.stderr


def replace_entry(document, keys, value):
    document = json.loads(json.dumps(document))
    parent = document
    for key in keys[:-1]:
        parent = parent[key]
    parent[keys[-1]] = value
    return document


def list_entry_keys(value, keys=()):
    """List the path of each entry of a JSON document. The first element of an array represents the rest."""
    children = (
        value.items() if isinstance(value, dict) else enumerate(value[:1] if isinstance(value, list) else [])
    )
    return [path for key, child in children for path in [(*keys, key), *list_entry_keys(child, (*keys, key))]]


@pytest.fixture
def document(tmp_path):
    fit_areas().save(tmp_path / "valid.json")
    return json.loads((tmp_path / "valid.json").read_text())


@pytest.mark.parametrize(
    ("keys", "value"),
    [
        (("fits",), []),
        (("fits", 0, "model"), "cauchy"),
        (("fits", 0, "covariate_means"), [0]),
        (("fits", 0, "covariates", 0, "levels"), ["north"]),
        (PRIOR_KEYS, None),
        ((*PRIOR_KEYS, "weights", 0), 5),
        ((*PRIOR_KEYS, "spreads", 0), -1),
        ((*PRIOR_KEYS, "locations", 0), np.nan),
        ((*PRIOR_KEYS, "coefficients"), [1]),
        ((*PRIOR_KEYS, "covariance"), [[1]]),
        ((*PRIOR_KEYS, "knots"), [1, 0]),
        ((*PRIOR_KEYS, "size_limits"), [1, 0]),
        ((*PRIOR_KEYS, "variance_function"), "cubic"),
        ((*PRIOR_KEYS, "variance_factor"), -1),
        ((*PRIOR_KEYS, "null_weight"), 1.5),
    ],
    ids=str,
)
def test_prior_with_an_invalid_value_is_rejected(tmp_path, document, keys, value):
    path = tmp_path / "prior.json"
    path.write_text(json.dumps(replace_entry(document, keys, value)))
    with pytest.raises(riskmc.RiskmcError, match="the saved prior is damaged"):
        riskmc.load_fit(path)


@pytest.mark.parametrize("value", [None, "text", [], {}], ids=repr)
def test_entry_of_another_type_is_rejected_or_gives_valid_predictions(tmp_path, document, value):
    path = tmp_path / "prior.json"
    for keys in list_entry_keys(document):
        if "uncertainty" in keys[:-1] or "sign" in keys[:-1]:  # They have the same entries as "estimation".
            continue
        path.write_text(json.dumps(replace_entry(document, keys, value)))
        try:
            saved = riskmc.load_fit(path)
            prediction = saved.predict(AREAS.y, AREAS.se, covariates=AREAS[["region", "income"]], level=None)
        except riskmc.RiskmcError:
            continue
        assert_allclose(prediction.estimate, fit_areas().estimate, err_msg=str(keys))


@pytest.mark.parametrize(("factor", "expected"), [(1, ""), (0.1, "far above"), (10, "far below")])
def test_exposures_in_other_units_get_a_warning(factor, expected, caplog):
    rng = np.random.default_rng(1)
    exposure = rng.uniform(1, 20, 300)
    counts = rng.poisson(exposure * rng.gamma(2, 0.5, 300))
    riskmc.fit(counts[:240], exposure=exposure[:240]).predict(counts[240:], exposure=factor * exposure[240:])
    assert expected in caplog.text
    assert bool(caplog.text) == bool(expected)


@pytest.mark.parametrize(("factor", "expected"), [(1, ""), (0.5, "far below"), (1.5, "far above")])
def test_shifted_rates_get_a_warning_even_if_each_row_is_mostly_noise(factor, expected, caplog):
    rng = np.random.default_rng(1)
    exposure = rng.uniform(2, 16, 300)
    rates = rng.gamma(30, 1 / 30, 300)
    fit = riskmc.fit(rng.poisson(exposure * rates), exposure=exposure)
    fit.predict(rng.poisson(exposure * rates * factor), exposure=exposure)
    assert expected in caplog.text
    assert bool(caplog.text) == bool(expected)


def test_opposite_shifts_of_two_levels_get_a_warning_that_names_them(caplog):
    rng = np.random.default_rng(3)
    covariates = {"region": ["north", "south", "west"] * 100}
    theta = rng.normal(size=300)
    fit = riskmc.fit(rng.normal(theta), 1, covariates=covariates)
    fit.predict(rng.normal(theta), 1, covariates=covariates)
    assert not caplog.text
    fit.predict(rng.normal(theta + np.tile([1.5, -1.5, 0], 100)), 1, covariates=covariates)
    assert "region=north lie far above" in caplog.text
    assert "region=south lie far below" in caplog.text
    assert "west" not in caplog.text


def test_fraction_is_rejected_if_the_fitted_covariate_was_a_percentage():
    rng = np.random.default_rng(2)
    percentages = rng.uniform(10, 90, 50)
    fit = riskmc.fit(rng.normal(percentages / 20, 1.5), 1, covariates={"share": percentages})
    assert np.isfinite(fit.predict([2, 2], 1, covariates={"share": [0.5, 40]}).estimate).all()
    with pytest.raises(riskmc.RiskmcError, match="multiply it by 100"):
        fit.predict([2, 2], 1, covariates={"share": [0.5, 0.4]})


def test_covariate_far_outside_the_fitted_range_is_rejected(tmp_path):
    fit_areas().save(tmp_path / "prior.json")
    income = AREAS.income.min() - 1.1 * np.ptp(AREAS.income)
    covariates = {"income": [income], "region": AREAS.region[:1]}
    with pytest.raises(riskmc.RiskmcError, match="far outside the range of the fit"):
        riskmc.load_fit(tmp_path / "prior.json").predict([0], 100, covariates=covariates)
