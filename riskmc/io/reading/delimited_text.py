"""Splits CSV and other delimited text into rows, detecting its encoding and its dialect."""

import csv
import io
import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, chain, islice
from typing import NamedTuple

lazy import chardet

from riskmc.errors import RiskmcError, logger
from riskmc.io.names import normalize_name
from riskmc.io.reading.number_parsing import is_number
from riskmc.io.reading.options import ReaderOptions
from riskmc.io.reading.raw_rows import (
    LEADING_ROW_COUNT,
    RawRows,
    TextRow,
    compute_modal_width,
    count_nonempty_cells,
)

UNICODE_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
CODE_PAGES = ("mac_roman", "cp1250", "cp1251", "cp1252", "cp932", "cp949", "gb18030")
ENCODING_PRIOR_ODDS = {"Windows-1252": 2}
"""Factors on chardet's confidence. A few accented names are weak evidence, and this code page is by far
the most common."""
MAX_SAMPLE_CHARACTERS = 10**6
"""The size limit of the sample: the leading lines from which the dialect is detected."""
MIN_SAMPLE_LINES = 10
MAX_CELL_CHARACTERS = 2**31 - 1
PADDED_DELIMITER_FRACTION = 0.8
"""A file is padded, as in "a, b, c", if a space follows more than this fraction of its delimiters."""
COMMENT_PREFIX = "# "
EXCEL_DELIMITER_LINE = re.compile(r"sep=(.)\s*")
"""Excel's convention for declaring the delimiter in the first line."""


class Dialect(NamedTuple):
    """A convention for splitting a line into cells."""

    delimiter: str
    collapses_delimiters: bool = False
    """True if consecutive delimiters count as one. If the delimiter is a space, tabs count as spaces."""


COMMA_DIALECT = Dialect(",")
SEMICOLON_DIALECT = Dialect(";")
WHITESPACE_DIALECT = Dialect(" ", collapses_delimiters=True)
DIALECTS = (
    Dialect("\t"),
    Dialect("\t", collapses_delimiters=True),
    SEMICOLON_DIALECT,
    Dialect("|"),
    COMMA_DIALECT,
    WHITESPACE_DIALECT,
)
"""The detectable dialects in order of preference: the later delimiters also occur inside cells."""


class DialectScore(NamedTuple):
    """A measure of how well a dialect parses the sample lines. Scores compare lexicographically."""

    matched_name_count: int
    """The maximum number of requested column names in one row, or -1 to rank the dialect last."""
    regular_row_count: int = 0
    """The number of rows whose cell count is the most frequent among the rows that contain a number."""
    has_rare_delimiter: bool = False
    """True for a delimiter that, unlike a comma or a space, is unlikely to occur by accident."""
    numeric_cell_fraction: float = 0
    """The fraction of the cells in those rows that are numbers, for a comma or a space."""


def _detect_encoding(content: bytes) -> str:
    """Return the most probable encoding of `content`."""
    if content.isascii() and b"\0" not in content:  # UTF-16 and UTF-32 have zero bytes.
        return "ascii"
    guesses = chardet.detect_all(
        content,
        ignore_threshold=True,
        max_bytes=len(content) + 1,
        prefer_superset=False,
        include_encodings=[*UNICODE_ENCODINGS, *CODE_PAGES],
    )
    best_guess = max(
        guesses, key=lambda guess: guess["confidence"] * ENCODING_PRIOR_ODDS.get(guess["encoding"] or "", 1)
    )
    return best_guess["encoding"] or "utf-8"


def _open_text(content: bytes, stated_encoding: str | None) -> io.TextIOWrapper:
    """Return `content` as a text stream, after checking that all of it can be decoded."""
    encoding = stated_encoding or _detect_encoding(content)
    try:
        content.decode(encoding)
    except LookupError:
        raise RiskmcError(f'unknown encoding "{encoding}". Use a name such as utf-8 or cp1252.') from None
    except UnicodeError:
        raise RiskmcError(
            f"the file is not valid {encoding} text. Specify its encoding with --encoding. A compressed "
            "file, a workbook or a Parquet file needs a matching extension, such as .gz, .xlsx or .parquet."
        ) from None
    if not stated_encoding and not encoding.lower().startswith(("ascii", "utf")):
        logger.warning(
            f"Detected the encoding {encoding}. If any characters are wrong, save the file as UTF-8, or "
            "specify --encoding."
        )
    return io.TextIOWrapper(io.BytesIO(content), encoding, newline="")


def _split_lines(
    lines: Iterable[str], dialect: Dialect, *, is_padded: bool, is_strict: bool
) -> Iterator[TextRow]:
    """Yield the rows of `lines`. If `is_strict`, a misplaced quotation mark is an error."""
    if dialect == WHITESPACE_DIALECT:
        lines = (line.replace("\t", " ").strip() for line in lines)
    elif dialect.collapses_delimiters:
        lines = (re.sub(r" *\t[\t ]*", "\t", line.strip()) for line in lines)
    reader = csv.reader(
        lines,
        delimiter=dialect.delimiter,
        skipinitialspace=is_padded or dialect.collapses_delimiters,
        strict=is_strict,
    )
    try:
        yield from reader
    except csv.Error as error:
        raise RiskmcError(f"line {reader.line_num}: a quotation mark is misplaced ({error}).") from None


def _score_dialect(sample_lines: list[str], dialect: Dialect, numeric_columns: Sequence[str]) -> DialectScore:
    """Score the rows that `dialect` produces from the sample lines."""
    all_rows = _split_lines(sample_lines, dialect, is_padded=True, is_strict=False)
    rows = [row for row in all_rows if count_nonempty_cells(row)]
    # A file with one column has no delimiter, and is read with COMMA_DIALECT.
    if dialect != COMMA_DIALECT and all(len(row) == 1 for row in rows):
        return DialectScore(matched_name_count=-1)

    requested_names = {normalize_name(column) for column in numeric_columns if not is_number(column)}
    matched_name_count = max(
        (len(requested_names & set(map(normalize_name, row))) for row in rows), default=0
    )
    modal_width = compute_modal_width((row for row in rows if any(map(is_number, row))), default=1)
    regular_rows = [row for row in rows if len(row) == modal_width]
    if modal_width == 1:
        regular_rows = [row for row in regular_rows if dialect == COMMA_DIALECT and is_number(row[0])]
    if dialect not in (COMMA_DIALECT, WHITESPACE_DIALECT):
        return DialectScore(matched_name_count, len(regular_rows), has_rare_delimiter=bool(regular_rows))

    # Space-delimited cells with decimal commas resemble comma-delimited cells that contain spaces.
    # The correct dialect produces more numbers.
    cells = [cell for row in regular_rows for cell in row]
    number_count = sum(is_number(cell) and not cell.endswith(",") for cell in cells)
    numeric_cell_fraction = number_count / max(len(cells), 1)
    return DialectScore(matched_name_count, len(regular_rows), numeric_cell_fraction=numeric_cell_fraction)


def _get_declared_delimiter(leading_lines: list[str]) -> str | None:
    """Return the delimiter that the first line declares, if any."""
    declaration = EXCEL_DELIMITER_LINE.fullmatch(leading_lines[0]) if leading_lines else None
    return declaration[1] if declaration else None


def _detect_dialect(
    sample_lines: list[str], numeric_columns: Sequence[str], delimiter: str | None, decimal_mark: str | None
) -> Dialect:
    """Return the dialect with the best score, among those with `delimiter` if that is known."""
    dialects = [dialect for dialect in DIALECTS if delimiter in (None, dialect.delimiter)]
    if not dialects:
        dialects = [Dialect(str(delimiter))]
    best_dialect = max(dialects, key=lambda dialect: _score_dialect(sample_lines, dialect, numeric_columns))
    is_one_column_with_decimal_commas = (
        best_dialect == COMMA_DIALECT
        and decimal_mark == ","
        and not delimiter
        and all(is_number(line) or "," not in line for line in sample_lines)
    )
    # Splitting such a file at semicolons leaves each line as one cell.
    return SEMICOLON_DIALECT if is_one_column_with_decimal_commas else best_dialect


def _has_padding(sample_lines: list[str], delimiter: str) -> bool:
    """Return whether a space follows most delimiters."""
    sample = "".join(sample_lines)
    return sample.count(f"{delimiter} ") > PADDED_DELIMITER_FRACTION * sample.count(delimiter)


def _remove_quotes_from_comments(lines: Iterator[str]) -> Iterator[str]:
    """Remove the quotation marks from the comments above the table, where they need not be balanced."""
    comment_lines: list[str] = []
    for line in lines:
        if line.strip() and not line.startswith(COMMENT_PREFIX):
            return chain(comment_lines, [line], lines)
        comment_lines.append(line.replace('"', ""))
    return iter(comment_lines)


def _select_sample(leading_lines: list[str]) -> list[str]:
    """Return the lines that determine the dialect. No line is truncated, as it could end inside quotes."""
    lines = [line for line in leading_lines if not line.startswith(COMMENT_PREFIX)]
    line_count = bisect_right(list(accumulate(map(len, lines))), MAX_SAMPLE_CHARACTERS)
    return lines[: max(line_count, MIN_SAMPLE_LINES)]


def read_delimited_text(content: bytes, numeric_columns: Sequence[str], options: ReaderOptions) -> RawRows:
    """Split a text file into rows.

    Args:
        content: The decompressed bytes of the file.
        numeric_columns: The requested columns. A dialect that produces their names is preferred.
        options: The user's encoding, delimiter and decimal mark, where stated.
    """
    stream = _open_text(content, options.encoding)
    csv.field_size_limit(MAX_CELL_CHARACTERS)
    leading_lines = list(islice(stream, LEADING_ROW_COUNT))
    stream.seek(0)
    sample_lines = _select_sample(leading_lines)
    delimiter = options.delimiter or _get_declared_delimiter(leading_lines)
    dialect = _detect_dialect(sample_lines, numeric_columns, delimiter, options.decimal)
    is_padded = _has_padding(sample_lines, dialect.delimiter)
    return RawRows(
        _split_lines(_remove_quotes_from_comments(stream), dialect, is_padded=is_padded, is_strict=True),
        delimiter=dialect.delimiter,
        decimal_mark=options.decimal,
        collapses_delimiters=dialect.collapses_delimiters,
        leading_lines=leading_lines,
    )
