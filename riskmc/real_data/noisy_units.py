"""Finds the few units whose noise would dominate the squared error that `compare` estimates.

They are found by σ, exposure or trials alone, so the selection does not depend on any estimator's errors.
"""

import numpy as np

from riskmc.arrays import BoolArray, FloatArray
from riskmc.errors import format_count
from riskmc.real_data.dataset import CompleteCases, Dataset

MIN_RATIO_TO_TOTAL = 0.25
"""The smallest variance of a noisy unit, relative to the sum over the units that remain."""
MIN_RATIO_TO_MEAN = 20
"""The same, relative to their mean. It is the stricter condition below 80 units."""
MAX_NOISY_FRACTION = 0.2
MAX_LISTED_ROW_COUNT = 3


def find_noisy_units(variances: FloatArray, min_remaining_count: int) -> BoolArray:
    """Return a mask of the largest set of units that each have a variance far above that of the rest.

    Args:
        variances: The σ², or 1/size, of each unit, of shape (k,). It is 0 for a unit that has no score.
        min_remaining_count: The number of units with a positive variance that must remain.
    """
    ascending = np.sort(variances[variances > 0])
    # Each unit but the first is a candidate for the least noisy member of the set.
    candidates = ascending[1:]
    remaining_counts = np.arange(1, ascending.size)
    remaining_totals = ascending[:-1].cumsum()
    is_cutoff = (
        (candidates > ascending[:-1])
        & (candidates >= MIN_RATIO_TO_TOTAL * remaining_totals)
        & (candidates >= MIN_RATIO_TO_MEAN * remaining_totals / remaining_counts)
        & (remaining_counts >= max(min_remaining_count, (1 - MAX_NOISY_FRACTION) * ascending.size))
    )
    return np.asarray(variances >= candidates[is_cutoff].min(initial=np.inf))


def describe_noisy_units(dataset: Dataset, cases: CompleteCases, is_noisy: BoolArray) -> str:
    """Return the note that names the rows of the noisy units, the noisiest first.

    Args:
        dataset: The data, which locate a row in the user's input.
        cases: The units of `dataset`.
        is_noisy: The result of `find_noisy_units`, with at least one unit.
    """
    order = np.argsort(-cases.batch.sigma[0, is_noisy], kind="stable")
    row_indices = list(dict.fromkeys(cases.row_indices[is_noisy][order].tolist()))
    locations = [dataset.format_location("scale", index) for index in row_indices[:MAX_LISTED_ROW_COUNT]]
    if len(row_indices) > MAX_LISTED_ROW_COUNT:
        locations.append(f"and {format_count(len(row_indices) - MAX_LISTED_ROW_COUNT, 'other')}")
    return (
        f"Fitted but did not score {format_count(len(row_indices), 'row')} whose noise would dominate the "
        f"squared error: {'; '.join(locations)}."
    )
