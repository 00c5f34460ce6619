"""A batched estimator must treat each replicate independently of the others in its batch."""

import numpy as np
import pytest
from scipy.special import expit

import riskmc
from support.helpers import make_fixed_theta, run_rows


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * expit(2 * (np.mean(x**2) - 4)),
        lambda x: x * (1 - 1 / len(x)),
        lambda x: x * (0.5 if (x > 3.2).any() else 1),
    ],
)
def test_run_rejects_a_batched_function_that_pools_replicates(function):
    with pytest.raises(riskmc.RiskmcError, match="depends on the others"):
        run_rows(theta=make_fixed_theta([0] * 5), estimator={"name": function, "batched": True})
