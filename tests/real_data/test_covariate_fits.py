"""`shrink` and `fit` with numeric and categorical covariates."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from real_data_samples import AREAS, NORMAL_FLAGS

import riskmc
from support import naive_fits
from support.data_files import parse_csv_output, parse_estimates


def test_covariates_and_categories_match_the_reference_fit(run_shrink):
    design = np.column_stack([pd.get_dummies(AREAS.region), AREAS.income / 1e4]).astype(float)
    expected = naive_fits.apply_linear_rule("eb_reml", AREAS.y.to_numpy(), AREAS.se.to_numpy(), design)
    for flags in ("--covariate region", "--category code"):
        result = run_shrink(f"{NORMAL_FLAGS} -e eb_reml {flags} --covariate income")
        assert_allclose(parse_estimates(result), expected, atol=1e-6)
        assert "[income] = " in result.stderr
    assert "specify it with --category" in run_shrink(f"{NORMAL_FLAGS} -e eb_reml --covariate code").stderr
    frame = AREAS[["region", "income"]]
    for covariates in (
        frame,
        pl.from_pandas(frame),
        {"code": AREAS.code.astype("category"), "income": AREAS.income},
        frame.to_numpy(),
        np.column_stack([np.ones(24), design[:, 1:]]),
    ):
        estimates = riskmc.shrink(AREAS.y, AREAS.se, "eb_reml", covariates=covariates)
        assert_allclose(estimates, expected, atol=1e-6)


def test_fitted_coefficients_equal_weighted_least_squares():
    fitted = riskmc.fit(AREAS.y, AREAS.se, "eb_trend", covariates=AREAS.income).fitted
    root_weights = (fitted["A"] + AREAS.se.to_numpy() ** 2) ** -0.5
    design = np.c_[np.ones(24), AREAS.income, np.log(AREAS.se)]
    expected = np.linalg.lstsq(design * root_weights[:, None], AREAS.y * root_weights)[0]
    assert_allclose([fitted["intercept"], fitted["[income]"], fitted["[log sigma]"]], expected, rtol=1e-7)


def test_missing_covariate_excludes_its_row(run_shrink):
    frame = AREAS.assign(
        region=AREAS.region.where(AREAS.index != 4), income=AREAS.income.where(AREAS.index != 0)
    )
    result = run_shrink(f"{NORMAL_FLAGS} -e eb_reml --covariate region --covariate income", frame)
    complete = frame.dropna()
    expected = riskmc.shrink(complete.y, complete.se, "eb_reml", covariates=complete[["region", "income"]])
    assert_allclose(parse_csv_output(result).estimate.dropna(), expected)
    assert "Could not estimate 2 of 24 rows" in result.stderr


def test_long_labels_with_a_common_prefix_are_distinct_levels(run_shrink):
    frame = AREAS.assign(region="a" * 70 + AREAS.region)
    flags = f"{NORMAL_FLAGS} --category region -e eb_reml"
    assert_allclose(parse_estimates(run_shrink(flags, frame)), parse_estimates(run_shrink(flags)))


@pytest.mark.parametrize("row_count", [1, 3])
@pytest.mark.parametrize("size", [0.005, 0.05, 0.5])
def test_category_without_events_is_not_estimated_above_the_other_rows(row_count, size):
    rng = np.random.default_rng(1)
    exposure = np.r_[rng.uniform(1, 20, 200), np.full(row_count, size)]
    counts = np.r_[rng.poisson(exposure[:200] * rng.gamma(4, 0.25, 200)), np.zeros(row_count)]
    regions = ["north", "south"] * 100 + ["island"] * row_count
    estimates = riskmc.shrink(counts, exposure=exposure, covariates={"region": regions})
    # The true rates have the mean 1 and the standard deviation 0.5, and no events are weak evidence of less.
    assert estimates[-1] < 1.25
