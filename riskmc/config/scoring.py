"""Parse the top-level keys that score estimates: `loss`, `metric`, `quantiles`, `level` and `keep`."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np

from riskmc.config.validation import (
    RawTable,
    RawValue,
    add_key_context,
    parse_choice,
    parse_level,
    parse_number,
    parse_text,
)
from riskmc.errors import RiskmcError, add_error_context
from riskmc.metrics.losses import LOSSES, Loss, UserLoss
from riskmc.metrics.metric import Metric
from riskmc.metrics.special import BASELINE_RATIO, SPECIAL_METRICS
from riskmc.models.base import Model
from riskmc.user_functions.function import UserFunction

RANKED_METRICS = ("mse", "rmse")
"""The built-in metrics by which reports rank estimators."""
RESERVED_METRIC_NAMES = (*RANKED_METRICS, BASELINE_RATIO, "seconds")
"""The built-in metrics that are recognised by name. `check` ignores the last."""
USER_NAME_PREFIX = "own_"
"""The prefix for a user's function that has the name of a built-in loss or of a reserved metric."""
QUANTILES_NAME = "loss_quantiles"
"""The name under which the quantiles of the loss are reported, like a metric."""
MAX_QUANTILE_COUNT = 1000


def _is_function_reference(item: RawValue) -> bool:
    """Return whether `item` refers to a user's function rather than to a built-in."""
    return callable(item) or (isinstance(item, str) and (":" in item or item.endswith(".py")))


def _get_unique_items(value: RawValue) -> list[RawValue]:
    """Return one item or a list of items as a list, without repeats of a name or of a function object."""
    unique_items: list[RawValue] = []
    for item in value if isinstance(value, list | tuple) else [value]:
        if not any(item is other or (isinstance(item, str) and item == other) for other in unique_items):
            unique_items.append(item)
    return unique_items


def _reject_duplicate_names(key: str, names: list[str]) -> None:
    """Raise if two losses or two metric columns have the same name."""
    for name in names:
        if names.count(name) > 1:
            raise RiskmcError(f'more than one {key} is named "{name}". Give each function a distinct name.')


def _parse_loss(item: RawValue, directory: Path) -> Loss:
    """Return the built-in or user-defined loss that `item` refers to."""
    if not _is_function_reference(item):
        return LOSSES[parse_choice("loss", item, LOSSES)]
    with add_error_context("loss"):
        function = UserFunction.from_reference(item, directory)
        name = function.short_name
        if name in LOSSES:  # Reports recognise the built-in losses by name.
            name = USER_NAME_PREFIX + name
        # `power`, the exponent of the error in a built-in loss, is a placeholder.
        return UserLoss(name, description="", power=2, user_function=function)


def _parse_metric(item: RawValue, directory: Path) -> Metric:
    """Return the metric that `item` refers to: a name, or a user's function."""
    with add_key_context("metric", item):
        if not _is_function_reference(item):
            name = parse_text("name", item)
            return SPECIAL_METRICS.get(name, Metric)(name)
        function = UserFunction.from_reference(item, directory)
        name = function.short_name
        if name in RESERVED_METRIC_NAMES:
            name = USER_NAME_PREFIX + name
        return Metric(name, function)


def _parse_quantiles(value: RawValue) -> tuple[float, ...]:
    """Return the distinct probabilities of one number or a list of them, in their order."""
    with add_key_context("quantiles", value):
        items = value if isinstance(value, list | tuple | np.ndarray) else [value]
        probabilities = tuple(dict.fromkeys(map(parse_number, items)))
        if not all(0 < probability < 1 for probability in probabilities):
            raise RiskmcError("each probability must be strictly between 0 and 1, as in [0.025, 0.5, 0.975].")
        if len(probabilities) > MAX_QUANTILE_COUNT:
            raise RiskmcError(
                f"the limit is {MAX_QUANTILE_COUNT:,} probabilities; got {len(probabilities):,}."
            )
    return probabilities


def _parse_keep_path(value: RawValue, directory: Path) -> Path:
    """Return the path of the file for per-replicate results."""
    with add_key_context("keep", value):
        if not isinstance(value, str | os.PathLike) or Path(value).suffix.lower() != ".parquet":
            raise RiskmcError('expected the name of a Parquet file, such as "draws.parquet".')
    return directory / value


class ScoringSettings:
    """The validated scoring keys of a config.

    Attributes:
        losses: One or more losses, each of which defines a risk.
        metrics: Further scores to average over the replicates, such as coverage.
        metric_names: The names of `metrics`, and of any results that are computed from the kept losses.
        quantile_probabilities: The probabilities at which the quantiles of each loss are reported.
        level: The confidence level of intervals, or None if the config does not set it.
        replicate_table_path: The file for per-replicate results, or None if they are not kept.
    """

    def __init__(self, config: RawTable, directory: Path, model: Model) -> None:
        """Validate the scoring keys.

        Args:
            config: The whole config.
            directory: The directory against which paths are resolved.
            model: The config's model, which has the default loss.
        """
        raw_loss = config.get("loss", model.default_loss)
        loss_items = _get_unique_items(raw_loss) or [raw_loss]  # `_parse_loss` rejects [].
        self.losses = [_parse_loss(item, directory) for item in loss_items]
        metric_items = _get_unique_items(config.get("metric", []))
        metrics = [
            replace(_parse_metric(item, directory), is_keep_requested="keep" in config)
            for item in metric_items
        ]
        self.metrics = tuple(metric for metric in metrics if metric.name != BASELINE_RATIO)
        self.quantile_probabilities = _parse_quantiles(config.get("quantiles", []))
        quantile_names = [QUANTILES_NAME] if self.quantile_probabilities else []
        self.metric_names = (*(metric.name for metric in metrics), *quantile_names)
        _reject_duplicate_names("loss", [loss.name for loss in self.losses])
        metric_columns = [column for name in self.metric_names for column in (name, f"{name}_se")]
        _reject_duplicate_names("metric", metric_columns)
        with add_key_context("level", config.get("level")):
            self.level = parse_level(config["level"]) if "level" in config else None
        self.replicate_table_path = _parse_keep_path(config["keep"], directory) if "keep" in config else None

    @property
    def keeps_replicates(self) -> bool:
        """True if each replicate's loss is stored, for `keep` or `quantiles`."""
        return bool(self.replicate_table_path or self.quantile_probabilities)

    @property
    def has_user_loss(self) -> bool:
        """True if a loss is a user's function."""
        return any(isinstance(loss, UserLoss) for loss in self.losses)

    @property
    def user_functions(self) -> list[UserFunction]:
        """The user-defined losses and metrics."""
        loss_functions = [loss.user_function for loss in self.losses if isinstance(loss, UserLoss)]
        return loss_functions + [metric.user_function for metric in self.metrics if metric.user_function]

    @property
    def requested_names(self) -> set[str]:
        """The inputs, such as `estimate` or `low`, that the metrics and user-defined losses take by name."""
        user_names = (function.parameters for function in self.user_functions)
        return set().union(*user_names, *(metric.parameter_names for metric in self.metrics))

    @property
    def needs_replicate_values(self) -> bool:
        """True if replicates are stored, or scored by a metric. `mse` needs only a risk."""
        return self.keeps_replicates or not all(metric.is_mse for metric in self.metrics)
