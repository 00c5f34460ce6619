"""Load a `Study` from a TOML file or a dict.

A `RawTable` is an unvalidated TOML table. A range is `{ from, to, steps }`. The key `precision` is the target
standard error of each risk, and `keep` is the output file for each replicate's loss and metrics.
"""

import json
import math
import os
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import NamedTuple

import numpy as np

from riskmc.arrays import REAL_KINDS
from riskmc.config.formatting import convert_for_json
from riskmc.config.grid_expansion import reduce_ranges_to_endpoints
from riskmc.config.parsed_config import SETTING_KEYS, ParsedConfig
from riskmc.config.problems import ProblemBuilder
from riskmc.config.scoring import ScoringSettings
from riskmc.config.study import DEFAULT_REPLICATE_COUNT, DEFAULT_SEED, MAX_REPLICATES, METHODS, Problem, Study
from riskmc.config.validation import (
    MAX_EXACT_INTEGER,
    RawTable,
    RawValue,
    add_key_context,
    check_integer,
    check_range,
    parse_boolean,
    parse_choice,
    parse_number,
    reject_unknown_keys,
)
from riskmc.errors import RiskmcError, add_error_context, logger
from riskmc.metrics.special import BASELINE_RATIO
from riskmc.models import DEFAULT_MODEL, get_models

MAX_CONFIG_BYTES = 10**7
MAX_COORDINATE_RISK_COUNT = 2 * 10**7
MIN_PRECISION = 1e-200
ENDPOINT_CHECK_ROW_THRESHOLD = 10**5
"""The number of result rows above which a config is first expanded at the endpoints of its ranges alone.

That is fast, and reveals most errors.
"""
STOPPING_KEYS = frozenset({"replicates", "precision"})
"""The mutually exclusive keys that determine the replicate count."""
ANALYSIS_KEYS = frozenset(
    {"estimator", "baseline", "loss", "metric", "quantiles", "level", "keep", "coordinates", "on_error"}
)
"""The keys that determine how the data are analysed, and not how they are drawn."""


@dataclass(frozen=True, kw_only=True)
class _RunSettings:
    """The validated top-level keys that control the run. The fields are those of `Study`."""

    method: str
    reports_coordinates: bool
    replicate_count: int
    precision: float | None
    seed: int

    @property
    def is_simulated(self) -> bool:
        return self.method != "exact"


def read_toml(path: Path) -> tuple[dict[str, RawValue], str]:
    """Return the parsed contents and the text of a TOML file."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_CONFIG_BYTES + 1)
    except OSError as error:
        raise RiskmcError(f"cannot be read: {error.strerror}.") from None
    except ValueError as error:  # For example, the path has a null byte.
        raise RiskmcError(f"cannot be read: {error}.") from None
    if len(content) > MAX_CONFIG_BYTES:
        raise RiskmcError(
            f"the file exceeds the limit of {MAX_CONFIG_BYTES // 10**6} MB for a config. "
            "Move long lists of values to a data file."
        )
    try:
        text = content.decode("utf-8-sig")
        return tomllib.loads(text), text
    except UnicodeDecodeError:
        raise RiskmcError("the file is not UTF-8 text, which TOML requires. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        advice = ' Text requires quotes, as in model = "normal".' if "Invalid value" in str(error) else ""
        raise RiskmcError(f"the file is not valid TOML: {error}.{advice}") from None


class RawConfig(NamedTuple):
    """A config with its overrides, before validation."""

    table: RawTable
    text: str
    """The TOML text without the overrides, or a dict as JSON."""
    path: Path | None

    @property
    def directory(self) -> Path:
        """The directory against which relative paths are resolved."""
        return self.path.parent if self.path else Path()


@contextmanager
def open_config(source: str | os.PathLike[str] | RawTable, overrides: RawTable) -> Iterator[RawConfig]:
    """Read a TOML file or a dict, and replace its top-level keys by `overrides`, except those that are None.

    A RiskmcError in the block is prefixed with the path of the file.
    """
    overrides = {key: value for key, value in overrides.items() if value is not None}
    if isinstance(source, Mapping):
        table = _apply_overrides({"model": DEFAULT_MODEL, **_convert_array_likes(source)}, overrides)
        yield RawConfig(table, json.dumps(table, default=convert_for_json, skipkeys=True), path=None)
        return
    path = Path(source)
    with add_error_context(str(path)):
        table, text = read_toml(path)
        yield RawConfig(_apply_overrides(table, overrides), text, path)


def _convert_array_likes(value: RawValue, *, is_fixed: bool = False) -> RawValue:
    """Replace each 1-D array-like, such as a Series, by a numeric array or else a list, without its index.

    The conversion is recursive, except within `{ fixed = value }`, which is a literal argument for a user's
    function. `is_fixed` is True for such a value.
    """
    is_data_frame = hasattr(value, "columns")
    if hasattr(value, "__array__") and not is_data_frame and not callable(value):
        array = np.asarray(value)
        if array.ndim != 1:
            return value
        return array if array.dtype.kind in REAL_KINDS else array.tolist()
    if is_fixed:
        return value
    if isinstance(value, Mapping):
        return {key: _convert_array_likes(item, is_fixed=key == "fixed") for key, item in value.items()}
    if isinstance(value, list | tuple) and not all(isinstance(item, float | int) for item in value):
        return [_convert_array_likes(item) for item in value]
    return value


def _apply_overrides(config: RawTable, overrides: RawTable) -> dict[str, RawValue]:
    """Return `config` updated by `overrides`, in which either of STOPPING_KEYS replaces both."""
    removed_keys = () if STOPPING_KEYS.isdisjoint(overrides) else STOPPING_KEYS
    retained = {key: value for key, value in config.items() if key not in removed_keys}
    return retained | dict(_convert_array_likes(overrides))


def _parse_seed(value: RawValue) -> int:
    """Return the seed. One that is written as an integer keeps the digits that a float would lose."""
    float_value = parse_number(value)
    is_integer_literal = isinstance(value, Integral) or (isinstance(value, str) and value.isdecimal())
    seed = int(value) if is_integer_literal else check_integer(float_value, 0, MAX_EXACT_INTEGER)
    if not 0 <= seed < 2**63:
        raise RiskmcError("must be an integer from 0 to 2**63 - 1.")
    return seed


def _parse_run_settings(config: RawTable) -> _RunSettings:
    """Validate `method`, `coordinates`, `replicates`, `precision` and `seed`."""
    method = parse_choice("method", config.get("method", "auto"), METHODS)
    reports_coordinates = parse_boolean("coordinates", config.get("coordinates", False))
    if STOPPING_KEYS.issubset(config):
        raise RiskmcError('set either "replicates" or "precision", not both.')

    raw_replicates = config.get("replicates", DEFAULT_REPLICATE_COUNT)
    with add_key_context("replicates", raw_replicates):
        replicate_count = check_integer(parse_number(raw_replicates), 2, MAX_REPLICATES)

    precision = None
    if "precision" in config:
        with add_key_context("precision", config["precision"]):
            precision = check_range(parse_number(config["precision"]), MIN_PRECISION)

    raw_seed = config.get("seed", DEFAULT_SEED)
    with add_key_context("seed", raw_seed):
        seed = _parse_seed(raw_seed)

    return _RunSettings(
        method=method,
        reports_coordinates=reports_coordinates,
        replicate_count=replicate_count,
        precision=precision,
        seed=seed,
    )


def _check_settings_are_compatible(settings: _RunSettings, scoring: ScoringSettings) -> None:
    """Raise if the method cannot produce a requested result."""
    if settings.reports_coordinates and not settings.is_simulated:
        raise RiskmcError(
            'coordinates = true requires a simulation; got method = "exact". Remove one of the two keys.'
        )
    if scoring.needs_replicate_values and not settings.is_simulated:
        raise RiskmcError(
            '"quantiles", "keep" and metrics other than mse require a simulation; got method = "exact". '
            'Remove them, or set method = "auto".'
        )
    if settings.reports_coordinates and scoring.has_user_loss:
        raise RiskmcError(
            "coordinates = true is not supported with a user-defined loss, which has no term for each "
            "coordinate. Remove coordinates = true, or use a metric."
        )


def _check_range_endpoints(config: RawTable, directory: Path, settings: _RunSettings) -> None:
    """Expand the config with every range, other than that of k, reduced to its endpoints."""
    reduced_config = {
        key: value if key == "k" else reduce_ranges_to_endpoints(value)
        for key, value in config.items()
        if key != "baseline"  # The estimator to compare with may be an interior point of a range.
    }
    parsed = ParsedConfig(reduced_config, directory)
    list(ProblemBuilder(parsed, seed=settings.seed, is_simulated=settings.is_simulated).build_problems())


def _check_coordinate_risk_count(problems: Sequence[Problem]) -> None:
    """Raise if coordinates = true, which reports k risks for each θ and estimator, would report too many."""
    risk_count = sum(problem.k * math.prod(problem.shape) for problem in problems)
    if risk_count > MAX_COORDINATE_RISK_COUNT:
        raise RiskmcError(
            f"coordinates = true would list {risk_count:,} risks; the limit is "
            f"{MAX_COORDINATE_RISK_COUNT:,}. Use a smaller k or fewer rows."
        )


def _reject_unknown_top_level_keys(table: RawTable) -> None:
    theta_aliases = [model.theta_alias for model in get_models().values() if model.theta_alias]
    reject_unknown_keys(table, (*SETTING_KEYS, "theta", *theta_aliases, "data", "estimator"))


def build_study(config: RawConfig) -> Study:
    """Validate and expand a config."""
    _reject_unknown_top_level_keys(config.table)
    parsed = ParsedConfig(config.table, config.directory)
    settings = _parse_run_settings(config.table)
    _check_settings_are_compatible(settings, parsed.scoring)
    if BASELINE_RATIO in parsed.scoring.metric_names and "baseline" not in config.table:
        raise RiskmcError(
            f'metric "{BASELINE_RATIO}" requires "baseline". Set it to the estimator to divide by.'
        )
    if parsed.row_count > ENDPOINT_CHECK_ROW_THRESHOLD:
        _check_range_endpoints(config.table, config.directory, settings)

    builder = ProblemBuilder(parsed, seed=settings.seed, is_simulated=settings.is_simulated)
    problems = tuple(builder.build_problems())
    for warning in builder.warnings:
        logger.warning(warning)
    if settings.reports_coordinates:
        _check_coordinate_risk_count(problems)
    return _assemble_study(config, parsed, settings, problems)


def build_data_study(config: RawConfig) -> Study:
    """Validate and expand a config without its ANALYSIS_KEYS, so that no estimator, loss or metric loads."""
    _reject_unknown_top_level_keys(config.table)
    table = {key: value for key, value in config.table.items() if key not in ANALYSIS_KEYS}
    parsed = ParsedConfig(table, config.directory, requires_estimator=False)
    settings = _parse_run_settings(table)
    builder = ProblemBuilder(parsed, seed=settings.seed, is_simulated=settings.is_simulated)
    return _assemble_study(config, parsed, settings, tuple(builder.build_problems()))


def _assemble_study(
    config: RawConfig, parsed: ParsedConfig, settings: _RunSettings, problems: tuple[Problem, ...]
) -> Study:
    return Study(
        problems,
        replicate_count=settings.replicate_count,
        seed=settings.seed,
        method=settings.method,
        precision=settings.precision,
        reports_coordinates=settings.reports_coordinates,
        metric_names=parsed.scoring.metric_names,
        quantile_probabilities=parsed.scoring.quantile_probabilities,
        replicate_table_path=parsed.scoring.replicate_table_path,
        config_path=str(config.path) if config.path else "",
        config_text=config.text,
        config_files=(config.path, *parsed.data_files) if config.path else parsed.data_files,
    )
