import numpy as np

from riskmc.numerics.sorting import count_unique


def test_count_unique_treats_both_zeros_as_one_value():
    with np.errstate(over="ignore"):  # The hash wraps around.
        values, counts, indices = count_unique(np.array([0.0, 1.0, -0.0, 1.0, -1.0]))
    assert values.tolist() == [0, 1, -1]
    assert counts.tolist() == [2, 2, 1]
    assert indices.tolist() == [0, 1, 0, 1, 2]
