"""The interface that all checks of users' functions share."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from riskmc.errors import RiskmcError
from riskmc.estimators.checks import compare_estimates
from riskmc.models.base import Batch
from riskmc.models.normal import MODEL
from riskmc.user_functions import resource_limits
from riskmc.user_functions.calling import USER_CODE_LOCK
from riskmc.user_functions.checks import (
    BooleanEvidence,
    CallBudget,
    Check,
    Comparison,
    Tolerance,
    check_user_function,
)


class CallbackCheck(Check):
    def __init__(self, callback, budget=None):
        self.callback = callback
        self.budget = budget

    def collect_evidence(self):
        return self.callback()

    def get_budget(self):
        return self.budget

    def create_error(self, subject, violation):
        return RiskmcError(f"{subject}: {'over budget' if violation is None else violation.key}")


@pytest.mark.parametrize(
    ("actual", "expected", "tolerance", "is_violation"),
    [
        ([100.5], [100.0], Tolerance(relative=0.01), False),
        ([102.0], [100.0], Tolerance(relative=0.01), True),
        ([0.5, 0.5], [0.0, 0.0], Tolerance(absolute=np.array([1.0, 0.6])), False),
        ([0.5, 0.5], [0.0, 0.0], Tolerance(absolute=np.array([1.0, 0.4])), True),
        ([np.nan, np.inf], [np.nan, np.inf], Tolerance(), False),
        ([np.nan], [1.0], Tolerance(absolute=1), True),
        ([1.0, 1.0], [1.0], Tolerance(), True),
    ],
)
def test_comparison_applies_its_tolerance(actual, expected, tolerance, is_violation):
    assert Comparison(np.array(actual), np.array(expected), tolerance).is_violation == is_violation


@pytest.mark.filterwarnings("error")
def test_compare_estimates_accepts_a_replicate_only_if_it_fails_in_both_or_agrees():
    batch = Batch(MODEL, {"x": np.zeros((4, 2)), "sigma": np.ones((1, 2))})
    actual = np.array([[np.inf, 1], [np.nan, 1], [0, 9e-7], [0, 2e-6]])
    expected = np.array([[5, np.nan], [0, 1], [0, 0], [0, 0]])
    mismatches = compare_estimates(batch, actual, expected).find_mismatches()
    assert mismatches.any(axis=1).tolist() == [False, True, False, True]


def test_check_user_function_stops_at_the_first_violation():
    checks = [
        CallbackCheck(lambda: [BooleanEvidence(False, "a")]),
        CallbackCheck(
            lambda: [BooleanEvidence(False, "b"), BooleanEvidence(True, "c"), BooleanEvidence(True, "d")]
        ),
        CallbackCheck(lambda: pytest.fail("a check ran after a violation")),
    ]
    with pytest.raises(RiskmcError, match=r'^loss "f": c$'):
        check_user_function('loss "f"', checks)


def test_check_user_function_holds_the_lock_and_ignores_floating_point_errors():
    def assert_guarded():
        assert set(np.geterr().values()) == {"ignore"}
        with ThreadPoolExecutor(1) as pool:
            assert not pool.submit(USER_CODE_LOCK.acquire, blocking=False).result()
        return []

    with np.errstate(all="raise"):
        check_user_function("f", [CallbackCheck(assert_guarded)])


def test_check_user_function_reports_a_timeout_and_releases_the_lock(monkeypatch):
    monkeypatch.setattr(resource_limits, "MIN_TIMEOUT_SECONDS", 0.2)

    def sleep_forever():
        while True:
            time.sleep(0.01)

    with pytest.raises(RiskmcError, match="over budget"):
        check_user_function("f", [CallbackCheck(sleep_forever, CallBudget(lambda: None, call_count=1))])
    with pytest.raises(RuntimeError, match="un-acquired"):
        USER_CODE_LOCK.release()


def test_nested_resource_limits_keep_the_outer_timeout(monkeypatch):
    monkeypatch.setattr(resource_limits, "MIN_TIMEOUT_SECONDS", 0.2)
    limits = resource_limits.ResourceLimits(seconds_per_call=0)

    def sleep_in_nested_calls():
        for _ in range(500):
            limits.run(lambda: time.sleep(0.01))
        return "finished"

    assert limits.run(sleep_in_nested_calls) is None
