"""The design of a study of data like a user's: its true prior, units, estimators and replicate count."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from riskmc.arrays import FloatArray
from riskmc.config.estimator_context import EstimatorContext
from riskmc.errors import InsufficientDataError
from riskmc.estimators.base import DEFAULT_LEVEL, ConfiguredEstimator
from riskmc.estimators.builtin.auto import select_estimator_name
from riskmc.estimators.builtin.location_scale import LOCATION_SCALE
from riskmc.estimators.fitted_priors import FittedPriors
from riskmc.estimators.registry import get_builtin_estimators
from riskmc.models import get_models
from riskmc.models.base import Model
from riskmc.models.covariates import build_intercept_regressor, extend_regressors
from riskmc.models.noise import Noise
from riskmc.models.vector import Vector
from riskmc.priors.families import NORMAL
from riskmc.priors.inference import PriorSet
from riskmc.priors.prior import Prior, Units
from riskmc.priors.standalone_sampler import select_evenly
from riskmc.real_data.fitted_model import FittedModel
from riskmc.real_data.row_posterior import TOO_FEW_UNITS_MESSAGE, RowPosterior, use_all_cores

NEGLIGIBLE_SPREAD = 1e-4
"""The sd up to which a prior is a point mass: relative to the smallest σ, or for counts on the link scale."""

TARGET_CPU_SECONDS = 45
"""The time of all replicates. With the start of the run, it is about half a minute on two cores."""
FLEXIBLE_ESTIMATOR_NAMES = frozenset({LOCATION_SCALE.name, "npmle", "ash", "horseshoe"})
"""The estimators whose intervals fit a flexible prior. The time of the others is negligible."""
REPLICATE_COUNT_STEP = 100


class FitCost(NamedTuple):
    """The time to fit one flexible prior and compute its intervals, and the limit on k that it implies."""

    fixed_seconds: float
    seconds_per_unit: float
    max_unit_count: int


FIT_COSTS = {
    "normal": FitCost(0.01, 5e-5, 2000),
    "poisson": FitCost(0.025, 1.4e-4, 2000),
    "binomial": FitCost(0.025, 2.4e-4, 500),
}
"""The costs, by the name of the model."""


class StudyEstimator(NamedTuple):
    """One [[estimator]] table."""

    name: str
    settings: Mapping[str, float | str | bool]
    """The parameters and options that the table states."""


@dataclass(frozen=True, kw_only=True)
class StudyDesign:
    """A simulation in which θ is drawn from a fitted prior. Its k units are in order of their scale."""

    model: Model
    prior: Prior
    is_prior_substituted: bool
    """True if the estimates have no prior with a positive variance, so that `prior` is that of intervals."""
    has_random_effects: bool
    """True if the fit had a category whose levels `location_scale` shrinks, which a study cannot state."""
    is_prior_fixed: bool
    """True if the prior was applied from a file, instead of being fitted to these units."""
    centres: FloatArray
    multipliers: FloatArray
    scale: FloatArray
    """The σ, exposures or trials. Like `centres` and `multipliers`, it has the shape (k,)."""
    covariates: FloatArray
    """A basis of the covariates' span, of shape (k, p)."""
    source_unit_count: int
    """The number of observed units, from which the k were selected."""
    estimators: Sequence[StudyEstimator]
    fit_estimator_name: str
    auto_estimator_name: str
    """The estimator that `auto` selects for the k units."""
    scale_name: str
    """The `Transform.scale_name` of θ."""
    level: float

    @property
    def k(self) -> int:
        return self.scale.size

    @property
    def has_scale(self) -> bool:
        """False for counts without exposures."""
        return self.model.has_sigma or self.model.has_exposures_or_trials

    @property
    def replicate_count(self) -> int:
        """The number of replicates that takes about TARGET_CPU_SECONDS. It does not depend on the clock."""
        fit_count = max(sum(name in FLEXIBLE_ESTIMATOR_NAMES for name, _ in self.estimators), 1)
        cost = FIT_COSTS[self.model.name]
        seconds = fit_count * (cost.fixed_seconds + cost.seconds_per_unit * self.k)
        return REPLICATE_COUNT_STEP * max(round(TARGET_CPU_SECONDS / seconds / REPLICATE_COUNT_STEP), 1)


def _is_point_mass(prior: Prior, units: Units) -> bool:
    """Return whether the prior has a negligible variance about each unit's centre."""
    weights, locations, spreads = prior.components
    variance = (1 - prior.null_weight) * weights @ (spreads**2 + (locations - weights @ locations) ** 2)
    reference_sd = units.scale.min() if prior.family is NORMAL else 1
    return bool(np.sqrt(variance) <= NEGLIGIBLE_SPREAD * reference_sd)


def _select_true_prior(priors: PriorSet, units: Units) -> Prior:
    """Return the prior of the estimates or, if that is a point mass, one that gives their intervals.

    A fitted variance of 0 rarely excludes a positive one, and as the truth it would favour complete pooling.
    """
    for role in ("estimation", "uncertainty", "interval_correction"):  # Each is fitted on first use.
        prior: Prior | None = getattr(priors, role)
        if prior and not _is_point_mass(prior, units):
            return prior
    if priors.uncertainty is None:
        raise InsufficientDataError(f"the fit has no positive prior variance, and {TOO_FEW_UNITS_MESSAGE}.")
    return priors.uncertainty  # The user stated a variance of 0.


def _build_covariate_basis(covariates: FloatArray) -> FloatArray:
    """Return independent columns that span `covariates`, or none if the units are too few to regress on them.

    A subset of the units, or new units under a saved prior, may lack a whole category.
    """
    k = len(covariates)
    if not covariates.size:
        return covariates
    regressors = extend_regressors(build_intercept_regressor(k), covariates.T[None])[0, 1:]
    basis = regressors[regressors.any(axis=1)]
    return np.asarray(basis.T * np.sqrt(k)) if len(basis) + 1 < k else np.empty((k, 0))


def _describe_configured_estimator(configured: ConfiguredEstimator, *, has_df: bool) -> StudyEstimator:
    """Return the table of an estimator. An expression stays one, because it may depend on k."""
    settings: dict[str, float | str | bool] = dict.fromkeys(configured.enabled_options, True)
    for name, value in configured.parameter_values.items():
        label = configured.parameter_labels[name]
        parameter = configured.estimator.parameters[name]
        default = (has_df and parameter.default_with_df) or parameter.default
        if isinstance(default, str) and label == default.replace(" ", ""):
            continue
        try:
            float(label)
        except ValueError:
            settings[name] = label
        else:
            settings[name] = value
    return StudyEstimator(configured.estimator.name, settings)


def _describe_saved_estimator(model: FittedModel) -> StudyEstimator:
    """Return the table of a saved prior's estimator, with the parameters that it never fits."""
    estimator = get_builtin_estimators().get(model.estimator)
    settings = {
        name: model.fitted[name]
        for name, parameter in (estimator.parameters if estimator else {}).items()
        if isinstance(parameter.default, int | float) and name in model.fitted
    }
    return StudyEstimator(model.estimator, settings)


def _list_estimators(fit_estimator: StudyEstimator, context: EstimatorContext) -> list[StudyEstimator]:
    """Return the estimator of the fit and its rivals, except any that is not defined for these units."""
    default_name = context.model.get_default_estimator_name(context.noise.sigma)
    rivals = [StudyEstimator(name, {}) for name in (LOCATION_SCALE.name, default_name, "npmle", "ordinary")]
    estimators = [fit_estimator, *(rival for rival in rivals if rival.name != fit_estimator.name)]
    supported_names = context.find_supported_builtins()
    return [estimator for estimator in estimators if estimator.name in supported_names]


@use_all_cores()
def build_study_design(posterior: RowPosterior, get_model: Callable[[], FittedModel]) -> StudyDesign:
    """Design the study of one fit.

    Args:
        posterior: The fit's priors and units. A unit without an observation is left out.
        get_model: A function that returns the fit's model. It is called only if the priors are from a file.
    """
    priors = posterior.priors
    if isinstance(priors, FittedPriors):
        model = priors.batch.model
        fit_estimator = _describe_configured_estimator(priors.configured, has_df=bool(model.df))
        scale_name = "linear"
        level = priors.configured.level
    else:
        saved_model = get_model()
        model = get_models()[saved_model.data_kind.model_name].with_inputs(saved_model.data_kind.has_sizes)
        fit_estimator = _describe_saved_estimator(saved_model)
        scale_name = saved_model.scale_name
        level = DEFAULT_LEVEL

    units = posterior.row_units.units
    units = units.select(~np.isnan(units.x))
    if not units.x.size:
        raise InsufficientDataError("a study requires at least 1 row with a value; got 0.")
    prior = _select_true_prior(priors, units)
    # The prior is applied to the observed x, because a unit's size z may depend on it.
    with np.errstate(all="ignore"):
        unit_priors = prior.apply(units)
    centres = np.broadcast_to(unit_priors.centres, units.x.shape)
    multipliers = np.broadcast_to(unit_priors.multipliers, units.x.shape)
    k = min(units.x.size, FIT_COSTS[model.name].max_unit_count)
    indices = np.lexsort((centres, units.scale))[select_evenly(units.x.size, k)]
    covariates = _build_covariate_basis(units.covariates[indices])
    covariate_count = covariates.shape[1]
    context = EstimatorContext(
        Noise(model, Vector.from_array(units.scale[indices])), covariate_count=covariate_count
    )
    default_name = model.get_default_estimator_name(context.noise.sigma)
    return StudyDesign(
        model=model,
        prior=prior,
        is_prior_substituted=prior is not priors.estimation,
        is_prior_fixed=not isinstance(priors, FittedPriors),
        has_random_effects=isinstance(priors, FittedPriors) and priors.batch.has_random_effects,
        centres=centres[indices],
        multipliers=multipliers[indices],
        scale=units.scale[indices],
        covariates=covariates,
        source_unit_count=units.x.size,
        estimators=_list_estimators(fit_estimator, context),
        fit_estimator_name=fit_estimator.name,
        auto_estimator_name=select_estimator_name(
            default_name, context.find_builtins_using_all_data(), k - covariate_count
        ),
        scale_name=scale_name,
        level=level,
    )
