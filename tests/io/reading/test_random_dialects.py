"""Random tables are read back exactly from random combinations of dialect, header, notes and encoding."""

import random
import re
from functools import partial
from typing import NamedTuple

import numpy as np
import pytest

from riskmc import RiskmcError
from support.data_files import COMPRESSORS, read_file, write_file

LABEL_STEMS = (
    "North",
    "St Kitts",
    "O'Neil",
    "Smith, 1990",
    "Trial 7",
    "Peña",
    "x;y",
    "#12",
    "A|B",
    "Average",
)
LAYOUTS = [",", ", ", ";", "\t", "|", " ", "aligned", "tabs"]
WHITESPACE_LAYOUTS = (" ", "aligned", "tabs")
HEADER_STYLES = ["names", "names", "none", "row names", "numbers"]
PREAMBLES = [[], [], ["# Saved on 3 May 2020", '# effect and se, as in "Table 2', ""], ["Results", ""]]
FOOTERS = [
    [],
    [],
    ["", "Source: Table 3, page 12"],
    ["# end"],
    ["Figures are provisional and may well change"],
]
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16"]
EXTENSIONS = ["", ".gz", ".bz2", ".xz", ".zst"]
NUMERIC_NAMES = ("effect", "se")


class RandomFile(NamedTuple):
    text: str
    content: bytes
    compression_extension: str
    numeric_columns: list[str]
    expected_values: np.ndarray


def generate_columns(rng, decimal_mark, missing_marker):
    """Return the cells of a table by column name, and the values of its two numeric columns."""
    row_count = rng.randint(3, 260)
    values = np.round([[rng.gauss(0, 30), rng.uniform(0.1, 9)] for _ in range(row_count)], 2)
    columns = {
        name: [f"{value:.2f}".replace(".", decimal_mark) for value in column_values]
        for name, column_values in zip(NUMERIC_NAMES, values.T, strict=True)
    }
    if rng.random() < 0.3:
        columns["effect"][2] = missing_marker
        values[2, 0] = np.nan
    optional_columns = {
        "study": [f"{rng.choice(LABEL_STEMS)} {index}" for index in range(row_count)],
        "n": [str(rng.randint(1, 99)) for _ in range(row_count)],
    }
    for name in rng.sample(sorted(optional_columns), rng.randint(0, 2)):
        columns[name] = optional_columns[name]
    return columns, values


def quote_cell(cell, layout, quotes_all_text):
    is_text = re.search("[A-Za-z#]", cell) and cell != "NA"
    delimiter = " " if layout in WHITESPACE_LAYOUTS else layout.strip() or " "
    return f'"{cell}"' if is_text and (quotes_all_text or delimiter in cell) else cell


def join_cells(rng, row, layout):
    if layout == "aligned":
        return " ".join(cell.rjust(20) for cell in row)
    if layout == "tabs":
        return "".join(cell + "\t" * rng.randint(1, 3) for cell in row)
    return layout.join(row)


def generate_file(rng):
    layout = rng.choice(LAYOUTS)
    decimal_mark = "." if layout.startswith(",") else rng.choice(".,")
    header_style = rng.choice(HEADER_STYLES)
    missing_marker = "NA" if layout in WHITESPACE_LAYOUTS else ""
    columns, values = generate_columns(rng, decimal_mark, missing_marker)
    names = rng.sample(sorted(columns), len(columns))
    quote = partial(quote_cell, layout=layout, quotes_all_text=rng.random() < 0.3)

    rows = [[quote(columns[name][index]) for name in names] for index in range(len(values))]
    if header_style == "row names":
        rows = [[f'"{number}"', *row] for number, row in enumerate(rows, 1)]
    if header_style != "none":
        rows.insert(0, [quote(name) for name in names])
    table_lines = [join_cells(rng, row, layout) for row in rows]
    lines = [*rng.choice(PREAMBLES), *table_lines, *rng.choice(FOOTERS), ""]
    text = rng.choice(["\n", "\r\n"]).join(lines)

    numeric_columns = list(NUMERIC_NAMES)
    if header_style in ("none", "numbers"):
        numeric_columns = [str(names.index(name) + 1) for name in NUMERIC_NAMES]
    extension = rng.choice(EXTENSIONS)
    content = COMPRESSORS[extension](text.encode(rng.choice(ENCODINGS)))
    return RandomFile(text, content, extension, numeric_columns, values)


@pytest.mark.slow
def test_random_table_is_read_back_in_every_dialect(tmp_path):
    for seed in range(600):
        file = generate_file(random.Random(seed))
        path = write_file(tmp_path, file.content, f"table.txt{file.compression_extension}")
        description = f"seed {seed}, columns {file.numeric_columns}:\n{file.text[:500]}"
        try:
            data = read_file(path, *file.numeric_columns)
            values = np.column_stack([data.get_numbers(column) for column in file.numeric_columns])
        except RiskmcError as error:
            pytest.fail(f"{error}\n{description}")
        assert np.array_equal(values, file.expected_values, equal_nan=True), description
