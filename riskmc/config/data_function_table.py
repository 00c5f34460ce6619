"""Parse a [[data]] TOML table, which names a user's function that generates θ, and optionally x and more.

The function is called a few times, in a dry run, to learn what it returns. A *size* is an exposure or a
number of trials. The *scale* is σ or the sizes, according to the model.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from riskmc.config.data_checks import check_draws
from riskmc.config.formatting import format_received
from riskmc.config.function_loading import load_table_function
from riskmc.config.grid_expansion import iterate_combinations
from riskmc.config.study import MAX_K
from riskmc.config.user_parameters import count_user_combinations, expand_user_grid
from riskmc.config.validation import (
    RawTable,
    RawValue,
    parse_boolean,
    parse_text,
    reject_unknown_keys,
    require_keys,
)
from riskmc.errors import RiskmcError
from riskmc.models.base import Model
from riskmc.models.data_function import DataFunction
from riskmc.models.theta import ThetaSpec
from riskmc.models.vector import Vector
from riskmc.parameters import format_parameters
from riskmc.user_functions.argument_binding import AUXILIARY_X_KEY, Namespace, bind_arguments
from riskmc.user_functions.return_values import flatten_numbers

DATA_KEYS = ("name", "label", "batched", "k")
"""The keys that are not parameters of the function."""
# A block is the replicates that a batched function returns in one call.
MAX_BLOCK_VALUE_COUNT = 2**16  # The limit on replicates × k.
MAX_BLOCK_SIZE = 256
DRY_RUN_REPLICATE_COUNT = 2
# A count model has a longer dry run, because small means determine whether it needs importance sampling.
MAX_COUNT_DRY_RUN_REPLICATE_COUNT = 64
MAX_COUNT_DRY_RUN_VALUE_COUNT = 4096


def _get_block_size(k: int) -> int:
    """Return the replicates per batched call: a power of two other than k, so a missing axis is detected."""
    max_size = min(MAX_BLOCK_SIZE, MAX_BLOCK_VALUE_COUNT // k)
    size = 1 << max(max_size.bit_length() - 1, 0)
    return size // 2 if size == k > 1 else size


def _find_scale_aliases(function: DataFunction, arrays: Mapping[str, NDArray[np.generic]]) -> tuple[str, ...]:
    """Return the user-defined keys of `arrays` that another function reads and that equal the scale.

    An estimator that reads such a key, as with "se" for "sigma", works in the units of the data.
    """
    scale = arrays[function.model.scale_name].ravel()
    return tuple(
        key for key in function.used_auxiliary_keys if np.array_equal(flatten_numbers([arrays[key]]), scale)
    )


def _perform_dry_run(
    function: DataFunction, requested_names: Collection[str], *, needs_covariates: bool, has_stated_size: bool
) -> DataFunction:
    """Validate the function's first replicates, and return a copy that records what it returns."""
    seed = function.seed
    function = function.infer_structure(MAX_K)
    keys = function.keys
    model = function.model.with_inputs(has_exposures_or_trials=function.model.exposure_or_trials_key in keys)
    function = replace(function, model=model)
    used_keys = {*function.vector_keys, AUXILIARY_X_KEY, *requested_names}
    if needs_covariates:
        used_keys.add("covariates")
    function = function.select_keys(used_keys)
    first_draws = function.draw(seed, 0, DRY_RUN_REPLICATE_COUNT)
    check_draws(function, first_draws, has_stated_size)
    sample = first_draws
    if not function.model.has_additive_noise:  # A count model.
        replicate_count = min(MAX_COUNT_DRY_RUN_REPLICATE_COUNT, MAX_COUNT_DRY_RUN_VALUE_COUNT // function.k)
        sample = function.draw(seed, 0, max(DRY_RUN_REPLICATE_COUNT, replicate_count))
    value_count = flatten_numbers(first_draws.values()).size // DRY_RUN_REPLICATE_COUNT
    function = replace(
        function,
        values_per_replicate=value_count,
        sample_theta=Vector.from_array(np.nan_to_num(sample["theta"].ravel())),
    )
    if function.scale_key in keys:
        function.check_arrays(sample, 0, function.model, is_loss_normalized=False)
        sample_scale = Vector.from_array(sample[function.scale_key].ravel())
        function = replace(
            function, sample_scale=sample_scale, scale_aliases=_find_scale_aliases(function, sample)
        )
    if needs_covariates and "covariates" in keys:
        regressor_count = function.compute_regressors(first_draws, 0).shape[1]
        function = replace(function, covariate_count=regressor_count - 1)  # Excludes the intercept.
    return function


class DataFunctionTable:
    """A validated [[data]] table, which `expand` converts to its `ThetaSpec`s at any k.

    Attributes:
        label: The name of the design: the table's `label`, or else the function's name.
        k_grid: The table's own values of k, or None if it takes the config's.
        combination_count: The number of combinations of the parameter values that the table lists.
    """

    def __init__(self, table: RawValue, directory: Path, stated_scale_keys: Collection[str]) -> None:
        """Load the function and validate the table.

        Args:
            table: The TOML table, or the value of its key `name` alone.
            directory: The directory against which the reference to the function is resolved.
            stated_scale_keys: The keys among sigma, exposure and trials that the config's top level has.
        """
        if isinstance(table, str) or callable(table):
            table = {"name": table}
        if not isinstance(table, Mapping):
            raise RiskmcError(
                f'expected a table, such as name = "sim.py:my_data"; got {format_received(table)}.'
            )
        require_keys(table, "name")
        function, table = load_table_function(table, directory, DATA_KEYS)
        self._function = function
        self._stated_scale_keys = stated_scale_keys
        self.label = parse_text("label", table["label"]) if "label" in table else function.short_name
        self.k_grid = table.get("k")
        self._is_batched = parse_boolean("batched", table.get("batched", False))
        if self._is_batched and "n" not in function.parameters:
            raise RiskmcError(
                f"{function.name} is batched, so it requires a parameter n, the number of replicates. "
                "Add n, or set batched = false."
            )
        parameter_keys = self._find_parameter_keys(table)
        reject_unknown_keys(table, (*DATA_KEYS, *parameter_keys))
        for key in stated_scale_keys:
            if key in parameter_keys and key not in table and not function.is_set_by_partial(key):
                raise RiskmcError(
                    f'{function.name} has the parameter "{key}", but a data function does not receive the '
                    f'top-level {key}. Move "{key}" to this table, and return it with the data.'
                )
        self._grids = {key: table[key] for key in parameter_keys if key in table}
        self._defaults = {
            key: function.defaults[key]
            for key in parameter_keys
            if key in function.defaults and key not in table
        }
        self._x_keys: set[str] = set()  # The keys under which x has been stored at any grid point.
        self.combination_count = count_user_combinations(self._grids)

    def _find_parameter_keys(self, table: RawTable) -> list[str]:
        """Return the keys that `table` may use to pass values to the function."""
        reserved_names = (*DATA_KEYS, "rng", *self._get_supplied_arguments(k=1))
        keys = [name for name in self._function.parameters if name not in reserved_names]
        if self._function.accepts_any_keyword:
            keys += [key for key in table if key not in (*keys, *reserved_names) and str(key).isidentifier()]
        return keys

    def _get_supplied_arguments(self, k: int) -> dict[str, int]:
        """Return the arguments that riskmc supplies: k and, if the function is batched, the block size n."""
        return {"k": k, "n": _get_block_size(k)} if self._is_batched else {"k": k}

    def _check_role_of_x(self, function: DataFunction) -> None:
        """Raise if x has θ's shape at only some grid points, as a data matrix does at n = p by chance."""
        self._x_keys |= {"x", AUXILIARY_X_KEY}.intersection(function.keys)
        if len(self._x_keys) > 1:
            raise RiskmcError(
                f'"x" from {self._function.name} has the shape of theta at some grid points, where it would '
                'be the ordinary estimate, and not at others. Return it under another key, such as "sample".'
            )

    def expand(
        self, k: int, seed: int, model: Model, requested_names: Collection[str], *, needs_covariates: bool
    ) -> Iterator[ThetaSpec]:
        """Yield a `ThetaSpec` for each combination of parameter values, after a dry run of the function.

        Args:
            k: The value of `k` for the function and for expressions.
            seed: The study's seed.
            model: The config's model, which determines the key of the scale.
            requested_names: The parameter names of the user's estimators, losses and metrics.
            needs_covariates: True if a built-in estimator regresses on covariates.
        """
        settings = self._get_supplied_arguments(k)
        # Marking them as stated makes them override the defaults in the function's signature.
        namespace = Namespace(settings=settings, stated_settings=settings)
        bound = bind_arguments(self._function, namespace, self._grids)
        if bound.missing:
            raise RiskmcError(
                f'"{bound.missing[0]}" is missing: {self._function.name} has no default for it. '
                "Set it in this table."
            )
        axes = {key: expand_user_grid(self._function, key, grid, k, {}) for key, grid in self._grids.items()}
        block_size = settings.get("n", 0)  # 0 means that the function is not batched.
        for parameters, labels in iterate_combinations(axes):
            description = format_parameters(labels)
            label = f"{self.label}({description})" if description else self.label
            binding = replace(bound, constants={**parameters, **bound.constants})
            function = _perform_dry_run(
                DataFunction(binding, label, k, seed, model, block_size=block_size),
                requested_names,
                needs_covariates=needs_covariates,
                has_stated_size=model.exposure_or_trials_key in self._stated_scale_keys,
            )
            self._check_role_of_x(function)
            yield ThetaSpec(
                label,
                shape_name=self.label,
                parameters=parameters | self._defaults,
                values=None,
                function=function,
                parameter_labels=labels,
            )
