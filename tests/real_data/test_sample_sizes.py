"""Means of small samples, whose standard errors are moderated."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import riskmc
from riskmc.priors.variances import fit_variance_prior
from support.helpers import MAX_STANDARD_ERRORS

FLAGS = "--value mean --sd sd --sample-size n"


def draw_samples(rng, row_count, prior_df=8):
    """Return a table of means, whose variances have a scaled inverse χ² prior about 4."""
    sizes = rng.integers(2, 9, row_count)
    theta = rng.normal(0, 1, row_count)
    variances = 4 * prior_df / rng.chisquare(prior_df, row_count)
    sd = np.sqrt(variances * rng.chisquare(sizes - 1) / (sizes - 1))
    means = rng.normal(theta, np.sqrt(variances / sizes))
    return pd.DataFrame({"mean": means, "sd": sd, "se": sd / np.sqrt(sizes), "n": sizes, "theta": theta})


def read_output(result):
    assert result.exit_code == 0, result.output
    return pd.read_csv(io.StringIO(result.stdout))


def test_variance_prior_recovers_the_generating_parameters():
    rng = np.random.default_rng(1)
    frames = [draw_samples(rng, 3000) for _ in range(12)]
    fits = np.log([fit_variance_prior(frame.se.to_numpy(), frame.n.to_numpy(float))[:2] for frame in frames])
    assert (abs(fits.mean(axis=0) - np.log([4, 8])) < MAX_STANDARD_ERRORS * stats.sem(fits)).all()


def test_ordinary_interval_is_the_moderated_t_interval(tmp_path):
    frame = draw_samples(np.random.default_rng(2), 40)
    riskmc.fit(frame["mean"], frame.se, sample_size=frame.n).save(tmp_path / "prior.json")
    prior = json.loads((tmp_path / "prior.json").read_text())["fits"][0]["variance_prior"]
    total_df = prior["df"] + frame.n - 1
    variances = (prior["df"] * prior["variance"] + (frame.n - 1) * frame.sd**2) / total_df
    expected = stats.t.interval(0.95, total_df, frame["mean"], np.sqrt(variances / frame.n))
    fit = riskmc.fit(frame["mean"], frame.se, "ordinary", sample_size=frame.n)
    assert_allclose([fit.low, fit.high], expected, rtol=1e-7)


def test_intervals_cover_the_rows_with_the_smallest_standard_errors():
    rng = np.random.default_rng(3)
    coverages = []
    for _ in range(12):
        frame = draw_samples(rng, 400)
        fit = riskmc.fit(frame["mean"], frame.se, sample_size=frame.n)
        is_covered = (fit.low <= frame.theta) & (frame.theta <= fit.high)
        coverages.append(is_covered[frame.sd < frame.sd.quantile(0.2)].mean())
    assert abs(np.mean(coverages) - 0.95) < MAX_STANDARD_ERRORS * stats.sem(coverages)


def test_shrink_accepts_equal_observations_and_single_observations(run_shrink):
    frame = draw_samples(np.random.default_rng(4), 30)
    frame.loc[0, ["sd", "se"]] = 0
    frame.loc[1, ["sd", "se", "n"]] = [np.nan, np.nan, 1]
    frame.loc[2, "n"] = np.nan
    result = run_shrink(FLAGS, frame)
    table = read_output(result)
    assert table.estimate.isna().tolist() == (frame.index == 2).tolist()
    assert 'row 4, column "n"' in result.stderr
    assert table.moderated_se[0] > 0.3
    assert table.moderated_se[1] > 1.5
    assert_allclose(table.estimate, riskmc.shrink(frame["mean"], frame.se, sample_size=frame.n))


def test_saved_prior_moderates_a_single_new_row(run_shrink):
    frame = draw_samples(np.random.default_rng(5), 30)
    fitted = read_output(run_shrink(f"{FLAGS} --save-prior prior.json", frame))
    applied = read_output(run_shrink(f"{FLAGS} --prior prior.json", frame[:1]))
    columns = ["estimate", "moderated_se"]
    assert_allclose(applied[columns], fitted[columns][:1])
    assert "new rows require them too" in run_shrink("--value mean --se se --prior prior.json", frame).stderr


def test_groups_are_moderated_separately(run_shrink):
    frame = draw_samples(np.random.default_rng(6), 20).assign(group=["a", "b"] * 10)
    frame.loc[frame.group == "b", "sd"] *= 100
    grouped = read_output(run_shrink(f"{FLAGS} --by group", frame))
    selected = read_output(run_shrink(f"{FLAGS} --where group=a", frame))
    assert_allclose(grouped.moderated_se[::2], selected.moderated_se)


def test_blank_deviation_of_one_observation_is_not_reported_as_the_cause_of_an_exclusion(run_shrink):
    frame = draw_samples(np.random.default_rng(6), 20).assign(age=np.arange(20.0))
    frame.loc[3, ["n", "sd", "age"]] = 1, np.nan, np.nan
    assert 'row 5, column "age", which is missing' in run_shrink(f"{FLAGS} --covariate age", frame).stderr


def test_compare_uses_the_moderated_standard_errors():
    frame = draw_samples(np.random.default_rng(7), 30)
    moderated = riskmc.fit(frame["mean"], frame.se, sample_size=frame.n).moderated_se
    actual = riskmc.compare(frame["mean"], frame.se, "efron_morris_plus", sample_size=frame.n)
    assert actual.equals(riskmc.compare(frame["mean"], moderated, "efron_morris_plus"))


@pytest.mark.parametrize(
    ("flags", "changes", "message"),
    [
        ("--value mean --sd sd", {}, "--sd requires --sample-size"),
        ("--value mean --sigma 1 --sample-size n", {}, "--sample-size requires --sd, --se or --variance"),
        ("--value mean --model poisson --sample-size n", {}, "sample sizes are for means"),
        ("--value mean --se se --df n", {}, "use --sample-size COLUMN"),
        (f"{FLAGS} --df 5", {}, "cannot be combined with sample sizes"),
        (FLAGS, {"n": 0}, 'row 2, column "n": 0 is not a valid sample size'),
        (FLAGS, {"sd": -1}, "-1 is not a valid standard deviation"),
        (FLAGS, {"sd": 0}, "no row has a sample size above 1 and a positive standard error"),
        ("--value mean --se se", {"mean": 4.1, "se": 1e-16}, "give their number with --sample-size"),
    ],
)
def test_shrink_rejects_invalid_sample_inputs(run_shrink, flags, changes, message):
    result = run_shrink(flags, draw_samples(np.random.default_rng(8), 8).assign(**changes))
    assert result.exit_code == 2
    assert message in result.stderr


def test_outlying_single_observation_is_attributed_to_noise(tmp_path):
    frame = draw_samples(np.random.default_rng(9), 300)
    frame.loc[0, ["mean", "se", "n"]] = [18, np.nan, 1]
    fit = riskmc.fit(frame["mean"], frame.se, sample_size=frame.n)
    theta = np.linspace(-8, 8, 2001)
    posterior = stats.norm.pdf(theta) * stats.t.pdf(18, 8, theta, 2)  # The generating model.
    assert fit.estimate[0] == pytest.approx(np.average(theta, weights=posterior), abs=0.3)
    fit.save(tmp_path / "prior.json")
    prediction = riskmc.load_fit(tmp_path / "prior.json").predict([18], [0], sample_size=[1])
    assert prediction.estimate == pytest.approx(fit.estimate[0])


def test_single_observation_is_not_listed_as_having_no_data(run_shrink):
    frame = draw_samples(np.random.default_rng(10), 10)
    frame.loc[0, ["sd", "n"]] = [np.nan, 1]
    result = run_shrink(f"{FLAGS} --top 0.9", frame.assign(mean=frame["mean"].where(frame.index > 0, 5)))
    assert "The 9 rows with the highest prob_top" in result.stderr
    assert "(no data)" not in result.stderr


def test_small_samples_may_have_a_larger_variance_than_large_ones():
    rng = np.random.default_rng(11)
    sizes = np.geomspace(1, 120, 400).round()
    sample_df = np.maximum(sizes - 1, 1)
    sigma = np.where(sizes <= 4, 20, 10) / np.sqrt(sizes)
    standard_errors = sigma * np.sqrt(rng.chisquare(sample_df) / sample_df)
    fit = riskmc.fit(rng.normal(60, np.hypot(4, sigma)), standard_errors, sample_size=sizes)
    assert "depends on its size" in fit.reason
    assert fit.moderated_se[0] > 15  # The true value is 20, and the large samples alone suggest 10.
