"""Draws batches of data for a sampling variant: one θ, centred or not, importance-sampled or not.

A *data function* is a user's function that generates θ, and optionally x and the scale, for each replicate.
"""

from typing import Any, Self

import numpy as np

from riskmc.arrays import FloatArray
from riskmc.config.study import Problem
from riskmc.kernels.row_set import RowSet
from riskmc.models.base import REGRESSORS_KEY, TRUE_SIGMA_KEY, Batch
from riskmc.numerics.stream import RandomStream

type AuxiliaryData = dict[str, Any]
"""The values, of any type, that a user's data function returns besides the model's arrays."""


class VariantSampler:
    """A sampler of the data for one variant. If `is_centred`, importance sampling applies to X − X̄."""

    def __init__(
        self,
        problem: Problem,
        theta_index: int,
        *,
        is_centred: bool = False,
        uses_importance_sampling: bool = False,
    ) -> None:
        self.is_centred = is_centred
        self._uses_importance_sampling = uses_importance_sampling
        self._theta_spec = problem.theta_specs[theta_index]
        self._model = problem.model
        self._loss = problem.loss
        self._scale = problem.noise.scale.to_array()
        self._fixed_theta = self._theta_spec.values.to_array() if self._theta_spec.values else None
        fixed_inputs = None if self._fixed_theta is None else (self._fixed_theta, self._scale)
        self._draw_x = self._model.build_sampler(fixed_inputs)

    @classmethod
    def from_row(cls, row_set: RowSet, row: int) -> Self:
        """Return the sampler of the variant that contains `row`, which is one θ with one estimator."""
        return cls(
            row_set.problem,
            int(row_set.theta_indices[row]),
            is_centred=bool(row_set.is_centred[row]),
            uses_importance_sampling=bool(row_set.uses_importance_sampling[row]),
        )

    def _draw_model_inputs(self, stream: RandomStream) -> tuple[dict[str, FloatArray], AuxiliaryData]:
        """Return θ, the scale (σ, exposures or trials) and any x of a data function, then auxiliary data."""
        model = self._model
        data_function = self._theta_spec.function
        prior = self._theta_spec.per_replicate_prior
        arrays = {model.scale_name: self._scale[None]}
        auxiliary: AuxiliaryData = {}
        if data_function:
            auxiliary = data_function.draw(stream.seed, stream.first_replicate, stream.replicate_count)
            arrays |= {key: auxiliary.pop(key) for key in data_function.vector_keys if key in auxiliary}
            data_function.check_arrays(arrays, stream.first_replicate, model, self._loss.is_normalized)
            if data_function.covariate_count:
                arrays[REGRESSORS_KEY] = data_function.compute_regressors(auxiliary, stream.first_replicate)
        elif prior:
            arrays["theta"] = stream.draw_prior(prior.family, prior.parameter_values)
        else:
            assert self._fixed_theta is not None
            arrays["theta"] = self._fixed_theta[None]
        return arrays | model.build_scale_arrays(arrays[model.scale_name]), auxiliary

    def draw_batch(self, stream: RandomStream) -> Batch:
        """Draw the replicates of `stream` from the model, without importance sampling."""
        arrays, auxiliary = self._draw_model_inputs(stream)
        scale = arrays[self._model.scale_name]
        # If the data function returns both x and σ, that σ is already the estimate, so none is drawn.
        function_returns_x_and_scale = "x" in arrays and self._theta_spec.data_function_scale
        if "x" not in arrays:
            arrays["x"] = np.ascontiguousarray(self._draw_x(stream, arrays["theta"], scale), float)
        if not function_returns_x_and_scale:
            estimated_sigma = self._model.draw_sigma_estimate(stream, scale)
            if estimated_sigma is not None:
                arrays |= {"sigma": estimated_sigma, TRUE_SIGMA_KEY: scale}
        replicates = range(stream.first_replicate, stream.first_replicate + stream.replicate_count)
        return Batch(self._model, arrays, stream.seed, replicates, auxiliary, self._theta_spec.layout)

    def apply_importance_sampling(
        self, stream: RandomStream, batch: Batch
    ) -> tuple[Batch, FloatArray | None]:
        """Return the batch from which the risk is estimated, and the weights of its replicates.

        If the variant has no importance sampling, these are `batch` itself and None.
        """
        if not self._uses_importance_sampling:
            return batch, None
        weighted_batch = batch.with_arrays(x=batch.x.copy())
        weights = self._model.apply_importance_sampling(stream, weighted_batch, self.is_centred)
        return weighted_batch, weights


def draw_batch(problem: Problem, theta_index: int, seed: int, count: int, first: int = 0) -> Batch:
    """Draw replicates without importance sampling. A kernel that draws all k coordinates gets the same data.

    Args:
        problem: The problem that defines the model and θ.
        theta_index: An index into `problem.theta_specs`.
        seed: The seed of the random stream.
        count: The number of replicates.
        first: The index of the first replicate.
    """
    return VariantSampler(problem, theta_index).draw_batch(RandomStream(seed, first, count, problem.k))


def draw_row_batch(row_set: RowSet, row: int, start: int, count: int) -> Batch:
    """Draw the replicates on which one row is scored, with its importance sampling.

    Args:
        row_set, row: A row set, and the index of one of its rows.
        start: The index of the first replicate, relative to the row set's first.
        count: The number of replicates.
    """
    sampler = VariantSampler.from_row(row_set, row)
    stream = RandomStream(row_set.seed, row_set.first_replicate + start, count, row_set.problem.k)
    batch, _ = sampler.apply_importance_sampling(stream, sampler.draw_batch(stream))
    return batch
