"""The distribution of the true means θ: a fixed vector or a prior."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from riskmc.models.vector import Vector
from riskmc.numerics import MIN_MEAN

MAX_FLOAT_BELOW_ONE = 1 - 2**-53


@dataclass(frozen=True, eq=False)
class Prior:
    """A distribution from which each coordinate of θ is drawn independently.

    Attributes:
        family: The name of the distribution.
        parameter_values: The family's parameters, in this order:
            normal: mean, sd.
            laplace: mean, scale.
            student_t: mean, scale, df.
            uniform: low, high.
            gamma: mean, sd.
            beta: alpha, beta.
            mixture: weight, mean and sd of each normal component in turn. The weights sum to 1.
    """

    family: str
    parameter_values: tuple[float, ...]

    @property
    def mean(self) -> float:
        parameters = self.parameter_values
        match self.family:
            case "mixture":
                return float(np.dot(parameters[::3], parameters[1::3]))
            case "beta":
                return parameters[0] / sum(parameters)
            case "uniform":
                return sum(parameters) / 2
            case _:
                return parameters[0]

    @property
    def min_and_magnitude(self) -> tuple[float, float]:
        """The least possible draw, and the maximum of |θ| or, if unbounded, |mean| plus the sd or scale."""
        parameters = self.parameter_values
        match self.family:
            case "uniform":
                return parameters[0], max(map(abs, parameters))
            case "gamma":
                return MIN_MEAN, parameters[0] + parameters[1]  # Gamma and beta draws are clamped.
            case "beta":
                return MIN_MEAN, MAX_FLOAT_BELOW_ONE
            case "mixture":
                components = list(zip(parameters[1::3], parameters[2::3], strict=True))
            case _:
                components = [(parameters[0], parameters[1])]
        minimum = min(-math.inf if scale else mean for mean, scale in components)
        magnitude = max(abs(mean) + scale for mean, scale in components)
        return minimum, magnitude


@dataclass(frozen=True, eq=False)
class ThetaDistribution:
    """The distribution of θ over replicates.

    `ThetaSpec` extends it to data functions: users' functions that generate θ, and possibly the data.

    Attributes:
        label: The text that identifies it in tables and messages.
        shape_name: The config's name for the pattern or prior family of θ, such as "spike".
        parameters: The parameters of that pattern or family, as a user-defined function receives them.
        values: θ, if it is the same in every replicate.
        prior: The prior from which θ is drawn: once if `values` is set, and otherwise in every replicate.
    """

    label: str
    shape_name: str
    parameters: Mapping[str, Any]
    values: Vector | None
    prior: Prior | None = None

    @property
    def per_replicate_prior(self) -> Prior | None:
        """The prior, if θ is redrawn from it in every replicate."""
        return self.prior if self.values is None else None

    @property
    def representative_values(self) -> Vector | None:
        """The fixed θ, or a data function's sample of θ. None if θ is described only by a prior."""
        return self.values

    @property
    def data_function_scale(self) -> Vector | None:
        """The σ, exposures or trials that a data function returned with `representative_values`, if any."""
        return None

    @property
    def mean(self) -> float:
        """The mean of θ over coordinates and replicates."""
        values = self.representative_values
        if values is not None:
            return values.total / values.k
        assert self.prior is not None
        return self.prior.mean

    @property
    def min_and_magnitude(self) -> tuple[float, float]:
        """The minimum of θ and the maximum of |θ| or, for a prior, `Prior.min_and_magnitude`."""
        values = self.representative_values
        if values is not None:
            return values.min, max(-values.min, values.max)
        assert self.prior is not None
        return self.prior.min_and_magnitude
