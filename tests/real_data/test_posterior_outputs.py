"""The posterior summaries of `Fit`, and the options of `riskmc shrink` that add them as columns."""

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from real_data_samples import AREAS, NORMAL_FLAGS, SIGMA, SPARSE_X
from scipy import special, stats

import riskmc
from riskmc.priors import ranks
from riskmc.real_data.fit_result import get_fitted_model
from support.data_files import parse_csv_output
from support.helpers import MAX_STANDARD_ERRORS

ALL_OUTPUT_FLAGS = "--interval 0.9 --summary sd,lfsr,svalue,rank --above 1 --top 0.25 --bottom 0.25"
ALL_OUTPUT_COLUMNS = ["low", "high", "sd", "lfsr", "svalue", "rank", "prob_above", "prob_top", "prob_bottom"]
BAYES_FLAGS = "-e bayes -p tau=2 -p mean=1"
DRAW_COUNT = 4000


@pytest.fixture(autouse=True)
def limit_rank_draws(monkeypatch):
    monkeypatch.setattr(ranks, "MAX_DRAW_COUNT", DRAW_COUNT)


def make_bayes_posterior(x, sigma):
    """Return the posteriors under the N(1, 4) prior of BAYES_FLAGS."""
    precisions = 1 / 4 + np.asarray(sigma) ** -2
    return stats.norm((1 / 4 + np.asarray(x / sigma**2)) / precisions, precisions**-0.5)


def compute_running_means(rates):
    return [rates[rates <= rate].mean() for rate in rates]


def assert_columns_match(table, posterior):
    lfsr = np.minimum(posterior.cdf(0), posterior.sf(0))
    assert_allclose([table.low, table.high], posterior.interval(0.9))
    assert_allclose(table.sd, posterior.std())
    assert_allclose(table.lfsr, lfsr)
    assert_allclose(table.svalue, compute_running_means(lfsr))
    assert_allclose(table.prob_above, posterior.sf(1))
    k = len(table)
    drawn_ranks = stats.rankdata(-posterior.rvs((DRAW_COUNT, k), random_state=1), axis=1)
    # Half of the range of an indicator bounds its standard deviation.
    tolerance = MAX_STANDARD_ERRORS * np.sqrt(2 / DRAW_COUNT)
    assert_allclose(table["rank"], drawn_ranks.mean(axis=0), atol=tolerance * drawn_ranks.std(axis=0).max())
    assert_allclose(table.prob_top, (drawn_ranks <= k / 4).mean(axis=0), atol=tolerance / 2)
    assert_allclose(table.prob_bottom, (drawn_ranks > 3 * k / 4).mean(axis=0), atol=tolerance / 2)


def test_columns_match_the_stated_prior(run_shrink):
    table = parse_csv_output(run_shrink(f"{NORMAL_FLAGS} {BAYES_FLAGS} {ALL_OUTPUT_FLAGS}"))
    assert table.columns.tolist() == [*AREAS, "estimate", *ALL_OUTPUT_COLUMNS]
    assert_columns_match(table, make_bayes_posterior(AREAS.y, AREAS.se))


def test_columns_are_computed_within_each_group(run_shrink):
    table = parse_csv_output(run_shrink(f"{NORMAL_FLAGS} {BAYES_FLAGS} {ALL_OUTPUT_FLAGS} --by region"))
    for _, group in table.groupby("region"):
        assert_columns_match(group, make_bayes_posterior(group.y, group.se))


def test_columns_count_each_row_as_often_as_its_weight(run_shrink):
    table = parse_csv_output(run_shrink(f"{NORMAL_FLAGS} {BAYES_FLAGS} {ALL_OUTPUT_FLAGS} --weight code"))
    expanded = table.loc[table.index.repeat(table.code)]
    assert_columns_match(expanded, make_bayes_posterior(expanded.y, expanded.se))


def test_columns_omit_rows_without_an_estimate(run_shrink):
    frame = AREAS.assign(y=AREAS.y.where(AREAS.index % 6 != 1))
    table = parse_csv_output(run_shrink(f"{NORMAL_FLAGS} {BAYES_FLAGS} {ALL_OUTPUT_FLAGS}", frame))
    assert table.loc[frame.y.isna(), ALL_OUTPUT_COLUMNS].isna().all(axis=None)
    complete = table[frame.y.notna()]
    assert_columns_match(complete, make_bayes_posterior(complete.y, complete.se))


@pytest.mark.parametrize(
    ("flag", "inverse"),
    [("--log", np.exp), ("--logit", special.expit), ("--logit-percent", lambda x: 100 * special.expit(x))],
)
def test_threshold_and_bounds_are_in_the_units_of_transformed_values(run_shrink, flag, inverse):
    half_widths = stats.norm.ppf(0.975) * AREAS.se
    frame = pd.DataFrame({"value": AREAS.y, "lower": AREAS.y - half_widths, "upper": AREAS.y + half_widths})
    flags = f"--value value --low lower --high upper {flag} {BAYES_FLAGS} --interval 0.9 --summary lfsr,sd"
    table = parse_csv_output(run_shrink(f"{flags} --above {inverse(0.5)}", inverse(frame)))
    posterior = make_bayes_posterior(AREAS.y, AREAS.se)
    assert_allclose([table.low, table.high], inverse(np.array(posterior.interval(0.9))), rtol=1e-6)
    assert_allclose(table.prob_above, posterior.sf(0.5), rtol=1e-6)
    assert_allclose(table.lfsr, np.minimum(posterior.cdf(0), posterior.sf(0)), rtol=1e-6)
    assert_allclose(table.sd, posterior.std(), rtol=1e-6)
    error = run_shrink(f"{flags} --above 0", inverse(frame))
    assert error.exit_code == 2
    assert "--above: the threshold is in the units of the estimates" in error.stderr


@pytest.mark.parametrize(
    ("data_flags", "output_flags"),
    [
        (NORMAL_FLAGS, ALL_OUTPUT_FLAGS),
        (f"{NORMAL_FLAGS} --by region", ALL_OUTPUT_FLAGS),
        (f"{NORMAL_FLAGS} --covariate income --weight code", ALL_OUTPUT_FLAGS),
        (f"{NORMAL_FLAGS} -e ash", f"{ALL_OUTPUT_FLAGS} --summary lfdr,qvalue"),
        (f"{NORMAL_FLAGS} -e npmle", ALL_OUTPUT_FLAGS),
        ("--value hits --trials n", "--interval 0.9 --summary sd,rank --above 0.2 --top 0.1"),
        ("--value hits --exposure n --category region", "--interval 0.9 --summary sd,rank --bottom 0.1"),
    ],
)
def test_output_options_do_not_change_the_estimates(run_shrink, data_flags, output_flags):
    table = parse_csv_output(run_shrink(f"{data_flags} {output_flags} --save-prior prior.json"))
    assert_array_equal(table.estimate, parse_csv_output(run_shrink(data_flags)).estimate)
    assert table.notna().all(axis=None)


def test_summary_accepts_repeated_options_spaces_and_duplicate_names(cli):
    AREAS.to_csv("data.csv", index=False)
    summary_flags = ["--summary", "lfsr, sd", "--summary", "lfsr"]
    assert (
        cli("shrink", "data.csv", *NORMAL_FLAGS.split(), *summary_flags, "-o", "out.parquet").exit_code == 0
    )
    assert pq.read_table("out.parquet").column_names == [*AREAS, "estimate", "lfsr", "sd"]


def test_input_column_named_like_a_summary_is_preserved(run_shrink):
    table = parse_csv_output(run_shrink(f"{NORMAL_FLAGS} --summary sd", AREAS.assign(sd=7)))
    assert table.columns.tolist() == [*AREAS, "sd", "shrunk_estimate", "shrunk_sd"]
    assert (table.sd == 7).all()


def test_group_that_is_too_small_for_a_posterior_keeps_its_estimates(run_shrink):
    frame = AREAS.assign(region=["big"] * 22 + ["two"] * 2)
    result = run_shrink(f"{NORMAL_FLAGS} --by region --interval 0.9 --summary sd --top 0.5", frame)
    table = parse_csv_output(result)
    assert "region=two: a posterior requires at least 4 rows" in result.stderr
    assert table[["estimate", "low", "high"]].notna().all(axis=None)
    assert table.sd.isna().tolist() == table.prob_top.isna().tolist() == [False] * 22 + [True] * 2


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (f"{NORMAL_FLAGS} --summary lsfr", "lfsr"),
        (f"{NORMAL_FLAGS} --summary sd,", "--summary"),
        (f"{NORMAL_FLAGS} --summary lfdr", "require the estimator ash"),
        (f"{NORMAL_FLAGS} --summary qvalue -e eb_adm", "require the estimator ash"),
        (f"{NORMAL_FLAGS} --summary sd -e james_stein", "james_stein has no prior, and so no posterior"),
        (f"{NORMAL_FLAGS} --top 0.1 --rule x/2 --by region", "has no prior, and so no posterior"),
        (f"{NORMAL_FLAGS} --above high", "--above"),
        (f"{NORMAL_FLAGS} --above nan", "--above"),
        (f"{NORMAL_FLAGS} --above inf", "--above"),
        (f"{NORMAL_FLAGS} --top 10", "--top: expected a fraction between 0 and 1"),
        (f"{NORMAL_FLAGS} --top 0", "--top: expected a fraction between 0 and 1"),
        (f"{NORMAL_FLAGS} --bottom 1", "--bottom: expected a fraction between 0 and 1"),
        (f"{NORMAL_FLAGS} --independent-se -e eb_adm", "independent_se"),
        ("--value hits --trials n --summary lfsr", "--above T"),
        ("--value hits --exposure n --summary svalue", "--above T"),
        ("--value hits --trials n --above 20", "must be in (0, 1); got 20"),
        ("--value hits --exposure n --above -1", "must be in (0, inf); got -1"),
    ],
)
def test_invalid_posterior_option_is_rejected(run_shrink, flags, message):
    result = run_shrink(flags)
    assert result.exit_code == 2
    assert message in result.stderr
    assert not result.stdout


def test_posterior_of_three_rows_is_rejected(run_shrink):
    result = run_shrink(f"{NORMAL_FLAGS} --summary sd", AREAS[:3])
    assert result.exit_code == 2
    assert "a posterior requires at least 4 rows" in result.stderr


def test_ash_summaries_follow_from_its_mixture():
    fit = riskmc.fit(SPARSE_X, SIGMA, "ash", level=None)
    weights, _, spreads = get_fitted_model(fit).priors.estimation.components
    variances = spreads**2 + SIGMA[:, None] ** 2
    slab_densities = (1 - fit.fitted["pi0"]) * weights * stats.norm.pdf(SPARSE_X[:, None], 0, variances**0.5)
    null_densities = fit.fitted["pi0"] * stats.norm.pdf(SPARSE_X, 0, SIGMA)
    densities = null_densities + slab_densities.sum(axis=1)
    lfdr = null_densities / densities
    wrong_sign = stats.norm.sf(abs(SPARSE_X / SIGMA)[:, None] * spreads / variances**0.5)
    assert_allclose(fit.lfdr, lfdr)
    assert_allclose(fit.qvalue, compute_running_means(lfdr))
    assert_allclose(fit.lfsr, lfdr + (slab_densities * wrong_sign).sum(axis=1) / densities)
    assert_array_equal(fit.quantile(0.5)[lfdr > 0.5], 0)


def test_large_count_among_zeros_has_nearly_the_poisson_sd():
    fit = riskmc.fit([1000] + [0] * 18, model="poisson", level=None)
    assert fit.sd[0] == pytest.approx(np.sqrt(1000), rel=0.25)


def test_fit_methods_match_the_stated_prior():
    fit = riskmc.fit(AREAS.y, AREAS.se, "bayes", tau=2, mean=1)
    posterior = make_bayes_posterior(AREAS.y, AREAS.se)
    assert_allclose(fit.cdf(AREAS.y), posterior.cdf(AREAS.y))
    assert_allclose(fit.prob_above(10), posterior.sf(10))
    assert_allclose(fit.quantile(0.2), posterior.ppf(0.2))
    assert stats.kstest(posterior.cdf(fit.sample(500, 1)).ravel(), "uniform").pvalue > 1e-5


def test_sample_is_reproducible_from_a_seed_and_advances_a_generator():
    fit = riskmc.fit([np.nan, *AREAS.y], 1)
    rng = np.random.default_rng(5)
    draws = fit.sample(3, rng)
    assert_array_equal(fit.sample(3, 5), draws)
    assert np.isnan(draws[:, 0]).all()
    assert (fit.sample(3, rng)[:, 1:] != draws[:, 1:]).all()


@pytest.mark.parametrize(("share", "count"), [(0.001, 1), (0.1, 2), (0.5, 12), (0.999, 23)])
def test_share_is_rounded_to_a_number_of_rows(share, count):
    probabilities = riskmc.fit(AREAS.y, AREAS.se).prob_top(share)
    assert probabilities.sum() == pytest.approx(count, abs=MAX_STANDARD_ERRORS * np.sqrt(6 / DRAW_COUNT))


@pytest.mark.parametrize("method", ["prob_top", "prob_bottom"])
def test_share_probabilities_sum_to_the_row_count_for_proportions_near_a_limit(method):
    covariate = np.linspace(-2, 2, 24)
    fit = riskmc.fit(5 * (covariate > 0), trials=5, covariates=covariate, level=None)
    total = getattr(fit, method)(0.25).sum()
    assert total == pytest.approx(6, abs=MAX_STANDARD_ERRORS * np.sqrt(6 / DRAW_COUNT))


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        ("quantile", [1], "between 0 and 1"),
        ("quantile", [np.nan], "q"),
        ("prob_top", [25], "between 0 and 1"),
        ("prob_bottom", [-0.1], "between 0 and 1"),
        ("cdf", [[1, 2]], "t must be a scalar or have 24 values"),
        ("prob_above", ["high"], "t"),
        ("sample", [0], "count"),
        ("sample", [2.5], "count"),
        ("sample", [10**12], "count"),
    ],
)
def test_fit_method_rejects_an_invalid_argument(method, arguments, message):
    fit = riskmc.fit(AREAS.y, AREAS.se, "bayes")
    with pytest.raises(riskmc.RiskmcError, match=message):
        getattr(fit, method)(*arguments)
