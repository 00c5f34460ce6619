"""`riskmc.fit` and `riskmc.shrink`, which apply one estimator to real data.

A row is a row of the user's input, and a unit is one of the k coordinates that the estimator receives: see
`dataset`. `auto` is the built-in estimator that stands for another one, according to the number of units.
"""

import operator
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
from numpy.typing import ArrayLike

from riskmc.arrays import FloatArray
from riskmc.config.estimator_context import EstimatorContext
from riskmc.errors import (
    InsufficientDataError,
    RiskmcError,
    add_error_context,
    format_alternatives,
    raise_if_any_invalid,
)
from riskmc.estimators.base import DEFAULT_LEVEL, ConfiguredEstimator
from riskmc.estimators.builtin.location_scale import INDEPENDENT_SE_KEY
from riskmc.estimators.forms.user import is_user_function
from riskmc.estimators.forms.vector import VectorEstimator
from riskmc.jit.interpreter import Caller, call_interpreted
from riskmc.metrics.scoring_context import NOT_FINITE_MESSAGE
from riskmc.priors.inference import PriorSet
from riskmc.priors.posterior import Posterior
from riskmc.priors.variances import VariancePrior
from riskmc.real_data.covariate_encoding import CovariateEncoding
from riskmc.real_data.dataset import CompleteCases, Dataset
from riskmc.real_data.estimator_spec import (
    EstimatorConfig,
    EstimatorSpec,
    build_estimator_config,
    configure_estimator,
    uses_covariates,
)
from riskmc.real_data.fit_description import describe_fit
from riskmc.real_data.fit_result import Fit, compute_posterior_columns, parse_optional_level
from riskmc.real_data.fitted_model import DataKind, FittedModel, RowUnits, select_units
from riskmc.real_data.fitted_parameters import compute_fitted_parameters, summarize_prior
from riskmc.real_data.interpreter_budget import FUNCTION_CALL_SECONDS, InterpreterBudget, is_interpretable
from riskmc.real_data.python_input import build_dataset
from riskmc.real_data.row_posterior import (
    TOO_FEW_UNITS_MESSAGE,
    RowPosterior,
    configure_threads,
    use_all_cores,
)
from riskmc.real_data.truncation import check_truncation
from riskmc.reporting.compilation_progress import run_compile_tasks
from riskmc.user_functions.argument_binding import BOUND_NAMES
from riskmc.user_functions.loader import user_module_scope

ESTIMATOR_DEFINITION_KEYS = frozenset({"name", "phi", "rule"})
"""The keys of an [[estimator]] table (TOML) that define the estimator, as opposed to its parameters.

`phi` is a formula for a James-Stein-type shrinkage function, and `rule` one for a coordinate's estimate.
"""


def _get_default_estimator_name(parameters: EstimatorConfig, context: EstimatorContext) -> str:
    """Return "auto", or the model's default estimator if there are parameters, since `auto` has none."""
    if parameters.keys() <= {INDEPENDENT_SE_KEY}:
        return "auto"
    if "mean" in parameters and context.model.has_sigma:
        # This empirical Bayes estimator has a parameter `mean`, unlike the default for equal variances.
        return "eb_adm"
    return context.model.get_default_estimator_name(context.noise.sigma)


def _check_covariate_support(configured: ConfiguredEstimator, context: EstimatorContext) -> None:
    """Raise if the data have covariates that the estimator would ignore."""
    if not context.covariate_count or uses_covariates(configured):
        return
    if isinstance(configured.estimator, VectorEstimator) and configured.estimator.get_regressors:
        raise RiskmcError(
            f"{configured.label} cannot shrink toward both a fixed `mean` and a regression on covariates. "
            "Omit one of them."
        )
    alternatives = format_alternatives(context.find_builtins_using_all_data())
    raise RiskmcError(f"{configured.label} does not support covariates.{alternatives}")


def _check_interval_support(configured: ConfiguredEstimator, cases: CompleteCases) -> None:
    """Raise if the estimator does not return the bounds of intervals."""
    if is_user_function(configured):
        # Run the function as plain Python, so that an error in it is not reported as missing intervals.
        with add_error_context(f'estimator "{configured}"'):
            configured.estimate_interpreted(cases.batch)
    output_names = configured.estimator.get_output_names(configured, cases.batch) or ()
    if not set(BOUND_NAMES) <= set(output_names):
        names = [
            name
            for name, estimator in cases.context.find_builtins_using_all_data().items()
            if estimator.has_interval and estimator is not configured.estimator
        ]
        raise RiskmcError(
            f"{configured.label} has no intervals.{format_alternatives(names)} For estimates alone, omit "
            "--interval, or pass level=None to riskmc.fit."
        )


def _configure_for_fit(
    config: EstimatorConfig, cases: CompleteCases, level: float | None
) -> ConfiguredEstimator:
    """Configure the estimator or its default, and request its intervals if there is a `level`."""
    if ESTIMATOR_DEFINITION_KEYS.isdisjoint(config):
        config = {"name": _get_default_estimator_name(config, cases.context), **config}
    configured = configure_estimator(config, cases, level)
    _check_covariate_support(configured, cases.context)
    if level is None:
        return configured
    _check_interval_support(configured, cases)
    return replace(configured, requested_outputs=BOUND_NAMES)


class _AppliedEstimator:
    """An estimator's output for a data set, and what follows from its priors, each computed on first use."""

    def __init__(
        self,
        dataset: Dataset,
        cases: CompleteCases,
        configured: ConfiguredEstimator,
        budget: InterpreterBudget,
    ) -> None:
        self.dataset = dataset
        self.cases = cases
        self.configured = configured
        self._call: Caller = operator.call
        if is_interpretable(configured) and budget.try_reserve([configured], cases.batch.x.shape):
            self._call = call_interpreted
        else:
            run_compile_tasks(configured.estimator.get_compile_tasks(configured, dataset.model))
        with add_error_context(f'estimator "{configured.resolved}"'), configure_threads(configured):
            self.output = self._call(configured.estimate_interpreted, cases.batch)
            raise_if_any_invalid(
                ~np.isfinite(self.output.estimate[0]),
                cases.batch.x,
                f"caused the estimator to fail: {NOT_FINITE_MESSAGE}",
                lambda unit_index: dataset.format_location("x", cases.row_indices[unit_index]),
            )
        self.units = configured.get_units(cases.batch)
        self.priors = self._call(configured.get_priors, cases.batch, self.output)

    def _require_priors(self) -> PriorSet:
        """Return the priors. Raise if the estimator has none."""
        if self.priors:
            return self.priors
        if self.configured.delegate:
            raise InsufficientDataError(f"{TOO_FEW_UNITS_MESSAGE}.")
        builtins = self.cases.context.find_builtins_using_all_data()
        names = [name for name, estimator in builtins.items() if estimator.priors]
        raise RiskmcError(
            f"{self.configured.label} has no prior, and so no posterior.{format_alternatives(names)}"
        )

    @cached_property
    def encoding(self) -> CovariateEncoding:
        return CovariateEncoding.from_cases(self.dataset.covariates, self.cases, self.units.covariates)

    @cached_property
    def predicted_units(self) -> RowUnits | None:
        """The units that have no observation, and whose estimate is the mean of their prior, if any."""
        if not (self.priors and self.dataset.is_predictable.any() and self.priors.estimation):
            return None
        row_units = select_units(self.dataset, self.encoding, self.dataset.is_predictable)
        return row_units if row_units.row_indices.size else None

    @cached_property
    def fitted(self) -> dict[str, float]:
        """The value of `Fit.fitted`."""
        if self.output.prior_fits:
            prior = self.output.prior_fits[0].prior
            return summarize_prior(prior, self.units, self.cases, self.encoding)
        return self._call(compute_fitted_parameters, self.configured.resolved, self.cases, self.output)

    @cached_property
    def row_units(self) -> RowUnits:
        """The units of the fit, followed by any `predicted_units`."""
        row_units = RowUnits(self.units, self.cases.row_indices)
        return row_units.extend(self.predicted_units) if self.predicted_units else row_units

    def compute_columns(self, level: float | None) -> FloatArray:
        """Return the estimate of each row, followed by the lower and upper bounds if there is a `level`."""
        bounds = self.output.bounds if level and self.output.bounds else ()
        columns = np.concatenate([self.output.estimate, *bounds])
        if self.predicted_units:
            assert self.priors and self.priors.estimation
            posterior = Posterior(self.priors.estimation, self.predicted_units.units)
            with use_all_cores():
                columns = np.c_[columns, compute_posterior_columns(self.priors, posterior, level)]
        return self.row_units.scatter(columns, self.dataset.row_count)

    def build_posterior(self) -> RowPosterior:
        return RowPosterior(self._require_priors(), self.row_units, self.dataset.row_count)

    def build_model(self, variance_prior: VariancePrior | None) -> FittedModel:
        priors = self._require_priors()
        label = self.configured.resolved.label
        if priors.estimation is None:
            raise RiskmcError(f"with unequal standard errors, {label} has no prior to apply. Use eb_adm.")
        return FittedModel(
            estimator=label,
            fitted=dict(self.fitted),
            data_kind=DataKind.from_model(self.dataset.model),
            encoding=self.encoding,
            priors=priors,
            variance_prior=variance_prior,
            max_residual=float(Posterior(priors.estimation, self.units).residuals.max()),
        )


class DatasetFitter:
    """Applies one estimator to data sets of one model, such as the groups of --by.

    Args:
        config: The [[estimator]] table. If it defines no estimator, the default is used.
        level: The confidence level of the intervals, or None for no intervals.
        interpreter_seconds: The estimated time for which built-in estimators may run as Python, in total.
    """

    def __init__(self, config: EstimatorConfig, level: float | None, interpreter_seconds: float) -> None:
        self._config = config
        self._level = level
        self._budget = InterpreterBudget(interpreter_seconds)
        self._configured_builtins: dict[tuple[int, int, bool, bool], ConfiguredEstimator] = {}

    def _configure(self, cases: CompleteCases) -> ConfiguredEstimator:
        """Configure the estimator, or reuse a built-in that was configured for data of the same shape."""
        context = cases.context
        key = (
            context.k,
            context.covariate_count,
            context.has_random_effects,
            context.noise.sigma.is_constant,
        )
        configured = self._configured_builtins.get(key) or _configure_for_fit(
            self._config, cases, self._level
        )
        if configured.estimator.tags.is_builtin:  # A user's estimator is checked against each data set.
            self._configured_builtins[key] = configured
        return configured

    def fit(self, dataset: Dataset) -> Fit:
        """Apply the estimator to the complete cases, and predict the rows without an observation."""
        variance_prior = dataset.fit_variance_prior()
        dataset = dataset.moderate_sigma(variance_prior)
        cases = dataset.build_complete_cases()
        configured = self._configure(cases)
        check_truncation(cases.batch, is_default_estimator=configured.delegate is not None)
        applied = _AppliedEstimator(dataset, cases, configured, self._budget)
        columns = applied.compute_columns(self._level)
        return Fit(
            estimator=configured.resolved.label,
            reason=describe_fit(configured, applied.output, dataset, cases, variance_prior),
            unit_count=cases.unit_count,
            estimate=columns[0],
            low=None if self._level is None else columns[1],
            high=None if self._level is None else columns[2],
            moderated_se=dataset.scale if variance_prior else None,
            input_paths=frozenset(configured.estimator.input_files),
            _get_fitted=lambda: applied.fitted,
            _get_model=partial(applied.build_model, variance_prior),
            _get_posterior=applied.build_posterior,
        )


@user_module_scope
def fit(
    x: ArrayLike,
    sigma: ArrayLike | None = None,
    estimator: EstimatorSpec | None = None,
    *,
    level: float | None = DEFAULT_LEVEL,
    sample_size: ArrayLike | None = None,
    exposure: ArrayLike | None = None,
    trials: ArrayLike | None = None,
    covariates: object = None,
    df: float | None = None,
    weights: ArrayLike | None = None,
    model: str | None = None,
    **parameters: object,
) -> Fit:
    """Estimate the true means of `x`, with intervals whose average coverage is `level`.

    The arguments that are not listed here are those of `riskmc.shrink`.

    Args:
        level: The confidence level, or None for no intervals. An estimator that has none requires None.

    Returns:
        A `Fit`, with the estimates, intervals, and the posterior summaries of an estimator with a prior.
    """
    config = build_estimator_config(estimator, parameters)
    dataset = build_dataset(
        x,
        sigma=sigma,
        sample_size=sample_size,
        exposure=exposure,
        trials=trials,
        covariates=covariates,
        df=df,
        weights=weights,
        model_name=model,
        estimator_name=config.get("name"),
    )
    return DatasetFitter(config, parse_optional_level(level), FUNCTION_CALL_SECONDS).fit(dataset)


def shrink(
    x: ArrayLike,
    sigma: ArrayLike | None = None,
    estimator: EstimatorSpec | None = None,
    *,
    sample_size: ArrayLike | None = None,
    exposure: ArrayLike | None = None,
    trials: ArrayLike | None = None,
    covariates: object = None,
    df: float | None = None,
    weights: ArrayLike | None = None,
    model: str | None = None,
    **parameters: object,
) -> FloatArray:
    """Estimate the true means of `x`.

    Args:
        x: The estimates or counts, of shape (n,).
        sigma: The standard errors: one number, or one for each x. Counts take `exposure`, `trials` or
            `model="poisson"` instead.
        estimator: A name from `riskmc list`, "FILE.py:FUNCTION", a function, or a dict such as
            {"phi": "min(k, s2)"}. The default is `auto`, whose selection `riskmc.fit` reports.
        sample_size: The number of observations from which each x and `sigma` were computed. The standard
            errors are then moderated, which small samples require.
        exposure: The exposures of Poisson counts. The estimates are then rates.
        trials: The numbers of trials of binomial counts. The estimates are then proportions.
        covariates: An array with a row for each x, a data frame or a dict. A column of text is a category.
        df: The degrees of freedom of `sigma`, if that is an estimate.
        weights: Frequency weights: the number of observations that each x represents.
        model: The name of the sampling model. By default it is inferred from the other arguments.
        **parameters: The estimator's parameters, or `units`, which selects whether it receives x or x/σ.
            `independent_se=True` tells the default that no `sigma` was computed from its x.

    Returns:
        The estimates, of shape (n,). A row with a missing value is excluded from the fit, and gets NaN, or
        its prediction if it has covariates.

    Raises:
        RiskmcError: If the input is invalid or the estimator fails.
    """
    result = fit(
        x,
        sigma,
        build_estimator_config(estimator, parameters),
        level=None,
        sample_size=sample_size,
        exposure=exposure,
        trials=trials,
        covariates=covariates,
        df=df,
        weights=weights,
        model=model,
    )
    return result.estimate
