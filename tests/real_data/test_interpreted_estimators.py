"""Small inputs run as Python, with the results of the compiled code."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import riskmc
from riskmc.estimators.forms import phi, rule, vector
from riskmc.jit.interpreter import call_interpreted, is_interpreting
from riskmc.real_data import compare, fit
from riskmc.real_data.interpreter_budget import InterpreterBudget, is_interpretable
from riskmc.real_data.python_input import build_dataset

_rng = np.random.default_rng(28)
ROW_COUNT = 24
SIGMA = _rng.uniform(0.3, 1, ROW_COUNT)
X = _rng.normal(2 * _rng.standard_t(3, ROW_COUNT), SIGMA)
SIZES = _rng.integers(10, 80, ROW_COUNT)
RATES = _rng.beta(2, 6, ROW_COUNT)
DATA = {
    "equal": {"x": X, "sigma": 0.7},
    "unequal": {"x": X, "sigma": SIGMA},
    "covariates": {"x": X, "sigma": SIGMA, "covariates": _rng.normal(size=(ROW_COUNT, 2))},
    "counts": {"x": _rng.poisson(20 * RATES), "model": "poisson"},
    "exposures": {"x": _rng.poisson(SIZES * RATES), "exposure": SIZES},
    "trials": {"x": _rng.binomial(SIZES, RATES), "trials": SIZES},
}


def build_cases(x, model=None, **arguments):
    defaults = dict.fromkeys(["sigma", "exposure", "trials", "covariates", "df", "weights", "estimator_name"])
    return build_dataset(x, model_name=model, sample_size=None, **defaults | arguments).build_complete_cases()


ESTIMATORS = [
    pytest.param(kind, name, estimator.has_interval, id=f"{kind}-{name}")
    for kind, arguments in DATA.items()
    for name, estimator in build_cases(**arguments).context.find_builtins_using_all_data().items()
]


@pytest.fixture
def compiled_calls(monkeypatch):
    """Return a list that gains an entry whenever an estimator's compiled loop is requested."""
    calls = []
    for module, name in [(vector, "compile_loop"), (phi, "_compile_loop"), (rule, "_compile_loop")]:
        original = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *keys, load=original: calls.append(keys) or load(*keys))
    return calls


@pytest.mark.parametrize(("kind", "name", "has_interval"), ESTIMATORS)
def test_interpreted_fit_matches_compiled_fit(kind, name, has_interval, monkeypatch, compiled_calls):
    arguments = DATA[kind] | {"estimator": name, "level": 0.9 if has_interval else None}
    monkeypatch.setattr(fit, "FUNCTION_CALL_SECONDS", math.inf)
    interpreted = riskmc.fit(**arguments)
    assert not compiled_calls
    monkeypatch.setattr(fit, "FUNCTION_CALL_SECONDS", -1)
    compiled = riskmc.fit(**arguments)
    assert_allclose(interpreted.estimate, compiled.estimate, rtol=1e-9, atol=1e-9)
    assert interpreted.fitted == pytest.approx(compiled.fitted, rel=1e-9, abs=1e-9)
    if has_interval:
        assert_allclose([interpreted.low, interpreted.high], [compiled.low, compiled.high], atol=1e-9)


def test_interpreted_comparison_matches_compiled_comparison(monkeypatch, compiled_calls):
    def compute_ratios(seconds):
        monkeypatch.setattr(compare, "FUNCTION_CALL_SECONDS", seconds)
        table = riskmc.compare(X[:6], SIGMA[:6], ["eb_adm", "james_stein_plus", "soft_threshold"])
        return dict(zip(table["estimator"].to_pylist(), table["risk_ratio"].to_pylist(), strict=True))

    interpreted = compute_ratios(math.inf)
    assert not compiled_calls
    assert interpreted == pytest.approx(compute_ratios(0), rel=1e-9)
    assert compiled_calls


def test_only_size_selects_the_compiled_estimator(compiled_calls):
    riskmc.shrink(np.tile(X, 1000), np.tile(SIGMA, 1000), "eb_adm")
    assert compiled_calls
    compiled_calls.clear()
    riskmc.shrink(X, SIGMA, "eb_adm")  # The compiled code is now in memory.
    assert not compiled_calls


def test_budget_is_shared_by_successive_data_sets():
    configured = fit.configure_estimator({"name": "eb_adm"}, build_cases(**DATA["unequal"]))
    assert is_interpretable(configured)
    budget = InterpreterBudget(1)
    decisions = [budget.try_reserve([configured], (1, 1000)) for _ in range(100)]
    assert decisions[0]
    assert not decisions[-1]
    assert decisions == sorted(decisions, reverse=True)


def test_exception_in_interpreted_code_falls_back_to_compiled_code():
    assert call_interpreted(is_interpreting)
    assert call_interpreted(lambda: math.log(0) if is_interpreting() else -math.inf) == -math.inf
    assert not is_interpreting()
