"""CSV and Parquet output that other programs read safely."""

import csv
import io
from pathlib import Path

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from riskmc.io.writing.export import iterate_csv_blocks
from support.data_files import parse_csv_output


def test_csv_output_preserves_text_and_escapes_formulas():
    texts = ["007", " a ", 'say "hi", twice', "two\nlines", "-1,5", "+3", "-", "-1e-5", "é"]
    formulas = ["=1+1", "@SUM(A1)", "-A1", "+cmd|x", "\t=1"]
    content = b"".join(iterate_csv_blocks(pa.table({"=name": texts + formulas}))).decode()
    cells = [cell for (cell,) in csv.reader(io.StringIO(content, newline=""))]
    assert cells == ["'=name", *texts, *(f"'{cell}" for cell in formulas)]


@pytest.mark.parametrize(
    ("name", "readers"),
    [("out.parquet", (pd.read_parquet, pl.read_parquet)), ("out.csv", (pd.read_csv, pl.read_csv))],
)
def test_duplicate_column_names_are_made_distinct(cli, name, readers):
    Path("data.csv").write_text("x,lower,lower,lower_2,lower\n1.5,2,3,4,5\n")
    result = cli("shrink", "data.csv", "--value", "x", "--sigma", 1, "-e", "ordinary", "-o", name)
    assert result.exit_code == 0, result.stderr
    for read in readers:
        frame = read(name)
        assert list(frame.columns) == ["x", "lower", "lower_3", "lower_2", "lower_4", "estimate"]
        assert int(frame["lower_2"][0]) == 4


def test_parquet_text_values_are_written_as_numbers(cli):
    pd.DataFrame({"x": ["1.5", "2"]}).to_parquet("data.parquet")
    result = cli("shrink", "data.parquet", "--sigma", 1, "-e", "ordinary", "-o", "out.parquet")
    assert result.exit_code == 0, result.stderr
    assert pd.read_parquet("out.parquet").x.tolist() == [1.5, 2]


def test_printing_in_an_estimator_does_not_corrupt_the_csv(cli, tmp_path):
    (tmp_path / "estimators.py").write_text("def halve(x):\n    print('debug')\n    return x / 2\n")
    values = [28.0, 8, -3, 7, -1, 1, 18, 12]
    pd.DataFrame({"x": values}).to_csv("data.csv", index=False)
    result = cli("shrink", "data.csv", "--sigma", 1, "-e", "estimators.py:halve")
    assert (2 * parse_csv_output(result).estimate).tolist() == values
    assert "debug" in result.stderr
