"""Control levels: the sets of control variates for a row (a θ and an estimator), and their known means.

A *sampling variant* is one θ with one choice of importance sampling and of centring (controls computed from
X − X̄ or from X). It is *regular* if its controls are nearly normal.
"""

from enum import IntEnum

import numpy as np

from riskmc.arrays import FloatArray, IntArray
from riskmc.kernels.controls import (
    MIN_REPLICATES_FOR_ALL_CONTROLS,
    MIN_REPLICATES_FOR_ONE_CONTROL,
    find_regular_variants,
    select_oracle_controls,
)
from riskmc.kernels.row_set import RowSet
from riskmc.models.base import CONTROL_COUNT, MEAN_TERM, NOISE_TERM, ORACLE_LOSS, ORDINARY_LOSS, TOTAL_WEIGHT
from riskmc.simulation.planner import Job


class ControlLevel(IntEnum):
    """A set of control variates. The names, in lower case, are the values of the `controls` column."""

    NONE = 0
    ORDINARY = 1
    """The loss of the ordinary estimator."""
    NOISE = 2
    """The ordinary loss and NOISE_TERM (X·(X − θ) for normal data), for short runs of regular variants."""
    ALL = 3
    """Every control except the oracle's loss."""
    ORACLE = 4
    """The oracle's loss (that of the best separable rule for this θ), with the controls of NOISE or ALL."""


CONTROL_LEVEL_NAMES = tuple(level.name.lower() for level in ControlLevel)


def select_base_level(row_set: RowSet) -> ControlLevel:
    """Return the level that the replicate count supports for any θ and any estimator."""
    has_user_drawn_x = not row_set.problem.is_x_drawn_by_model  # The means of the controls are then unknown.
    if row_set.replicate_count < MIN_REPLICATES_FOR_ONE_CONTROL or has_user_drawn_x:
        return ControlLevel.NONE
    if row_set.replicate_count < MIN_REPLICATES_FOR_ALL_CONTROLS:
        return ControlLevel.ORDINARY
    return ControlLevel.ALL


def select_controls(job: Job) -> tuple[IntArray, FloatArray]:
    """Choose the control level of each row, before looking at the draws.

    Returns:
        The `ControlLevel` of each row, and the known means of the controls, of shape (levels, sampling
        variants, controls). A mean is NaN where the level excludes that control.
    """
    row_set = job.row_set
    problem = row_set.problem
    first_rows = row_set.variant_first_rows

    known_means = np.full((len(ControlLevel), first_rows.size, CONTROL_COUNT), np.nan)
    known_means[ControlLevel.ORDINARY :, :, ORDINARY_LOSS] = job.ordinary_control_means
    all_means = known_means[ControlLevel.ALL]
    all_means[row_set.uses_importance_sampling[first_rows], TOTAL_WEIGHT] = 1  # E[importance weight]
    for control, mean in problem.model.get_control_means(problem.k, row_set.is_centred[first_rows]).items():
        all_means[:, control] = mean
    if (
        row_set.draws_sufficient_statistics
    ):  # The kernel for sufficient statistics does not draw this control.
        all_means[:, MEAN_TERM] = np.nan
    known_means[ControlLevel.NOISE, :, NOISE_TERM] = all_means[:, NOISE_TERM]

    base_level = select_base_level(row_set)
    variant_levels = np.where(find_regular_variants(row_set), max(base_level, ControlLevel.NOISE), base_level)
    levels = variant_levels[row_set.variant_indices]
    for row, oracle in select_oracle_controls(row_set).items():
        variant = row_set.variant_indices[row]
        known_means[ControlLevel.ORACLE, variant] = known_means[levels[row], variant]
        known_means[ControlLevel.ORACLE, variant, ORACLE_LOSS] = oracle.risk
        levels[row] = ControlLevel.ORACLE
    return levels, known_means
