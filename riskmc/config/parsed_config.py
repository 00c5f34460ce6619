"""Parse the model and the TOML tables of a config, and count its result rows, without expanding any grid.

A *grid* is the sequence of values of one key. A [[data]] table names a user's function that generates data. A
`ShapeTable` describes the vector θ or the *scale* (σ, exposures or trials), such as by a pattern or a prior.
"""

from collections.abc import Callable, Mapping
from pathlib import Path

from riskmc.config.data_function_table import DataFunctionTable
from riskmc.config.grid_expansion import MAX_ROW_COUNT, count_combinations
from riskmc.config.noise import NoiseSettings, reject_unsupported_noise_keys
from riskmc.config.on_error import parse_on_error
from riskmc.config.scoring import ScoringSettings
from riskmc.config.shape_table import ShapeTable
from riskmc.config.study_estimator_table import StudyEstimatorTable
from riskmc.config.validation import RawTable, RawValue, parse_choice
from riskmc.errors import RiskmcError, add_error_context
from riskmc.models import get_models
from riskmc.models.base import SIZE_NAMES, Model

SETTING_KEYS = (
    "model",
    "k",
    "loss",
    "sigma",
    "df",
    "exposure",
    "trials",
    "replicates",
    "precision",
    "seed",
    "method",
    "baseline",
    "coordinates",
    "metric",
    "quantiles",
    "level",
    "keep",
    "on_error",
)
"""The top-level keys, other than those of the θ, data and estimator tables."""


def _reject_misplaced_setting(entry: RawValue, error: RiskmcError) -> None:
    """Raise a more specific error if `error` reports a top-level key as unknown in the table `entry`."""
    setting_keys = [key for key in SETTING_KEYS if key in entry] if isinstance(entry, Mapping) else []
    if setting_keys and error.message.startswith(f'unknown key "{setting_keys[0]}"'):
        raise RiskmcError(f'"{setting_keys[0]}" is a top-level key. Move it above the first table.') from None


def _parse_tables[Table](config: RawTable, key: str, parse: Callable[[RawValue], Table]) -> dict[str, Table]:
    """Parse the tables under `key`, and return them by their location in errors, such as "theta 1"."""
    entries = config.get(key, [])
    if not isinstance(entries, list | tuple):
        entries = [entries]
    tables = {}
    for table_number, entry in enumerate(entries, 1):
        location = f"{key} {table_number}"
        with add_error_context(location):
            try:
                tables[location] = parse(entry)
            except RiskmcError as error:
                _reject_misplaced_setting(entry, error)
                raise
    return tables


def _parse_model(config: RawTable) -> Model:
    """Return the config's model, after checking that it supports the config's noise keys."""
    models = get_models()
    if "model" not in config:
        choices = " or ".join(f'model = "{name}"' for name in models)
        raise RiskmcError(f'"model" is missing. Put {choices} at the top.')
    model = models[parse_choice("model", config["model"], models)]
    reject_unsupported_noise_keys(model, config)
    return model


def _get_theta_key(config: RawTable, model: Model) -> str:
    """Return the key of the config's θ tables: "theta", or the model's alias, such as "lambda"."""
    for other in get_models().values():
        alias = other.theta_alias
        if alias in config and (other is not model or "theta" in config):
            raise RiskmcError(
                f"[[{alias}]] is an alias of [[theta]] under the {other.name} model only, and cannot be "
                "combined with it. Use [[theta]]."
            )
    return model.theta_alias if model.theta_alias in config else "theta"


def describe_design(design_label: str | None) -> str:
    """Describe a [[data]] table, or the θ tables if `design_label` is None, for messages."""
    return "the theta tables" if design_label is None else f'data "{design_label}"'


class ParsedConfig:
    """A config whose tables are validated and counted, but not expanded.

    Each dictionary of tables is keyed by the table's location in error messages, such as "estimator 2".

    Attributes:
        raw: The config as the user supplied it.
        row_count: The size of the Cartesian product of all grids, before duplicates are removed.
    """

    def __init__(self, config: RawTable, directory: Path, *, requires_estimator: bool = True) -> None:
        """Validate a config.

        Args:
            config: The config's keys and values.
            directory: The directory against which its paths are resolved.
            requires_estimator: False to accept a config that describes only data.
        """
        self.raw = config
        self.model = _parse_model(config)
        self.scoring = ScoringSettings(config, directory, self.model)
        theta_key = _get_theta_key(config, self.model)
        self.theta_tables = _parse_tables(config, theta_key, lambda table: ShapeTable(table, directory))
        stated_scale_keys = {"sigma", *SIZE_NAMES}.intersection(config)
        self.data_tables = _parse_tables(
            config, "data", lambda table: DataFunctionTable(table, directory, stated_scale_keys)
        )
        if not (self.theta_tables or self.data_tables):
            raise RiskmcError(f"there is no [[{theta_key}]] table, and no [[data]] table. Add at least one.")
        on_error = parse_on_error(config)
        design_labels = list(dict.fromkeys(table.label for table in self.data_tables.values()))
        self.estimator_tables = _parse_tables(
            config,
            "estimator",
            lambda table: StudyEstimatorTable(table, directory, self.model, on_error, design_labels),
        )
        if requires_estimator and not self.estimator_tables:
            raise RiskmcError('there is no [[estimator]] table. Add one, such as name = "ordinary".')
        self.noise = NoiseSettings(config, self.model, self.theta_tables.values(), directory)
        self.row_count = self._count_rows()
        if self.row_count > MAX_ROW_COUNT:
            raise RiskmcError(
                f"the grids expand to {self.row_count:,} rows; the limit is {MAX_ROW_COUNT:,}. "
                "Use fewer points, or split the study."
            )

    def select_estimator_tables(self, design_label: str | None) -> dict[str, StudyEstimatorTable]:
        """Return the tables that apply to a [[data]] table, or to the θ tables if `design_label` is None."""
        tables = {
            location: table
            for location, table in self.estimator_tables.items()
            if table.applies_to(design_label)
        }
        if self.estimator_tables and not tables:
            raise RiskmcError(
                f'no estimator applies to {describe_design(design_label)}: each excludes it in "data".'
            )
        return tables

    def _count_estimators(self, design_label: str | None) -> int:
        """Return the number of configured estimators for one θ of a design, or 1 if there is none."""
        tables = self.select_estimator_tables(design_label).values()
        return sum(study_table.table.combination_count for study_table in tables) or 1

    def _count_rows(self) -> int:
        """Return the size of the Cartesian product of all grids."""
        k_count = count_combinations({"k": self.raw.get("k", 1)})
        theta_count = sum(table.combination_count for table in self.theta_tables.values())
        row_count = k_count * theta_count * self._count_estimators(None) if theta_count else 0
        for location, table in self.data_tables.items():
            with add_error_context(location):
                design_k_count = k_count if table.k_grid is None else count_combinations({"k": table.k_grid})
            row_count += design_k_count * table.combination_count * self._count_estimators(table.label)
        return row_count * self.noise.combination_count * len(self.scoring.losses)

    @property
    def shape_tables(self) -> dict[str, ShapeTable]:
        """The tables of θ, and that of the scale if it has one, by location."""
        tables = dict(self.theta_tables)
        if self.noise.scale_table:
            tables[self.noise.scale_key] = self.noise.scale_table
        return tables

    @property
    def data_files(self) -> tuple[Path, ...]:
        """The files from which θ or the scale was read."""
        return tuple(table.source_rows.path for table in self.shape_tables.values() if table.source_rows)
