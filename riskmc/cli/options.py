"""Defines the options that several commands share, and parses their values.

An option is used as a decorator, as in `@options.seed`.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import click

from riskmc.errors import RiskmcError
from riskmc.parameters import split_outside_parentheses

type Flags = Mapping[str, Any]
"""The values of a command's options by name, as click passes them."""
type GridItem = bool | int | str | dict[str, str]
"""An item of a grid (the values of a config key): a value, an expression in the dimension k, or a range."""
type Grid = list[GridItem]

PATH = click.Path(path_type=Path)
NON_PARQUET_EXTENSIONS = (".toml", ".py", ".csv", ".tsv", ".txt", ".xlsx", ".json", ".md", ".tex")
DELIMITER_ALIASES = {"tab": "\t", r"\t": "\t", "space": " "}
RANGE_KEYS = ("from", "to", "steps", "scale")  # `scale` is the spacing: "linear" or "log".
INTEGER_PATTERN = r"-?\d{1,18}"


def split_names(texts: Sequence[str]) -> list[str]:
    """Return the names from a repeatable flag whose values may be comma-separated lists."""
    return [name for text in texts for name in text.split(",")]


def _parse_grid_item(text: str) -> GridItem:
    """Parse a range, an integer or a Boolean. Other text is left for the config loader to evaluate."""
    parts = text.split(":")
    if len(parts) in (3, 4):
        return dict(zip(RANGE_KEYS, parts, strict=False))
    if len(parts) > 1:
        raise RiskmcError(f'a range must have the form FROM:TO:STEPS or FROM:TO:STEPS:log; got "{text}".')
    if re.fullmatch(r"0\d\d", text):
        raise RiskmcError(
            f'a comma separates the values of a list; got the value "{text}". Write 1000 for 1,000.'
        )
    if re.fullmatch(INTEGER_PATTERN, text):
        return int(text)
    if text in ("true", "false"):
        return text == "true"
    return text


def parse_grid(texts: Sequence[str]) -> Grid:
    """Convert a flag's values, such as "0:10:21", "1:100:3:log" and "k-2,max(1,k)", to a config's grid."""
    return [_parse_grid_item(item) for text in texts for item in split_outside_parentheses(text, ",")]


def parse_parameter_grids(flags: Flags) -> dict[str, Grid]:
    """Return the grid of each estimator parameter, from -p as in "threshold=1,2".

    -c 1 means -p c=1, for the shrinkage constant of estimators such as James-Stein.
    """
    assignments = [f"c={text}" for text in flags["c"]]
    assignments += flags["parameter"]
    grids: dict[str, Grid] = {}
    for assignment in assignments:
        name, separator, values = assignment.partition("=")
        if not separator:
            raise RiskmcError(f'--parameter must have the form NAME=VALUE; got "{assignment}".')
        grids.setdefault(name.strip(), []).extend(parse_grid([values]))
    return grids


def resolve_table_path(output_path: Path | None, config_path: Path | None, stem_suffix: str = "") -> Path:
    """Return the path at which to write a result table.

    Args:
        output_path: The value of --output. It must not have the extension of another format.
        config_path: The config, whose stem names the default path, results/<stem>.parquet.
        stem_suffix: Text to append to the stem of the default path.
    """
    if output_path is None:
        stem = config_path.stem if config_path else "run"
        return Path("results", f"{stem}{stem_suffix}.parquet")
    if output_path.suffix.lower() in NON_PARQUET_EXTENSIONS:
        raise RiskmcError(
            f"{output_path}: --output is written as Parquet, so it cannot end in {output_path.suffix}. "
            "Use .parquet, and export other formats with `riskmc show`."
        )
    return output_path


def _parse_renames(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> dict[str, str]:
    """Map each OLD to its NEW. OLD may contain "=" inside parentheses, as in "spike(norm=3)"."""
    renames = {}
    for text in texts:
        old_name, *new_name_parts = split_outside_parentheses(text, "=")
        if not (old_name and new_name_parts):
            raise click.BadParameter(f'expected OLD=NEW, as in "sure_soft=SURE"; got "{text}".')
        renames[old_name] = "=".join(new_name_parts)
    return renames


def _parse_delimiter(context: click.Context, option: click.Parameter, text: str | None) -> str | None:
    """Return the single character that --delimiter specifies."""
    if text is None:
        return None
    delimiter = DELIMITER_ALIASES.get(text, text)
    if len(delimiter) != 1 or delimiter in '"\r\n':
        raise click.BadParameter(
            'expected one character other than a double quote or a line break, such as ";", or the word tab '
            f"or space; got {text!r}."
        )
    return delimiter


replicates = click.option("-n", "--replicates", metavar="N", help="Replicates per row, such as 1e6.")
seed = click.option("--seed", metavar="N", help="The random seed.")
threads = click.option(
    "--threads", type=int, help="Threads, or processes for Python code.  [default: every usable core]"
)
quiet = click.option("-q", "--quiet", is_flag=True, help="Print only warnings and errors.")
device = click.option(
    "--device", type=click.Choice(["cpu", "cuda"]), default="cpu", help="Run on the CPU or a GPU."
)
where = click.option(
    "-w", "--where", multiple=True, metavar="CONDITION", help='Filter rows, as in k=3,10 or "theta_norm<=5".'
)
independent_se = click.option(
    "--independent-se",
    is_flag=True,
    help="State that the standard errors were not computed from the values, so any trend on them is real.",
)
units = click.option(
    "--units",
    type=click.Choice(["data", "sigma"]),
    help="Pass x to a user-defined rule or function unscaled (data), or as x/sigma (sigma).",
)
dpi = click.option(
    "--dpi", type=click.IntRange(30, 1200), default=300, show_default=True, help="Resolution of a PNG file."
)
rename = click.option(
    "--rename",
    multiple=True,
    metavar="OLD=NEW",
    callback=_parse_renames,
    help="Display name for an estimator or a column.",
)

READER_OPTIONS = {
    "where": click.option(
        "-w",
        "--where",
        multiple=True,
        metavar="CONDITION",
        help='Filter rows, as in "note!=Total" or "year>=2020".',
    ),
    "na": click.option(
        "--na", multiple=True, metavar="TEXT", help='An additional missing-value marker, such as "No Data".'
    ),
    "header": click.option(
        "--header/--no-header",
        default=None,
        help="Whether the first row names the columns.  [default: detected]",
    ),
    "keep_totals": click.option(
        "--keep-totals", is_flag=True, help="Treat rows that look like totals as data."
    ),
    "sheet": click.option(
        "--sheet", metavar="NAME", help="Sheet of a workbook.  [default: the visible one with the columns]"
    ),
    "delimiter": click.option(
        "--delimiter",
        metavar="CHARACTER",
        callback=_parse_delimiter,
        help="Field separator.  [default: detected]",
    ),
    "decimal": click.option(
        "--decimal", type=click.Choice([".", ","]), help="Decimal mark.  [default: detected]"
    ),
    "encoding": click.option(
        "--encoding", metavar="NAME", help="Text encoding, such as cp1252.  [default: detected]"
    ),
}
"""The options for reading a data file, by their field names in `io.reading.options.ReaderOptions`."""


def add_reader_options[Command: Callable[..., Any]](command: Command) -> Command:
    """Decorate a command with every option in READER_OPTIONS."""
    for add_option in reversed(READER_OPTIONS.values()):
        command = add_option(command)
    return command
