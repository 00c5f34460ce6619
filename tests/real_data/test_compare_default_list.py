"""The built-in estimators that `compare` ranks if none is named."""

import pytest
from numpy.testing import assert_allclose
from real_data_samples import NOISE, SIGMA, SPARSE_X

import riskmc
from riskmc.estimators.registry import get_builtin_estimators

ZERO_CENTRED_NAMES = {"ash", "horseshoe", "james_stein", "pretest", "soft_threshold"}
EQUIVALENT_NAMES = {
    "eb_moments": "eb_reml",
    "eb_trend": "eb_adm",
    "group_linear": "efron_morris_plus",
    "sure_linear": "eb_reml",
}


def compare_defaults(x, sigma):
    """Return the labels of the table, and the last line of its conclusion."""
    table = riskmc.compare(x, sigma)
    return set(table["estimator"].to_pylist()), table.schema.metadata[b"conclusion"].decode().splitlines()[-1]


def test_sparse_data_keep_the_estimators_that_shrink_toward_zero():
    labels, note = compare_defaults(SPARSE_X, SIGMA)
    assert labels >= {"location_scale", *ZERO_CENTRED_NAMES, *EQUIVALENT_NAMES}
    assert note == "Left out, unless named with -e: bayes (the prior is not fitted)."


@pytest.mark.parametrize("centre", [100, -3])
def test_data_centred_elsewhere_omit_the_estimators_that_shrink_toward_zero(centre):
    labels, note = compare_defaults(centre + NOISE[:10], SIGMA[:10])
    assert labels.isdisjoint(ZERO_CENTRED_NAMES)
    assert all(name in note for name in ZERO_CENTRED_NAMES)


def test_equal_standard_errors_omit_only_exact_duplicates():
    x = SPARSE_X[10:25]
    labels, note = compare_defaults(x, 1)
    assert "eb_trend" in note
    builtins = get_builtin_estimators()
    assert {name for name in builtins if builtins[name].tags.is_redundant_with_equal_sigma} == {
        *EQUIVALENT_NAMES
    }
    for name, equivalent in EQUIVALENT_NAMES.items():
        assert name not in labels
        assert equivalent in labels
        assert_allclose(riskmc.shrink(x, 1, name), riskmc.shrink(x, 1, equivalent), atol=1e-6)


def test_named_estimators_are_kept():
    names = ["auto", "bayes", "eb_trend", "james_stein"]
    table = riskmc.compare(100 + NOISE[:10], 1, names)
    assert set(table["estimator"].to_pylist()) == {"ordinary", *names}
    assert b"Left out" not in table.schema.metadata[b"conclusion"]
