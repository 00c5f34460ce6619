"""Risks transform under scaling, rotation and translation as theory requires."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.helpers import assert_risk_close, make_fixed_theta, run_one_row

THETA_VECTORS = st.lists(st.floats(-8, 8), min_size=4, max_size=12).map(np.array)


def compute_exact_risk(estimator_name, theta):
    return run_one_row(theta=make_fixed_theta(theta), estimator=estimator_name, method="exact")["risk"]


@given(
    THETA_VECTORS,
    st.floats(1e-6, 1e6),
    st.sampled_from(["james_stein_plus", "efron_morris", "soft_threshold"]),
)
def test_risk_scales_with_sigma_squared(theta, sigma, name):
    unscaled = run_one_row(theta=make_fixed_theta(theta), estimator=name, replicates=500)
    scaled = run_one_row(theta=make_fixed_theta(sigma * theta), sigma=sigma, estimator=name, replicates=500)
    assert scaled["exact_risk"] == pytest.approx(sigma**2 * unscaled["exact_risk"], rel=1e-9)
    assert_risk_close(scaled, sigma**2 * unscaled["risk"])


@given(THETA_VECTORS, st.floats(-1e3, 1e3))
def test_risk_is_invariant_to_rotation_for_james_stein_and_translation_for_efron_morris(theta, shift):
    rotated_theta = np.eye(theta.size)[1] * np.linalg.norm(theta)
    expected_risk = compute_exact_risk("james_stein_plus", theta)
    assert compute_exact_risk("james_stein_plus", rotated_theta) == pytest.approx(expected_risk, rel=1e-9)
    expected_risk = compute_exact_risk("efron_morris", theta)
    assert compute_exact_risk("efron_morris", theta[::-1] + shift) == pytest.approx(expected_risk, rel=1e-9)
