"""The built-in metrics that are not the mean of a function of one replicate's outputs.

Each class has a recorder in `kernels.metric_recorders`, and an estimator in `simulation.statistics.metrics`.
"""

from typing import ClassVar, override

import numpy as np

from riskmc.arrays import FloatArray
from riskmc.metrics.builtin import METRICS, bias
from riskmc.metrics.metric import Metric
from riskmc.metrics.scoring_context import ScoringContext


class SpecialMetric(Metric):
    """A built-in metric that is defined for every estimator."""

    DESCRIPTION: ClassVar[str]
    """The metric's line in `riskmc list`."""

    @property
    @override
    def parameter_names(self) -> list[str]:
        return ["estimate"]

    @property
    @override
    def may_be_proportion(self) -> bool:
        return False

    @property
    @override
    def is_estimator_output(self) -> bool:
        return False


class SecondsMetric(SpecialMetric):
    """The estimator's mean time for a replicate. Only a kernel measures it, so no probe depends on it."""

    DESCRIPTION = "the estimator's own time for a replicate"

    @override
    def evaluate(self, context: ScoringContext, shape: tuple[int, ...] | None) -> FloatArray:
        """Return NaN for each replicate, because an estimator's outputs do not determine its time."""
        return np.full(len(context.batch), np.nan)


class EmpiricalSeMetric(SpecialMetric):
    """The standard deviation, over replicates, of each coordinate of estimate − θ."""

    DESCRIPTION = "the vector of standard deviations of estimate - theta"

    @property
    @override
    def sum_count(self) -> int:
        return 2 * self.size  # The first two moments.

    @override
    def evaluate(self, context: ScoringContext, shape: tuple[int, ...] | None) -> FloatArray:
        """Return the errors, of shape (replicates, k), whose standard deviation is reported."""
        return bias(context.output["estimate"], context.batch.theta)


SPECIAL_METRICS: dict[str, type[SpecialMetric]] = {
    "empirical_se": EmpiricalSeMetric,
    "seconds": SecondsMetric,
}
BASELINE_RATIO = "baseline_ratio"
"""The metric that compares two rows. It has no `Metric`, as it is computed from their kept losses."""
METRIC_DESCRIPTIONS = {
    **{name: function.__doc__ or "" for name, function in METRICS.items()},
    **{name: metric_type.DESCRIPTION for name, metric_type in SPECIAL_METRICS.items()},
    BASELINE_RATIO: "the risk divided by that of the baseline estimator",
}
"""The description of every built-in metric, by name."""
