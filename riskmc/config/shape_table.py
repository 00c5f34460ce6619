"""Parse a TOML table that specifies a vector: [[theta]], or a scale ([sigma], [exposure] or [trials]).

Its key `shape` names a family of vectors or priors in `SHAPES`, such as "spike" or "normal". Each numeric
parameter of a shape has a *grid*: one or more values to sweep. A *label* names a vector in the results.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path

import numpy as np

from riskmc.arrays import FloatArray
from riskmc.config.formatting import MAX_LABEL_ELEMENT_COUNT, format_digest, format_received
from riskmc.config.grid_expansion import (
    count_combinations,
    expand_parameter_grids,
    get_parameter_grids,
    iterate_combinations,
)
from riskmc.config.shapes import MAX_SHAPE_VALUE, SHAPES
from riskmc.config.study import MAX_K
from riskmc.config.validation import (
    MAX_EXACT_INTEGER,
    RawTable,
    RawValue,
    add_key_context,
    check_integer,
    check_range,
    get_items,
    is_list,
    parse_boolean,
    parse_choice,
    parse_number,
    parse_text,
    reject_unknown_keys,
    require_keys,
)
from riskmc.errors import RiskmcError, add_error_context, format_count, format_number, logger
from riskmc.estimators.base import Parameter
from riskmc.io.reading.options import ReaderOptions
from riskmc.models.distributions import Prior
from riskmc.models.theta import ThetaSpec
from riskmc.models.vector import Vector
from riskmc.parameters import ParameterLabels, format_parameters
lazy from riskmc.io.reading.reader import read_data_file
lazy from riskmc.numerics.stream import RandomStream

READER_KEYS = tuple(option.name for option in fields(ReaderOptions))
READER_CHOICES = {"decimal": (".", ","), "delimiter": (",", ";", "\t", "|", " ")}
LITERAL_KEYS = {"values": ("values", "file", "column", *READER_KEYS), "mixture": ("weights", "means", "sds")}
"""The keys whose values are used as given instead of swept as grids, by shape name."""
WEIGHT_SUM_TOLERANCE = 1e-6
DRAW_PARAMETER = Parameter(default=1, low=0, high=MAX_EXACT_INTEGER)
"""The key `draw`, which seeds a prior that is drawn once rather than in each replicate."""

# The first replicate indices of priors that are drawn once. They are far beyond those of any run, and far
# apart so that θ is independent of σ.
THETA_REPLICATE_OFFSET = 2**61
SCALE_REPLICATE_OFFSET = 2**61 + 2**40


def draw_fixed_vector(
    prior: Prior, k: int, draw_number: int, replicate_offset: int = THETA_REPLICATE_OFFSET
) -> FloatArray:
    """Draw one vector from a prior, independently of the study's seed.

    Args:
        prior: The distribution of each coordinate.
        k: The number of coordinates.
        draw_number: The value of the key `draw`, which seeds the random stream.
        replicate_offset: The first replicate index in that stream. Each coordinate is drawn as one replicate.

    Returns:
        An array of shape (k,).
    """
    stream = RandomStream(seed=draw_number, first_replicate=replicate_offset, replicate_count=k, k=1)
    return stream.draw_prior(prior.family, prior.parameter_values).ravel()


@dataclass(frozen=True)
class SourceRows:
    """The rows of a data file from which a vector was read."""

    path: Path
    sheet: str | None
    row_numbers: list[int]
    """The row numbers, in the file, of the values that were kept."""
    missing_indices: list[int]
    """The indices, among the rows that pass the `where` filter, of the dropped missing values."""

    def is_aligned_with(self, other: SourceRows) -> bool:
        """Return whether both vectors omit the same rows, as far as that can be determined."""
        if self.path.samefile(other.path) and self.sheet == other.sheet:
            return self.row_numbers == other.row_numbers
        return self.missing_indices == other.missing_indices


@dataclass(frozen=True)
class _LiteralShape:
    """A vector or a mixture prior that a table lists in full, or reads from a file."""

    value: Vector | Prior | None = None
    """The vector or the prior, or None if the shape is built from parameters."""
    description: str = ""
    """The values or the file, as they appear in the label. A shape that has this has no parameters."""
    labels: ParameterLabels = field(default_factory=dict)
    """A mixture's formatted lists, by key."""
    source_rows: SourceRows | None = None


def _parse_number_list(key: str, items: RawValue, min_value: float = -MAX_SHAPE_VALUE) -> FloatArray:
    """Convert a list of numbers or constant expressions to an array, and check its range."""
    with add_key_context(key, items):
        if not is_list(items) or not 0 < len(items) <= MAX_K:
            raise RiskmcError(f"expected a list of 1 to {MAX_K:,} numbers.")
        is_numeric_array = isinstance(items, np.ndarray) and items.ndim == 1 and items.dtype.kind in "fiu"
        values = np.array(items if is_numeric_array else [parse_number(item) for item in items], dtype=float)
        for extreme in (values.min(), values.max()):
            check_range(parse_number(extreme), min_value, MAX_SHAPE_VALUE)
    return values


def _format_number_list(values: FloatArray) -> str:
    """Format a list for a label. A long list is identified by its digest."""
    if values.size <= MAX_LABEL_ELEMENT_COUNT:
        return ", ".join(map(format_number, values.tolist()))
    return f"{values.size} numbers {format_digest(values.tobytes())}"


def _parse_text_or_number(key: str, value: RawValue) -> str:
    """Return `value` as text. A column number or a numeric missing-value marker needs no quotes."""
    return str(value) if type(value) in (int, float) else parse_text(key, value)


def _parse_reader_option(key: str, value: RawValue) -> RawValue:
    """Validate the value of one field of `ReaderOptions`."""
    if key in ("header", "keep_totals"):
        return parse_boolean(key, value)
    if key in ("na", "where"):
        return tuple(_parse_text_or_number(key, item) for item in get_items(value))
    if key in READER_CHOICES:
        return parse_choice(key, value, READER_CHOICES[key])
    return _parse_text_or_number(key, value)


def _read_values_file(table: RawTable, directory: Path) -> _LiteralShape:
    """Read a vector from a column of a data file, and drop its missing values."""
    file_name = parse_text("file", table["file"])
    column = _parse_text_or_number("column", table["column"]) if "column" in table else None
    path = directory / file_name
    options = ReaderOptions(
        **{key: _parse_reader_option(key, table[key]) for key in READER_KEYS if key in table}
    )
    with add_error_context(path):
        data = read_data_file(path, [column] if column else [], options)
        values = data.get_numbers(column)
    is_missing = np.isnan(values)
    source_rows = SourceRows(
        path,
        options.sheet,
        row_numbers=data.row_numbers[~is_missing].tolist(),
        missing_indices=np.flatnonzero(is_missing).tolist(),
    )
    if source_rows.missing_indices:
        dropped_rows = format_count(len(source_rows.missing_indices), "row")
        logger.warning(f"{file_name}: left out {dropped_rows} with a missing {column or 'value'}.")
    description = f"{file_name}:{column}" if column else file_name
    if options.where:
        description += f" where {' and '.join(options.where)}"
    vector = Vector.from_array(_parse_number_list(file_name, values[~is_missing]))
    return _LiteralShape(vector, description, source_rows=source_rows)


def _parse_values(table: RawTable, directory: Path) -> _LiteralShape:
    """Parse a table with shape = "values"."""
    has_list = "values" in table
    has_file_keys = any(key in table for key in ("file", "column", *READER_KEYS))
    if has_list and not has_file_keys:
        values = _parse_number_list("values", table["values"])
        return _LiteralShape(Vector.from_array(values), _format_number_list(values))
    if "file" in table and not has_list:
        return _read_values_file(table, directory)
    raise RiskmcError(
        'shape = "values" requires either values = [...], or file and column; '
        f"got the keys {', '.join(table)}."
    )


def _parse_mixture(table: RawTable) -> _LiteralShape:
    """Parse a table with shape = "mixture", and drop the components of weight 0."""
    require_keys(table, "weights", "means")
    weights = _parse_number_list("weights", table["weights"], min_value=0)
    means = _parse_number_list("means", table["means"])
    sds = _parse_number_list("sds", table["sds"], min_value=0) if "sds" in table else np.zeros(means.size)
    given_lists = {"weights": weights, "means": means}
    if "sds" in table:
        given_lists["sds"] = sds
    if not weights.size == means.size == sds.size:
        lengths = ", ".join(f"{values.size} in {key}" for key, values in given_lists.items())
        raise RiskmcError(f"weights, means and sds must have the same length; got {lengths}.")
    total_weight = weights.sum()
    if abs(total_weight - 1) > WEIGHT_SUM_TOLERANCE:
        raise RiskmcError(f"weights must sum to 1; got a sum of {total_weight:.8g}.")
    components = np.column_stack([weights / total_weight, means, sds])
    prior = Prior("mixture", tuple(components[components[:, 0] > 0].ravel().tolist()))
    labels = {key: f"[{_format_number_list(values)}]" for key, values in given_lists.items()}
    return _LiteralShape(prior, labels=labels)


def _parse_shape_name(table: RawTable) -> str:
    """Return the name of the table's shape, after checking the table's keys against that shape."""
    if "shape" not in table:  # Report a misspelling in preference to the missing key.
        all_keys = (key for shape in SHAPES.values() for key in ("shape", *shape.parameters))
        reject_unknown_keys(table, dict.fromkeys(all_keys))
    require_keys(table, "shape")
    name = parse_choice("shape", table["shape"], SHAPES)
    shape = SHAPES[name]
    prior_keys = ("redraw", "draw") if shape.is_prior else ()
    reject_unknown_keys(table, ("shape", *shape.parameters, *LITERAL_KEYS.get(name, ()), *prior_keys))
    return name


class ShapeTable:
    """A validated TOML table, which `expand` converts to `ThetaSpec`s at any k, even if it is of a scale.

    Attributes:
        is_redrawn: True for a prior that is drawn again in each replicate.
        parameters: The declaration of each parameter that has a grid.
        combination_count: The size of the Cartesian product of those grids.
    """

    def __init__(self, table: RawValue, directory: Path, *, is_scale: bool = False) -> None:
        """Validate a table.

        Args:
            table: The table as the user supplied it.
            directory: The directory against which the path of a data file is resolved.
            is_scale: True for σ, exposures or trials, whose prior is drawn once by default.
        """
        if not isinstance(table, Mapping):
            raise RiskmcError(
                f'expected a table with a shape, such as shape = "spike"; got {format_received(table)}.'
            )
        if "values" in table or "file" in table:
            table = {"shape": "values", **table}
        self._name = _parse_shape_name(table)
        self._shape = SHAPES[self._name]
        self._replicate_offset = SCALE_REPLICATE_OFFSET if is_scale else THETA_REPLICATE_OFFSET
        self.is_redrawn = self._shape.is_prior and parse_boolean("redraw", table.get("redraw", not is_scale))
        if self.is_redrawn and "draw" in table:
            raise RiskmcError(
                '"draw" selects one fixed draw, but the prior is redrawn in each replicate. '
                'Set redraw = false, or remove "draw".'
            )
        self.parameters = self._select_parameters(table)
        self._grids = get_parameter_grids(table, self.parameters)
        self.combination_count = count_combinations(self._grids)
        if self._name == "values":
            self._literal = _parse_values(table, directory)
        elif self._name == "mixture":
            self._literal = _parse_mixture(table)
        else:
            self._literal = _LiteralShape()

    def _select_parameters(self, table: RawTable) -> dict[str, Parameter]:
        """Return the shape's parameters, less its unused `exclusive_keys`, plus `draw` for a fixed draw."""
        exclusive_keys = self._shape.exclusive_keys
        given_keys = [key for key in exclusive_keys if key in table]
        if exclusive_keys and len(given_keys) != 1:
            raise RiskmcError(
                f'shape = "{self._name}" requires exactly one of {", ".join(exclusive_keys)}; '
                f"got {' and '.join(given_keys) or 'none'}."
            )
        parameters = {
            key: parameter
            for key, parameter in self._shape.parameters.items()
            if key in table or key not in exclusive_keys
        }
        if self._shape.is_prior and not self.is_redrawn:
            parameters["draw"] = DRAW_PARAMETER
        return parameters

    @property
    def k(self) -> int | None:
        """The length of the listed vector, or None if the shape is defined for any k."""
        return self._literal.value.k if isinstance(self._literal.value, Vector) else None

    @property
    def source_rows(self) -> SourceRows | None:
        """The origin of the vector, if it was read from a file."""
        return self._literal.source_rows

    def is_aligned_with(self, other: ShapeTable) -> bool:
        """Return False if both tables were read from files, and omit different rows."""
        if self.source_rows is None or other.source_rows is None:
            return True
        return self.source_rows.is_aligned_with(other.source_rows)

    def _build_spec(self, k: int, values: dict[str, float], grid_labels: ParameterLabels) -> ThetaSpec:
        """Build the vector or the prior for one combination of parameter values."""
        labels = {**self._literal.labels, **grid_labels}
        # `rest` is the value of the coordinates that the shape does not otherwise set. Omit its default.
        if labels.get("rest") == "0":
            del labels["rest"]
        label = f"{self._name}({self._literal.description or format_parameters(labels)})"
        arguments = {key: value for key, value in values.items() if key != "draw"}
        vector_or_prior = self._shape.build(k, **arguments) if self._shape.build else self._literal.value
        if "count" in values:  # A user's function may index with this number of coordinates.
            values["count"] = int(values["count"])
        if not isinstance(vector_or_prior, Prior):
            return ThetaSpec(label, self._name, values, vector_or_prior, parameter_labels=labels)
        vector = None
        if not self.is_redrawn:
            with add_error_context("draw"):
                draw_number = check_integer(values["draw"], DRAW_PARAMETER.low, DRAW_PARAMETER.high)
                coordinates = draw_fixed_vector(vector_or_prior, k, draw_number, self._replicate_offset)
            vector = Vector.from_array(coordinates)
        return ThetaSpec(label, self._name, values, vector, vector_or_prior, parameter_labels=labels)

    def expand(self, k: int) -> Iterator[ThetaSpec]:
        """Yield a `ThetaSpec` of length k for each combination of parameter values."""
        axes = expand_parameter_grids(self._grids, self.parameters, k, integer_keys=("count", "draw"))
        for values, labels in iterate_combinations(axes):
            yield self._build_spec(k, values, labels)
