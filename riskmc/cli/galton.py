"""The command `riskmc galton`. Its numeric options stay as text, which the config parser validates."""

import re
from collections.abc import Mapping
from pathlib import Path

import click

from riskmc.cli import options
lazy from riskmc.api.galton import simulate_galton_sample
lazy from riskmc.reporting.figures.galton import compute_slope, draw_galton, format_squared_loss
lazy from riskmc.reporting.figures.saving import GALTON_FIGURE, create_figure_file
lazy from riskmc.reporting.terminal import print_table

DEFAULT_K = 30
NUMBER_LIST = re.compile(r"[-+\d.,eE\s]+")
"""A value of --theta that lists numbers. Any other value is a path."""


def _select_file_options(file_options: Mapping[str, object], has_file: bool) -> dict[str, object]:
    """Return the data file options that the user set, or raise if there is no file for them."""
    selected = {
        name: value
        for name, value in file_options.items()
        if value or (name == "header" and value is not None)  # --no-header sets False.
    }
    if selected and not has_file:
        flag = next(iter(selected)).replace("_", "-")
        raise click.UsageError(f"--{flag} applies only if --theta is a data file.")
    return selected


@click.command("galton")
@click.option(
    "-o",
    "--output",
    type=options.PATH,
    default="galton.png",
    show_default=True,
    help="A .png, .pdf or .svg file.",
)
@click.option("-k", metavar="N", help=f"Number of true means.  [default: {DEFAULT_K}]")
@click.option("--mean", metavar="NUMBER", help="Mean of the normal distribution of theta.  [default: 0]")
@click.option("--sd", metavar="NUMBER", help="Standard deviation of theta.  [default: 1]")
@click.option("--theta", metavar="LIST|FILE", help="Your own true means: 1,2,5,3 or a data file.")
@click.option("--column", metavar="COLUMN", help="Column of the data file, by name or number.")
@click.option(
    "--sigma", metavar="NUMBER", default="1", show_default=True, help="Standard deviation of the noise."
)
@options.seed
@options.dpi
@options.add_reader_options
def command(
    output: Path,
    k: str | None,
    mean: str | None,
    sd: str | None,
    theta: str | None,
    column: str | None,
    sigma: str,
    seed: str | None,
    dpi: int,
    **reader_options: object,
) -> None:
    """Draw Stigler's Figure 1: shrinkage as regression.

    \b
        riskmc galton -k 50 --sd 2 -o galton.png

    The figure plots the true means theta against one draw of the observations X. It has three lines: the
    45-degree line (no shrinkage), the least-squares line of theta on X, and the Efron-Morris line, which
    estimates that line from X alone. The command prints each line's slope and squared loss.

    The true means are drawn from a normal distribution, unless you give --theta. --column and the options
    from --where onward apply only if --theta is a data file.
    """
    has_file = theta is not None and not NUMBER_LIST.fullmatch(theta)
    file_options = _select_file_options({"column": column, **reader_options}, has_file)
    config: dict[str, object]
    input_paths = []
    if theta is None:  # The config key `shape` names the distribution of θ.
        config = {"k": k or DEFAULT_K, "theta": {"shape": "normal", "mean": mean or 0, "sd": sd or 1}}
    elif k or mean or sd:
        raise click.UsageError("-k, --mean and --sd describe a random theta. Remove them, or remove --theta.")
    elif has_file:
        config = {"theta": {"file": theta, **file_options}}
        input_paths.append(Path(theta))
    else:
        config = {"theta": {"values": theta.replace(",", " ").split()}}
    config["sigma"] = sigma
    if seed:
        config["seed"] = seed

    with create_figure_file(output, GALTON_FIGURE, dpi, input_paths) as figure:
        sample = simulate_galton_sample(config)
        draw_galton(figure, sample)
    rows = [
        [
            label.replace("θ", "theta"),
            f"{compute_slope(sample.x, estimates):.4f}",
            format_squared_loss(estimates, sample.theta),
        ]
        for label, estimates in sample.estimates_by_label.items()
    ]
    print_table(["line", "slope", "loss"], rows, align="<>>")
