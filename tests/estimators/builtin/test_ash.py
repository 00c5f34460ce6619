"""Adaptive shrinkage, against a general-purpose optimiser and the R package ashr."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import riskmc
from support import naive_fits
from support.estimator_calls import fit_interpreted
from support.estimator_samples import NOISE_KINDS, assert_close_beyond_rounding, draw_heavy_tailed_sample


@pytest.mark.parametrize("k", [1, 2, 3, 10, 60, 700])
@pytest.mark.parametrize("noise", NOISE_KINDS)
def test_ash_matches_general_purpose_optimiser(noise, k, rng):
    for _ in range(3):
        x, sigma = draw_heavy_tailed_sample(rng, k, noise)
        expected, null_weight = naive_fits.fit_ash(x, sigma)
        assert_close_beyond_rounding(riskmc.shrink(x, sigma, "ash"), expected, sigma, 1e-7)
    assert fit_interpreted("ash", x, sigma)["pi0"] == pytest.approx(null_weight, abs=1e-7)


def test_ash_matches_ashr():
    """The expected values are from ashr 2.2.63, `ash(x, s, mixcompdist = "normal")`, to five decimals."""
    x = [0.3, -1.2, 0.8, 4.1, -0.4, 0.1, -3.3, 1.5, 0.6, -0.9, 2.4, 0]
    sigma = [1, 0.5, 1, 1, 2, 0.7, 1, 1.5, 0.5, 1, 0.8, 1]
    expected = ".01882 -.44640 .06285 3.61117 -.03016 .00476 -2.64176 .15363 .04145 -.07572 1.76110 0"
    assert_allclose(riskmc.shrink(x, sigma, "ash"), np.array(expected.split(), float), rtol=0, atol=1e-5)


def test_ash_penalty_equals_nine_null_observations():
    assert fit_interpreted("ash", [1e6, -1e6, 1e6], 1.0)["pi0"] == pytest.approx(9 / 12, abs=1e-9)
    assert fit_interpreted("ash", [0.5, -1, 0], 1.0)["pi0"] == 1
