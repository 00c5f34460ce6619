"""Result tables of an older format open in riskmc, and current ones open in other libraries."""

import shutil

import pyarrow.parquet as pq
import pytest

from riskmc.results.storage import get_provenance, read_table
from support.helpers import DATA_DIRECTORY, ROOT

BASELINE_PATHS = sorted((ROOT / "results" / "baselines").glob("*.parquet"))


@pytest.mark.parametrize(
    "arguments",
    [["show"], ["plot"], ["check", DATA_DIRECTORY / "format_1.toml"]],
    ids=lambda arguments: arguments[0],
)
def test_format_version_1_table_opens_in_each_command(cli, tmp_path, arguments):
    path = tmp_path / "old.parquet"
    shutil.copy(DATA_DIRECTORY / "format_1.parquet", path)
    result = cli(*arguments, path.name)
    assert result.exit_code == 0, result.output
    assert read_table(path).equals(pq.ParquetFile(path).read())
    assert get_provenance(read_table(path))["format_version"] == 1


@pytest.mark.parametrize("path", BASELINE_PATHS, ids=lambda path: path.stem)
def test_result_table_opens_in_pandas_polars_and_duckdb(path):
    duckdb, pandas, polars = map(pytest.importorskip, ("duckdb", "pandas", "polars"))
    risks = read_table(path)["risk"].to_pylist()
    assert pandas.read_parquet(path)["risk"].tolist() == risks
    assert polars.read_parquet(path)["risk"].to_list() == risks
    assert [risk for (risk,) in duckdb.read_parquet(str(path)).select("risk").fetchall()] == risks
