"""Parse the top-level keys that specify the noise: `sigma` and `df`, `exposure`, or `trials`.

The scale is whichever of σ, the exposures and the trials the model has. `df` is the degrees of freedom of an
estimated σ. Either may be a grid: a list or a range of values to simulate. A scale that varies by coordinate
is a TOML table with the syntax of [[theta]] (a `ShapeTable`), so it too expands to `ThetaSpec`s.
"""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import cast

import numpy as np

from riskmc.config.grid_expansion import count_combinations, expand_grid
from riskmc.config.shape_table import ShapeTable
from riskmc.config.validation import RawTable, add_key_context, check_range, is_list, parse_number
from riskmc.errors import RiskmcError, add_error_context
from riskmc.models import format_matching_models, get_noise_keys
from riskmc.models.base import Model
from riskmc.models.noise import Noise
from riskmc.models.theta import ThetaSpec
from riskmc.models.vector import Vector

MAX_DF = 1e9
MIN_AMBIGUOUS_LIST_LENGTH = 3
"""The k from which a grid of k scales may have been meant as one scale for each coordinate."""


def check_df(value: float) -> float:
    """Return the degrees of freedom of an estimated σ, or raise if they are out of range."""
    return check_range(value, 1, MAX_DF)


def reject_unsupported_noise_keys(model: Model, keys: Iterable[str]) -> None:
    """Raise if one of `keys` is a noise key that only other models have."""
    unsupported_keys = set(keys).intersection(get_noise_keys()).difference(model.noise_config_keys)
    if not unsupported_keys:
        return
    key = min(unsupported_keys)
    supporting_models = format_matching_models(lambda other: key in other.noise_config_keys)
    is_variance_implied = not model.has_sigma and key in ("sigma", "df")
    reason = ", whose variance follows from the mean" if is_variance_implied else ""
    raise RiskmcError(
        f'"{key}" is for {supporting_models}, not the {model.name} model{reason}. '
        f'Remove "{key}", or change the model.'
    )


class NoiseSettings:
    """The validated noise keys of a config, which `expand` converts to `Noise`s at any k.

    Attributes:
        scale_key: The config key of the model's scale.
        is_scale_stated: True if the config has that key.
        scale_table: The scale's table, or None if the scale is a number or a grid.
        combination_count: The number of combinations of a scale and a df.
    """

    def __init__(
        self, config: RawTable, model: Model, theta_tables: Iterable[ShapeTable], directory: Path
    ) -> None:
        """Validate the noise keys.

        Args:
            config: The whole config.
            model: The config's model, which determines the key of the scale.
            theta_tables: The tables of θ. If θ and the scale are read from files, their rows must correspond.
            directory: The directory against which the path of a data file is resolved.
        """
        has_exposures_or_trials = model.exposure_or_trials_key in config
        self._model = model.with_inputs(has_exposures_or_trials=has_exposures_or_trials)
        self.scale_key = self._model.scale_name
        self.is_scale_stated = self.scale_key in config
        self._scale_grid = config.get(self.scale_key, 1)
        self._df_grid = config.get("df")
        self.scale_table = self._parse_scale_table(theta_tables, directory)
        if self.scale_table:
            scale_count = self.scale_table.combination_count
        else:
            scale_count = count_combinations({self.scale_key: self._scale_grid})
        self.combination_count = scale_count * count_combinations({"df": self._df_grid})

    def _parse_scale_table(self, theta_tables: Iterable[ShapeTable], directory: Path) -> ShapeTable | None:
        """Return the scale's table, or None if the scale is a number, a list or a range."""
        if not isinstance(self._scale_grid, Mapping) or {"from", "to", "steps"} & set(self._scale_grid):
            return None
        with add_error_context(self.scale_key):
            table = ShapeTable(self._scale_grid, directory, is_scale=True)
            if table.is_redrawn:
                raise RiskmcError(
                    f"redraw = true is not supported, as {self.scale_key} is drawn once. Remove redraw, or "
                    f"return {self.scale_key} from a data function to draw it in each replicate."
                )
            if not all(map(table.is_aligned_with, theta_tables)):
                raise RiskmcError(
                    f"the rows of {self.scale_key} are not aligned with those of theta: their missing values "
                    'or "where" conditions differ. Select the same rows in both tables.'
                )
        return table

    def _get_scale_vector(self, spec: ThetaSpec) -> Vector:
        """Return the validated vector of a scale table. Drawn or evenly spaced trials are rounded."""
        vector = cast(Vector, spec.values)
        if self.scale_key == "trials" and (spec.prior or spec.shape_name == "linear"):
            vector = Vector.from_array(vector.to_array().round())
        # The head omits the constant value that fills the remaining coordinates; the extremes cover it.
        self._model.check_scale(vector.get_head(), lambda index: f"unit {index + 1}")
        self._model.check_scale(np.array([vector.min, vector.max]), lambda _: spec.label)
        return vector

    def _expand_scales(self, k: int) -> list[tuple[Vector, str]]:
        """Return each scale as a vector of length k, with its label, which is empty for a scalar."""
        if self.scale_table:
            with add_error_context(self.scale_key):
                return [(self._get_scale_vector(spec), spec.label) for spec in self.scale_table.expand(k)]
        with add_key_context(self.scale_key, self._scale_grid):
            points = expand_grid(self._scale_grid, k, is_integer=self.scale_key == "trials")
        values = list(dict.fromkeys(point.value for point in points))
        self._model.check_scale(np.array(values), lambda _: self.scale_key)
        return [(Vector(k, rest=value), "") for value in values]

    def check_scale_list(self, k: int) -> str:
        """Raise if the scale's grid is an unsorted list of k numbers. For a sorted one, return a warning."""
        grid = self._scale_grid
        if not (is_list(grid) and len(grid) == k >= MIN_AMBIGUOUS_LIST_LENGTH):
            return ""
        if any(isinstance(item, Mapping) for item in grid):  # A range is a grid.
            return ""
        key = self.scale_key
        with add_key_context(key, grid):
            steps = np.diff([parse_number(item, k) for item in grid])
        advice = f"For one value for each coordinate, write {key} = {{ values = [...] }} in a config."
        if (steps > 0).all() or (steps < 0).all():
            return f"Simulated each of the {k} values of {key} in turn, for all k coordinates. {advice}"
        raise RiskmcError(
            f"{key} lists k = {k} values, but a list is a grid, whose values are simulated in turn. {advice} "
            "For a grid, sort the values and remove any duplicates."
        )

    def _expand_models(self, k: int) -> list[Model]:
        """Return the model for each distinct df."""
        if self._df_grid is None:
            return [self._model]
        with add_key_context("df", self._df_grid):
            df_values = dict.fromkeys(check_df(point.value) for point in expand_grid(self._df_grid, k))
            return [self._model.with_inputs(df=df) for df in df_values]

    def expand(self, k: int) -> list[list[Noise]]:
        """Return the noise for each combination, indexed by scale and then by df."""
        models = self._expand_models(k)
        return [[Noise(model, scale, label) for model in models] for scale, label in self._expand_scales(k)]
