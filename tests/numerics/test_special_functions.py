"""The special functions that the estimators use, against SciPy."""

import numpy as np
from numpy.testing import assert_allclose
from scipy import special
from speed import numpy_estimators

from riskmc.numerics.elementary import exp_or_zero
from riskmc.numerics.special import mills_ratio, normal_upper_quantile


def test_exp_or_zero_matches_numpy():
    x = np.linspace(-300, 20, 500)
    assert_allclose([exp_or_zero(value) for value in x], np.exp(x), rtol=1e-13)
    assert exp_or_zero(-1e300) == 0


def test_mills_ratio_matches_scipy():
    z = np.append(0, np.geomspace(1e-3, 1e7, 500))
    assert_allclose([mills_ratio(value) for value in z], numpy_estimators.mills_ratio(z), rtol=1e-14)


def test_upper_quantile_matches_scipy():
    p = np.concatenate([[0, 1], np.geomspace(1e-300, 0.4, 500), np.linspace(0.001, 0.999, 500)])
    assert_allclose([normal_upper_quantile(value) for value in p], -special.ndtri(p), rtol=1e-14)
