"""Counts from which the smallest are missing."""

import numpy as np
import pytest

import riskmc
from riskmc.models import get_models
from riskmc.real_data.truncation import MIN_OMITTED_COUNT


def draw_counts(seed, median_count, row_count):
    rng = np.random.default_rng(seed)
    exposures = rng.lognormal(np.log(median_count), 0.9, row_count)
    return rng.poisson(exposures * rng.gamma(4, 1 / 4, row_count)), exposures


@pytest.mark.parametrize(("median_count", "row_count", "min_count"), [(1.5, 500, 1), (10, 3000, 10)])
def test_default_refuses_truncated_counts_and_a_named_estimator_warns(
    median_count, row_count, min_count, caplog
):
    counts, exposures = draw_counts(1, median_count, row_count)
    is_kept = counts >= min_count
    with pytest.raises(riskmc.RiskmcError, match=f"no count is below {min_count},"):
        riskmc.shrink(counts[is_kept], exposure=exposures[is_kept])
    riskmc.shrink(counts[is_kept], exposure=exposures[is_kept], estimator="location_scale")
    assert f"No count is below {min_count}," in caplog.text


def test_complete_counts_are_not_taken_for_truncated_ones():
    rng = np.random.default_rng(2)
    means = rng.uniform(1, 15, 5000)  # A single mean makes the bound tight.
    bounds = [
        get_models()["poisson"].bound_omitted_count(rng.poisson(mean, rng.integers(10, 1000)))
        for mean in means
    ]
    assert np.count_nonzero(np.array(bounds) >= MIN_OMITTED_COUNT) <= 0.001 * means.size
