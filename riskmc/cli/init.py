"""The command `riskmc init`."""

from pathlib import Path

import click

from riskmc.cli import options
from riskmc.io.writing.output_policy import OutputKind, open_output

STARTER_CONFIG_KIND = OutputKind("a config of init")
STARTER_CONFIG_TEXT = """\
# A number may be a list, a range, or an expression in k. Lists cross.
# `riskmc list` gives the estimators, shapes, losses and metrics.

model = "normal"              # or "poisson", or "binomial" with trials = 20
k = [3, 10, 100]              # the number of means
replicates = 1_000_000        # or a target standard error: precision = 0.001
seed = 1
# loss = "squared"            # "normalized", "absolute", or a list
# metric = ["mse", "bias"]    # further columns, each with its standard error
# sigma = 1                   # the standard deviation of the noise
# baseline = "james_stein_plus"   # also compare with this one, on the same draws

[[theta]]                     # the true means; add more tables for more shapes
shape = "spike"
norm = { from = 0, to = 10, steps = 21 }

[[estimator]]
name = "james_stein"
c = ["k-2", "k", "2*(k-2)"]

[[estimator]]
name = "james_stein_plus"

# Your own, as a formula that multiplies x by 1 - phi/s2 ...
# [[estimator]]
# label = "baranchik"
# phi = "min(c, s2 / 2)"
# c = "k-2"

# ... or as a Python function of x in a file beside this one.
# [[estimator]]
# name = "mine.py:shrink"

# Data of your own design: a function of rng and k that returns {"theta": ..., "sigma": ...}.
# [[data]]
# name = "mine.py:draw"
"""


@click.command("init")
@click.argument("file", type=options.PATH, default="study.toml")
def command(file: Path) -> None:
    """Write a starter config for a simulation study.

    FILE is the TOML file to write, study.toml by default. Its comments explain the main keys. Edit it, and
    pass it to `riskmc run`. If FILE has content of your own, it is first moved to a backup.

    \b
        riskmc init study.toml
    """
    with open_output(file, STARTER_CONFIG_KIND, input_paths=()) as output_file:
        output_file.write(STARTER_CONFIG_TEXT.encode())
    click.echo(f"Wrote {file}. Next: riskmc run {file}")
