"""The accuracy of the branch-free log and exp."""

import math

import numpy as np
import pytest

from riskmc.numerics import elementary


def test_log_matches_libm():
    for x in np.concatenate([np.geomspace(1e-300, 1e300, 300), 1 + np.linspace(-0.3, 0.5, 300), [1 - 2e-13]]):
        assert elementary.log(x) == pytest.approx(math.log(x), rel=1e-14, abs=0)


def test_exp_matches_libm():
    for x in np.linspace(-60, 60, 301):
        assert elementary.exp(x) == pytest.approx(math.exp(x), rel=2e-14, abs=0)
