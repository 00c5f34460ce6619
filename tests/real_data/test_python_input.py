"""The arguments of `riskmc.shrink`, and their validation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from real_data_samples import AREAS, SCHOOL_EFFECTS, SCHOOL_ESTIMATES, SCHOOL_STANDARD_ERRORS

import riskmc


def test_shrink_accepts_lists_parameters_functions_and_counts():
    estimates = riskmc.shrink([*SCHOOL_EFFECTS, None], [*SCHOOL_STANDARD_ERRORS, 1])
    assert_allclose(estimates, [*SCHOOL_ESTIMATES, np.nan], atol=0.005)
    assert_allclose(riskmc.shrink([3, 4], 1, "james_stein", c=5), [2.4, 3.2])
    assert_allclose(riskmc.shrink([3, 4], [1, 2], lambda x, sigma: x - sigma), [2, 2])
    assert_allclose(riskmc.shrink([1, 2, 5], estimator="clevenson_zidek"), [0.8, 1.6, 4])


@pytest.mark.parametrize(
    ("x", "sigma", "message"),
    [
        ([1, 2], None, "sigma, the standard error of x, is required"),
        ([1, 2], [1, 2, 3], "must be a scalar or have 2 values"),
        ([1, 2], [1, 0], r"sigma\[1\]: 0 cannot"),
        ([1, np.inf], 1, r"x\[1\]: inf"),
        ([[1, 2]], 1, "shape"),
        (["a"], 1, "real numbers"),
        ([np.nan], 1, "no row is usable"),
    ],
)
def test_shrink_rejects_invalid_arguments(x, sigma, message):
    with pytest.raises(riskmc.RiskmcError, match=message):
        riskmc.shrink(x, sigma)


def test_shrink_rejects_series_with_different_indexes():
    with pytest.raises(riskmc.RiskmcError, match="the index of sigma differs from that of x"):
        riskmc.shrink(AREAS.y, AREAS.se.sort_values())
