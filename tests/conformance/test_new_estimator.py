"""Adding a built-in estimator takes one new file, and no edit to any other."""

import shutil
import sys
from dataclasses import replace

import estimator_contract as contract
import numpy as np
import pytest
from numba.core.errors import TypingError
from numpy.testing import assert_allclose

import riskmc
from riskmc.estimators import builtin
from riskmc.estimators.base import ConfiguredEstimator, Tags
from riskmc.estimators.forms.vector import VectorEstimator
from riskmc.estimators.registry import get_builtin_estimators
from riskmc.models.base import Batch
from riskmc.models.normal import MODEL
from support.helpers import DATA_DIRECTORY

NAME = "toward_midrange"


@pytest.fixture
def new_estimator(tmp_path_factory, monkeypatch):
    directory = tmp_path_factory.mktemp("builtin")
    shutil.copy(DATA_DIRECTORY / "midrange_estimator.py", directory)
    monkeypatch.setattr(builtin, "__path__", [*builtin.__path__, str(directory)])
    get_builtin_estimators.cache_clear()
    yield get_builtin_estimators()[NAME]
    get_builtin_estimators.cache_clear()
    del sys.modules[f"{builtin.__name__}.midrange_estimator"]


def test_new_estimator_passes_the_conformance_checks(new_estimator, tmp_path):
    cases = [case for case in contract.list_cases(new_estimator) if case.is_supported]
    assert [case.noise for case in cases] == ["equal", "unequal", "df"]
    for case in cases:
        contract.check_run_agrees_with_shrink(case, tmp_path)
        contract.check_permutation_equivariance(case)
        contract.check_scale_equivariance(case)
        contract.check_interval(case)
    contract.check_compare_agrees_with_shrink(cases[0])


def test_new_estimator_reports_its_estimates_and_fit(new_estimator):
    fit = riskmc.fit([0, 1, 8], 1, NAME, level=None, weight=0.5)
    assert_allclose(fit.estimate, [2, 2.5, 6])
    assert fit.fitted == {"weight": 0.5, "midrange": 4}


def test_new_estimator_appears_in_list_compare_and_show(new_estimator, cli):
    assert new_estimator.formula in cli("list").stdout
    assert NAME in riskmc.compare([0, 1, 8, 3, 5, 2], 1)["estimator"].to_pylist()
    table = riskmc.run({"theta": {"values": [0, 1, 2]}, "estimator": [NAME, "ordinary"], "replicates": 100})
    assert new_estimator.title in riskmc.show(table).to_latex()


def fit_first_moments(x):
    return x, (x[0], x[0] ** 2)


def fit_at_sigma_3(estimator):
    batch = Batch(MODEL, {"x": np.array([[6.0, 1.0]]), "sigma": np.full((1, 2), 3.0)})
    return {
        name: values.item() for name, values in ConfiguredEstimator(estimator).estimate(batch).fitted.items()
    }


STANDARDIZED = VectorEstimator(
    name="moments", function=fit_first_moments, fitted_names=("first", "square"), fitted_sigma_powers=(1, 2)
)


def test_fitted_values_of_a_rescaled_function_are_in_the_units_of_the_data():
    assert fit_at_sigma_3(STANDARDIZED) == {"first": 6, "square": 36}


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"fitted_sigma_powers": ()}, ValueError, "one entry for each"),
        ({"tags": Tags(supports_unequal_variances=True)}, ValueError, "requires equal variances"),
        ({"parameters": {"first": None}}, ValueError, "both parameters and fitted_names"),
        ({"fitted_names": ("first",), "fitted_sigma_powers": (1,)}, TypingError, "tuple length"),
    ],
)
def test_inconsistent_declaration_of_fitted_values_is_rejected(changes, error, message):
    with pytest.raises(error, match=message):
        fit_at_sigma_3(replace(STANDARDIZED, **changes))
