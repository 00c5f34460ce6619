"""Standard errors from p-values: `--p-value`."""

import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from real_data_samples import AREAS
from scipy import integrate, stats

import riskmc
from riskmc.real_data.p_values import compute_test_statistics
from support.data_files import parse_csv_output

FLAGS = "--value y --p-value p -e eb_adm"
EFFECTS = AREAS.assign(p=2 * stats.norm.sf(abs(AREAS.y) / AREAS.se))
DIFFERENCE_ROWS = ["0.52,0.031", "-0.33,0.21", "0.71,0.004", "-0.25,0.43", "0.48,0.12"]
RATIO_ROWS = ["1.52,0.031", "0.73,0.21", "1.71,0.004", "0.85,0.43", "1.48,0.12"]
_rng = np.random.default_rng(3)
Z = _rng.normal(0, 2, 200)
P_VALUES = 2 * stats.norm.sf(abs(Z))
LOG_RATIOS = Z * _rng.uniform(0.1, 0.2, 200)


@pytest.fixture
def shrink_rows(cli):
    def run(rows, *flags):
        Path("data.csv").write_text("\n".join(["y,p", *rows, ""]))
        return cli("shrink", "data.csv", *FLAGS.split(), *flags)

    return run


def test_normal_statistics_invert_the_tail_probability():
    p_values = np.concatenate([np.logspace(-307, -1, 307), [0.5, 0.999999]])
    statistics = compute_test_statistics(p_values, None)
    assert_allclose(np.log(2) + stats.norm.logsf(statistics), np.log(p_values), atol=1e-11)


@pytest.mark.parametrize("df", [1.5, 2.5, 3, 5, 12, 30, 38, 45, 100, 1000, 1e6])
def test_student_statistics_invert_the_tail_probability(df):
    p_values = np.logspace(-300 if df > 2 else -200, -0.1, 13)
    for p_value, t in zip(p_values, compute_test_statistics(p_values, df), strict=True):
        # stats.t.sf underflows in the far tail, so integrate the density relative to its value at t.
        log_density = stats.t.logpdf(t, df)
        integral, _ = integrate.quad(
            lambda u, t=t, offset=log_density: np.exp(stats.t.logpdf(t * u, df) - offset), 1, np.inf
        )
        assert np.log(2 * t * integral) + log_density == pytest.approx(np.log(p_value), abs=1e-6)


def test_cauchy_statistic_is_accurate_for_a_tiny_p_value():
    assert_allclose(compute_test_statistics(np.array([1e-300]), 1), stats.cauchy.isf(1e-300 / 2))


@pytest.mark.parametrize("df", [None, 7])
def test_p_values_give_the_estimates_of_their_standard_errors(run_shrink, df):
    distribution = stats.norm() if df is None else stats.t(df)
    frame = AREAS.assign(p=2 * distribution.sf(abs(AREAS.y) / AREAS.se))
    result = run_shrink(FLAGS + (f" --df {df}" if df else ""), frame)
    assert_allclose(parse_csv_output(result).estimate, riskmc.shrink(AREAS.y, AREAS.se, "eb_adm", df=df))
    (notice,) = [line for line in result.stderr.splitlines() if "p-value" in line]
    assert ("t tests with 7 degrees" if df else "z tests") in notice


def test_ratios_are_tested_against_one(run_shrink):
    result = run_shrink(f"{FLAGS} --log", EFFECTS.assign(y=np.exp(AREAS.y)))
    assert_allclose(parse_csv_output(result).estimate, np.exp(riskmc.shrink(AREAS.y, AREAS.se, "eb_adm")))
    assert "Assumed that the standard errors" not in result.stderr


def test_compare_accepts_p_values(cli):
    EFFECTS.to_csv("data.csv", index=False)
    flags = ["compare", "data.csv", "--value=y", "-e", "eb_adm"]
    assert cli(*flags, "--p-value=p").stdout == cli(*flags, "--se=se").stdout != ""


@pytest.mark.parametrize(
    ("rows", "flags", "expected_cause"),
    [
        ([*DIFFERENCE_ROWS, "0.90,0"], [], "rounded or underflowed"),
        ([*DIFFERENCE_ROWS, "0.90,1e-400"], [], "rounded or underflowed"),
        ([*DIFFERENCE_ROWS, "0.02,1.00"], [], "infinite standard error"),
        ([*DIFFERENCE_ROWS, "0.90,<0.001"], [], "is a bound"),
        ([*DIFFERENCE_ROWS, "0.90,p < .001"], [], "is a bound"),
        ([*DIFFERENCE_ROWS, "0.00,0.97"], [], "is the null value"),
        ([*RATIO_ROWS, "1.00,0.97"], ["--log"], "is the null value"),
        ([*DIFFERENCE_ROWS, "0.01,0.99"], [], "too few digits"),
        ([*RATIO_ROWS, "1.01,0.99"], ["--log"], "too few digits"),
    ],
)
def test_undetermined_row_is_rejected_with_a_working_fix(shrink_rows, rows, flags, expected_cause):
    result = shrink_rows(rows, *flags)
    assert result.exit_code == 2
    assert "row 7" in result.stderr
    assert expected_cause in result.stderr
    fix = result.stderr.rpartition(" with ")[2].partition(". Excluding")[0]
    assert parse_csv_output(shrink_rows(rows, *flags, *shlex.split(fix))).estimate.count() == 5


@pytest.mark.parametrize(("cell", "expected_text"), [("7.3", "-log10 p"), ("-2.1", "log p")])
def test_number_outside_the_unit_interval_is_rejected(shrink_rows, cell, expected_text):
    result = shrink_rows([*DIFFERENCE_ROWS, f"0.9,{cell}"])
    assert result.exit_code == 2
    assert 'row 7, column "p"' in result.stderr
    assert expected_text in result.stderr


def test_row_with_a_missing_cell_is_not_validated(shrink_rows):
    result = shrink_rows([*DIFFERENCE_ROWS, "0,", ",1"])
    assert parse_csv_output(result).estimate.isna().tolist() == [False] * 5 + [True] * 2


def test_positive_values_require_a_stated_null(shrink_rows):
    assert "Add --log" in shrink_rows(RATIO_ROWS).stderr
    assert shrink_rows(RATIO_ROWS, "--no-log").exit_code == 0


@pytest.mark.parametrize(
    ("values", "p_values", "flag", "expected_warning"),
    [
        (np.exp(LOG_RATIOS), P_VALUES, "--no-log", "replace --no-log with --log"),
        (abs(LOG_RATIOS), P_VALUES, "--log", "replace --log with --no-log"),
        (LOG_RATIOS, 1 - P_VALUES * 0.9 - 0.05, "", "increase with the distance"),
        (LOG_RATIOS, np.maximum(P_VALUES, 0.00123), "", "reporting limit"),
        (np.exp(LOG_RATIOS), P_VALUES, "--log", None),
        (abs(LOG_RATIOS), P_VALUES, "--no-log", None),
    ],
)
def test_inconsistent_p_values_cause_a_warning(run_shrink, values, p_values, flag, expected_warning):
    result = run_shrink(f"{FLAGS} {flag}", pd.DataFrame({"y": values, "p": p_values}))
    assert result.exit_code == 0
    if expected_warning:
        assert expected_warning in result.stderr
    else:
        assert len(result.stderr.splitlines()) == 2  # The assumptions and the fit.


@pytest.mark.parametrize(
    ("row", "has_warning"),
    [("0.02,0.90", True), ("0.0200,0.9000", False), ("1,0.5", False), ("5.10,1e-300", False)],
)
def test_rounding_warning_depends_on_the_digits(shrink_rows, row, has_warning):
    result = shrink_rows([*DIFFERENCE_ROWS, row])
    assert result.exit_code == 0
    assert ("rounding" in result.stderr) == has_warning


@pytest.mark.parametrize(
    ("flag", "expected_error"),
    [
        ("--logit", "no standard null"),
        ("--se se", "mutually exclusive"),
        ("--level 0.9", "--level requires"),
        ("--trials n", "does not accept standard errors"),
    ],
)
def test_conflicting_option_is_rejected(run_shrink, flag, expected_error):
    result = run_shrink(f"{FLAGS} {flag}", EFFECTS)
    assert result.exit_code == 2
    assert expected_error in result.stderr
