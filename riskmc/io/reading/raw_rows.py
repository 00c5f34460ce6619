"""The rows of a text file or a sheet as lists of strings, before the header is located."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

LEADING_ROW_COUNT = 200
"""The number of rows at the top of a file from which the dialect and the header are detected."""

type TextRow = list[str]


@dataclass(frozen=True)
class RawRows:
    """Every row of a text file or a sheet, including titles and notes, with what is known of its format."""

    rows: Iterator[TextRow]
    delimiter: str = ""
    """The delimiter of a text file, or "" for a sheet of a workbook."""
    decimal_mark: str | None = None
    """The decimal mark, or None if it must be inferred for each column."""
    collapses_delimiters: bool = False
    """True if consecutive delimiters count as one, so that an empty cell cannot be represented."""
    leading_lines: Sequence[str] = ()
    """The first LEADING_ROW_COUNT lines of a text file, unparsed."""
    last_merged_row_numbers: Mapping[int, int] = field(default_factory=dict)
    """By column index, the row number (from 1) of a sheet's last cell that is merged with the cell above."""


def compute_modal_width(rows: Iterable[TextRow], default: int) -> int:
    """Return the most frequent row length, preferring the larger in a tie, or `default` without rows."""
    frequencies = Counter(map(len, rows))
    return max(frequencies, key=lambda width: (frequencies[width], width), default=default)


def count_nonempty_cells(row: TextRow) -> int:
    """Count the cells that contain more than whitespace."""
    return sum(bool(cell.strip()) for cell in row)
