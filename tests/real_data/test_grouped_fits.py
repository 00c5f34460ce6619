"""`riskmc shrink --by`."""

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose
from real_data_samples import AREAS, NORMAL_FLAGS

from support import naive_fits
from support.data_files import parse_csv_output


def test_groups_with_trials_and_weights_match_the_reference_fit(run_shrink):
    result = run_shrink("--value hits --trials n --weight code --by region -e beta_eb")
    for _, group in parse_csv_output(result).groupby("region"):
        expanded = group.loc[group.index.repeat(group.code)]
        expected = naive_fits.beta_eb(expanded.hits.to_numpy(), expanded.n.to_numpy())
        assert_allclose(expanded.estimate, expected, atol=1e-5)
    assert "region=west: beta_eb on 8 rows" in result.stderr


def test_small_or_empty_group_does_not_stop_the_others(run_shrink):
    frame = AREAS.assign(region=["NA"] * 20 + ["two"] * 2 + ["none"] * 2, se=AREAS.se.where(AREAS.index < 22))
    result = run_shrink(f"{NORMAL_FLAGS} --by region", frame)
    assert "region=NA: location_scale on 20 rows" in result.stderr
    assert_allclose(parse_csv_output(result).estimate[20:], [*AREAS.y[20:22], np.nan, np.nan])
    result = run_shrink(f"{NORMAL_FLAGS} --by region --covariate income", frame)
    assert (
        "region=two: an intercept and 1 covariate require at least 3 units; got 2. "
        "The group has no estimates." in result.stderr
    )
    assert parse_csv_output(result).estimate.notna().tolist() == [True] * 20 + [False] * 4


def test_estimator_column_names_the_estimator_of_each_group(run_shrink):
    frame = AREAS.assign(region=["big"] * 20 + ["small"] * 4)
    frame = pd.concat([frame, AREAS[:3].assign(region=["two", "two", "big"], y=[1, 2, np.nan])])
    table = parse_csv_output(run_shrink(f"{NORMAL_FLAGS} --by region", frame))
    expected = ["location_scale"] * 20 + ["eb_adm"] * 4 + ["ordinary"] * 2 + [""]
    assert table.estimator.fillna("").tolist() == expected
    assert "estimator" not in parse_csv_output(run_shrink(NORMAL_FLAGS))


def test_group_label_that_matches_the_na_option_is_missing(run_shrink):
    table = parse_csv_output(run_shrink(f"{NORMAL_FLAGS} --by region --na west"))
    assert table.estimate.isna().tolist() == (AREAS.region == "west").tolist()


def test_single_row_group_does_not_stop_a_fit_with_a_fixed_mean(run_shrink):
    frame = AREAS.assign(region=["big"] * 23 + ["lone"])
    result = run_shrink(f"{NORMAL_FLAGS} --by region -p mean=0", frame)
    assert "region=lone: eb_adm requires k >= 3" in result.stderr
    assert parse_csv_output(result).estimate.notna().tolist() == [True] * 23 + [False]


def test_warnings_about_small_groups_are_capped(run_shrink):
    frame = AREAS.assign(region=["big"] * 13 + [*"aaaabcdefgh"])
    result = run_shrink(f"{NORMAL_FLAGS} --by region --covariate income", frame)
    assert result.stderr.count("The group has no estimates.") == 5
    assert "Skipped 3 more groups with insufficient data." in result.stderr
