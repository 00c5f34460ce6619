"""Columns of labels and dates that define groups, categories and covariates."""

from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import riskmc
from support.data_files import parse_csv_output

X = [28.0, 8, -3, 7, -1, 1, 18, 12]
FLAGS = ("--value", "x", "--sigma", 5, "-e", "eb_reml")


@pytest.mark.parametrize("flag", ["--by", "--category"])
@pytest.mark.parametrize(("cell", "message"), [("#REF!", "spreadsheet error"), ("=A2", "never calculated")])
def test_error_cell_or_uncalculated_formula_is_not_a_label(cli, flag, cell, message):
    pd.DataFrame({"x": X, "group": ["north"] * 6 + [cell] * 2}).to_csv("data.csv", index=False)
    result = cli("shrink", "data.csv", *FLAGS, flag, "group")
    assert result.exit_code == 2
    assert "row 8" in result.stderr
    assert message in result.stderr


def test_parquet_date_is_a_covariate_in_days(cli):
    days = [0, 0, 3, 3, 10, 10, 11, 11]
    pq.write_table(pa.table({"x": X, "day": [date(2020, 1, 1) + timedelta(n) for n in days]}), "data.parquet")
    output = parse_csv_output(cli("shrink", "data.parquet", *FLAGS, "--covariate", "day"))
    np.testing.assert_allclose(output.estimate, riskmc.shrink(X, 5, "eb_reml", covariates=days))


def test_arrow_backed_dictionary_series_is_a_category():
    codes = pa.array([1, 1, 3, 3, 7, 7, 9, 9]).dictionary_encode()
    series = pd.Series(pd.arrays.ArrowExtensionArray(codes))
    expected = riskmc.shrink(X, 5, "eb_reml", covariates=list("aabbccdd"))
    np.testing.assert_allclose(riskmc.shrink(X, 5, "eb_reml", covariates=series), expected)


def test_pandas_period_is_written_as_text(cli):
    pd.DataFrame({"x": X, "month": pd.period_range("2020-01", periods=8, freq="M")}).to_parquet(
        "data.parquet"
    )
    assert parse_csv_output(cli("shrink", "data.parquet", *FLAGS)).month.tolist()[:2] == [
        "2020-01",
        "2020-02",
    ]


def shrink_counts(cli, towns, *flags):
    lines = [f"{count},{town}" for count, town in zip((1, 9, 20, 4), towns, strict=True)]
    Path("counts.csv").write_text("\n".join(["count,town", *lines]), encoding="utf-8")
    return cli("shrink", "counts.csv", "--value", "count", "-e", "gamma_eb", *flags)


@pytest.mark.parametrize("flags", [("--by", "town"), ("--where", "town=Köln")])
def test_composed_and_decomposed_accents_are_one_label(cli, flags):
    assert "gamma_eb on 4 rows" in shrink_counts(cli, ["Ko\u0308ln", *["Köln"] * 3], *flags).stderr


@pytest.mark.parametrize("spelling", ["NEW YORK", "New  York", "New York.", "Ｎｅｗ York"])
def test_two_spellings_of_a_group_are_rejected(cli, spelling):
    assert "Use one spelling" in shrink_counts(cli, [spelling, *["New York"] * 3], "--by", "town").stderr
