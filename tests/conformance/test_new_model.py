"""A model with only the required methods passes the conformance checks, with no edit to them."""

import estimator_contract as contract

from riskmc.estimators.registry import get_builtin_estimators


def test_new_model_passes_the_conformance_checks(exponential_model, tmp_path):
    cases = contract.list_cases(get_builtin_estimators()["ordinary"])
    (case,) = [case for case in cases if case.model.name == "exponential"]
    contract.check_run_agrees_with_shrink(case, tmp_path)
    contract.check_compare_agrees_with_shrink(case)
    contract.check_permutation_equivariance(case)
    contract.check_interval(case)
    contract.check_min_k(case)
