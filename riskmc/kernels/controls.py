"""Eligibility for control variates (controls). It depends on θ and the replicate count, never on the draws.

A long-tailed control is unsafe with few replicates: its regression coefficient is fitted on the sampled
region, and then applied to a mean that is mostly due to the unsampled region. A sampling variant (one θ and
the method of drawing its data) is *regular* if its controls are nearly normal.

The *oracle control* is the loss of the best coordinate-wise estimator for the true θ (see `oracle`).
"""

import numpy as np

from riskmc.arrays import BoolArray
from riskmc.kernels.oracle import OracleControl, build_oracle_control
from riskmc.kernels.row_set import RowSet

# With fewer replicates, the residuals of a regression on the controls are too erratic for a valid interval.
MIN_REPLICATES_FOR_ONE_CONTROL = 8
MIN_REPLICATES_FOR_REGULAR_CONTROLS = 30
MIN_REPLICATES_FOR_ALL_CONTROLS = 1000

MIN_REGULAR_K = 50
"""The smallest k at which the ordinary estimator's loss and X·(X − θ) are treated as nearly normal."""
MIN_REPLICATES_PER_KURTOSIS = 10
"""The replicates required per unit of the oracle control's excess kurtosis.

If the oracle's loss is due to rare errors, a run then samples ten or more of them.
"""


def find_regular_variants(row_set: RowSet) -> BoolArray:
    """Return a mask of the regular variants, whose controls can be fitted with few replicates."""
    first_rows = row_set.variant_first_rows  # The index of each variant's first row (θ with an estimator).
    if row_set.problem.k < MIN_REGULAR_K or row_set.replicate_count < MIN_REPLICATES_FOR_REGULAR_CONTROLS:
        return np.zeros(first_rows.size, bool)
    is_regular_theta = row_set.ordinary_risk.find_regular_thetas()
    return is_regular_theta[row_set.theta_indices[first_rows]] & ~row_set.uses_importance_sampling[first_rows]


def select_oracle_controls(row_set: RowSet) -> dict[int, OracleControl]:
    """Return the oracle control of each row (one θ with one estimator) that uses one, by row index.

    Only whole-vector estimators are eligible. The others (James–Stein-type and coordinate-wise formulae) take
    less time to compute than the control does.
    """
    problem = row_set.problem
    is_eligible = row_set.is_whole_vector & find_regular_variants(row_set)[row_set.variant_indices]
    oracles = {}
    for row in np.flatnonzero(is_eligible).tolist():
        theta = problem.theta_specs[row_set.theta_indices[row]].values
        oracle = build_oracle_control(problem.model, theta, problem.sigma.min, problem.loss)
        if oracle and row_set.replicate_count >= MIN_REPLICATES_PER_KURTOSIS * oracle.excess_kurtosis:
            oracles[row] = oracle
    return oracles
