"""Every built-in estimator, under every model that it supports, through `run`, `shrink` and `compare`."""

import estimator_contract as contract
import pytest

import riskmc
from riskmc.estimators.forms.delegating import DelegatingEstimator
from riskmc.estimators.registry import get_builtin_estimators
from riskmc.models import get_models

ESTIMATORS = list(get_builtin_estimators().values())
ALL_CASES = [case for estimator in ESTIMATORS for case in contract.list_cases(estimator)]
SUPPORTED_CASES = [case for case in ALL_CASES if case.is_supported]
CASES = [case for case in SUPPORTED_CASES if not case.estimator.is_oracle]
PRIOR_CASES = [case for case in CASES if case.has_priors]


def parametrize_cases(cases):
    return pytest.mark.parametrize("case", cases, ids=str)


def mark_slow_comparison(case):
    """Each comparison calls `shrink` 400 times, so `make test` runs only one kind of noise for each model."""
    is_first_kind = case.noise == contract.list_noise_kinds(case.model)[0]
    fits_prior = case.estimator.tags.fits_prior_in_python or isinstance(case.estimator, DelegatingEstimator)
    is_quick = is_first_kind and not fits_prior
    return pytest.param(case, marks=[] if is_quick else [pytest.mark.slow])


def mark_slow_study(case):
    """A study first checks its metrics, so `make test` runs only unequal variances for each estimator."""
    is_quick = case.noise == "unequal" and (
        case.model.has_sigma or "normal" not in case.estimator.tags.models
    )
    return pytest.param(case, marks=[] if is_quick else [pytest.mark.slow])


@parametrize_cases(CASES)
def test_run_agrees_with_shrink(case, tmp_path):
    contract.check_run_agrees_with_shrink(case, tmp_path)


@parametrize_cases([mark_slow_comparison(case) for case in CASES])
def test_compare_agrees_with_shrink(case):
    contract.check_compare_agrees_with_shrink(case)


@parametrize_cases(CASES)
def test_shrink_is_permutation_equivariant(case):
    contract.check_permutation_equivariance(case)


@parametrize_cases([case for case in CASES if contract.is_scale_equivariant(case)])
def test_shrink_is_scale_equivariant(case):
    contract.check_scale_equivariance(case)


@parametrize_cases(CASES)
def test_shrink_does_not_modify_its_inputs(case):
    contract.check_inputs_are_not_modified(case)


@parametrize_cases([case for case in CASES if case.noise != "covariates"])
def test_shrink_accepts_min_k_and_rejects_fewer(case):
    contract.check_min_k(case)


@parametrize_cases(CASES)
def test_interval_contains_the_estimate(case):
    contract.check_interval(case)


@parametrize_cases(PRIOR_CASES)
def test_fit_outputs_do_not_change_the_estimates(case):
    contract.check_outputs_do_not_change_fit(case)


@parametrize_cases([mark_slow_study(case) for case in PRIOR_CASES])
def test_study_outputs_do_not_change_the_estimates(case, tmp_path):
    contract.check_outputs_do_not_change_study(case, tmp_path)


@parametrize_cases(PRIOR_CASES)
def test_saved_prior_reproduces_the_estimates(case, tmp_path):
    contract.check_saved_prior_reproduces_fit(case, tmp_path)


@parametrize_cases(PRIOR_CASES)
def test_quantile_is_the_inverse_of_the_cdf(case):
    contract.check_quantile_inverts_cdf(case)


@parametrize_cases(PRIOR_CASES)
def test_draws_have_the_posterior_sd(case):
    contract.check_draws_match_sd(case)


@parametrize_cases([case for case in CASES if not case.has_priors])
def test_estimator_without_a_prior_rejects_posterior_summaries(case):
    with pytest.raises(riskmc.RiskmcError, match="has no prior, and so no posterior"):
        case.fit(case.draw_data()[1]).cdf(0.5)


@parametrize_cases([case for case in SUPPORTED_CASES if case.estimator.is_oracle])
def test_oracle_runs_only_in_a_simulation(case):
    contract.check_oracle(case)


@parametrize_cases([case for case in ALL_CASES if not case.is_supported])
def test_unsupported_data_are_rejected(case):
    contract.check_unsupported_data_are_rejected(case)


@parametrize_cases(
    [
        contract.Case(estimator, model, "equal")
        for estimator in ESTIMATORS
        for model in get_models().values()
        if not estimator.supports_model(model)
    ]
)
def test_unsupported_model_is_rejected(case):
    with pytest.raises(riskmc.RiskmcError, match=f"not the {case.model.name} model"):
        riskmc.run(case.make_config(), replicates=2)


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=lambda estimator: estimator.name)
def test_estimator_is_described(estimator):
    assert estimator.title
    assert estimator.formula
    assert estimator.citation
