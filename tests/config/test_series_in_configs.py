"""NumPy arrays, Series and Arrow arrays as the values of a config that is given from Python."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import riskmc


def build_reverse_indexed_series(items):
    return pd.Series(items, index=range(len(items), 0, -1))


def run_with_sequence_type(build_sequence):
    config = {
        "theta": [
            {"values": build_sequence([1.0, 2, 4])},
            {"shape": "spike", "norm": build_sequence([0, 2])},
        ],
        "sigma": build_sequence([1.0, 2.5]),
        "loss": build_sequence(["squared", "normalized"]),
        "estimator": build_sequence(["james_stein", "pretest"]),
    }
    return riskmc.run(config, k=build_sequence([3]), method="exact")


@pytest.mark.parametrize(
    "build_sequence", [np.array, build_reverse_indexed_series, pd.Index, pl.Series, pa.array]
)
def test_arrays_and_series_are_equivalent_to_lists(build_sequence):
    assert run_with_sequence_type(build_sequence).equals(run_with_sequence_type(list))


def test_fixed_series_parameter_is_passed_as_an_array():
    def return_centre(x, centre):
        assert isinstance(centre, np.ndarray)
        return centre + 0 * x

    centre = {"fixed": build_reverse_indexed_series([1.0, 2, 3])}
    estimator = {"name": return_centre, "centre": centre, "compile": False}
    table = riskmc.run({"theta": {"values": [1, 2, 4]}, "estimator": estimator}, replicates=100, threads=1)
    assert table["risk"].to_pylist() == [pytest.approx(1)]


def test_series_with_a_missing_value_is_rejected():
    config = {"theta": {"values": pl.Series([1, None, 3])}, "estimator": "james_stein", "replicates": 1000}
    with pytest.raises(riskmc.RiskmcError, match=r"values.*number"):
        riskmc.run(config, k=3)
