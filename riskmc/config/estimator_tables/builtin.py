"""An [[estimator]] table of the TOML config that names a built-in estimator."""

from collections.abc import Iterator
from dataclasses import replace

from riskmc.config.estimator_context import EstimatorContext
from riskmc.config.estimator_tables.base import EstimatorTable
from riskmc.config.validation import RawTable, parse_boolean, parse_choice, reject_unknown_keys
from riskmc.errors import RiskmcError, truncate_text
from riskmc.estimators.base import ConfiguredEstimator, Estimator
from riskmc.estimators.builtin import auto
from riskmc.estimators.forms.delegating import DelegatingEstimator
from riskmc.estimators.registry import get_builtin_estimators
from riskmc.models.base import Model

BUILTIN_KEYS = ("name", "label")
SPECIALIZATION_KEYS = ("covariates", "mean")
"""The keys of the `Estimator.specializations` that shrink toward a regression and toward a fixed mean."""


def _find_builtin(table: RawTable) -> Estimator:
    """Return the estimator that the table names, after checking the table's keys against it."""
    estimators = get_builtin_estimators()
    estimator = estimators[parse_choice("name", table["name"], estimators)]
    specialization_keys = [key for key in SPECIALIZATION_KEYS if key in estimator.specializations]
    parameter_keys = [key for key in table if key not in BUILTIN_KEYS]
    if parameter_keys and not (estimator.parameters or specialization_keys):
        raise RiskmcError(
            f'unknown key "{truncate_text(parameter_keys[0])}". {estimator.name} has no parameters. '
            "Remove the key."
        )
    reject_unknown_keys(
        table, (*BUILTIN_KEYS, *estimator.parameters, *estimator.options, *specialization_keys)
    )
    if "mean" in specialization_keys and "mean" in table:
        return estimator.specializations["mean"]
    return estimator


def _configure_delegate(context: EstimatorContext, enabled_options: tuple[str, ...]) -> ConfiguredEstimator:
    """Return the built-in, with its default parameters, that the estimator `auto` applies."""
    name = auto.select_estimator_name(
        context.model.get_default_estimator_name(context.noise.sigma),
        context.find_builtins_using_all_data(),
        context.k - context.covariate_count,
        context.has_random_effects,
    )
    configured = next(BuiltinTable({"name": name}, context.model).expand(context))
    return replace(configured, enabled_options=enabled_options)


class BuiltinTable(EstimatorTable):
    """A table such as `name = "james_stein"`."""

    def __init__(self, table: RawTable, model: Model) -> None:
        estimator = _find_builtin(table)
        if "covariates" in estimator.specializations:
            self.regresses_on_covariates = parse_boolean("covariates", table.get("covariates", True))
        super().__init__(table, estimator, model)

    def _select_estimator(self, context: EstimatorContext) -> Estimator:
        return context.select_specialization(self.estimator)

    def _configure_estimators(
        self, estimator: Estimator, context: EstimatorContext
    ) -> Iterator[ConfiguredEstimator]:
        options = tuple(key for key in estimator.options if parse_boolean(key, self._table.get(key, False)))
        # The options are not numeric parameters, but are shown with the parameters in the results.
        option_labels = {"covariates": "false"} if self._table.get("covariates") is False else {}
        option_labels |= dict.fromkeys(options, "true")
        delegate = (
            _configure_delegate(context, options) if isinstance(estimator, DelegatingEstimator) else None
        )
        for configured in self._configure_numeric_parameters(estimator, context, option_labels):
            yield (
                replace(configured, enabled_options=options, delegate=delegate)
                if estimator.options
                else configured
            )
