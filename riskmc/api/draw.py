"""Implements `riskmc.draw`, which returns the data of one replicate."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from riskmc.api.loading import Config, load_data_study, load_study
from riskmc.config import validation
from riskmc.config.formatting import format_value
from riskmc.config.loader import read_toml
from riskmc.config.parsed_config import SETTING_KEYS
from riskmc.config.study import Problem, Study
from riskmc.config.unknown_scale import explain_unknown_scale
from riskmc.errors import RiskmcError, add_error_context, truncate_text
from riskmc.kernels.sampling import draw_batch
from riskmc.models.data_function import restore_key
from riskmc.models.theta import ThetaSpec
from riskmc.user_functions.loader import user_module_scope

MAX_REPLICATE_NUMBER = 2**62
MAX_LISTING_LENGTH = 300
"""The maximum length, in characters, of the list of grid points in an error message."""


class _GridPoint(NamedTuple):
    """A distribution of the data: the model, k and noise of a `Problem`, with one of its θ."""

    problem: Problem
    theta_index: int

    @property
    def theta_spec(self) -> ThetaSpec:
        return self.problem.theta_specs[self.theta_index]


def parse_replicate_index(replicate: int) -> int:
    """Validate a replicate number, which starts at 1, and return its zero-based index."""
    with validation.add_key_context("replicate", replicate):
        # An int is not converted to a float, which would round it above 2**53.
        replicate_number = replicate if isinstance(replicate, int) else validation.parse_number(replicate)
        return validation.check_integer(replicate_number, 1, MAX_REPLICATE_NUMBER) - 1


def _read_raw_config(config: Config) -> Mapping[str, Any]:
    """Return the config's keys and values, without validating them."""
    if isinstance(config, Mapping):
        return config
    path = Path(config)
    with add_error_context(str(path)):
        return read_toml(path)[0]


def _find_top_level_keys(config: Config) -> set[str]:
    """Return SETTING_KEYS, less those that `config` sets only inside a TOML table, like a t prior's `df`."""
    raw_config = _read_raw_config(config)
    table_keys: set[str] = set()
    for key, value in raw_config.items():
        if key in SETTING_KEYS or key == "estimator":
            continue
        for table in value if validation.is_list(value) else [value]:
            if isinstance(table, Mapping):
                table_keys.update(table)
    return {key for key in SETTING_KEYS if key in raw_config or key not in table_keys}


def _matches_selectors(point: _GridPoint, selectors: Mapping[str, object]) -> bool:
    """Return whether a point matches each selector. The label "spike(norm=3)" also matches "spike"."""
    theta_spec = point.theta_spec
    attributes = {**theta_spec.parameters, "label": theta_spec.label, "k": point.problem.stated_k}
    for name, value in selectors.items():
        if name not in attributes:
            return False
        requested_text = format_value(value)
        is_label_without_parameters = name == "label" and requested_text == theta_spec.shape_name
        if requested_text != format_value(attributes[name]) and not is_label_without_parameters:
            return False
    return True


def _select_grid_point(caller: str, study: Study, selectors: Mapping[str, object]) -> _GridPoint:
    """Return the only grid point that matches `selectors`, or raise."""
    # Problems that differ only in their loss have the same data.
    problems = {problem.loss_group_index: problem for problem in study.problems}.values()
    points = [_GridPoint(problem, index) for problem in problems for index in range(len(problem.theta_specs))]
    matches = [point for point in points if _matches_selectors(point, selectors)]
    if len(matches) == 1:
        return matches[0]
    known_names = {"label", "k"}.union(*(point.theta_spec.parameters for point in points))
    if unknown_names := selectors.keys() - known_names:
        raise RiskmcError(
            f'{caller} got "{min(unknown_names)}", which is not a top-level key, or a parameter of theta or '
            'of a data function. An estimator\'s parameters belong in its name: "lasso (alpha=0.1)".'
        )
    listing = "; ".join(point.problem.describe_theta(point.theta_index) for point in matches or points)
    raise RiskmcError(
        f"{caller} requires exactly one grid point; {len(matches)} grid points match. Select one with a "
        f"top-level key, a parameter or label, from: {truncate_text(listing, MAX_LISTING_LENGTH)}."
    )


def load_grid_point(
    caller: str, config: Config, keys: Mapping[str, Any], load: Callable[..., Study] = load_study
) -> tuple[Study, _GridPoint]:
    """Load a study, and return it with the grid point that `keys` selects.

    Args:
        caller: The name of the public function, for error messages.
        config, keys: As in `draw`.
        load: The function that loads the study.
    """
    top_level_keys = _find_top_level_keys(config)
    overrides = {name: value for name, value in keys.items() if name in top_level_keys}
    selectors = {name: value for name, value in keys.items() if name not in top_level_keys}
    if validation.is_number(keys.get("k")):  # A data table with its own k ignores the override.
        selectors["k"] = keys["k"]
    study = load(config, **overrides)
    return study, _select_grid_point(caller, study, selectors)


def _build_single_theta_problem(point: _GridPoint) -> Problem:
    """Return the problem of this θ alone. A data function then yields even the keys that no one reads."""
    theta_spec = point.theta_spec
    if data_function := theta_spec.function:
        theta_spec = replace(theta_spec, function=data_function.select_keys(data_function.keys))
    return replace(point.problem, theta_specs=(theta_spec,))


def _depends_on_analysis(point: _GridPoint, stated_keys: Collection[str]) -> bool:
    """Return whether the scale has its default only if no estimator, loss or metric reads auxiliary data."""
    function = point.theta_spec.function
    if function is None or point.problem.noise.is_scale_unknown:
        return False
    if function.scale_key in (*function.keys, *stated_keys):
        return False
    return bool(explain_unknown_scale(function.select_keys(function.keys), point.problem.model))


@user_module_scope
def draw(config: Config, replicate: int = 1, **keys: Any) -> dict[str, Any]:
    """Return the data that a run passes to its estimators in one replicate.

    Args:
        config: The path of a TOML file, or a dict with the same keys.
        replicate: The replicate number. It starts at 1, as in error messages and per-replicate output.
        **keys: Values that select one point, if the config has a grid: top-level keys such as `k` and
            `seed`, parameters of θ or of a data function, or the `label` of θ.

    Returns:
        The values by name: `x`, `theta` and `sigma`, in the shape of θ, and any that a data function returns.

    Raises:
        RiskmcError: If the input is invalid, or `keys` does not select exactly one grid point.
    """
    replicate_index = parse_replicate_index(replicate)
    # Loading an estimator may start R, or import a large library.
    study, point = load_grid_point("draw", config, keys, load_data_study)
    if _depends_on_analysis(point, _read_raw_config(config).keys()):
        study, point = load_grid_point("draw", config, keys)
    problem = _build_single_theta_problem(point)

    batch = draw_batch(problem, theta_index=0, seed=study.seed, count=1, first=replicate_index)
    arrays = batch.restore_shapes(batch.get_user_arrays())
    # If σ or the exposure is unspecified, the arrays that the data function did not return are placeholders.
    if problem.noise.is_scale_unknown:
        returned_keys = problem.data_function.keys if problem.data_function else ()
        arrays = {name: values for name, values in arrays.items() if name in returned_keys}
    # An auxiliary x comes last, so it replaces the placeholder x.
    return {restore_key(name): values[0] for name, values in arrays.items()}
