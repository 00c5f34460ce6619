"""The data and constants that are available to an estimator, and the built-ins that support them.

The scale is σ, the exposures or the trials, according to the model. The last two are also called sizes.
A *data function* is a user's function that generates each replicate's θ or data, as a dict.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

from riskmc.config.study import build_namespace
from riskmc.config.validation import RawTable, RawValue
from riskmc.errors import format_count
from riskmc.estimators.base import Estimator
from riskmc.estimators.registry import get_builtin_estimators
from riskmc.models import Model, format_matching_models
from riskmc.models.layout import VECTOR_LAYOUT, Layout
from riskmc.models.noise import Noise
from riskmc.user_functions.argument_binding import AUXILIARY_X_KEY, Namespace

ENTRY_COUNT_NAME = "entries"
"""The name, in an estimator's expressions, of the number of entries of a θ that has several axes."""


@dataclass(frozen=True)
class EstimatorContext:
    """The data and constants that one simulated problem, or one real data set, provides to an estimator."""

    noise: Noise
    """The model and its scale. If a data function returns the scale, it is that of the first replicate."""
    theta_parameters: RawTable = field(default_factory=dict)
    """The parameter values of the [[theta]] or [[data]] table of the config."""
    returned_keys: tuple[str, ...] = ()
    """The keys that the data function returns."""
    level: float | None = None
    """The confidence level, or None if the user does not set it."""
    covariate_count: int = 0
    """The number of covariates for built-ins to regress on."""
    has_random_effects: bool = False
    """True if the covariates include a category whose levels `location_scale` shrinks."""
    is_real_data: bool = False
    """True for a user's data set. Its observations may be split for fitting and scoring, which changes σ."""
    scale_aliases: tuple[str, ...] = ()
    """The returned keys that duplicate σ, the exposures or the trials."""
    layout: Layout = VECTOR_LAYOUT
    """The shape of θ."""
    reads_only_estimates: bool = False
    """True for a study without a data function, in which nothing reads intervals or fitted values."""

    @property
    def model(self) -> Model:
        return self.noise.model

    @property
    def k(self) -> int:
        """The number of coordinates."""
        return self.noise.scale.k

    @property
    def stated_k(self) -> int:
        """The value of `k` in the config, and so in expressions."""
        return self.layout.get_stated_k(self.k)

    @property
    def has_auxiliary_x(self) -> bool:
        """True if the data function returns an x that lacks the shape of θ."""
        return AUXILIARY_X_KEY in self.returned_keys

    @property
    def _model_data_names(self) -> tuple[str, ...]:
        """The names of the data that the model defines."""
        has_scale = self.model.has_sigma or self.model.has_exposures_or_trials
        return ("x", "theta", self.model.scale_name) if has_scale else ("x", "theta")

    @property
    def auxiliary_keys(self) -> set[str]:
        """The returned keys that the model does not define."""
        return set(self.returned_keys).difference(self._model_data_names)

    @property
    def has_sigma_per_replicate(self) -> bool:
        """True if a data function returns σ, or each replicate estimates σ with `df` degrees of freedom."""
        return "sigma" in self.returned_keys or bool(self.model.df and not self.is_real_data)

    @cached_property
    def namespace(self) -> Namespace:
        """The values that a user's estimator may receive."""
        return build_namespace(
            self.model,
            self.stated_k,
            stated_level=self.level,
            data=(*self._model_data_names, *self.returned_keys),
            returned_data=self.returned_keys,
            theta_parameters=self.theta_parameters,
        )

    def get_expression_values(self, identifiers: Iterable[str]) -> dict[str, RawValue]:
        """Return θ's parameters and `df`, for an expression. Raise if they disagree on an identifier."""
        settings = {"df": self.model.df} if self.model.df else {}
        namespace = Namespace(theta_parameters=self.theta_parameters, settings=settings)
        values = {**self.theta_parameters, **settings}
        for identifier in identifiers:
            source = namespace.resolve_name(identifier, "an expression")
            if source and namespace.is_constant(source):
                values[identifier] = namespace.get_constant(source)
        return values if self.layout.is_flat else values | {ENTRY_COUNT_NAME: self.k}

    def select_specialization(self, estimator: Estimator) -> Estimator:
        """Return the specialization of `estimator` for these covariates, scale and k, or `estimator`."""
        if self.covariate_count:
            estimator = estimator.specializations.get("covariates", estimator)
        estimator = estimator.specializations.get(self.model.scale_name, estimator)
        estimator = estimator.specializations.get(f"k={self.k}", estimator)
        if self.reads_only_estimates and self.noise.scale.is_constant:
            estimator = estimator.specializations.get("equal sigma", estimator)
        return estimator

    def _count_used_covariates(self, estimator: Estimator) -> int:
        """Return the number of covariates that `estimator` regresses on."""
        return self.covariate_count if estimator.tags.uses_covariates else 0

    def get_min_k(self, estimator: Estimator) -> int:
        """Return the smallest k that `estimator` is defined for, with these covariates."""
        return estimator.tags.min_k + self._count_used_covariates(estimator)

    def explain_unsupported(self, estimator: Estimator) -> str:
        """Return why `estimator` is not defined here, as text to follow its name, or "" if it is defined."""
        model = self.model
        if not estimator.supports_model(model):
            return f"is for {format_matching_models(estimator.supports_model)}, not the {model.name} model"
        min_k = self.get_min_k(estimator)
        if self.k < min_k:
            covariate_count = self._count_used_covariates(estimator)
            condition = f" with {format_count(covariate_count, 'covariate')}" if covariate_count else ""
            reason = f"requires k >= {min_k}{condition}; got k = {self.k}"
            if covariate_count and self.is_real_data:
                reason += (
                    " rows. A category counts as one covariate for each level but the first. Omit a "
                    "covariate, or merge levels"
                )
            return reason
        if self.noise.scale.is_constant:
            return ""
        if model.has_exposures_or_trials:
            return "" if estimator.supports_unequal_sizes else "is not defined for unequal exposures"
        return "" if estimator.tags.supports_unequal_variances else "is not defined for unequal variances"

    def find_supported_builtins(self) -> dict[str, Estimator]:
        """Return, by name, each built-in that is defined here and does not read θ, specialized."""
        specializations = {
            name: self.select_specialization(estimator)
            for name, estimator in get_builtin_estimators().items()
        }
        return {
            name: estimator
            for name, estimator in specializations.items()
            if not (self.explain_unsupported(estimator) or estimator.is_oracle)
        }

    def find_builtins_using_all_data(self) -> dict[str, Estimator]:
        """Return the supported built-ins that use all of the data, including any covariates, by name."""
        return {
            name: estimator
            for name, estimator in self.find_supported_builtins().items()
            if estimator.tags.uses_covariates or not self.covariate_count
        }
