"""A complete example of a model: X is exponential with mean θ.

`tests/models/test_model_contract.py` adds this file to the package `riskmc.models`.
"""

import math

import numpy as np

from riskmc.errors import RiskmcError
from riskmc.models.base import Model, Sampler
from riskmc.models.distributions import ThetaDistribution
from riskmc.models.vector import Vector


class Exponential(Model):
    name = "exponential"

    def build_sampler(self, fixed) -> Sampler:
        return lambda stream, theta, sigma: -theta * np.log(stream.uniforms)

    def compute_variances(self, theta, sigma):
        return theta**2

    def compute_expected_error(self, power: int, theta: ThetaDistribution, sigma: Vector) -> float:
        return theta.values.sum_of_squares if power == 2 else 2 / math.e * theta.values.total

    def check_theta(
        self, theta: ThetaDistribution, scale: Vector, is_loss_normalized: bool, is_simulated: bool
    ) -> None:
        if theta.per_replicate_prior or theta.values.min <= 0:
            raise RiskmcError(
                f'theta must be fixed and above 0 for model = "exponential"; got {theta.label}.'
            )


MODEL = Exponential()
