"""The estimates, summary and output columns of `riskmc shrink`."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose
from real_data_samples import AREAS, SCHOOL_EFFECTS, SCHOOL_ESTIMATES, SCHOOL_STANDARD_ERRORS
from scipy import stats

import riskmc
from support.data_files import parse_csv_output, parse_estimates

# Efron and Morris (1977): hits in 45 at-bats.
BASEBALL_HITS = [18, 17, 16, 15, 14, 14, 13, 12, 11, 11, 10, 10, 10, 10, 10, 9, 8, 7]
SHRINK_EFFECT_COMMAND = ("shrink", "data.csv", "--value", "effect")


def write_columns(**columns):
    rows = [columns, *zip(*columns.values(), strict=True)]
    Path("data.csv").write_text("".join(",".join(map(str, row)) + "\n" for row in rows))


def parse_fitted_parameters(summary):
    assignments = summary.partition("rows: ")[2].splitlines()[0].split(", ")
    pairs = (assignment.split(" = ") for assignment in assignments)
    return {name: float(value) for name, value in pairs}


@pytest.mark.parametrize(("flag", "power"), [("--se", 1), ("--variance", 2)])
def test_shrink_reproduces_the_eight_schools_estimates(cli, flag, power):
    write_columns(effect=SCHOOL_EFFECTS, noise=[error**power for error in SCHOOL_STANDARD_ERRORS])
    result = cli(*SHRINK_EFFECT_COMMAND, flag, "noise", "-o", "out.csv")
    assert result.stdout.startswith("eb_adm on 8 rows")
    expected = {"A": pytest.approx(118, abs=0.5), "mean": pytest.approx(8.168, abs=5e-4)}
    assert parse_fitted_parameters(result.stdout) == expected
    assert_allclose(pd.read_csv("out.csv").estimate, SCHOOL_ESTIMATES, atol=0.005)


def test_shrink_reproduces_the_baseball_estimates(cli):
    averages = np.array(BASEBALL_HITS) / 45
    write_columns(average=averages)
    result = cli("shrink", "data.csv", "--sigma", np.sqrt(averages.mean() * (1 - averages.mean()) / 45))
    assert "efron_morris_plus on 18 rows" in result.stderr
    fitted = parse_fitted_parameters(result.stderr)
    assert fitted["factor"] == pytest.approx(0.212, abs=5e-4)
    assert fitted["centre"] == pytest.approx(averages.mean(), abs=1e-6)
    assert parse_estimates(result)[0] == pytest.approx(0.294, abs=5e-4)


def test_shrink_reproduces_the_thyrion_claim_rates(cli):
    """The expected rates are from Efron and Hastie (2016), Table 6.1."""
    counts = np.array([7840, 1317, 239, 42, 14, 4, 4, 1])
    claims = np.repeat(range(8), counts)
    row_indices = np.searchsorted(claims, [0, 1, 2])
    write_columns(claims=claims)
    robbins_estimates = np.array(parse_estimates(cli("shrink", "data.csv", "-e", "robbins")))
    assert_allclose(robbins_estimates[row_indices], [0.168, 0.363, 0.527], atol=5e-4)
    gamma_estimates = riskmc.shrink(claims, estimator="gamma_eb", model="poisson")
    assert_allclose(gamma_estimates[row_indices], [0.164, 0.398, 0.632], atol=5e-4)
    # The default has a flexible prior, so it is within the sampling error of Robbins's formula.
    robbins_errors = robbins_estimates[row_indices] * np.sqrt(1 / counts[:3] + 1 / counts[1:4])
    differences = (riskmc.shrink(claims, model="poisson") - robbins_estimates)[row_indices]
    assert (abs(differences) < 2 * robbins_errors).all()


def test_shrink_preserves_other_columns_and_missing_rows(cli):
    ids = [f"0{index}.10" for index in range(10)]
    write_columns(id=ids, effect=["", *SCHOOL_EFFECTS, 5], se=[1, *SCHOOL_STANDARD_ERRORS, "NA"])
    result = cli(*SHRINK_EFFECT_COMMAND, "--se", "se")
    assert parse_csv_output(result, dtype=str)["id"].tolist() == ids
    assert_allclose(parse_estimates(result), [np.nan, *SCHOOL_ESTIMATES, np.nan], atol=0.005)
    assert "Could not estimate 2 of 10 rows" in result.stderr
    assert 'The first is data.csv, row 2, column "effect"' in result.stderr
    cli(*SHRINK_EFFECT_COMMAND, "--se", "se", "-o", "out.parquet")
    table = pq.read_table("out.parquet")
    assert table["id"].to_pylist() == ids
    assert table["effect"].to_pylist() == [None, *SCHOOL_EFFECTS, 5]
    assert table["estimate"].null_count == 2


def test_shrink_preserves_an_input_column_named_estimate(cli):
    write_columns(estimate=SCHOOL_EFFECTS, se=SCHOOL_STANDARD_ERRORS)
    table = parse_csv_output(cli("shrink", "data.csv", "--value", "estimate", "--se", "se"))
    assert table.estimate.tolist() == SCHOOL_EFFECTS
    assert_allclose(table.shrunk_estimate, SCHOOL_ESTIMATES, atol=0.005)


def test_shrink_accepts_parameters_formulas_and_user_functions(cli):
    write_columns(effect=SCHOOL_EFFECTS)
    Path("mine.py").write_text("def scale(x, by=1.0):\n    return x * by\n")
    x = np.array(SCHOOL_EFFECTS)
    for flags, expected in [
        (("-e", "james_stein", "-c", "k"), x * (1 - 8 / np.sum((x / 10) ** 2))),
        (("--phi", "share * s2", "--toward", "mean", "-p", "share=0.25"), x.mean() + 0.75 * (x - x.mean())),
        (("--rule", "max(x, 0)"), np.maximum(x, 0)),
        (("-e", "mine.py:scale", "-p", "by=0.5"), x / 2),
    ]:
        result = cli(*SHRINK_EFFECT_COMMAND, "--sigma", 10, *flags)
        assert_allclose(parse_estimates(result), expected, atol=1e-13)


def test_shrink_adjusts_estimates_and_intervals_for_an_estimated_variance(run_shrink):
    table = parse_csv_output(run_shrink("--value y --sigma 0.8 --df 6 -e james_stein"))
    assert_allclose(table.estimate, AREAS.y * (1 - 22 * 6 / 8 * 0.64 / (AREAS.y @ AREAS.y)))
    table = parse_csv_output(run_shrink("--value y --sigma 0.8 --df 6 -e ordinary --interval 0.9"))
    assert_allclose(table.high - table.y, 0.8 * stats.t.ppf(0.95, 6))


def test_shrink_estimates_rates_from_exposures(cli):
    """The expected rates come from an independent negative binomial fit."""
    Path("data.csv").write_text("n,people\n0,100\n1,200\n2,900\n20,9000\n55,20000\n190,30000\n0,0\n")
    command = ("shrink", "data.csv", "--value", "n", "--exposure", "people")
    rates = parse_estimates(cli(*command))
    assert_allclose(rates[:6], [0.003397, 0.003779, 0.003101, 0.002425, 0.002812, 0.006202], atol=5e-7)
    assert min(rates[:6]) < rates[6] < max(rates[:6])
    assert "Use one of: auto, gamma_eb, location_scale, npmle" in cli(*command, "-e", "robbins").stderr
    for rows, expected in (("1,100\n2,200\n3,300\n", 0.01), ("0,100\n0,200\n0,300\n", 0)):
        Path("data.csv").write_text("n,people\n" + rows)
        assert_allclose(parse_estimates(cli(*command)), [expected] * 3)
    for row, message in (("3,0", "exposure of 0"), ("3,-1", "cannot be an exposure")):
        Path("data.csv").write_text(f"n,people\n1,100\n{row}\n")
        assert re.search(f"row 3, column .*{message}", cli(*command).stderr)


def test_shrink_expands_frequency_weights(cli):
    Path("data.csv").write_text("z,units\n0,800\n1,160\n2,32\n3,8\n")
    command = ("shrink", "data.csv", "--value", "z", "--weight", "units", "-e", "robbins")
    assert_allclose(parse_estimates(cli(*command)), [160 / 800, 2 * 32 / 160, 3 * 8 / 32, 0])
    for weight, message in (("0.5", "is not a count"), ("2e7", "must sum to at most")):
        Path("data.csv").write_text(f"z,units\n0,800\n1,{weight}\n")
        assert message in cli(*command).stderr
