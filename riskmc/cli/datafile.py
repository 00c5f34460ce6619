"""The options with which `shrink` and `compare` describe a data file."""

import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any

import click
lazy import pyarrow as pa

lazy from riskmc.io.reading.options import ReaderOptions
lazy from riskmc.real_data.dataset_options import DatasetOptions
lazy from riskmc.real_data.file_input import LoadedFile, load_file

_column_option = partial(click.option, metavar="COLUMN")
_number_option = partial(click.option, metavar="NUMBER")

DATASET_OPTIONS = (
    _column_option("--value", help="The observed estimates or counts."),
    _column_option("--se", help="The standard errors of the values."),
    _column_option("--variance", help="The variances of the values: their squared standard errors."),
    _column_option("--sd", help="If each value is a mean: the standard deviation of its observations."),
    _column_option(
        "--sample-size",
        help="The number of those observations, with --sd, --se or --variance. The standard errors of small "
        "samples are then moderated.",
    ),
    _number_option("--sigma", help="One standard error for all rows, such as 1 for z-values."),
    _column_option("--low", help="The lower confidence bounds. Requires --high."),
    _column_option("--high", help="The upper confidence bounds. Requires --low."),
    _column_option("--margin", help="The margins of error: half-widths of confidence intervals."),
    _number_option("--level", help="The confidence level of --low and --high, or --margin.  [default: 0.95]"),
    _column_option("--p-value", help="Two-sided p-values. The null value is 0, or 1 with --log."),
    click.option(
        "--log/--no-log",
        default=None,  # No transform is stated, whereas --no-log states the identity transform.
        help="Shrink ratios as logs; --se is then on the log scale. --no-log applies no transform.",
    ),
    click.option("--logit", is_flag=True, help="Shrink proportions, from 0 to 1, as logits."),
    click.option("--logit-percent", is_flag=True, help="Shrink percentages, from 0 to 100, as logits."),
    _number_option("--df", help="Degrees of freedom, if the standard errors share one pooled variance."),
    _column_option("--exposure", help="The population or time of each count. The estimates are rates."),
    _column_option("--trials", help="The number of trials of each count. The estimates are proportions."),
    click.option(
        "--model", metavar="NAME", help="Use poisson for counts with no exposures.  [default: inferred]"
    ),
    _column_option("--weight", help="Frequency weights: the number of units that each row represents."),
    _column_option(
        "--covariate",
        multiple=True,
        help="Shrink toward a regression on this column. A text column is categorical. May be repeated.",
    ),
    _column_option(
        "--category", multiple=True, help="A covariate that is categorical, even if its labels are numbers."
    ),
    _column_option("--by", multiple=True, help="Analyse each group of rows separately. May be repeated."),
)
"""One click option for each field of `DatasetOptions`, in the order of --help."""


def add_dataset_options[Command: Callable[..., object]](command: Command) -> Command:
    """Decorate `command` with DATASET_OPTIONS."""
    for add_option in reversed(DATASET_OPTIONS):
        command = add_option(command)
    return command


class _PandasBlocker:
    """An import hook under which pandas appears not to be installed."""

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name=name)


def skip_pandas_import(estimator_names: Iterable[str]) -> None:
    """Keep pyarrow from importing pandas, which takes 0.2 s, unless a user's function could need both.

    pyarrow attempts that import once, at its first conversion of a Python object.
    """
    if "pandas" in sys.modules or any(":" in name for name in estimator_names):
        return
    blocker = _PandasBlocker()
    sys.meta_path.insert(0, blocker)
    try:
        pa.array([0])
    finally:
        sys.meta_path.remove(blocker)


def load_from_flags(
    path: Path, flags: Mapping[str, Any], estimator_name: object, label_column: str | None = None
) -> LoadedFile:
    """Load a data file as the command line describes it.

    Args:
        path: The data file.
        flags: The values that click parsed for the fields of `DatasetOptions` and `ReaderOptions`.
        estimator_name: The name of the requested estimator, which may imply the model.
        label_column: The column that labels the rows in a figure or a summary, if any.
    """
    dataset_options = DatasetOptions(**{field.name: flags[field.name] for field in fields(DatasetOptions)})
    reader_options = ReaderOptions(**{field.name: flags[field.name] for field in fields(ReaderOptions)})
    return load_file(path, dataset_options, reader_options, estimator_name, label_column)
