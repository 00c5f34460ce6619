"""The option `independent_se` of an [[estimator]] table."""

import numpy as np
import pytest

import riskmc
from riskmc.api.loading import load_study
from riskmc.exact.memoization import EstimatorCall
from riskmc.simulation.checkpoint.fingerprint import Fingerprints
from support.helpers import make_fixed_theta, run_rows

SIGMA = np.geomspace(0.1, 0.6, 100)
STUDY = {"theta": make_fixed_theta(-2 * np.log(SIGMA)), "sigma": make_fixed_theta(SIGMA), "replicates": 4}
"""A real trend, which standard errors that are computed from log counts would also show."""


@pytest.mark.parametrize("name", ["auto", pytest.param("location_scale", marks=pytest.mark.slow)])
def test_independent_se_allows_the_trend_and_labels_its_row(name):
    estimators = [{"name": name, "independent_se": False}, {"name": name, "independent_se": True}]
    tested_row, trusted_row = run_rows(**STUDY, estimator=estimators)
    assert trusted_row["risk"] < tested_row["risk"] / 3
    assert not tested_row["params"]
    assert trusted_row["params"] == "independent_se=true"


@pytest.mark.parametrize("name", ["auto", "location_scale"])
def test_independent_se_changes_the_checkpoint_fingerprint(name):
    def compute_fingerprint(**options):
        study = load_study({**STUDY, "estimator": {"name": name, **options}})
        problem = study.problems[0]
        call = EstimatorCall(
            problem=problem, theta_index=0, configured_estimators=problem.configured_estimators, inputs=()
        )
        return Fingerprints(study).compute_call_fingerprint(call)

    assert compute_fingerprint(independent_se=False) == compute_fingerprint()
    assert compute_fingerprint(independent_se=True) != compute_fingerprint()


@pytest.mark.parametrize(("name", "value"), [("eb_adm", True), ("auto", "sometimes"), ("location_scale", 2)])
def test_independent_se_requires_a_boolean_and_an_estimator_that_has_it(name, value):
    with pytest.raises(riskmc.RiskmcError, match="independent_se"):
        run_rows(**STUDY, estimator={"name": name, "independent_se": value})
