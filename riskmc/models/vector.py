"""A compact vector of k numbers, used for θ, σ, Poisson exposures and binomial numbers of trials."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from riskmc.arrays import FloatArray

MIN_TOTAL_FOR_SHARES = 1e-150
"""The total at or below which `Vector.sum_of_squared_shares` is 0, as it divides by the total's square."""


class _Statistics(NamedTuple):
    min_value: float
    max_value: float
    total: float
    sum_of_squared_deviations: float


@dataclass(frozen=True, eq=False)
class Vector:
    """k numbers: a head of `head_count` values, followed by copies of `rest`.

    The head is `explicit_values` if that is set, and otherwise runs from `first` to `last` in equal steps.
    This saves memory in a study with many long vectors.
    """

    k: int
    head_count: int = 0
    first: float = 0.0
    last: float = 0.0
    rest: float = 0.0
    explicit_values: FloatArray | None = None

    @staticmethod
    def from_array(values: FloatArray) -> Vector:
        """Wrap a one-dimensional array without copying it."""
        return Vector(values.size, values.size, explicit_values=values)

    def get_head(self) -> FloatArray:
        """Return the values that precede the copies of `rest`."""
        if self.explicit_values is not None:
            return self.explicit_values
        if self.first == self.last:
            return np.full(self.head_count, self.first)
        return np.linspace(self.first, self.last, self.head_count)

    def to_array(self) -> FloatArray:
        """Return all k values in a new array."""
        return np.concatenate([self.get_head(), np.full(self.k - self.head_count, self.rest)])

    def count_values(self) -> tuple[FloatArray, FloatArray]:
        """Return the values and their multiplicities. A value may appear more than once."""
        if self.explicit_values is not None:
            values, multiplicities = np.unique(self.explicit_values, return_counts=True)
        elif self.first == self.last:
            values = np.array([self.first])
            multiplicities = np.array([self.head_count])
        else:  # Only `shape = "linear"` in a config gives first != last, and its head is all k values.
            return self.get_head(), np.ones(self.k)
        values = np.append(values, self.rest)
        multiplicities = np.append(multiplicities, self.k - self.head_count)
        return values[multiplicities > 0], multiplicities[multiplicities > 0].astype(float)

    @cached_property
    def _statistics(self) -> _Statistics:
        """The summary statistics, computed without expanding the vector."""
        head_count = self.head_count
        rest_count = self.k - head_count
        if self.explicit_values is None:
            head_extremes = [self.first, self.last]
            head_mean = (self.first + self.last) / 2
            # The sum of squared deviations of an arithmetic progression.
            squared_range = (self.last - self.first) ** 2
            squared_deviation_sum = (
                squared_range * head_count * (head_count + 1) / (12 * max(head_count - 1, 1))
            )
        else:
            head_extremes = [float(self.explicit_values.min()), float(self.explicit_values.max())]
            head_mean = float(self.explicit_values.mean())
            squared_deviation_sum = 0.0
            if head_extremes[0] < head_extremes[1]:
                squared_deviation_sum = float(np.square(self.explicit_values - head_mean).sum())
        extremes = head_extremes if head_count else []
        if rest_count:
            extremes.append(self.rest)
        # Add the between-group sum of squares of the two groups, head and rest.
        squared_deviation_sum += (head_mean - self.rest) ** 2 * head_count * rest_count / self.k
        total = head_count * head_mean + rest_count * self.rest
        return _Statistics(min(extremes), max(extremes), total, squared_deviation_sum)

    @property
    def min(self) -> float:
        return self._statistics.min_value

    @property
    def max(self) -> float:
        return self._statistics.max_value

    @property
    def total(self) -> float:
        return self._statistics.total

    @property
    def centred_sum_of_squares(self) -> float:
        """The sum of squared deviations from the mean."""
        return self._statistics.sum_of_squared_deviations

    @property
    def sum_of_squares(self) -> float:
        return self.centred_sum_of_squares + self.total**2 / self.k

    @property
    def norm(self) -> float:
        return math.sqrt(self.sum_of_squares)

    @property
    def sum_of_squared_shares(self) -> float:
        """The Herfindahl index Σ(vᵢ/Σv)², for non-negative values."""
        return self.sum_of_squares / self.total**2 if self.total > MIN_TOTAL_FOR_SHARES else 0.0

    @property
    def is_constant(self) -> bool:
        return self.min == self.max
