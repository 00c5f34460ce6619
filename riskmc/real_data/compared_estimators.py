"""Selects and configures the estimators that `compare` ranks."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from riskmc.errors import RiskmcError
from riskmc.estimators.base import ConfiguredEstimator, Tags
from riskmc.estimators.builtin.location_scale import INDEPENDENT_SE_KEY
from riskmc.estimators.forms.delegating import DelegatingEstimator
from riskmc.estimators.registry import get_builtin_estimators
from riskmc.models.base import Batch
from riskmc.real_data.dataset import CompleteCases
from riskmc.real_data.estimator_spec import EstimatorConfig, configure_estimator, uses_covariates

NON_PARAMETER_KEYS = frozenset({"name", "label", "units", "batched"})
"""The [[estimator]] TOML keys that set no parameter. With any other, the label lists parameters."""
MIN_COMMON_SIGN_FRACTION = 0.8
"""The fraction of the values that must share a sign. Sparse data do not reach it, whatever their mean."""
MIN_CENTRE_STATISTIC = 3
"""The |t| of the mean of x/σ that is also required, because a few values may share a sign by chance."""


class EstimatorSelection(NamedTuple):
    """The estimators to compare, and the built-ins that were left out."""

    estimators: dict[str, ConfiguredEstimator]
    """The estimators by label."""
    omitted_names: dict[str, list[str]]
    """The names of the built-ins that accept the data but do not suit them, by reason."""

    def describe_omissions(self) -> str:
        """Return the note that lists `omitted_names`."""
        groups = [f"{', '.join(names)} ({reason})" for reason, names in self.omitted_names.items()]
        return f"Left out, unless named with -e: {'; '.join(groups)}."


def _is_centred_away_from_zero(batch: Batch) -> bool:
    """Return whether most values share a sign, and their mean differs significantly from 0."""
    z_values = batch.x[0] / batch.sigma[0]
    common_sign_fraction = max(np.mean(z_values > 0), np.mean(z_values < 0))
    standard_error = z_values.std(ddof=1) / np.sqrt(z_values.size)
    is_significant = abs(z_values.mean()) >= MIN_CENTRE_STATISTIC * standard_error
    return bool(common_sign_fraction >= MIN_COMMON_SIGN_FRACTION and is_significant)


def _explain_omission(tags: Tags, batch: Batch) -> str:
    """Return why a built-in with these tags does not suit the data, or "" if it does."""
    if tags.has_fixed_prior:
        return "the prior is not fitted"
    if tags.assumes_zero_centre and _is_centred_away_from_zero(batch):
        return "for values centred on 0"
    if tags.is_redundant_with_equal_sigma and not np.ptp(batch.sigma):
        return "redundant with equal standard errors"
    return ""


def _group_builtins(cases: CompleteCases) -> dict[str, list[str]]:
    """Return the names of the built-ins that accept the data, by their result of `_explain_omission`."""
    names_by_reason: dict[str, list[str]] = {}
    for name, estimator in cases.context.find_supported_builtins().items():
        if not isinstance(estimator, DelegatingEstimator):  # Its delegate is already in the list.
            names_by_reason.setdefault(_explain_omission(estimator.tags, cases.batch), []).append(name)
    return names_by_reason


def _get_builtin_name(config: EstimatorConfig) -> str | None:
    """Return the name of the built-in estimator that `config` names, if any."""
    name = config.get("name")
    return name if isinstance(name, str) and name in get_builtin_estimators() else None


def _enable_independent_se(config: EstimatorConfig) -> EstimatorConfig:
    """Set the option `independent_se`, if the estimator has it and `config` does not set it."""
    name = _get_builtin_name(config)
    if name and INDEPENDENT_SE_KEY in get_builtin_estimators()[name].options:
        return {INDEPENDENT_SE_KEY: True, **config}
    return config


def select_estimators(
    configs: Sequence[EstimatorConfig], cases: CompleteCases, is_sigma_independent: bool
) -> EstimatorSelection:
    """Configure `ordinary`, the estimators of `configs`, and the suitable built-ins if `configs` has none.

    Args:
        configs: The [[estimator]] TOML tables.
        cases: The data.
        is_sigma_independent: True if the user states that no σ was computed from its x.
    """
    omitted_names = {} if any(map(_get_builtin_name, configs)) else _group_builtins(cases)
    default_names = ["ordinary", *omitted_names.pop("", [])]
    default_configs: list[EstimatorConfig] = [{"name": name} for name in default_names]

    estimators: dict[str, ConfiguredEstimator] = {}
    for config in (*default_configs, *configs):
        complete_config = _enable_independent_se(config) if is_sigma_independent else config
        configured = configure_estimator(complete_config, cases)
        label = configured.label if NON_PARAMETER_KEYS.issuperset(config) else str(configured)
        ignores_covariates = cases.context.covariate_count and not uses_covariates(configured)
        if ignores_covariates and not configured.estimator.tags.is_ordinary:
            label += " (no covariates)"
        if estimators.setdefault(label, configured).estimator is not configured.estimator:
            raise RiskmcError(f'two estimators have the label "{label}". Give each a distinct `label`.')
    return EstimatorSelection(estimators, omitted_names)
