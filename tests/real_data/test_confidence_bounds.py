"""Standard errors from confidence bounds, on the linear, log and logit scales."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from real_data_samples import AREAS
from scipy import special, stats

import riskmc
from support.data_files import parse_csv_output
from support.helpers import DATA_DIRECTORY

ODDS_RATIOS = pd.read_csv(DATA_DIRECTORY / "files/odds_ratio_zero_limit.csv").rename(
    columns={"odds_ratio": "value"}
)
PERCENTAGES = pd.read_csv(DATA_DIRECTORY / "files/logit_percent.csv").rename(columns={"percent": "value"})
NUMERIC_COLUMNS = ["value", "lower", "upper"]
Z = stats.norm.ppf(0.975)


@pytest.fixture
def shrink_with_bounds(cli):
    def run(frame, *flags):
        frame.to_csv("data.csv", index=False)
        return cli(
            "shrink", "data.csv", "--value=value", "--low=lower", "--high=upper", "-e", "eb_adm", *flags
        )

    return run


@pytest.mark.parametrize("bound", [0, -0.01])
def test_one_nonpositive_bound_does_not_disable_the_scale_check(shrink_with_bounds, bound):
    result = shrink_with_bounds(ODDS_RATIOS.replace({"lower": {0: bound}}))
    assert result.exit_code == 2
    assert "Add --log" in result.stderr


def test_bound_of_zero_under_log_uses_the_other_bound(shrink_with_bounds):
    value, lower, upper = np.log(ODDS_RATIOS[NUMERIC_COLUMNS].replace(0, np.nan)).to_numpy().T
    sigma = np.where(np.isnan(lower), upper - value, (upper - lower) / 2) / Z
    result = shrink_with_bounds(ODDS_RATIOS, "--log")
    estimates = parse_csv_output(result).estimate
    assert_allclose(estimates, np.exp(riskmc.shrink(value, sigma, "eb_adm")))
    assert estimates[14] == pytest.approx(1.75, abs=0.02)
    assert "The first is row 16." in result.stderr


def test_logit_bounds_require_a_stated_scale(shrink_with_bounds):
    result = shrink_with_bounds(PERCENTAGES)
    assert result.exit_code == 2
    assert "Add --logit-percent for percentages, " in result.stderr
    assert "--no-log" in result.stderr
    assert "Use --logit-percent" in shrink_with_bounds(PERCENTAGES, "--log").stderr


def test_no_log_shrinks_untransformed_values(shrink_with_bounds):
    sigma = (PERCENTAGES.upper - PERCENTAGES.lower) / (2 * Z)
    expected = riskmc.shrink(PERCENTAGES.value, sigma, "eb_adm")
    assert_allclose(parse_csv_output(shrink_with_bounds(PERCENTAGES, "--no-log")).estimate, expected)


@pytest.mark.parametrize(("flag", "upper_bound"), [("--logit", 1), ("--logit-percent", 100)])
def test_logit_shrinks_the_log_odds(shrink_with_bounds, flag, upper_bound):
    proportions = PERCENTAGES[NUMERIC_COLUMNS] / 100
    value, lower, upper = special.logit(proportions).to_numpy().T
    fit = riskmc.fit(value, (upper - lower) / (2 * Z), "eb_adm")
    result = shrink_with_bounds(
        proportions * upper_bound, flag, "--interval=0.95", "--plot=plot.png", "--dpi=30"
    )
    expected = upper_bound * special.expit([fit.estimate, fit.low, fit.high])
    assert_allclose(parse_csv_output(result)[["estimate", "low", "high"]].T, expected)


@pytest.mark.parametrize(
    ("first_row", "flags", "message"),
    [
        ([23.5, 14.9, 35], ["--logit"], 'row 2, column "value": 23.5 has no logit'),
        ([100, 90, 100], ["--logit-percent"], 'row 2, column "value": 100 has no logit'),
        ([95, 90, 101], ["--logit-percent"], 'row 2, column "upper": 101 has no logit'),
        ([50, 0, 100], ["--logit-percent"], "give no standard error on the logit scale"),
        ([5, -1, 20], ["--log"], 'row 2, column "lower": -1 has no logarithm'),
        ([23.5, 14.9, 35], ["--log", "--logit"], "are mutually exclusive"),
    ],
)
def test_numbers_outside_the_scale_are_rejected(shrink_with_bounds, first_row, flags, message):
    frame = PERCENTAGES.copy()
    frame.loc[0, NUMERIC_COLUMNS] = first_row
    result = shrink_with_bounds(frame, *flags)
    assert result.exit_code == 2
    assert message in result.stderr


def test_bounds_of_ratios_are_converted_at_the_stated_level(run_shrink):
    half_widths = stats.norm.ppf(0.95) * AREAS.se
    ratios = pd.DataFrame(
        {"rr": np.exp(AREAS.y), "low": np.exp(AREAS.y - half_widths), "high": np.exp(AREAS.y + half_widths)}
    )
    flags = "--value rr --low low --high high --level 0.9 -e eb_adm --interval 0.95"
    fit = riskmc.fit(AREAS.y, AREAS.se, "eb_adm")
    table = parse_csv_output(run_shrink(f"{flags} --log", ratios))
    assert_allclose(
        np.log(table[["shrunk_estimate", "shrunk_low", "shrunk_high"]].T), [fit.estimate, fit.low, fit.high]
    )
    assert_allclose(parse_csv_output(run_shrink(flags, np.log(ratios))).shrunk_estimate, fit.estimate)
    assert "Add --log" in run_shrink(flags, ratios).stderr
    assert "Omit --log" in run_shrink(f"{flags} --log", np.log(ratios) + 4).stderr
    swapped_message = run_shrink(flags, ratios.rename(columns={"low": "high", "high": "low"})).stderr
    assert "row 2: " in swapped_message
    assert "is the lower bound, and is not below the upper bound" in swapped_message
