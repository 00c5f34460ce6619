"""Probes: replicates with rescaled noise, on which a user's estimator is checked.

Its output on them is also hashed, so that a checkpoint is not reused after the estimator changes.
"""

from collections.abc import Sequence

import numpy as np

from riskmc.config.study import Problem
from riskmc.kernels.sampling import draw_batch
from riskmc.models.base import Batch

NOISE_MULTIPLIERS = (1, 2, 1, 3, 1, 0.1, 1, 1.5)
"""The factors on the noise of successive probes, so that a few are as extreme as any draw of a long run."""
MIN_PROBE_COUNT = 2
MAX_PROBE_VALUE_COUNT = 2**18
"""The limit on the number of data values in one batch of probes."""
LOG2_PROBES_PER_THETA = 32
"""The probes of θ number i start at replicate index i·2³², so that each θ gets different noise."""


def select_evenly_spaced[Item](items: Sequence[Item], max_count: int) -> list[Item]:
    """Return at most `max_count` items, evenly spaced from the first to the last."""
    positions = np.linspace(0, len(items) - 1, min(max_count, len(items)))
    return [items[index] for index in np.unique(positions.round().astype(int))]


def limit_probe_count(problem: Problem, requested_count: int) -> int:
    """Return `requested_count`, reduced to fit MAX_PROBE_VALUE_COUNT, but at least MIN_PROBE_COUNT."""
    return max(MIN_PROBE_COUNT, min(requested_count, MAX_PROBE_VALUE_COUNT // problem.replicate_size))


def draw_probes(problem: Problem, theta_index: int, probe_slice: slice) -> Batch:
    """Return part of the infinite, deterministic sequence of probes for one θ.

    If a user's function generates the data, the probes are the run's first replicates, with their noise
    rescaled. Otherwise they do not depend on the study's seed.

    Args:
        problem: The source of the model, the noise and θ.
        theta_index: The index of θ in the problem.
        probe_slice: The indices of the probes, with an explicit start and stop.
    """
    if problem.data_function:
        seed = problem.data_function.seed
        first_replicate = probe_slice.start
    else:
        seed = 0
        first_replicate = (theta_index << LOG2_PROBES_PER_THETA) + probe_slice.start
    batch = draw_batch(problem, theta_index, seed, probe_slice.stop - probe_slice.start, first_replicate)
    multipliers = np.take(NOISE_MULTIPLIERS, np.arange(probe_slice.start, probe_slice.stop), mode="wrap")
    rescaled_estimates = batch.theta + multipliers[:, None] * (batch.ordinary_estimates - batch.theta)
    return batch.with_arrays(x=problem.model.find_nearest_data(rescaled_estimates, batch))
