"""A user-defined data function, which generates replicates.

It returns θ, and optionally x, the *scale* (σ, Poisson exposures or binomial trials), covariates, and
*auxiliary* data under any other key. An x that lacks θ's shape is auxiliary too.
A *batched* function returns a block of replicates per call.
"""

import math
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from riskmc.arrays import FloatArray
from riskmc.errors import FunctionFailureError, RiskmcError, raise_if_any_invalid
from riskmc.models.base import Model
from riskmc.models.covariates import build_regressors
from riskmc.models.layout import VECTOR_LAYOUT, Layout, infer_layout
from riskmc.models.vector import Vector
from riskmc.user_functions.argument_binding import AUXILIARY_X_KEY, BoundFunction
from riskmc.user_functions.calling import Arguments, CallSequence
from riskmc.user_functions.errors import CallError, InvalidReturnValueError
from riskmc.user_functions.function import UserFunction
from riskmc.user_functions.return_values import check_alignment, copy_value, get_numeric_shape, to_mapping
from riskmc.user_functions.rng import Purpose

MAX_DATA_MAGNITUDE = 1e60

type ReturnedData = Mapping[str, Any]
"""The unvalidated values that one call returned, by key."""
type DataArrays = dict[str, NDArray[Any]]
"""Arrays by key, with a row for each replicate. Auxiliary data may have any dtype."""


def _format_keys(keys: Iterable[object]) -> str:
    return ", ".join(str(restore_key(key)) for key in keys)


def restore_key[Key](key: Key) -> Key | str:
    """Return the key under which the user's function returned a value."""
    return "x" if key == AUXILIARY_X_KEY else key


def _rename_x(data: ReturnedData) -> ReturnedData:
    """Return `data` with x under AUXILIARY_X_KEY."""
    return {AUXILIARY_X_KEY if key == "x" else key: value for key, value in data.items()}


@dataclass(frozen=True, eq=False)
class DataFunction:
    """A user-defined data function, with a value for each of its parameters.

    Attributes:
        binding: The user's function, with its parameter values bound.
        label: The text that identifies it in messages.
        k: The number of coordinates: the config's k until `infer_structure` has counted the entries of θ.
        seed: The study's seed, which validation calls use.
        model: The model, in its form with exposures or trials if the function returns them.
        block_size: The number of replicates that a batched function generates per call, from one `rng`.
            It is 0 if the function is not batched.
        layout: The shape of θ.
        keys: The keys that the function returns. It is empty until the first call has determined them.
        used_keys: The keys that riskmc or another function reads.
        value_count: The total number of array elements under `used_keys` in one replicate.
        sample_theta: The θ of the first few replicates, concatenated.
        sample_scale: The σ, exposures or trials of those replicates, if the function returns any.
        scale_aliases: The auxiliary keys whose values equal `sample_scale`.
        covariate_count: The number of covariates besides the intercept, or 0 if that is not yet known or no
            built-in estimator reads them.
    """

    binding: BoundFunction
    label: str
    k: int
    seed: int
    model: Model
    block_size: int = 0
    layout: Layout = VECTOR_LAYOUT
    keys: tuple[str, ...] = ()
    used_keys: tuple[str, ...] = ()
    values_per_replicate: int = 0
    sample_theta: Vector | None = None
    sample_scale: Vector | None = None
    scale_aliases: tuple[str, ...] = ()
    covariate_count: int = 0

    @property
    def user_function(self) -> UserFunction:
        return self.binding.function

    @property
    def scale_key(self) -> str:
        """The key of σ, exposures or trials. It is empty if the model has no scale."""
        return self.model.scale_name if self.model.scale_name in self.model.noise_config_keys else ""

    @property
    def vector_keys(self) -> tuple[str, ...]:
        """The keys that the model defines. Each holds a number for each coordinate."""
        return tuple(filter(None, ("theta", self.scale_key, "x")))

    @property
    def used_auxiliary_keys(self) -> tuple[str, ...]:
        """The keys that riskmc does not interpret and another function reads."""
        return tuple(key for key in self.used_keys if key not in (*self.vector_keys, "covariates"))

    def select_keys(self, keys: Collection[str]) -> DataFunction:
        """Return a copy whose `used_keys` are the returned keys that are in `keys`."""
        return replace(self, used_keys=tuple(key for key in self.keys if key in keys))

    def infer_structure(self, max_coordinate_count: int) -> DataFunction:
        """Call the function once, and return a copy with the keys of its result and the layout of its θ."""
        results: dict[int, ReturnedData] = {}
        self._call_function(self.seed, range(1), results.__setitem__)
        data = results[0]
        theta_shape = (get_numeric_shape(data["theta"]) or ())[bool(self.block_size) :]
        layout = infer_layout(theta_shape, self.k)
        coordinate_count = layout.count_coordinates(self.k)
        if not 1 <= coordinate_count <= max_coordinate_count:
            cause = f"theta has the shape {theta_shape}; it must have 1 to {max_coordinate_count:,} entries"
            raise self._create_error("replicate 1", cause)
        function = replace(self, k=coordinate_count, layout=layout)
        if "x" in data and function._has_another_shape(data["x"]):
            data = _rename_x(data)
        return replace(function, keys=tuple(data))

    def _has_another_shape(self, x: object) -> bool:
        """Return whether x is a numeric array that cannot be read in the shape of θ."""
        shape = get_numeric_shape(x)
        if not shape:
            return False
        shape = shape[bool(self.block_size) :]
        if self.layout.is_flat:
            return not infer_layout(shape, self.k).is_flat or (bool(shape) and math.prod(shape) != self.k)
        return shape != self.layout.get_shape(self.k)

    def draw(self, seed: int, first_replicate: int, replicate_count: int) -> DataArrays:
        """Generate the data of consecutive replicates.

        Args:
            seed: The seed of the function's `rng`.
            first_replicate: The zero-based index of the first replicate.
            replicate_count: The number of rows in each array.

        Returns:
            An array for each used key. The arrays of `vector_keys` have the shape (replicate_count, k).
        """
        if self.block_size:
            return self._draw_blocks(seed, first_replicate, replicate_count)
        return self._draw_replicates(seed, first_replicate, replicate_count)

    def check_arrays(
        self, arrays: Mapping[str, FloatArray], first_replicate: int, model: Model, is_loss_normalized: bool
    ) -> None:
        """Check generated data, and raise FunctionFailureError for the first invalid value.

        Args:
            arrays: The result of `draw`, with the study's scale added if the function returns none.
            first_replicate: The zero-based index of the replicate in the first row.
            model: The model that the data must be valid for.
            is_loss_normalized: True if a loss divides by the variance of x.
        """

        def format_location(index: int) -> str:
            row, coordinate = divmod(index, self.k)
            position = np.unravel_index(coordinate, self.layout.get_shape(self.k))
            position_text = ", ".join(str(axis_index + 1) for axis_index in position)
            entry = f"coordinate {position_text}" if self.layout.is_flat else f"entry ({position_text})"
            return f"replicate {first_replicate + row + 1}, {entry}"

        try:
            for name in self.vector_keys:
                if name in arrays:
                    is_valid = abs(arrays[name]) <= MAX_DATA_MAGNITUDE
                    cause = f"in {name} is not a finite number of magnitude at most {MAX_DATA_MAGNITUDE:g}"
                    raise_if_any_invalid(~is_valid, arrays[name], cause, format_location)
            scale = arrays[model.scale_name]
            model.check_scale(scale, format_location)
            model.check_drawn_theta(arrays["theta"], scale, is_loss_normalized, format_location)
            if "x" in arrays:
                model.check_data(arrays["x"], scale, format_location)
        except RiskmcError as error:
            location = ", ".join(error.locations) or f"replicate {first_replicate + 1} or later"
            raise self._create_error(location, error.message) from None

    def compute_regressors(self, arrays: Mapping[str, NDArray[Any]], first_replicate: int) -> FloatArray:
        """Return orthonormal bases of the intercept and the covariates in `arrays`, a result of `draw`.

        The shape is (replicates, basis vectors, k), with one replicate if all have the same covariates.
        """
        covariates = arrays["covariates"]
        try:
            return self._convert_covariates(covariates)
        except RiskmcError as error:
            for row in range(len(covariates)):  # Find the replicate that caused the error.
                try:
                    self._convert_covariates(covariates[row : row + 1])
                except RiskmcError as row_error:
                    location = f"replicate {first_replicate + row + 1}"
                    raise self._create_error(location, row_error.message) from None
            raise self._create_error(f"replicate {first_replicate + 1} or later", error.message) from None

    def _create_error(self, location: str, cause: str) -> FunctionFailureError:
        k = self.layout.get_stated_k(self.k)
        return FunctionFailureError(
            f'data function "{self.label}" failed at k = {k}, {location}: {cause.removesuffix(".")}.'
        )

    def _convert_result(self, result: object) -> ReturnedData:
        """Convert a return value to a mapping, and check its keys."""
        data = to_mapping(result)
        if data is None or "theta" not in data:
            received = f"a {type(result).__name__}" if data is None else f"the keys {_format_keys(data)}"
            raise InvalidReturnValueError(f'it returned {received}, not a dict with the key "theta"')
        if AUXILIARY_X_KEY in self.keys:
            data = _rename_x(data)
        if self.keys and (len(data) != len(self.keys) or not all(map(data.__contains__, self.keys))):
            raise InvalidReturnValueError(
                f"it returned the keys {_format_keys(data)}, but its first call returned "
                f"{_format_keys(self.keys)}. Return the same keys in every call"
            )
        if hasattr(type(result), "columns"):  # The columns of a data frame are already aligned.
            return {key: np.asarray(column) for key, column in data.items()}
        return data

    def _call_function(
        self, seed: int, call_indices: range, store_data: Callable[[int, ReturnedData], None]
    ) -> None:
        """Call the function for each of these replicates or, if it is batched, blocks of replicates."""

        def store_result(index: int, result: object, arguments: Arguments) -> None:
            store_data(index, self._convert_result(result))

        purpose = Purpose.BATCHED_DATA if self.block_size else Purpose.DATA
        try:
            CallSequence(self.binding, purpose, seed, call_indices, lambda index: {}, store_result).run()
        except CallError as error:
            if self.block_size:
                block_start = error.replicate * self.block_size
                location = f"replicates {block_start + 1} to {block_start + self.block_size}"
            else:
                location = f"replicate {error.replicate + 1}"
            raise self._create_error(location, error.cause) from error.__cause__

    def _draw_replicates(self, seed: int, first_replicate: int, replicate_count: int) -> DataArrays:
        """Generate data with one call per replicate."""
        arrays: DataArrays = {}
        for name in self.used_keys:
            if name in self.vector_keys:
                arrays[name] = np.empty((replicate_count, self.k))
            else:
                arrays[name] = np.empty(replicate_count, object)
        shape = (self.k,)

        def store_data(row: int, data: ReturnedData) -> None:
            for name, array in arrays.items():
                if array.ndim == 1:  # Auxiliary data or covariates, as one object per replicate.
                    check_alignment(data[name], name, data["theta"])
                    array[row] = copy_value(data[name])
                else:  # θ defines the order of the coordinates.
                    array[row] = self.layout.flatten_value(data[name], shape, name, [data["theta"]])

        self._call_function(seed, range(first_replicate, first_replicate + replicate_count), store_data)
        return arrays

    def _convert_block(self, name: str, value: Any) -> NDArray[Any]:
        """Convert one result of a batched function to an array with a row for each replicate."""
        shape = (self.block_size, self.k)
        if name in self.vector_keys:
            theta_shape = self.layout.get_shape(self.k)
            block_shape = (self.block_size, *theta_shape)
            if name != "x" and np.shape(value) == (self.block_size,):  # One value per replicate.
                value = np.broadcast_to(np.reshape(value, (-1, *[1] * len(theta_shape))), block_shape)
            elif name != "x" and np.shape(value) == theta_shape:  # One array for all replicates.
                value = np.broadcast_to(value, block_shape)
            return np.broadcast_to(self.layout.flatten_value(value, shape, name), shape).astype(float)
        if np.ndim(value) and len(value) != self.block_size:
            raise InvalidReturnValueError(
                f"{restore_key(name)} has the shape {np.shape(value)}, with no leading axis of "
                f"n = {self.block_size}"
            )
        return np.array(value if np.ndim(value) else [value] * self.block_size)

    def _draw_blocks(self, seed: int, first_replicate: int, replicate_count: int) -> DataArrays:
        """Generate data with one call per block, and discard the replicates outside the requested range."""
        first_block, offset = divmod(first_replicate, self.block_size)
        last_block = (first_replicate + replicate_count - 1) // self.block_size
        blocks: dict[int, DataArrays] = {}

        def store_data(index: int, data: ReturnedData) -> None:
            blocks[index] = {name: self._convert_block(name, data[name]) for name in self.used_keys}

        self._call_function(seed, range(first_block, last_block + 1), store_data)
        rows = slice(offset, offset + replicate_count)
        return {
            name: np.concatenate([block[name] for block in blocks.values()])[rows] for name in self.used_keys
        }

    def _convert_covariates(self, covariates: NDArray[Any]) -> FloatArray:
        """Validate the covariates of several replicates, and build their regressors."""
        if not self.layout.is_flat:
            raise RiskmcError(
                "built-in estimators regress on covariates only if theta is a vector. "
                "Set covariates = false in their tables."
            )
        if "category" in map(str, np.ravel(getattr(covariates[0], "dtypes", ()))):
            raise RiskmcError(
                "covariates has a categorical column. Encode it as 0/1 indicator columns, omitting one level."
            )
        try:
            values = np.array(covariates.tolist() if covariates.dtype == object else covariates, float)
        except TypeError, ValueError:
            values = np.array(np.nan)
        has_valid_shape = values.ndim in (2, 3) and values.shape[1] == self.k
        if not has_valid_shape or not (abs(values) <= MAX_DATA_MAGNITUDE).all():
            raise RiskmcError(
                f"for built-in estimators, covariates must be finite numbers in k = {self.k} rows."
            )
        values = values.reshape(len(values), self.k, -1).transpose(0, 2, 1)
        if (values == values[0]).all():
            values = values[:1]
        regressors = build_regressors(values, [f"covariate {j + 1}" for j in range(values.shape[1])])
        varying_count = regressors.shape[1] - 1
        if self.covariate_count not in (0, varying_count):
            raise RiskmcError(
                f"it returned {varying_count} non-constant covariates, but its first call returned "
                f"{self.covariate_count}. Return the same number in every call."
            )
        return regressors
