"""Finds the range of the shrinkage constant c in which an estimator provably dominates the unshrunk one."""

from typing import NamedTuple

from riskmc.estimators.registry import get_builtin_estimators
from riskmc.metrics.losses import LOSSES
from riskmc.reporting.rows import ResultRows


class DominanceBound(NamedTuple):
    """The upper end of the range of dominance, 0 < c < value."""

    value: float
    formula: str


def find_dominance_bound(rows: ResultRows, row_index: int) -> DominanceBound | None:
    """Return the bound for one result row's estimator, dimension k and noise, or None if no theorem applies.

    The theorems require a quadratic loss, and data from a built-in model, not a user's function (`own_data`).
    """
    estimator = get_builtin_estimators().get(rows["builtin"][row_index])
    k = rows["k"][row_index]
    k_offset = estimator.tags.dominance_offset if estimator else None  # The bound is 2(k − k_offset).
    if not k_offset or k <= k_offset or rows.get_booleans("own_data")[row_index]:
        return None
    loss = LOSSES.get(rows["loss"][row_index])
    if loss is None or not loss.is_quadratic(has_common_sigma=bool(rows["sigma"][row_index])):
        return None
    noise_parameters = {
        name: rows[name][row_index] if name in rows else None
        for name in rows["sigmas"][row_index].parameters  # This column holds the label of the noise.
        if name != "sigma"
    }
    if None in noise_parameters.values():  # Null marks exposures or trials that differ between coordinates.
        return None
    df = noise_parameters.get("df")
    if df:  # σ is unknown, and estimated on df degrees of freedom.
        return DominanceBound(2 * (k - k_offset) * df / (df + 2), f"2(k − {k_offset}) df/(df + 2)")
    return DominanceBound(2 * (k - k_offset), f"2(k − {k_offset})")
