"""Every documented format and compression is read, and unsupported, damaged or huge files are rejected."""

import io
import resource
from functools import partial

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from riskmc import RiskmcError
from riskmc.io.reading.file_content import (
    COMPRESSION_EXTENSIONS,
    MAX_ROW_COUNT,
    PARQUET_EXTENSIONS,
    WORKBOOK_EXTENSIONS,
)
from support.data_files import (
    COMPRESSORS,
    FIXTURE_DIRECTORY,
    format_lines,
    read_file,
    read_numbers,
    write_file,
)
from support.helpers import run_process
from support.workbooks import SCHOOL_ROWS, SCHOOLS, build_xlsb, build_xlsx


def build_parquet():
    buffer = io.BytesIO()
    pq.write_table(pa.table(SCHOOLS), buffer)
    return buffer.getvalue()


BUILDERS = {
    ".csv": lambda: pd.DataFrame(SCHOOLS).to_csv(index=False).encode(),
    ".tsv": lambda: pd.DataFrame(SCHOOLS).to_csv(index=False, sep="\t").encode(),
    ".parquet": build_parquet,
    ".pq": build_parquet,
    ".xlsx": partial(build_xlsx, SCHOOL_ROWS),
    ".xlsm": partial(build_xlsx, SCHOOL_ROWS),
    ".xlsb": partial(build_xlsb, SCHOOL_ROWS),
    ".xls": (FIXTURE_DIRECTORY / "schools.xls").read_bytes,
    ".ods": (FIXTURE_DIRECTORY / "schools.ods").read_bytes,
}


@pytest.mark.parametrize("compression", ["", *COMPRESSION_EXTENSIONS])
@pytest.mark.parametrize("extension", [".csv", ".tsv", *PARQUET_EXTENSIONS, *WORKBOOK_EXTENSIONS])
def test_format_is_read(tmp_path, extension, compression):
    content = COMPRESSORS[compression](BUILDERS[extension]())
    data = read_file(write_file(tmp_path, content, f"schools{extension}{compression}"), "effect", "se")
    assert data.table["school"].to_pylist() == SCHOOLS["school"]
    assert data.get_numbers("effect").tolist() == SCHOOLS["effect"]
    assert data.get_numbers("se").tolist() == SCHOOLS["se"]


@pytest.mark.parametrize(
    ("name", "description"),
    [
        ("t.dta", "Stata"),
        ("t.sav", "SPSS"),
        ("t.sas7bdat", "SAS"),
        ("t.RData.gz", "R workspace"),
        ("t.zip", "archive"),
    ],
)
def test_unsupported_format_is_identified_with_conversion_advice(tmp_path, name, description):
    (tmp_path / name).write_bytes(b"x\n1\n")
    with pytest.raises(RiskmcError, match=f"{description}.*does not read. [A-Z]"):
        read_numbers(tmp_path / name, "x")


@pytest.mark.parametrize("name", ["data.xlsx", "data.parquet", "data.csv"])
def test_damaged_file_is_rejected(tmp_path, name):
    with pytest.raises(RiskmcError, match=r"damaged|not .* text"):
        read_numbers(write_file(tmp_path, bytes(range(256)) * 4, name), "x")


@pytest.mark.parametrize("extension", [".gz", ".bz2", ".xz", ".zst"])
def test_truncated_compressed_file_is_rejected(tmp_path, extension):
    content = COMPRESSORS[extension](format_lines("{}", range(5000)).encode())
    path = write_file(tmp_path, content[:-20], f"data.csv{extension}")
    with pytest.raises(RiskmcError, match="damaged"):
        read_numbers(path, None)


def test_row_limit_is_enforced(tmp_path):
    with pytest.raises(RiskmcError, match="limit of 10,000,000 rows"):
        read_numbers(write_file(tmp_path, b"x\n" + b"1\n" * (MAX_ROW_COUNT + 1)), "x")


@pytest.mark.parametrize("line", [b"1\n", b"1", b"1" * 4000 + b"\n"], ids=["rows", "one line", "bytes"])
@pytest.mark.slow
def test_huge_compressed_file_is_rejected_in_bounded_memory(tmp_path, line):
    (tmp_path / "huge.csv.zst").write_bytes(COMPRESSORS[".zst"](line * (2**25 // len(line))) * 100)

    def limit_memory():
        resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))

    result = run_process("shrink", "huge.csv.zst", "--sigma", 1, cwd=tmp_path, preexec_fn=limit_memory)
    assert result.returncode == 2, result.stderr
    assert "exceeds the limit" in result.stderr
