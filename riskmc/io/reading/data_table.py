"""The table of a data file, with access to its columns as text or as numbers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskmc.arrays import BoolArray, FloatArray, IntArray
from riskmc.errors import RiskmcError, logger
from riskmc.io import names
from riskmc.io.cell_text import format_cells, match_pattern
from riskmc.io.conditions import match_values
from riskmc.io.reading.number_parsing import (
    SPREADSHEET_ERROR_PATTERN,
    UNCALCULATED_FORMULA_MESSAGE,
    NumberFormat,
    find_missing_values,
    is_number,
    parse_numeric_cells,
    replace_missing_codes,
)

UNCALCULATED_FORMULA_PATTERN = r'^=[A-Z("$\[]'
"""The start of a spreadsheet formula, such as =SUM(A1:A9), that was saved in place of its value."""
CONDITION_OPERATOR_CHARACTERS = frozenset("<>=")
"""The characters that a condition of --where would parse as an operator in a column name."""
NAME_COLLISION_PREFIX = "shrunk_"
PLUS_MINUS_PATTERN = r"^[\s\pZ]*(?:±|\+/?[-−–])[\s\pZ]*([\d.,])"
"""The sign of a margin of error, as in ±1.2 or +/-1.2. The group is the first character of the number."""


def _to_nullable_array(values: FloatArray) -> pa.Array:
    """Convert `values` to an Arrow array with null for NaN."""
    return pa.array(values, mask=np.isnan(values))


@dataclass(frozen=True)
class DataTable:
    """The data rows of a file, with their positions in it.

    A parameter named `column` is the user's reference to a column: its name, its number from 1, or None
    for the only column. A `column_index` or a `row_index` counts from 0 in `table`.
    """

    table: pa.Table
    """The cells. A Parquet file retains its types; any other file gives unparsed text."""
    row_numbers: IntArray
    """The number of each row in the file, as a spreadsheet displays it."""
    number_format: NumberFormat = field(default_factory=NumberFormat)
    missing_markers: tuple[str, ...] = ()
    """The texts that --na declares to be missing values, in addition to the standard ones such as NA."""
    empty_row_numbers: tuple[int, ...] = ()
    """The numbers of the empty rows that were removed from within the table."""
    excluded_tables: tuple[pa.Table, ...] = ()
    """The rows that each condition of --where removed. They help to infer the decimal mark, "." or ","."""
    margin_column_index: int | None = None
    """The column whose numbers may start with a plus-minus sign, if any."""

    def find_column(self, column: str | None) -> int:
        """Return the index of `column`."""
        return names.find_column(self.table.column_names, column)

    def get_column_reference(self, column_index: int) -> str:
        """Return a column's name, or its number if the name is not usable in an option or a condition."""
        column_names = self.table.column_names
        name: str = column_names[column_index]
        is_usable = name and column_names.count(name) == 1 and CONDITION_OPERATOR_CHARACTERS.isdisjoint(name)
        return name if is_usable else str(column_index + 1)

    def format_location(self, row_index: int, column: str | None) -> str:
        """Format the location of a cell, or of a row if `column` is None, for an error message."""
        row_location = f"row {self.row_numbers[row_index]}"
        return f'{row_location}, column "{column}"' if column else row_location

    def is_text_column(self, column_index: int) -> bool:
        """Return whether a column's Arrow type is neither primitive nor nested, such as string or decimal."""
        column_type = self.table.field(column_index).type
        return not (pa.types.is_primitive(column_type) or pa.types.is_nested(column_type))

    def get_text(self, column_index: int) -> pa.Array:
        """Return a column as strings, with an empty string for null."""
        return format_cells(self.table.column(column_index))

    def get_labels(self, column: str) -> pa.Array:
        """Return a column as strings. Raise if a cell is an uncalculated formula."""
        cells = self.get_text(self.find_column(column))
        is_formula = match_pattern(cells, UNCALCULATED_FORMULA_PATTERN)
        if is_formula.any():
            location = self.format_location(int(is_formula.argmax()), column)
            raise RiskmcError(f"the cell {UNCALCULATED_FORMULA_MESSAGE}", (location,))
        return cells

    def reject_error_cells(self, column: str, is_missing: BoolArray) -> None:
        """Raise if a label is a spreadsheet error, such as #REF!, in a row where `is_missing` is false."""
        cells = self.get_text(self.find_column(column))
        is_error = match_pattern(cells, SPREADSHEET_ERROR_PATTERN) & ~is_missing
        if is_error.any():
            row_index = int(is_error.argmax())
            error_text = cells[row_index].as_py().strip()
            raise RiskmcError(
                f"{error_text} is a spreadsheet error, not a label. Correct it, or specify "
                f"--na '{error_text}'.",
                (self.format_location(row_index, column),),
            )

    def find_missing_values(self, column_index: int) -> BoolArray:
        """Return a mask of the missing values in a column."""
        return find_missing_values(self.get_text(column_index), self.missing_markers)

    def find_empty_cells(self, column_index: int) -> BoolArray:
        """Return a mask of the cells in a column that contain at most whitespace."""
        return match_pattern(self.get_text(column_index), r"^\s*$")

    def has_numbers(self, column_index: int) -> bool:
        """Return whether any non-missing cell of a column is a number."""
        distinct_cells = pc.unique(
            self.get_text(column_index).filter(~self.find_missing_values(column_index))
        )
        return any(is_number(cell.as_py()) for cell in distinct_cells)

    def match_choices(self, column_index: int, choices: Sequence[str]) -> BoolArray:
        """Return a mask of the cells in a column that equal one of `choices`, as `=` in --where does."""
        encoded = self.get_text(column_index).dictionary_encode()
        distinct_values = encoded.dictionary.to_pylist()
        is_match = np.any([match_values(distinct_values, choice) for choice in choices], axis=0)
        return np.asarray(is_match[np.asarray(encoded.indices)])

    def get_numbers(self, column: str | None) -> FloatArray:
        """Return a column as floats, with NaN where missing. Raise if a cell is not a finite number.

        The array is cached, so it is shared between calls.
        """
        column_index = self.find_column(column)
        if column_index not in self._parsed_columns:
            self._parsed_columns[column_index] = self._parse_column(column_index, column)
        return self._parsed_columns[column_index]

    @cached_property
    def _parsed_columns(self) -> dict[int, FloatArray]:
        """The cache of parsed columns, by index. Unlike a field, it is not copied by `replace`."""
        return {}

    def _remove_plus_minus_signs(self, cells: pa.Array) -> pa.Array:
        """Remove the leading ± from each cell that is not a marker of a missing value."""
        unsigned_cells = pc.replace_substring_regex(cells, PLUS_MINUS_PATTERN, r"\1")
        return pc.if_else(find_missing_values(cells, self.missing_markers), cells, unsigned_cells)

    def _parse_column(self, column_index: int, column: str | None) -> FloatArray:
        """Convert a column to floats. `column` identifies it in error messages."""
        cells = self.table.column(column_index)
        if pa.types.is_floating(cells.type) or pa.types.is_integer(cells.type):
            if cells.type == pa.float32():  # A direct cast would turn 0.1 into 0.10000000149.
                cells = cells.cast(pa.string())
            values = np.array(cells.cast(pa.float64(), safe=False))
            is_infinite = np.isinf(values)
            if is_infinite.any():
                location = self.format_location(int(is_infinite.argmax()), column)
                raise RiskmcError("the value is infinite; it must be finite or missing.", (location,))
            return replace_missing_codes(values, self.missing_markers)
        if pa.types.is_nested(cells.type) or pa.types.is_duration(cells.type):
            raise RiskmcError(f'column "{column}" has values of type {cells.type}, not numbers.')
        excluded_table = pa.concat_tables([self.table[:0], *self.excluded_tables])
        text_cells = self.get_text(column_index)
        excluded_cells = format_cells(excluded_table.column(column_index))
        if column_index == self.margin_column_index:
            text_cells = self._remove_plus_minus_signs(text_cells)
            excluded_cells = self._remove_plus_minus_signs(excluded_cells)
        return parse_numeric_cells(
            text_cells,
            excluded_cells=excluded_cells,
            number_format=self.number_format,
            missing_markers=self.missing_markers,
            follows_empty_row=np.isin(self.row_numbers - 1, self.empty_row_numbers),
            format_location=partial(self.format_location, column=column),
        )

    def with_numeric_columns(self, values_by_index: Mapping[int, FloatArray]) -> DataTable:
        """Return a copy in which each text column in `values_by_index` is replaced by its parsed values."""
        table = self.table
        for column_index, values in values_by_index.items():
            column_field = table.field(column_index)
            if self.is_text_column(column_index) and not pa.types.is_decimal(column_field.type):
                table = table.set_column(column_index, column_field.name, _to_nullable_array(values))
                table = table.replace_schema_metadata()  # pandas would restore the type from its metadata.
        return replace(self, table=table)

    def append_columns(self, new_columns: Mapping[str, FloatArray | pa.Array]) -> pa.Table:
        """Return the Arrow table with `new_columns` appended, and without its empty unnamed columns.

        If a new name collides with an existing one, every new name gets NAME_COLLISION_PREFIX.
        """
        table = self.table
        for index, name in reversed(list(enumerate(table.column_names))):
            if not name and self.is_text_column(index) and self.find_empty_cells(index).all():
                table = table.remove_column(index)

        existing_names = set(map(names.normalize_name, self.table.column_names))
        prefix = ""
        while not existing_names.isdisjoint(prefix + name for name in new_columns):
            prefix += NAME_COLLISION_PREFIX
        if prefix:
            colliding_name = next(
                name for name in self.table.column_names if names.normalize_name(name) in new_columns
            )
            name_list = ", ".join(f'"{prefix}{name}"' for name in new_columns)
            logger.warning(
                f'The file already has a column "{colliding_name}", so the result is in {name_list}.'
            )
        for name, values in new_columns.items():
            table = table.append_column(
                prefix + name, values if isinstance(values, pa.Array) else _to_nullable_array(values)
            )
        return table
