"""Parquet column types, as numbers and as text in the output."""

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose

from riskmc import RiskmcError
from support.data_files import read_file, read_numbers, shrink_to_rows


def test_parquet_null_is_nan_in_integer_and_text_columns(tmp_path):
    path = tmp_path / "data.parquet"
    pq.write_table(pa.table({"n": [1, None], "text": ["2.5", None]}), path)
    np.testing.assert_array_equal(read_numbers(path, "n"), [1, np.nan])
    np.testing.assert_array_equal(read_numbers(path, "text"), [2.5, np.nan])


def test_parquet_float32_is_read_as_its_shortest_decimal(tmp_path):
    path = tmp_path / "data.parquet"
    pq.write_table(pa.table({"p": pa.array([0.1, -999.9, 0.2, None], pa.float32())}), path)
    data = read_file(path, "p", where=("p<=0.1",), na=("-999.9",))
    assert data.get_numbers("p").tolist() == [0.1]


def test_parquet_file_honours_reader_options(tmp_path):
    table = pa.table(
        {
            "unit": pa.array(["a", "b", "c", "Total"]).dictionary_encode(),
            "year": [1, 1, 2, 2],
            "n": [4, -999, 5, 9],
        }
    )
    path = tmp_path / "data.parquet"
    pq.write_table(table, path)
    with pytest.raises(RiskmcError, match=r"row 4.*totals"):
        read_numbers(path, "n")
    assert_allclose(read_numbers(path, "n", where=["year=1"], na=["-999"]), [4, np.nan])


def test_parquet_view_types_are_filtered_and_retained(cli):
    table = pa.table(
        {
            "name": pa.array(["a", "b", None, "d"], pa.string_view()),
            "content": pa.array([b"a", b"b", b"c", b"d"], pa.binary_view()),
            "tags": pa.array([["p"], [], None, ["q", "r"]], pa.list_(pa.string_view())),
            "x": [1.0, 2, 4, 8],
        }
    )
    pq.write_table(table, "data.parquet")
    arguments = "data.parquet", "--value", "x", "--where", "name!=B", "--where", "x>0"
    assert [row["name"] for row in shrink_to_rows(cli, *arguments)] == ["a", "", "d"]
    result = cli("shrink", *arguments, "--sigma", 1, "-e", "ordinary", "-o", "out.parquet")
    assert result.exit_code == 0, result.stderr
    written = pq.read_table("out.parquet").drop_columns("estimate")
    assert written.equals(pa.concat_tables([table[:1], table[2:]]))


def test_parquet_logical_types_are_written_as_text(cli):
    identifier = "b7b0568c-8758-4f15-9744-58c140990853"
    duckdb.sql(
        f"select '{identifier}'::uuid as id, interval '1 month 2 days 3.5 seconds' as period, "
        r"'\xAA'::blob as content, ['é'] as tags, 1.5::double as x"
    ).write_parquet("data.parquet")
    (row,) = shrink_to_rows(cli, "data.parquet", "--value", "x", "--where", f"id={identifier}")
    assert list(row.values()) == [identifier, "P1M2DT3.5S", "0xaa", '["é"]', "1.5", "1.5"]


def test_parquet_duration_has_its_unit_and_is_not_a_number(cli):
    pq.write_table(pa.table({"time": pa.array([1500, None], pa.duration("ms")), "x": [1, 2]}), "data.parquet")
    assert [row["time"] for row in shrink_to_rows(cli, "data.parquet", "--value", "x")] == ["PT1.5S", ""]
    assert "not numbers" in cli("shrink", "data.parquet", "--value", "x", "--exposure", "time").stderr
