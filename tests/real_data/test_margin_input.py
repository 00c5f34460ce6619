"""Standard errors from margins of error: `--margin`."""

import pandas as pd
import pytest
from numpy.testing import assert_allclose
from real_data_samples import AREAS
from scipy import stats

import riskmc
from support.data_files import parse_csv_output

FLAGS = "--value y --margin moe -e eb_adm"
MARGINS = AREAS.se * stats.norm.ppf(0.975)


@pytest.mark.parametrize(
    ("flags", "quantile", "df"),
    [
        ("", stats.norm.ppf(0.975), None),
        ("--level 0.9", stats.norm.ppf(0.95), None),
        ("--level 0.9 --df 6", stats.t.ppf(0.95, 6), 6),
    ],
)
def test_margins_are_converted_at_the_level(run_shrink, flags, quantile, df):
    result = run_shrink(f"{FLAGS} {flags}", AREAS.assign(moe=AREAS.se * quantile))
    assert_allclose(parse_csv_output(result).estimate, riskmc.shrink(AREAS.y, AREAS.se, "eb_adm", df=df))
    assert ("at the 95% confidence level" in result.stderr) == (not flags)


@pytest.mark.parametrize("sign", ["±", "± ", "+/-", "+/− ", "+-"])
def test_margins_may_have_a_plus_minus_sign(run_shrink, sign):
    run_shrink(f"{FLAGS} --where moe<9 -o out.parquet", AREAS.assign(moe=sign + MARGINS.astype(str)))
    output = pd.read_parquet("out.parquet")
    assert_allclose(output.moe, MARGINS)
    assert_allclose(output.estimate, riskmc.shrink(AREAS.y, AREAS.se, "eb_adm"))


def test_plus_minus_sign_is_rejected_in_other_columns(run_shrink):
    result = run_shrink("--value y --se moe", AREAS.assign(moe="±" + MARGINS.astype(str)))
    assert "is not a number" in result.stderr


@pytest.mark.parametrize("cell", ["0", "±0", "-555555555", "*****"])
def test_invalid_margin_is_rejected_unless_declared_missing(run_shrink, cell):
    frame = AREAS.assign(moe=[cell, *MARGINS[1:]])
    result = run_shrink(FLAGS, frame)
    assert result.exit_code == 2
    assert 'row 2, column "moe"' in result.stderr
    assert "--na" in result.stderr
    assert parse_csv_output(run_shrink(f"{FLAGS} --na={cell}", frame)).estimate.count() == 23


@pytest.mark.parametrize("flag", ["--log", "--logit", "--logit-percent"])
def test_margin_is_rejected_with_a_transform(run_shrink, flag):
    result = run_shrink(f"{FLAGS} {flag}", AREAS.assign(moe=MARGINS))
    assert result.exit_code == 2
    assert f"--margin is not supported with {flag}" in result.stderr
