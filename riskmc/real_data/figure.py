"""Prepares and saves the figure of `shrink --plot`: each row's raw (unshrunk) value and its estimate."""

from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from riskmc.arrays import BoolArray, FloatArray, IntArray
from riskmc.models.base import Batch
from riskmc.real_data.extreme_rows import select_extreme_rows
from riskmc.real_data.file_shrinkage import FileFit
from riskmc.real_data.posterior_columns import PosteriorColumn
from riskmc.real_data.row_labels import build_row_labels
from riskmc.real_data.transforms import IDENTITY, LOG
from riskmc.reporting.figures.saving import SHRINKAGE_FIGURE, create_figure_file
from riskmc.reporting.figures.shrinkage import MAX_FOREST_ROW_COUNT, ShrinkagePlotData, draw_shrinkage
from riskmc.reporting.terminal import escape_unprintable


def _compute_raw_values(result: FileFit, row_indices: IntArray) -> tuple[FloatArray, FloatArray | None]:
    """Return the raw values, and their bounds if a forest plot has intervals. NaN marks a row with none."""
    dataset = result.file.dataset
    model = dataset.model
    inverse = result.file.transform.inverse
    x = dataset.x[row_indices]
    scale = result.scale[row_indices]
    has_raw_value = ~np.isnan(x) & (scale > 0)
    batch = Batch(model, {"x": x[has_raw_value], **model.build_scale_arrays(scale[has_raw_value])})
    raw = np.full(row_indices.size, np.nan)
    raw[has_raw_value] = inverse(batch.ordinary_estimates)
    if not result.level or row_indices.size > MAX_FOREST_ROW_COUNT:
        return raw, None
    bounds = np.full((2, row_indices.size), np.nan)
    bounds[:, has_raw_value] = inverse(np.array(model.compute_interval(batch, result.level)))
    return raw, bounds


def _find_share_members(result: FileFit, columns: Sequence[PosteriorColumn]) -> dict[str, BoolArray]:
    """Return a mask of the file's rows that --top or --bottom lists, by its legend label."""
    masks = {}
    for column in columns:
        if column.share:
            selection = select_extreme_rows(result, result.posterior_columns[column.name], column.share)
            label = f"Most probably in the {column.name.removeprefix('prob_')} {100 * column.share:g}%"
            label += " of its group" if result.file.group_columns else ""
            masks[label] = np.isin(np.arange(result.estimates.size), selection.row_indices)
    return masks


def _build_plot_data(result: FileFit, columns: Sequence[PosteriorColumn]) -> ShrinkagePlotData:
    """Collect the raw values, estimates and labels of the rows that have an estimate."""
    file = result.file
    dataset = file.dataset
    transform = file.transform
    row_indices = np.flatnonzero(~np.isnan(result.estimates))

    groups = list(file.iterate_groups())
    group_indices = np.zeros(dataset.row_count, np.int64)
    for group_index, group in enumerate(groups):
        group_indices[group.row_indices] = group_index

    value_name = file.value_column_name
    if file.size_column_name is not None:
        value_name += f" / {file.size_column_name}"
        scale_name = file.size_column_name
    elif transform is IDENTITY:
        scale_name = "Standard error"
    else:
        scale_name = f"Standard error of the {transform.scale_name}"

    if dataset.sample_sizes is not None:
        scale_name = f"Moderated {scale_name.lower()}"

    raw, raw_bounds = _compute_raw_values(result, row_indices)
    return ShrinkagePlotData(
        build_row_labels=lambda indices: build_row_labels(file, row_indices[indices]),
        should_label_extremes=file.row_names is not None,
        group_indices=group_indices[row_indices],
        group_names=[escape_unprintable(group.name) for group in groups],
        raw=raw,
        estimates=result.estimates[row_indices],
        scale=result.scale[row_indices],
        scale_name=escape_unprintable(scale_name),
        value_name=escape_unprintable(value_name),
        is_log_scale=transform is LOG,
        share_members={
            label: mask[row_indices] for label, mask in _find_share_members(result, columns).items()
        },
        level=result.level,
        raw_bounds=raw_bounds,
        estimate_bounds=None if result.bounds is None else result.bounds[:, row_indices],
    )


def save_shrinkage_figure(
    result: FileFit, columns: Sequence[PosteriorColumn], path: Path, dpi: int, input_paths: Collection[Path]
) -> None:
    """Draw the raw values beside their estimates, and write the figure.

    Args:
        result: The file's data and estimates.
        columns: The posterior summaries that `result` has.
        path: The output path, whose extension selects the format.
        dpi: The resolution of a PNG.
        input_paths: The files that must not be overwritten.
    """
    plot_data = _build_plot_data(result, columns)
    with create_figure_file(path, SHRINKAGE_FIGURE, dpi, input_paths) as figure:
        draw_shrinkage(figure, plot_data)
