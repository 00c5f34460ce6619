"""The scales on which values can be shrunk: linear, log and logit."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from riskmc.arrays import BoolArray, FloatArray


@dataclass(frozen=True)
class Transform:
    """A monotone map from the open interval (lower_bound, upper_bound) to the real line."""

    flag: str
    """The command-line flag that selects the transform."""
    scale_name: str
    """The name of the resulting scale in messages: "linear", "log" or "logit"."""
    data_description: str
    """The kind of values that the transform applies to, for messages."""
    lower_bound: float
    upper_bound: float
    function: Callable[[FloatArray], FloatArray]
    inverse: Callable[[FloatArray], FloatArray]

    def apply(self, values: FloatArray) -> FloatArray:
        """Transform `values`. The bounds map to −inf and inf."""
        with np.errstate(divide="ignore"):
            return self.function(values)

    def is_outside_domain(self, values: FloatArray) -> BoolArray:
        """Return a mask of the values at or outside the bounds. It is false for NaN."""
        return (values <= self.lower_bound) | (values >= self.upper_bound)


@np.errstate(invalid="ignore")  # A row without an estimate is NaN.
def _invert_logit(logits: FloatArray) -> FloatArray:
    """Return the probabilities that have these logits, without overflow."""
    return np.asarray(np.exp(-np.logaddexp(0, -logits)))


def _build_logit(flag: str, data_description: str, upper_bound: float) -> Transform:
    """Build the logit transform for values between 0 and `upper_bound`."""
    return Transform(
        flag,
        "logit",
        data_description,
        lower_bound=0,
        upper_bound=upper_bound,
        function=lambda values: np.log(values) - np.log(upper_bound - values),
        inverse=lambda logits: upper_bound * _invert_logit(logits),
    )


IDENTITY = Transform(
    "--no-log", "linear", "untransformed values", -math.inf, math.inf, np.asarray, np.asarray
)
LOG = Transform("--log", "log", "ratios", 0, math.inf, np.log, np.exp)
LOGIT = _build_logit("--logit", "proportions", 1)
LOGIT_PERCENT = _build_logit("--logit-percent", "percentages", 100)
TRANSFORMS = (IDENTITY, LOG, LOGIT, LOGIT_PERCENT)
