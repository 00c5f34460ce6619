"""The options with which a user overrides the reader's detection."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ReaderOptions:
    """Options for reading one data file. A property of the file that is None here is detected.

    The field names are public: they are also the config keys and the command-line flags.
    """

    encoding: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    """The decimal mark, "." or ","."""
    sheet: str | None = None
    """The name of the sheet, in a workbook."""
    header: bool | None = None
    """True if the file has a header row, and False if it has none."""
    na: tuple[str, ...] = ()
    """Markers of a missing value, in addition to the standard ones such as NA."""
    where: tuple[str, ...] = ()
    """Row conditions such as "year>=2020", all of which must hold."""
    keep_totals: bool = False
    """True disables the error for rows that appear to be totals of other rows."""
