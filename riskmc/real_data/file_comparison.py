"""Compares estimators on each --by group of a file for `riskmc compare`, and assembles the output table."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa

from riskmc.errors import InsufficientDataError, RiskmcError, logger
from riskmc.real_data.compare import DEFAULT_SEED, RiskComparison, compare_dataset
from riskmc.real_data.estimator_spec import EstimatorConfig
from riskmc.real_data.file_input import LoadedFile, RowGroup
from riskmc.real_data.interpreter_budget import COMPARE_COMMAND_SECONDS, InterpreterBudget
from riskmc.reporting.terminal import escape_unprintable, show_progress

NAME_COLLISION_PREFIX = "by_"
"""The prefix of a --by column whose name is also that of a result column."""


class GroupComparison(NamedTuple):
    """The comparison of the estimators on one group of rows."""

    group: RowGroup
    comparison: RiskComparison

    def to_table(self) -> pa.Table:
        """Return the result table. Under --by it begins with the group's labels, and has no metadata."""
        table = self.comparison.to_table()
        for column_index, (name, label) in enumerate(self.group.labels.items()):
            column_name = NAME_COLLISION_PREFIX + name if name in table.column_names else name
            table = table.add_column(column_index, column_name, pa.repeat(label, table.num_rows))
        return table.replace_schema_metadata() if self.group.labels else table


def compare_groups(
    file: LoadedFile, configs: Sequence[EstimatorConfig], *, seed: str | None, is_sigma_independent: bool
) -> Iterator[GroupComparison]:
    """Yield the comparison of each group when it is complete. Skip a group with too few data, with a warning.

    Args:
        file: The data. Without --by, all rows form one group, whose name is empty.
        configs: The estimators to compare, each as an [[estimator]] table of a TOML config.
        seed: The text of --seed, or None for the default.
        is_sigma_independent: True for --independent-se.
    """
    has_result = False
    budget = InterpreterBudget(COMPARE_COMMAND_SECONDS)
    for group in file.iterate_groups():
        try:
            with group.add_error_context(), show_progress("Comparing") as report_progress:
                dataset = file.dataset.select_rows(group.row_indices)
                comparison = compare_dataset(
                    dataset,
                    configs,
                    seed=seed or DEFAULT_SEED,
                    is_sigma_independent=is_sigma_independent,
                    budget=budget,
                    report_progress=report_progress,
                )
        except InsufficientDataError as error:
            if not group.name:
                raise
            logger.warning(escape_unprintable(f"Skipped {error}"))
            continue
        has_result = True
        yield GroupComparison(group, comparison)
    if not has_result:
        raise RiskmcError("no group of --by has enough data for a comparison.")


def concatenate_comparisons(results: Sequence[GroupComparison]) -> pa.Table:
    """Return one table with the rows of every group."""
    return pa.concat_tables([result.to_table() for result in results])
