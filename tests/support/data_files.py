"""Helpers for tests that read data files or parse the output of `riskmc shrink`."""

import bz2
import gzip
import io
import lzma
import re
import shlex
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from riskmc.errors import add_error_context
from riskmc.io.reading.data_table import DataTable
from riskmc.io.reading.options import ReaderOptions
from riskmc.io.reading.reader import read_data_file
from support.helpers import DATA_DIRECTORY

FIXTURE_DIRECTORY = DATA_DIRECTORY / "files"
COMPRESSORS = {
    "": bytes,
    ".gz": gzip.compress,
    ".bz2": bz2.compress,
    ".xz": lzma.compress,
    ".zst": partial(pa.compress, codec="zstd", asbytes=True),
    ".lz4": partial(pa.compress, codec="lz4", asbytes=True),
}


def write_file(directory, content, name="data.csv"):
    """Write bytes, or text as UTF-8 with its line endings unchanged, and return the path."""
    path = directory / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def read_file(path, *numeric_columns, **options) -> DataTable:
    """Read a data file, with its path in the location of any error."""
    with add_error_context(path):
        return read_data_file(path, numeric_columns, ReaderOptions(**options))


def read_numbers(path, column, **options):
    """Read one column of a data file as numbers. None selects the only column."""
    numeric_columns = [column] if column else []
    data = read_file(path, *numeric_columns, **options)
    with add_error_context(path):
        return data.get_numbers(column)


def format_lines(template, rows):
    """Format a line for each row. Field 0 of `template` is the row number, and the others are its cells."""
    return "".join(template.format(number, *np.atleast_1d(row)) + "\n" for number, row in enumerate(rows, 1))


def shrink_text(cli, text, flags):
    """Run `riskmc shrink` with the `cli` fixture on a file that contains `text`."""
    Path("data.txt").write_text(text)
    return cli("shrink", "data.txt", *shlex.split(flags))


def parse_csv_output(result, **read_csv_options):
    """Assert that a command succeeded, and return its standard output as a DataFrame."""
    assert result.exit_code == 0, result.stderr
    return pd.read_csv(io.StringIO(result.stdout), **read_csv_options)


def parse_estimates(result):
    """Return the estimates that `riskmc shrink` printed, with NaN where missing."""
    return parse_csv_output(result)["estimate"].tolist()


def shrink_to_rows(cli, *arguments):
    """Run `riskmc shrink` with the ordinary estimator, and return its output as dictionaries of text."""
    result = cli("shrink", *arguments, "--sigma", 1, "-e", "ordinary")
    return parse_csv_output(result, dtype=str, keep_default_na=False).to_dict("records")


def extract_suggested_flags(result, flag):
    """Assert that a command rejected its input, and return each `flag VALUE` that its message suggests."""
    assert result.exit_code == 2
    return " ".join(match[0] for match in re.finditer(rf"{flag} ('[^']*'|\S+)", result.stderr))
