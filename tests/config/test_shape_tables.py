"""The tables that specify θ and σ by their shape."""

import numpy as np
import pytest

import riskmc
from riskmc.api.loading import load_study
from riskmc.results.storage import read_table
from support.helpers import MAX_STANDARD_ERRORS


@pytest.mark.parametrize(
    ("theta", "expected"),
    [
        ({"shape": "constant", "norm": 4}, [2, 2, 2, 2]),
        ({"shape": "constant", "total": "k"}, [1, 1, 1, 1]),
        ({"shape": "spike", "total": 3, "rest": 0.5}, [3, 0.5, 0.5, 0.5]),
        ({"shape": "sparse", "count": "k/2", "value": -2}, [-2, -2, 0, 0]),
        ({"shape": "linear", "low": 3, "high": 0}, [3, 2, 1, 0]),
        ({"shape": "values", "values": [1, 5, "1/2", 0]}, [1, 5, 0.5, 0]),
    ],
)
def test_shape_builds_expected_vector(theta, expected):
    (theta_spec,) = load_study({"k": 4, "theta": theta, "estimator": "ordinary"}).problems[0].theta_specs
    vector = theta_spec.values
    assert vector.to_array().tolist() == expected
    statistics = (vector.norm, vector.total, vector.centred_sum_of_squares)
    assert statistics == pytest.approx((np.linalg.norm(expected), sum(expected), 4 * np.var(expected)))


def test_shape_tables_read_aligned_rows_from_file_relative_to_config(cli, tmp_path):
    directory = tmp_path / "my study"
    directory.mkdir()
    (directory / "units.csv").write_text("name;Mean;se\na;1.500;1\nb;;\nc;2.500;2\nd;0;2\n")
    source = 'file = "units.csv"\ndecimal = "."\ncolumn = '
    text = f'model = "normal"\n[theta]\n{source}"mean"\n[sigma]\n{source}"se"\n[estimator]\nname = "bayes"'
    (directory / "study.toml").write_text(text)
    result = cli("run", directory / "study.toml", "--method", "exact")
    assert "left out 1 row" in result.stderr
    (row,) = read_table(tmp_path / "results" / "study.parquet").to_pylist()
    assert (row["k"], row["theta_total"], row["ordinary_risk"]) == pytest.approx((3, 4, 9))
    (directory / "units.csv").write_text("name;Mean;se\na;1;1\nb;;2\nc;2;\n")
    assert "not aligned" in cli("run", directory / "study.toml").stderr


def test_fixed_draws_of_theta_and_sigma_are_independent():
    prior = {"shape": "uniform", "low": 0.1, "high": 1}
    drawn = riskmc.draw(
        {"k": 2000, "sigma": prior, "theta": prior | {"redraw": False}, "estimator": "ordinary"}
    )
    assert abs(np.corrcoef(drawn["theta"], drawn["sigma"])[0, 1]) < MAX_STANDARD_ERRORS / 2000**0.5
