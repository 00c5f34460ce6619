"""Fits each --by group of a data file for `riskmc shrink`, and assembles the output table and the summary."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from riskmc.arrays import FloatArray
from riskmc.errors import InsufficientDataError, RiskmcError, format_count, logger, truncate_text
from riskmc.io.names import normalize_name
from riskmc.priors.families import FAMILIES, NORMAL
from riskmc.real_data.file_input import LoadedFile, RowGroup
from riskmc.real_data.fit_result import Fit, apply_model, get_fitted_model
from riskmc.real_data.posterior_columns import PosteriorColumn
from riskmc.real_data.prior_file import GroupModel, index_models, normalize_labels
from riskmc.real_data.row_posterior import use_all_cores
from riskmc.real_data.transforms import IDENTITY, Transform
from riskmc.reporting.terminal import escape_unprintable

MAX_SUMMARIZED_GROUP_COUNT = 50
MAX_GROUP_WARNING_COUNT = 5

type GroupFitter = Callable[[RowGroup], Fit]
"""A function that fits one group of a file, or raises InsufficientDataError."""


class GroupFit(NamedTuple):
    """The fit of one group of rows, on the transformed scale."""

    group: RowGroup
    fit: Fit


@dataclass(frozen=True, kw_only=True)
class FileFit:
    """The fits of all groups of a file, with any log or logit inverted. A row with no estimate has NaN."""

    file: LoadedFile
    group_fits: Sequence[GroupFit]
    """The groups that could be fitted."""
    estimates: FloatArray
    """The estimates, of shape (rows,)."""
    bounds: FloatArray | None
    """The lower and upper bounds of the intervals, of shape (2, rows), or None if there is no `level`."""
    level: float | None
    """The confidence level of the intervals."""
    posterior_columns: Mapping[str, FloatArray]

    @cached_property
    def scale(self) -> FloatArray:
        """The σ, exposures or trials that the estimators received, on the transformed scale."""
        scale = self.file.dataset.scale.copy()
        for group, fit in self.group_fits:
            if fit.moderated_se is not None:
                scale[group.row_indices] = fit.moderated_se
        return scale

    @property
    def input_paths(self) -> set[Path]:
        """The source files of a user-defined estimator, and the files that its code has read."""
        return {path for _, fit in self.group_fits for path in fit.input_paths}

    def format_summary(self) -> str:
        """Return the lines that report each group's estimator and fitted parameters."""
        lines = []
        for group, fit in self.group_fits[:MAX_SUMMARIZED_GROUP_COUNT]:
            lines += _format_summary_lines(group.name, fit, self.file.transform, self.file.dataset.model.name)
        if len(self.group_fits) > MAX_SUMMARIZED_GROUP_COUNT:
            lines.append(f"... and {len(self.group_fits) - MAX_SUMMARIZED_GROUP_COUNT:,} more groups.")
        return "\n".join(lines)

    def warn_about_missing_estimates(self) -> None:
        """Log the number of rows that have no estimate, and the number whose estimate is a prediction."""
        is_missing = np.isnan(self.estimates)
        if is_missing.any():
            example = self.file.describe_exclusion(int(is_missing.argmax()))
            logger.warning(
                f"Could not estimate {is_missing.sum():,} of {is_missing.size:,} rows. "
                f"The first is {example}."
            )
        if np.isnan(self.file.dataset.x).any() and not self.file.dataset.model.has_sigma:
            logger.warning("If counts are missing because they are small, the other estimates are too high.")
        is_predicted = self.file.dataset.is_predictable & ~is_missing
        if is_predicted.any():
            example = self.file.describe_exclusion(int(is_predicted.argmax()))
            row_count = format_count(int(is_predicted.sum()), "row")
            logger.warning(f"Used the prior's mean for {row_count} with no data. The first is {example}.")

    def to_table(self, *, parse_numbers: bool) -> pa.Table:
        """Return the file's columns, followed by `estimate` and the other new columns.

        Args:
            parse_numbers: If true, the numeric input columns are floats instead of their original text.
        """
        data_table = self.file.data_table
        if parse_numbers:
            data_table = data_table.with_numeric_columns(self.file.model_input_columns)
        numeric_columns = {"estimate": self.estimates}
        if self.bounds is not None:
            numeric_columns |= {"low": self.bounds[0], "high": self.bounds[1]}
        new_columns: dict[str, FloatArray | pa.Array] = {**numeric_columns, **self.posterior_columns}
        if self.file.dataset.sample_sizes is not None:
            new_columns["moderated_se"] = np.where(np.isnan(self.estimates), np.nan, self.scale)
        if self.file.group_columns:
            names = np.full(self.estimates.size, None)
            for group, fit in self.group_fits:
                names[group.row_indices] = fit.estimator
            new_columns["estimator"] = pa.array(names, pa.string(), mask=np.isnan(self.estimates))
        return data_table.append_columns(new_columns)

    @use_all_cores()
    def list_models(self) -> list[GroupModel]:
        """Return the prior of each group. A group that is too small to have one is omitted with a warning."""
        scale_name = self.file.transform.scale_name
        models = _map_groups(
            lambda index: replace(get_fitted_model(self.group_fits[index].fit), scale_name=scale_name),
            [group for group, _ in self.group_fits],
            consequence="no prior",
        )
        return [GroupModel(self.group_fits[index].group.labels, model) for index, model in models.items()]


def _format_link_scale_note(fit: Fit, model_name: str) -> str:
    """Return a suffix that names the fitted parameters on the log or logit scale, or "" if there is none."""
    if fit.estimator != "location_scale" or FAMILIES[model_name] is NORMAL:
        return ""
    has_slopes = any(name.startswith("[") for name in fit.fitted)
    subject = "spread and slopes are" if has_slopes else "spread is"
    return f" ({subject} on the {FAMILIES[model_name].link_name} scale)"


def _format_summary_lines(group_name: str, fit: Fit, transform: Transform, model_name: str) -> list[str]:
    """Format a group's estimator, row count and fitted parameters, and any sentences about the fit."""
    row_count = min(int(np.isfinite(fit.estimate).sum()), fit.unit_count)
    data_description = format_count(row_count, "row")
    if transform is not IDENTITY:
        data_description = f"the {transform.scale_name}s of {data_description}"
    if fit.unit_count > row_count:  # A row with the frequency weight w counts as w units (observations).
        data_description += f" ({fit.unit_count:,} units)"
    headline = f"{fit.estimator} on {data_description}"
    if fit.fitted:
        headline += ": " + ", ".join(f"{name} = {value:.6g}" for name, value in fit.fitted.items())
        headline += _format_link_scale_note(fit, model_name)
    prefix = f"{group_name}: " if group_name else ""
    return [escape_unprintable(prefix + line) for line in (headline, fit.reason) if line]


def _map_groups[Result](
    function: Callable[[int], Result], groups: Sequence[RowGroup], consequence: str
) -> dict[int, Result]:
    """Call `function` with each group's index. Warn about groups with too few data, or raise if all are."""
    results = {}
    errors = []
    for index, group in enumerate(groups):
        try:
            with group.add_error_context():
                results[index] = function(index)
        except InsufficientDataError as error:
            if len(groups) == 1:
                raise
            errors.append(error)
    if not results:
        raise InsufficientDataError(f"no group could be fitted. {errors[0]}")
    for reported_error in errors[:MAX_GROUP_WARNING_COUNT]:
        logger.warning(f"{reported_error} The group has {consequence}.")
    unreported_count = len(errors) - MAX_GROUP_WARNING_COUNT
    if unreported_count > 0:
        logger.warning(f"Skipped {format_count(unreported_count, 'more group')} with insufficient data.")
    return results


def make_prior_applier(
    file: LoadedFile, saved_groups: Sequence[GroupModel], level: float | None
) -> GroupFitter:
    """Return a function that applies to each group its saved prior, or the only one.

    Args:
        file: The new rows.
        saved_groups: The contents of a saved prior.
        level: The probability of the intervals, or None for no intervals.
    """
    saved_columns = saved_groups[0].labels.keys()
    columns = {normalize_name(column.name) for column in file.group_columns}
    if saved_columns and columns != set(map(normalize_name, saved_columns)):
        flags = " ".join(f'--by "{truncate_text(column)}"' for column in saved_columns)
        raise RiskmcError(f"the file of --prior has a prior for each group, so it requires exactly {flags}.")
    models = index_models(saved_groups)

    def apply_prior(group: RowGroup) -> Fit:
        model = models.get(normalize_labels(group.labels if saved_columns else {}))
        if model is None:
            raise InsufficientDataError("the file of --prior has no prior for this group.")
        dataset = file.dataset.select_rows(group.row_indices)
        return apply_model(model, dataset, file.transform.scale_name, level, group.name)

    return apply_prior


def fit_groups(
    file: LoadedFile, fit_group: GroupFitter, level: float | None, columns: Sequence[PosteriorColumn]
) -> FileFit:
    """Fit each group of rows separately. A group with too few data is skipped with a warning.

    Args:
        file: The data. Without --by, all rows form one group.
        fit_group: The function that fits a group.
        level: The confidence level of the intervals that `fit_group` computes, or None for no intervals.
        columns: The posterior summaries to add.
    """
    groups = list(file.iterate_groups())
    fits = _map_groups(lambda index: fit_group(groups[index]), groups, consequence="no estimates")
    group_fits = [GroupFit(groups[index], fit) for index, fit in fits.items()]
    row_count = file.dataset.row_count
    estimates = np.full(row_count, np.nan)
    bounds = None if level is None else np.full((2, row_count), np.nan)
    for group, fit in group_fits:
        estimates[group.row_indices] = file.transform.inverse(fit.estimate)
        if bounds is not None:
            bounds[:, group.row_indices] = file.transform.inverse(np.array([fit.low, fit.high]))

    posterior_columns = {column.name: np.full(row_count, np.nan) for column in columns}

    def fill_posterior_columns(index: int) -> None:
        group, fit = group_fits[index]
        for column in columns:
            posterior_columns[column.name][group.row_indices] = column.compute(fit)

    _map_groups(
        fill_posterior_columns, [group for group, _ in group_fits], consequence="no posterior summaries"
    )
    return FileFit(
        file=file,
        group_fits=group_fits,
        estimates=estimates,
        bounds=bounds,
        level=level,
        posterior_columns=posterior_columns,
    )
