"""The parameter spaces over which `worst` searches.

A *point* is θ in the coordinates of its space, an array of shape (k,). The coordinates are chosen so that a
step of a given length has a similar effect everywhere. The initial grid consists of points along a few
*directions*: vectors of shape (k,) whose largest absolute value is 1.
"""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import override

import numpy as np

from riskmc.arrays import FloatArray
from riskmc.config.study import Problem
from riskmc.errors import RiskmcError
from riskmc.models import format_matching_models
from riskmc.models.counts import MAX_TOTAL_COUNT
from riskmc.models.theta import ThetaSpec
from riskmc.models.vector import Vector

MAX_STANDARDIZED_THETA = 1e3
"""The bound on |θᵢ/σᵢ|. `worst` widens it if necessary to include the config's θ."""
MIN_INITIAL_NORM = 0.5
"""The smallest nonzero norm of θ/σ in the initial grid."""
RELATIVE_STEP_SCALE = 0.3
"""The slope of a coordinate's step length as a function of |θᵢ/σᵢ|."""

MIN_POISSON_MEAN = 1e-4
MAX_POISSON_MEAN = 1e6
LOG_ARGUMENT_FLOOR = 1e-12
"""The value that replaces a mean of 0, so that its logarithm is finite."""
INITIAL_BACKGROUND_MEANS = (1e-3, 0.1, 3)
"""The Poisson means, in the initial grid, of the coordinates at which a direction is 0."""
INITIAL_PEAK_MEANS = np.geomspace(0.1, 1e4, 8)
"""The initial Poisson means where a direction is 1. The log mean is linear in the direction's value."""


class SearchSpace(ABC):
    """A parameterisation of θ, with its bounds, initial grid and step sizes."""

    bounds: tuple[float, float]
    """The minimum and maximum of each coordinate of a point."""

    def __init__(self, sigma: Vector) -> None:
        self._sigma = sigma.to_array()
        self._k = sigma.k
        self._has_equal_variances = sigma.is_constant

    @abstractmethod
    def to_point(self, theta: FloatArray) -> FloatArray:
        """Convert θ to a point."""

    @abstractmethod
    def to_theta_spec(self, point: FloatArray) -> ThetaSpec:
        """Convert a point to a fixed θ, labelled for the result table."""

    @abstractmethod
    def generate_initial_grid(self, config_points: Sequence[FloatArray]) -> Iterator[FloatArray]:
        """Yield the points to evaluate first, in addition to `config_points`, which are the config's θ."""

    @abstractmethod
    def rescale_point(self, point: FloatArray, log_factor: float) -> FloatArray:
        """Return the point whose θ is exp(log_factor) times that of `point`."""

    def get_step_scale(self, point: FloatArray) -> FloatArray | float:
        """Return the factor by which a random step from `point` is multiplied, for each coordinate."""
        return 1

    def _generate_directions(self) -> Iterator[FloatArray]:
        """Yield 0/1 masks of the largest or smallest σ, then a linear ramp, alternating ±1, and min(σ)/σ."""
        k = self._k
        rank = np.argsort(np.argsort(-self._sigma, kind="stable"))  # The largest σ has rank 0.
        for nonzero_count in {1, min(2, k), max(k // 16, 1), max(k // 4, 1), max(k // 2, 1), k}:
            yield (rank < nonzero_count).astype(float)
            if nonzero_count < k and not self._has_equal_variances:
                yield (rank >= k - nonzero_count).astype(float)
        yield np.linspace(-1, 1, k)
        yield np.where(rank % 2, -1.0, 1.0)
        yield self._sigma.min() / self._sigma


class SignedSpace(SearchSpace):
    """The space of real-valued θ, in which a point is θ/σ."""

    bounds = (-MAX_STANDARDIZED_THETA, MAX_STANDARDIZED_THETA)

    @override
    def to_point(self, theta: FloatArray) -> FloatArray:
        return theta / self._sigma

    @override
    def to_theta_spec(self, point: FloatArray) -> ThetaSpec:
        theta = Vector.from_array(point * self._sigma)
        return ThetaSpec(f"worst(norm={theta.norm:.4g})", shape_name="worst", parameters={}, values=theta)

    @override
    def generate_initial_grid(self, config_points: Sequence[FloatArray]) -> Iterator[FloatArray]:
        yield np.zeros(self._k)
        # The config's last two θ also serve as directions.
        for direction in (*config_points[-2:], *self._generate_directions()):
            max_magnitude = abs(direction).max()
            if not max_magnitude:
                continue
            normalized_direction = direction / max_magnitude
            min_scale = MIN_INITIAL_NORM / np.linalg.norm(normalized_direction)
            for scale in (*np.geomspace(min_scale, 30, 16), 100, MAX_STANDARDIZED_THETA):
                yield normalized_direction * scale

    @override
    def rescale_point(self, point: FloatArray, log_factor: float) -> FloatArray:
        return np.asarray(point * np.exp(log_factor))

    @override
    def get_step_scale(self, point: FloatArray) -> FloatArray:
        return np.asarray(1 + RELATIVE_STEP_SCALE * abs(point))


class PositiveSpace(SearchSpace):
    """The space of Poisson means, in which a point is log θ."""

    def __init__(self, sigma: Vector) -> None:
        super().__init__(sigma)
        max_mean = min(MAX_POISSON_MEAN, MAX_TOTAL_COUNT / self._k)
        self.bounds = (np.log(MIN_POISSON_MEAN), np.log(max_mean))

    @override
    def to_point(self, theta: FloatArray) -> FloatArray:
        return np.log(np.maximum(theta, LOG_ARGUMENT_FLOOR))

    @override
    def to_theta_spec(self, point: FloatArray) -> ThetaSpec:
        theta = Vector.from_array(np.exp(point))
        return ThetaSpec(f"worst(total={theta.total:.4g})", shape_name="worst", parameters={}, values=theta)

    @override
    def generate_initial_grid(self, config_points: Sequence[FloatArray]) -> Iterator[FloatArray]:
        for direction in self._generate_directions():
            for background_mean, peak_mean in itertools.product(INITIAL_BACKGROUND_MEANS, INITIAL_PEAK_MEANS):
                yield np.log(background_mean) + direction * np.log(peak_mean / background_mean)

    @override
    def rescale_point(self, point: FloatArray, log_factor: float) -> FloatArray:
        return point + log_factor


def create_search_space(problem: Problem) -> SearchSpace:
    """Return the search space of the problem's model, or raise if it has none."""
    if not problem.model.search_domain:
        supported_models = format_matching_models(lambda model: model.search_domain)
        raise RiskmcError(f"worst supports only {supported_models}, without exposures.")
    if problem.model.search_domain == "signed":
        return SignedSpace(problem.sigma)
    return PositiveSpace(problem.sigma)
