"""Expand the grids of a parsed config to `Problem`s: sets of θ and estimators with one k, noise and loss.

A *table* is a TOML table, such as [[theta]], and its *location* identifies it in error messages, as in
"theta 2" or "sigma". The *scale* is σ, the exposures or the trials, according to the model, and a *noise* is
a model with its scale. The *ordinary risk* is that of the unbiased estimator, such as x itself.
"""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import cast

from riskmc.config.data_function_table import DataFunctionTable
from riskmc.config.estimator_context import EstimatorContext
from riskmc.config.grid_expansion import expand_grid
from riskmc.config.on_error import check_ordinary_fallback
from riskmc.config.parsed_config import ParsedConfig, describe_design
from riskmc.config.study import MAX_K, Problem
from riskmc.config.unknown_scale import check_scale_is_unused, explain_unknown_scale, get_scale_key
from riskmc.config.validation import (
    RawValue,
    add_key_context,
    check_integer,
    parse_text,
    require_keys,
)
from riskmc.errors import RiskmcError, add_error_context, make_unknown_name_error
from riskmc.estimators.base import ConfiguredEstimator, Estimator
from riskmc.estimators.forms.vector import VectorEstimator
from riskmc.metrics.losses import SQUARED
from riskmc.metrics.special import BASELINE_RATIO
from riskmc.models import get_noise_keys
from riskmc.models.base import Model
from riskmc.models.data_function import DataFunction
from riskmc.models.noise import Noise
from riskmc.models.theta import ThetaSpec


def _ignores_covariates(estimator: Estimator) -> bool:
    """Return whether `estimator` is a built-in that cannot use covariates, other than the ordinary one."""
    needs_no_warning = (
        estimator.tags.is_ordinary
        or estimator.tags.uses_covariates
        or "covariates" in estimator.specializations
        or (isinstance(estimator, VectorEstimator) and estimator.get_regressors)
    )
    return estimator.tags.is_builtin and not needs_no_warning


def find_estimator_index(key: str, value: RawValue, estimators: Sequence[ConfiguredEstimator]) -> int:
    """Return the index of the estimator that `value` names: as "label (c=1)", else by label or name.

    Args:
        key: The config key or parameter that has `value`, for error messages.
        value: The user's name for the estimator.
        estimators: The estimators to search.
    """
    requested = parse_text(key, value)
    name_getters: tuple[Callable[[ConfiguredEstimator], str], ...] = (
        str,
        lambda configured: configured.label,
        lambda configured: configured.estimator.name,
    )
    for get_name in name_getters:
        indices = [index for index, configured in enumerate(estimators) if get_name(configured) == requested]
        if len(indices) == 1:
            return indices[0]
        if indices:
            raise RiskmcError(
                f'{key} = "{requested}" matches {len(indices)} estimators. '
                f'Name one, as in "{estimators[indices[0]]}".'
            )
    labels = dict.fromkeys(configured.label for configured in estimators)
    raise make_unknown_name_error(key, requested, labels)


def _get_design_label(spec: ThetaSpec) -> str | None:
    """Return the label of the [[data]] table of `spec`, or None if it is from a θ table."""
    return spec.shape_name if spec.function else None


def _check_shared_observations(problem: Problem) -> None:
    """Raise if some estimators read auxiliary data instead of x, and others an x with independent noise."""
    if not problem.is_x_drawn_by_model:
        return
    readers = {configured.estimator.reads_x: configured for configured in problem.configured_estimators}
    if len(readers) > 1:
        raise RiskmcError(
            f'estimator "{readers[False].label}" reads only the auxiliary data of the data function, but '
            f'"{readers[True].label}" would receive an x that riskmc draws, with other noise. Return the '
            f'observations as "x". If the two are meant to differ, give {readers[False].label} a parameter x.'
        )


class ProblemBuilder:
    """A builder that forms the Cartesian product of a config's grids, and collects warnings about it."""

    def __init__(self, config: ParsedConfig, *, seed: int, is_simulated: bool) -> None:
        """Prepare to expand a config.

        Args:
            config: The config, with its tables parsed but its grids not yet expanded.
            seed: The seed for the trial calls that find what each data function returns.
            is_simulated: False if only exact risks are computed.
        """
        self._config = config
        self._scoring = config.scoring
        self._seed = seed
        self._is_simulated = is_simulated
        # These dictionaries are ordered sets.
        self._labels_ignoring_covariates: dict[str, None] = {}
        self._warnings: dict[str, None] = {}

    def build_problems(self) -> Iterator[Problem]:
        """Yield the problems, ordered by k, scale, df, loss and θ."""
        loss_group_indices = itertools.count()
        shared_k_values = self._expand_shared_k()
        data_specs_by_k = self._expand_data_tables(shared_k_values)
        for k, data_specs in data_specs_by_k.items():
            if len(data_specs_by_k) == 1 and (warning := self._config.noise.check_scale_list(k)):
                self._warnings[warning] = None
            for noises_of_one_scale in self._config.noise.expand(k):
                for noise in noises_of_one_scale:  # One for each df.
                    theta_specs = (
                        self._expand_theta_tables(noise) if k in shared_k_values else []
                    ) + data_specs
                    base_problems = [
                        self._build_base_problem(group, noise, next(loss_group_indices))
                        for group in self._group_theta_specs(theta_specs, noise.model)
                    ]
                    yield from self._expand_losses(base_problems)
                # A data function that returns the scale is not repeated for the config's other scales.
                data_specs = [spec for spec in data_specs if not spec.data_function_scale]

    @property
    def warnings(self) -> list[str]:
        """The warnings about the problems that have been built so far."""
        messages = list(self._warnings)
        if self._labels_ignoring_covariates:
            labels = ", ".join(self._labels_ignoring_covariates)
            messages.insert(0, f"These estimators do not support covariates, and run without them: {labels}.")
        return messages

    def _expand_k(self, grid: RawValue, lengths: Mapping[str, int]) -> list[int]:
        """Return the values of a grid of k, after checking them against the `lengths` of listed vectors."""
        with add_key_context("k", grid):
            k_values = [
                check_integer(point.value, 1, MAX_K) for point in expand_grid(grid, None, is_integer=True)
            ]
            for location, length in lengths.items():
                is_scale = location in get_noise_keys()
                if length not in k_values or (is_scale and set(k_values) != {length}):
                    raise RiskmcError(f"{location} lists {length} values, so k must be {length}.")
        return k_values

    @cached_property
    def _listed_lengths(self) -> dict[str, int]:
        """The length of each θ or scale that is given as `values` or a file, by location."""
        return {location: table.k for location, table in self._config.shape_tables.items() if table.k}

    def _expand_shared_k(self) -> list[int]:
        """Return the values of k for the tables that have none. They default to `_listed_lengths`."""
        config = self._config
        if not config.theta_tables and all(table.k_grid is not None for table in config.data_tables.values()):
            if "k" in config.raw:
                raise RiskmcError(
                    'the top-level "k" is not used, as every data table has its own. Remove it.'
                )
            return []
        lengths = self._listed_lengths
        if not lengths:
            require_keys(config.raw, "k")
        return self._expand_k(config.raw.get("k", list(lengths.values())), lengths)

    def _expand_theta_tables(self, noise: Noise) -> list[ThetaSpec]:
        """Return the distinct θ specs of the tables that are defined at the k of `noise`."""
        k = noise.scale.k
        has_normalized_loss = any(loss.is_normalized for loss in self._scoring.losses)
        specs_by_label: dict[str, ThetaSpec] = {}
        for location, table in self._config.theta_tables.items():
            if table.k not in (None, k):
                continue
            with add_error_context(location):
                for spec in table.expand(k):
                    noise.model.check_theta(spec, noise.scale, has_normalized_loss, self._is_simulated)
                    is_from_file = table.source_rows is not None
                    if is_from_file and spec.label in specs_by_label:
                        # For example, two tables read the same column of different sheets.
                        table_number = location.split()[-1]
                        spec = replace(spec, label=f"{spec.label} #{table_number}")
                    specs_by_label[spec.label] = spec
        if not (specs_by_label or self._config.data_tables):
            raise RiskmcError(f"k = {k}, but no theta table has {k} values. Add one, or remove {k} from k.")
        return list(specs_by_label.values())

    def _collect_data_warnings(self, function: DataFunction, label: str) -> None:
        """Record warnings about keys that nothing reads, and about a `sigma` that is not returned."""
        model = self._config.model
        unused_keys = [f'"{key}"' for key in function.keys if key not in (*function.used_keys, "covariates")]
        if unused_keys:
            model_keys = ", ".join(filter(None, ("theta", "x", get_scale_key(model), "covariates")))
            warning = (
                f'data function "{label}" returns {", ".join(unused_keys)}, which no function reads. '
                f"Under the {model.name} model, riskmc itself reads: {model_keys}."
            )
            self._warnings[warning] = None
        if model.has_sigma and "sigma" in function.user_function.parameters.keys() - function.keys:
            warning = (
                f'data function "{label}" has a parameter "sigma" that it does not return, so that is not '
                "the sigma of the noise. If it is meant to be, return it with the data."
            )
            self._warnings[warning] = None

    def _collect_default_prior_warnings(
        self, estimators: Sequence[ConfiguredEstimator], specs: Sequence[ThetaSpec]
    ) -> None:
        """Record a warning for each estimator whose fixed prior has its defaults, or not the mean of θ's."""
        has_prior_mean = any(spec.prior and spec.parameters.get("mean") for spec in specs)
        for configured in estimators:
            estimator = configured.estimator
            defaults = {name: str(parameter.default) for name, parameter in estimator.parameters.items()}
            labels = configured.parameter_labels
            misses_mean = has_prior_mean and "mean" in defaults and labels.get("mean") == defaults["mean"]
            if estimator.tags.has_fixed_prior and (labels == defaults or misses_mean):
                warning = (
                    f"{configured.label} assumes the prior {configured.parameter_text}, whatever the prior "
                    "of theta. To match the two, set its parameters to expressions, as in "
                    'tau = "sd" and mean = "mean".'
                )
                self._warnings[warning] = None

    def _expand_data_table(self, table: DataFunctionTable, k: int) -> Iterator[ThetaSpec]:
        """Yield the θ specs of a [[data]] table at one k."""
        config = self._config
        estimator_tables = [each.table for each in config.select_estimator_tables(table.label).values()]
        consumers = [each.user_function for each in estimator_tables if each.user_function]
        consumers += self._scoring.user_functions
        requested_names = {name for function in consumers for name in function.parameters}
        needs_covariates = any(each.regresses_on_covariates for each in estimator_tables)
        for spec in table.expand(
            k, self._seed, config.model, requested_names, needs_covariates=needs_covariates
        ):
            self._collect_data_warnings(cast(DataFunction, spec.function), spec.shape_name)
            yield spec

    def _expand_data_tables(self, shared_k_values: list[int]) -> dict[int, list[ThetaSpec]]:
        """Return the θ specs of the [[data]] tables at each k of the study, starting with the shared ones."""
        config = self._config
        scale_lengths = {
            key: length for key, length in self._listed_lengths.items() if key in get_noise_keys()
        }
        specs_by_k: dict[int, dict[str, ThetaSpec]] = {k: {} for k in shared_k_values}
        for location, table in config.data_tables.items():
            with add_error_context(location):
                has_own_k = table.k_grid is not None
                for k in self._expand_k(table.k_grid, scale_lengths) if has_own_k else shared_k_values:
                    for spec in self._expand_data_table(table, k):
                        if specs_by_k.setdefault(k, {}).setdefault(spec.label, spec) is not spec:
                            raise RiskmcError(
                                f'more than one data table has the label "{spec.label}". '
                                "Give each a distinct label."
                            )
        if (
            config.noise.is_scale_stated
            and not config.theta_tables
            and all(spec.data_function_scale for specs in specs_by_k.values() for spec in specs.values())
        ):
            raise RiskmcError(
                f'the top-level "{config.noise.scale_key}" is not used, as every data function returns it. '
                "Remove it from the config or from the function."
            )
        return {k: list(specs.values()) for k, specs in specs_by_k.items()}

    def _expand_estimator_tables(
        self, context: EstimatorContext, design_label: str | None
    ) -> tuple[ConfiguredEstimator, ...]:
        """Return the distinct configured estimators of the [[estimator]] tables that apply to a design."""
        estimators_by_label: dict[tuple[str, str], ConfiguredEstimator] = {}
        for location, table in self._config.select_estimator_tables(design_label).items():
            with add_error_context(location):
                for configured in table.expand(context):
                    existing = estimators_by_label.setdefault(
                        (configured.label, configured.parameter_text), configured
                    )
                    if (
                        existing.estimator is not configured.estimator
                        or existing.on_error != configured.on_error
                        or existing.is_marked_oracle != configured.is_marked_oracle
                    ):
                        raise RiskmcError(
                            f'more than one estimator has the label "{configured}". '
                            "Give each a distinct label."
                        )
        return tuple(estimators_by_label.values())

    def _find_baseline_index(
        self, estimators: Sequence[ConfiguredEstimator], design_label: str | None
    ) -> int | None:
        """Return the index of the estimator that `baseline` names, if the config has that key."""
        config = self._config
        if "baseline" not in config.raw:
            return None
        baseline = parse_text("baseline", config.raw["baseline"])
        try:
            return find_estimator_index("baseline", baseline, estimators)
        except RiskmcError:
            names = {baseline, baseline.partition(" (")[0]}
            matches = [
                each
                for each in config.estimator_tables.values()
                if names & {each.table.label, each.table.estimator.name}
            ]
            if all(each.applies_to(design_label) for each in matches):
                raise
        raise RiskmcError(
            f'baseline = "{baseline}" does not apply to {describe_design(design_label)}. Choose an estimator '
            "that applies to every design, or give one label to a different estimator for each."
        )

    @cached_property
    def _needs_problem_per_theta(self) -> bool:
        """True if the θ of one noise cannot share a problem, regardless of their ordinary risks."""
        config = self._config
        theta_parameter_names = {name for table in config.theta_tables.values() for name in table.parameters}
        reads_theta_parameters = any(
            each.table.requested_names & theta_parameter_names for each in config.estimator_tables.values()
        )
        return (
            bool(config.data_tables)
            or self._scoring.has_user_loss
            or reads_theta_parameters
            or self._scoring.needs_replicate_values
        )

    def _group_theta_specs(self, specs: list[ThetaSpec], model: Model) -> list[list[ThetaSpec]]:
        """Partition θ specs into the groups that share a problem."""
        has_known_ordinary_risks = all(
            loss.has_known_risk(model, spec) for loss in self._scoring.losses for spec in specs
        )
        if specs and has_known_ordinary_risks and not self._needs_problem_per_theta:
            return [specs]
        return [[spec] for spec in specs]

    def _build_context(self, spec: ThetaSpec, noise: Noise) -> EstimatorContext:
        """Return the estimators' context in the problem whose first θ is `spec`."""
        level = self._scoring.level
        if not self._needs_problem_per_theta:
            return EstimatorContext(noise, level=level, reads_only_estimates=True)
        context = EstimatorContext(
            noise.with_first_replicate_scale(spec), theta_parameters=spec.parameters, level=level
        )
        function = spec.function
        if function is None:
            return context
        return replace(
            context,
            returned_keys=function.keys,
            covariate_count=function.covariate_count,
            scale_aliases=function.scale_aliases,
            layout=function.layout,
        )

    def _resolve_noise(self, spec: ThetaSpec, noise: Noise) -> Noise:
        """Return the noise for `spec`, whose data function may return the scale or leave it unknown."""
        noise = noise.resolve_for_theta(spec)
        is_scale_returned = noise.is_scale_from_data_function
        if is_scale_returned or self._config.noise.is_scale_stated:
            return noise
        if noise.model.has_exposures_or_trials:
            raise RiskmcError(
                f'"{self._config.noise.scale_key}" is missing. Set it at the top of the config, or return it '
                "from the data function."
            )
        if spec.function:
            return replace(
                noise, is_scale_unknown=bool(explain_unknown_scale(spec.function, self._config.model))
            )
        return noise

    def _build_base_problem(self, specs: list[ThetaSpec], noise: Noise, loss_group_index: int) -> Problem:
        """Build a problem under squared loss, from which those under the requested losses are derived."""
        first_spec = specs[0]
        noise = self._resolve_noise(first_spec, noise)
        design_label = _get_design_label(first_spec)
        estimators = self._expand_estimator_tables(self._build_context(first_spec, noise), design_label)
        if first_spec.function and "covariates" in first_spec.function.keys:
            for configured in estimators:
                if _ignores_covariates(configured.estimator):
                    self._labels_ignoring_covariates[configured.label] = None
        if any(spec.prior for spec in specs):
            self._collect_default_prior_warnings(estimators, specs)
        problem = Problem(
            noise=noise,
            loss=SQUARED,
            theta_specs=tuple(specs),
            configured_estimators=estimators,
            baseline_index=self._find_baseline_index(estimators, design_label),
            level=self._scoring.level,
            loss_group_index=loss_group_index,
        )
        _check_shared_observations(problem)
        check_ordinary_fallback(problem)
        if noise.is_scale_unknown:
            check_scale_is_unused(problem, self._scoring)
        return problem

    def _expand_losses(self, base_problems: list[Problem]) -> Iterator[Problem]:
        """Yield each base problem under each loss.

        Unless per-replicate values are needed, the only possible metric is `mse`, which is derived from the
        risk under squared loss. If that loss is not requested, a problem with no result rows supplies its
        risk, or, if the ordinary risk is not known, `mse` is computed in each replicate.
        """
        scoring = self._scoring
        has_squared_loss = SQUARED in scoring.losses
        has_ratio = BASELINE_RATIO in scoring.metric_names
        mse_problems = {}
        for loss in scoring.losses:
            for base in base_problems:
                # A ratio over the replicates that two rows share needs each replicate's loss.
                may_skip = any(configured.on_error == "skip" for configured in base.configured_estimators)
                keeps_replicates = scoring.keeps_replicates or (has_ratio and may_skip)
                problem = replace(base, loss=loss, keeps_replicates=keeps_replicates)
                measures_metrics = scoring.needs_replicate_values or not (
                    loss.has_known_risk(problem.model, problem.theta_specs[0]) or has_squared_loss
                )
                if measures_metrics:
                    problem = replace(problem, metrics=scoring.metrics)
                elif scoring.metrics and not has_squared_loss:
                    mse_problems[base.loss_group_index] = replace(
                        base, baseline_index=None, appears_in_table=False
                    )
                yield problem
        yield from mse_problems.values()
