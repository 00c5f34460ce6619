"""Builds a `Dataset` from a data file, and divides its rows into the groups of --by.

A row's size is its exposure or number of trials. Its `scale` is its size or else its standard error σ, and is
unrelated to the linear, log or logit scale of a `Transform`. The levels of a column are its distinct labels.
"""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskmc.arrays import BoolArray, FloatArray, IntArray
from riskmc.errors import RiskmcError, add_error_context, logger, truncate_text
from riskmc.io.conditions import normalize_label
from riskmc.io.reading.data_table import DataTable
from riskmc.io.reading.number_parsing import AMOUNT_PATTERN
from riskmc.io.reading.options import ReaderOptions
from riskmc.io.reading.reader import read_data_file
from riskmc.real_data.array_inputs import convert_to_covariate
from riskmc.real_data.covariates import Covariate, encode_category
from riskmc.real_data.dataset import Dataset, DatasetColumn
from riskmc.real_data.dataset_options import DatasetOptions
from riskmc.real_data.file_observations import read_observations
from riskmc.real_data.transforms import Transform

MAX_CATEGORY_CODE_COUNT = 12
"""The number of distinct integers up to which a numeric covariate may be intended as a category."""


@dataclass(frozen=True)
class RowGroup:
    """The rows that share their labels in the columns of --by. Without --by, one group has every row."""

    labels: dict[str, str]
    """The group's label in each column of --by, by the name of the column."""
    row_indices: IntArray

    @property
    def name(self) -> str:
        """The labels as text, such as "region=west, year=2020". It is empty without --by."""
        return ", ".join(f"{column}={truncate_text(label)}" for column, label in self.labels.items())

    def add_error_context(self) -> AbstractContextManager[None]:
        """Return a context manager that adds the group's name, if it has one, to any RiskmcError."""
        return add_error_context(self.name) if self.name else nullcontext()


@dataclass(frozen=True, kw_only=True)
class LoadedFile:
    """The contents of a data file (`data_table`), and the data set that was built from them."""

    data_table: DataTable
    dataset: Dataset
    value_column_name: str
    """The header of the column of estimates or counts."""
    size_column_name: str | None
    """The header of the column of exposures or trials, if there is one."""
    model_input_columns: dict[int, FloatArray]
    """The parsed values of the columns that must contain numbers, by column index."""
    group_columns: Sequence[Covariate]
    """The columns of --by, as categories."""
    transform: Transform
    """The map from the file's values to `dataset.x`."""
    row_names: pa.Array | None
    """The cells of the column of --label as strings, or None without that option."""

    def describe_exclusion(self, row_index: int) -> str:
        """Return the location of the cell that excluded a row from the fit, followed by the cause."""
        dataset = self.dataset
        weight = 1 if dataset.weights is None else dataset.weights[row_index]
        sample_size = 1 if dataset.sample_sizes is None else dataset.sample_sizes[row_index]
        requires_scale = dataset.sample_sizes is None or sample_size != 1  # One observation has no variance.
        cells: list[tuple[DatasetColumn, float]] = [
            ("x", dataset.x[row_index]),
            ("sample_sizes", sample_size),
            ("scale", dataset.scale[row_index] if requires_scale else 1),
            ("weights", weight),
            *((column, column.values[row_index]) for column in (*dataset.covariates, *self.group_columns)),
        ]
        for column, value in cells:
            if np.isnan(value):
                return f"{dataset.format_location(column, row_index)}, which is missing"
        if dataset.has_zero_size[row_index] or not weight:
            return f"{dataset.format_location('scale' if weight else 'weights', row_index)}, which is 0"
        return f"{dataset.format_location('x', row_index)}, whose group has too few rows"

    def iterate_groups(self) -> Iterator[RowGroup]:
        """Yield the groups, ordered by the levels of the columns. A row with a missing label is in none."""
        if not self.group_columns:
            yield RowGroup({}, np.arange(self.dataset.row_count))
            return
        level_indices = np.array([column.values for column in self.group_columns])
        sorted_rows = np.lexsort(level_indices[::-1])
        sorted_rows = sorted_rows[~np.isnan(level_indices[:, sorted_rows]).any(axis=0)]
        if not sorted_rows.size:
            raise RiskmcError("every row has a missing value in a column of --by.")
        group_starts = np.flatnonzero(np.diff(level_indices[:, sorted_rows]).any(axis=0)) + 1
        for row_indices in np.split(sorted_rows, group_starts):
            labels = {
                column.name: column.levels[int(column.values[row_indices[0]])]
                for column in self.group_columns
                if column.levels
            }
            yield RowGroup(labels, row_indices)


def _encode_labels(data_table: DataTable, column: str, is_missing: BoolArray) -> Covariate:
    """Encode a column as a category, in which the rows marked by `is_missing` have no level."""
    data_table.reject_error_cells(column, is_missing)
    name = data_table.get_column_reference(data_table.find_column(column))
    return encode_category(name, pc.if_else(is_missing, "", data_table.get_labels(column)))


def _read_group_column(data_table: DataTable, column: str) -> Covariate:
    """Read a column of --by, in which only an empty cell or a marker of --na is missing.

    The label NA is retained. It may mean North America, and otherwise only adds a separately fitted group.
    """
    if data_table.missing_markers:
        is_missing = data_table.match_choices(data_table.find_column(column), data_table.missing_markers)
    else:
        is_missing = np.zeros(data_table.row_numbers.size, bool)
    return _encode_labels(data_table, column, is_missing)


def _read_category(data_table: DataTable, column: str) -> Covariate:
    """Read a column as a categorical covariate. Among text, NA is a label, as it may mean North America."""
    column_index = data_table.find_column(column)
    is_missing = data_table.find_missing_values(column_index)
    is_na = np.asarray(pc.fill_null(pc.equal(data_table.get_text(column_index), "NA"), False))
    is_na_missing = "na" in map(normalize_label, data_table.missing_markers)
    if is_na.any() and not (is_na_missing or data_table.has_numbers(column_index)):
        logger.warning(f'Read NA in "{column}" as a label. If it marks a missing value, specify --na NA.')
        is_missing = is_missing & ~is_na
    return _encode_labels(data_table, column, is_missing)


def _resembles_category_codes(values: FloatArray) -> bool:
    """Return whether `values` are 3 to MAX_CATEGORY_CODE_COUNT distinct integers, averaging ≥ 2 rows each."""
    present_values = values[~np.isnan(values)]
    if (present_values % 1).any():
        return False
    return 2 < np.unique(present_values).size <= min(MAX_CATEGORY_CODE_COUNT, present_values.size / 2)


def _read_covariate(data_table: DataTable, column: str) -> Covariate:
    """Read a column of --covariate as dates, a category or numbers, according to its content."""
    column_index = data_table.find_column(column)
    name = data_table.get_column_reference(column_index)
    cells = data_table.table.column(column_index)
    if pa.types.is_date(cells.type) or pa.types.is_timestamp(cells.type) or pa.types.is_duration(cells.type):
        return convert_to_covariate(name, cells, data_table.row_numbers.size)
    if pa.types.is_dictionary(cells.type) or not data_table.has_numbers(column_index):
        category = _read_category(data_table, column)
        if category.levels and all(map(AMOUNT_PATTERN.fullmatch, category.levels)):
            raise RiskmcError(
                f'"{name}" has amounts such as "{truncate_text(category.levels[0])}", which are text. Remove '
                "the symbols to use them as numbers, or specify the column with --category."
            )
        return category
    try:
        values = data_table.get_numbers(column)
    except RiskmcError as error:
        raise RiskmcError(
            f"{error.message} If the column is categorical, specify it with --category.", error.locations
        ) from None
    if _resembles_category_codes(values):
        logger.warning(
            f'Treated "{column}" as a numeric covariate. If it is categorical, specify it with --category.'
        )
    return Covariate(name, values)


def _reject_reused_columns(data_table: DataTable, options: DatasetOptions) -> None:
    """Raise if one column is specified for two incompatible options."""
    exclusive_columns = [options.value, *options.auxiliary_numeric_columns, *options.by]
    column_indices = list(map(data_table.find_column, exclusive_columns))
    for column, column_index in zip(exclusive_columns, column_indices, strict=True):
        if column_indices.count(column_index) > 1:
            raise RiskmcError(
                "the values, standard errors, bounds, margins, p-values, sizes, weights and groups must be "
                f'in distinct columns; got "{column}" for more than one of them.'
            )
    if data_table.find_column(options.value) in map(data_table.find_column, options.label_columns):
        raise RiskmcError("the column of --value cannot also be a covariate.")


def _format_cell_location(
    path: Path, data_table: DataTable, options: DatasetOptions, column: DatasetColumn, row_index: int
) -> str:
    """Format the file, row and column, or the option, from which a cell of the data set was read."""
    file_column: str | None
    if isinstance(column, Covariate):
        file_column = column.name
    elif column == "x":
        file_column = options.value
    elif column == "weights":
        file_column = options.weight
    elif column == "sample_sizes":
        file_column = options.sample_size
    elif options.sigma:
        return "--sigma"
    else:
        file_column = options.scale_column
    return f"{path}, {data_table.format_location(row_index, file_column)}"


def load_file(
    path: Path,
    options: DatasetOptions,
    reader_options: ReaderOptions,
    estimator_name: object,
    label_column: str | None = None,
) -> LoadedFile:
    """Read a data file, and build and validate its data set.

    Args:
        path: The data file.
        options: The columns to use, and the model and transform of their values.
        reader_options: The format of the file, and the conditions on its rows.
        estimator_name: The estimator's unvalidated name or function, which may imply the model.
        label_column: The column that labels the rows in a figure or a summary, if any.
    """
    model = options.resolve_model(estimator_name)
    size_column = options.exposure or options.trials
    with add_error_context(path):
        data_table = read_data_file(
            path,
            numeric_columns=[options.value, *options.auxiliary_numeric_columns] if options.value else [],
            options=reader_options,
            label_columns=[*options.label_columns, label_column] if label_column else options.label_columns,
            size_column=size_column,
            group_columns=options.by,
            margin_column=options.margin,
        )
        _reject_reused_columns(data_table, options)
        x, scale = read_observations(data_table, options, model)
        covariates = [_read_covariate(data_table, column) for column in options.covariate]
        covariates += [_read_category(data_table, column) for column in options.category]
        sample_sizes = data_table.get_numbers(options.sample_size) if options.sample_size else None
        weights = data_table.get_numbers(options.weight) if options.weight else None
        group_columns = [_read_group_column(data_table, column) for column in options.by]
        row_names = data_table.get_labels(label_column) if label_column else None
    covariate_names = [covariate.name for covariate in covariates]
    for name in covariate_names:
        if covariate_names.count(name) > 1:
            raise RiskmcError(f'the covariate "{name}" is specified more than once.')

    dataset = Dataset(
        model=model,
        x=x,
        scale=scale,
        sample_sizes=sample_sizes,
        covariates=covariates,
        weights=weights,
        format_location=partial(_format_cell_location, path, data_table, options),
    )
    dataset.validate()
    column_names = data_table.table.column_names
    return LoadedFile(
        data_table=data_table,
        dataset=dataset,
        value_column_name=column_names[data_table.find_column(options.value)],
        size_column_name=column_names[data_table.find_column(size_column)] if size_column else None,
        model_input_columns={
            data_table.find_column(column): data_table.get_numbers(column)
            for column in (options.value, *options.auxiliary_numeric_columns)
        },
        group_columns=group_columns,
        transform=options.get_transform(),
        row_names=row_names,
    )
