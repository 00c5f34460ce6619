"""Parse the keys that an [[estimator]] table has only in a simulation: `on_error`, `data` and `oracle`.

A *design* is a [[data]] table, which the key `data` identifies by its label.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from riskmc.config.estimator_context import EstimatorContext
from riskmc.config.estimator_tables.parsing import parse_estimator_table
from riskmc.config.grid_expansion import find_grid_identifiers
from riskmc.config.on_error import parse_on_error
from riskmc.config.validation import RawTable, RawValue, get_items, parse_boolean, parse_choice
from riskmc.errors import RiskmcError
from riskmc.estimators.base import ConfiguredEstimator, OnError
from riskmc.models.base import Model

STUDY_KEYS = ("on_error", "data", "oracle")


def _parse_design_labels(value: RawValue, known_labels: Collection[str]) -> frozenset[str]:
    """Return the labels that the key `data` lists."""
    if not known_labels:
        raise RiskmcError('"data" selects [[data]] tables by label, but the config has none. Remove it.')
    if not len(get_items(value)):
        raise RiskmcError('"data" is an empty list. Give the label of at least one [[data]] table.')
    return frozenset(parse_choice("data", item, known_labels) for item in get_items(value))


def _reject_parameter_collisions(settings: RawTable, parameter_names: Collection[str], subject: str) -> None:
    """Raise if `data` or `oracle` could be meant as the value of a parameter of that name."""
    for key in ("data", "oracle"):
        if key in settings and key in parameter_names:
            raise RiskmcError(
                f'"{key}" is ambiguous: it is a key of every [[estimator]] table, and a parameter of '
                f"{subject}. Rename the parameter."
            )


class StudyEstimatorTable:
    """A validated [[estimator]] table of a simulation.

    Attributes:
        table: The table without STUDY_KEYS, as real data would have it.
    """

    def __init__(
        self,
        table: RawValue,
        directory: Path,
        model: Model,
        study_on_error: OnError,
        design_labels: Collection[str],
    ) -> None:
        """Validate the table.

        Args:
            table, directory, model: As in `parse_estimator_table`.
            study_on_error: The config's top-level value. It does not apply to a built-in estimator, which
                would lose its importance sampling and its tuned kernel.
            design_labels: The labels of the config's [[data]] tables.
        """
        settings: RawTable = {}
        if isinstance(table, Mapping):
            settings = {key: table[key] for key in STUDY_KEYS if key in table}
            table = {key: value for key, value in table.items() if key not in STUDY_KEYS}
            formula_names = find_grid_identifiers([table.get("phi"), table.get("rule")])
            _reject_parameter_collisions(settings, formula_names, "its formula")
        self.table = parse_estimator_table(table, directory, model)
        if function := self.table.user_function:
            _reject_parameter_collisions(settings, function.parameters, function.name)
        is_builtin = self.table.estimator.tags.is_builtin
        self._on_error = parse_on_error(settings, "stop" if is_builtin else study_on_error)
        self._is_marked_oracle = parse_boolean("oracle", settings.get("oracle", False))
        self._design_labels = None
        if "data" in settings:
            self._design_labels = _parse_design_labels(settings["data"], design_labels)

    def applies_to(self, design_label: str | None) -> bool:
        """Return whether the estimator runs on a design, or on the [[theta]] tables if the label is None."""
        return self._design_labels is None or design_label in self._design_labels

    def expand(self, context: EstimatorContext) -> Iterator[ConfiguredEstimator]:
        """Yield a configured estimator for each combination of parameter values in `context`."""
        for configured in self.table.expand(context):
            if self._on_error != configured.on_error or self._is_marked_oracle:
                configured = replace(
                    configured, on_error=self._on_error, is_marked_oracle=self._is_marked_oracle
                )
            yield configured
