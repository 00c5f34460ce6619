"""Builds a `Dataset` from the arguments of the Python API: lists, arrays, Series and data frames."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from riskmc.arrays import FloatArray
from riskmc.errors import RiskmcError
from riskmc.real_data.array_inputs import convert_to_covariate, convert_to_floats
from riskmc.real_data.covariates import Covariate
from riskmc.real_data.dataset import Dataset, DatasetColumn, resolve_model


def broadcast_to_rows(name: str, values: FloatArray, row_count: int) -> FloatArray:
    """Broadcast a scalar or a vector to the shape (row_count,). Raise for any other shape."""
    if values.shape not in ((), (row_count,)):
        raise RiskmcError(f"{name} must be a scalar or have {row_count} values; got shape {values.shape}.")
    return np.full(row_count, values)


def _convert_optional_column(name: str, values: object, row_count: int) -> FloatArray | None:
    """Convert a scalar or a vector to the shape (row_count,), or return None if it was not given."""
    return None if values is None else broadcast_to_rows(name, convert_to_floats(name, values), row_count)


def _split_frame(frame: Any) -> dict[str, object]:
    """Return the columns of a pandas, polars or Arrow table of covariates by name."""
    names = list(frame.column_names if isinstance(frame, pa.Table | pa.RecordBatch) else frame.columns)
    duplicates = [name for name in names if names.count(name) > 1]
    if duplicates:
        raise RiskmcError(f'covariates has more than one column named "{duplicates[0]}". Rename them.')
    return {name: frame[name] for name in names}


def _split_covariates(covariates: Any) -> Mapping[str, object]:
    """Return the columns of a data frame, mapping, matrix or single vector by name."""
    if covariates is None:
        return {}
    if hasattr(type(covariates), "collect_schema") and not hasattr(type(covariates), "__len__"):
        raise RiskmcError("covariates must be in memory; got a lazy frame. Call .collect() on it.")
    if hasattr(covariates, "columns"):
        return _split_frame(covariates)
    if isinstance(covariates, Mapping):
        return covariates
    try:
        if np.ndim(covariates) == 2:
            columns = np.ma.array(covariates, object).T
            return {f"covariates[:, {index}]": column for index, column in enumerate(columns)}
    except ValueError:
        raise RiskmcError("the rows of covariates must have equal lengths.") from None
    return {getattr(covariates, "name", None) or "covariates": covariates}


def _require_aligned_indexes(arguments: Mapping[str, Any]) -> None:
    """Raise unless all pandas Series in `arguments` have the same index, since they are read by position."""
    indexes = [(name, values.index) for name, values in arguments.items() if hasattr(values, "iloc")]
    if not indexes:
        return
    first_name, first_index = indexes[0]
    for name, index in indexes[1:]:
        if not index.equals(first_index):
            raise RiskmcError(f"the index of {name} differs from that of {first_name}. Align them first.")


def build_dataset(
    x: object,
    *,
    sigma: object,
    sample_size: object,
    exposure: object,
    trials: object,
    covariates: object,
    df: object,
    weights: object,
    model_name: str | None,
    estimator_name: object,
) -> Dataset:
    """Convert and validate the data arguments of `riskmc.shrink`, which documents them.

    The *scale* is whichever of `sigma`, `exposure` and `trials` the model takes. Any default is 1.

    Args:
        model_name: The argument `model` of `riskmc.shrink`.
        estimator_name: The `name` in the [[estimator]] table, which may imply the model.
    """
    scale_arguments = {"sigma": sigma, "exposure": exposure, "trials": trials}
    given_scales = {name: values for name, values in scale_arguments.items() if values is not None}
    model = resolve_model(
        model_name,
        scale_names=list(given_scales),
        df=df,
        has_sample_sizes=sample_size is not None,
        estimator_name=estimator_name,
    )
    scale_name = model.scale_name  # One of the keys of `scale_arguments`.
    requires_scale = scale_name in model.noise_config_keys
    if requires_scale and not given_scales:
        if model.has_sigma:
            raise RiskmcError(
                "sigma, the standard error of x, is required; use 1 for z-values. "
                'For counts, pass model="poisson", exposure or trials instead.'
            )
        raise RiskmcError(f"the {model.name} model requires the argument {scale_name}.")

    x_values = convert_to_floats("x", x)
    if x_values.ndim != 1 or not x_values.size:
        raise RiskmcError(f"x must be a non-empty one-dimensional array; got shape {x_values.shape}.")
    row_count = x_values.size
    scale = convert_to_floats(scale_name, given_scales.get(scale_name, 1))
    covariate_columns = _split_covariates(covariates)
    row_scales = broadcast_to_rows(scale_name, scale, row_count)
    converted_covariates = [
        convert_to_covariate(str(name), values, row_count) for name, values in covariate_columns.items()
    ]
    row_weights = _convert_optional_column("weights", weights, row_count)
    sample_sizes = _convert_optional_column("sample_size", sample_size, row_count)
    _require_aligned_indexes(
        {**covariate_columns, "x": x, **given_scales, "sample_size": sample_size, "weights": weights}
    )

    def format_location(column: DatasetColumn, row_index: int) -> str:
        """Format a cell as a subscript of its argument, such as "x[3]"."""
        if isinstance(column, Covariate):
            return f"{column.name}[{row_index}]"
        if column == "scale":
            return f"{scale_name}[{row_index}]" if scale.ndim else scale_name
        if column == "sample_sizes":
            return f"sample_size[{row_index}]"
        return f"{column}[{row_index}]"

    dataset = Dataset(
        model=model,
        x=x_values,
        scale=row_scales,
        sample_sizes=sample_sizes,
        covariates=converted_covariates,
        weights=row_weights,
        format_location=format_location,
    )
    dataset.validate()
    return dataset
