"""Lists, NumPy, pandas, polars and Arrow give the same result, missing values included."""

from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import riskmc

X = [1.2, -0.4, 3.1, 2.2, 0.3, 4.5, -1.0, 2.8, 5.1, 0.9]
DAYS = [0, 3, None, 10, 4, 30, 1, 12, 41, 6]
DATES = [None if day is None else date(2020, 1, 1) + timedelta(day) for day in DAYS]
LEVELS = ["a", "b", None, "b", "a", "c", "a", "b", "c", "c"]
LEVEL_CODES = [level and ord(level) for level in LEVELS]
MISSING_ROW = 2
IS_MISSING = np.arange(len(X)) == MISSING_ROW


def build_chunked_dictionary(values):
    return pa.chunked_array([pa.array(part).dictionary_encode() for part in (values[:5], values[5:])])


def replace_missing(values, replacement):
    return [replacement if value is None else value for value in values]


NUMBER_COLUMNS = {
    "list": DAYS,
    "list with NA": replace_missing(DAYS, pd.NA),
    "decimals": [day if day is None else Decimal(day) for day in DAYS],
    "masked": np.ma.array(replace_missing(DAYS, -999), mask=IS_MISSING),
    "pandas nullable": pd.Series(DAYS, dtype="Int64"),
    "pandas Arrow": pd.Series(DAYS, dtype="int64[pyarrow]"),
    "polars": pl.Series(DAYS),
    "Arrow": pa.array(DAYS),
    "Arrow chunked": pa.chunked_array([DAYS[:4], DAYS[4:]]),
}
TEMPORAL_COLUMNS = {
    "dates": DATES,
    "dates with NaT": replace_missing(DATES, pd.NaT),
    "aware datetimes": [day and datetime(day.year, day.month, day.day, tzinfo=UTC) for day in DATES],
    "NumPy days": np.array(DATES, "datetime64[D]"),
    "NumPy nanoseconds": np.array(DATES, "datetime64[ns]"),
    "NumPy durations": np.array(DAYS, "timedelta64[D]"),
    "pandas": pd.to_datetime(pd.Series(DATES)),
    "pandas time zone": pd.to_datetime(pd.Series(DATES), utc=True),
    "pandas durations": pd.to_timedelta(pd.Series(DAYS), "D"),
    "polars": pl.Series(DATES),
    "Arrow": pa.array(DATES),
}
CATEGORY_COLUMNS = {
    "list": LEVELS,
    "list with NaN": replace_missing(LEVELS, np.nan),
    "masked": np.ma.array(replace_missing(LEVELS, "z"), mask=IS_MISSING),
    "pandas": pd.Series(LEVELS),
    "pandas category": pd.Series(LEVEL_CODES, dtype="category"),
    "polars": pl.Series(LEVELS),
    "polars category": pl.Series(LEVELS, dtype=pl.Categorical),
    "Arrow view": pa.array(LEVELS, pa.string_view()),
    "Arrow dictionary": build_chunked_dictionary(LEVELS),
    "Arrow dictionary of codes": build_chunked_dictionary(LEVEL_CODES),
}


def parametrize_columns(columns):
    return pytest.mark.parametrize("column", columns.values(), ids=columns)


def assert_equals_fit_without_missing_row(covariates, complete_covariates):
    expected = riskmc.shrink(np.delete(X, MISSING_ROW), 1, "eb_adm", covariates=complete_covariates)
    estimates = riskmc.shrink(X, 1, "eb_adm", covariates=covariates)
    assert_allclose(estimates, np.insert(expected, MISSING_ROW, np.nan))


@parametrize_columns(NUMBER_COLUMNS | {"Arrow dictionary": build_chunked_dictionary(DAYS)})
def test_missing_value_is_nan(column):
    assert_allclose(riskmc.shrink(column, 1, "ordinary"), replace_missing(DAYS, np.nan))


@parametrize_columns(NUMBER_COLUMNS)
def test_numeric_covariate_omits_the_missing_row(column):
    assert_equals_fit_without_missing_row(column, np.array(DAYS)[~IS_MISSING].astype(float))


@parametrize_columns(TEMPORAL_COLUMNS)
def test_temporal_covariate_is_in_days(column):
    assert_equals_fit_without_missing_row(column, np.array(DAYS)[~IS_MISSING].astype(float))
    slope = np.polyfit(np.array(DAYS)[~IS_MISSING].astype(float), np.delete(X, MISSING_ROW), 1)[0]
    assert riskmc.fit(X, 1, "eb_adm", covariates={"time": column}).fitted["[time]"] == pytest.approx(slope)


@parametrize_columns(TEMPORAL_COLUMNS)
def test_temporal_exposure_is_rejected(column):
    with pytest.raises(riskmc.RiskmcError, match=r"exposure must hold real numbers\. Convert dates"):
        riskmc.shrink(range(10), exposure=column)


@parametrize_columns(CATEGORY_COLUMNS)
def test_categorical_covariate_omits_the_missing_row(column):
    indicators = [[level == "b", level == "c"] for level in LEVELS if level]
    assert_equals_fit_without_missing_row(column, np.array(indicators, float))


@pytest.mark.parametrize("build_table", [pa.table, pa.record_batch, pd.DataFrame, pl.DataFrame])
def test_covariates_may_be_any_table(build_table):
    design = [[day, level == "b", level == "c"] for day, level in zip(DAYS, LEVELS, strict=True) if level]
    assert_equals_fit_without_missing_row(
        build_table({"date": DATES, "level": LEVELS}), np.array(design, float)
    )


def test_duplicate_covariate_names_are_rejected():
    with pytest.raises(riskmc.RiskmcError, match='more than one column named "a"'):
        riskmc.shrink(X, 1, covariates=pd.DataFrame({"a": X, "b": DAYS}).set_axis(["a", "a"], axis=1))
