"""The command `riskmc list`."""

from collections.abc import Mapping
from typing import Protocol

import click

lazy from riskmc.config.shapes import SHAPES
lazy from riskmc.estimators.base import Estimator
lazy from riskmc.estimators.registry import get_builtin_estimators
lazy from riskmc.metrics.losses import LOSSES
lazy from riskmc.metrics.special import METRIC_DESCRIPTIONS
lazy from riskmc.models import get_models
lazy from riskmc.models.base import Model
lazy from riskmc.reporting.terminal import print_table


class _Parameter(Protocol):
    """A parameter of an estimator or of a shape (a family of θ vectors or priors)."""

    @property
    def default(self) -> object:
        """The default value, or None if there is none."""


def _format_parameter_defaults(parameters: Mapping[str, _Parameter]) -> str:
    """Format the parameters as in "tau, mean = 0"."""
    return ", ".join(
        name if parameter.default is None else f"{name} = {parameter.default}"
        for name, parameter in parameters.items()
    )


def _format_estimator_rows(estimator: Estimator, model: Model) -> list[list[str]]:
    """Return a row for the name, footnote markers and formula, and then rows for parameters and citation."""
    name = estimator.name
    # `exposure_or_trials_key` is "exposure", "trials" or "". `specializations` holds an estimator's separate
    # implementations, keyed by the input that selects each: that name, "covariates" or a fixed prior "mean".
    if estimator.specializations.get(model.exposure_or_trials_key, estimator).tags.supports_unequal_variances:
        name += " *"
    if "covariates" in estimator.specializations:
        name += " +"
    if estimator.is_oracle:
        name += " (sees theta)"
    details = [
        _format_parameter_defaults(estimator.parameters),
        "mean, to fix m" if "mean" in estimator.specializations else "",
        estimator.citation,
    ]
    return [[name, estimator.formula], *(["", f"  {detail}"] for detail in details if detail)]


def _print_estimators(model: Model) -> None:
    """Print the table of the model's built-in estimators, with its footnote."""
    rows = []
    for estimator in get_builtin_estimators().values():
        if estimator.supports_model(model):
            rows += _format_estimator_rows(estimator, model)
    print_table([f"Estimators, {model.name}", "Estimate; parameters with defaults; source"], rows, align="<<")
    footnote = f"* also for unequal {model.exposure_or_trials_key or 'variances'}"
    if model.has_sigma:
        footnote += "; + takes covariates. Thresholds are in units of sigma"
        footnote += "\nS^2 = sum(X^2/sigma^2), and S'^2 = sum((X - mean)^2/sigma^2)"
    elif model.phi_argument:
        footnote += "\nZ is the vector of counts, and T = sum(Z)"
    click.echo(f"{footnote}\n")


@click.command("list")
def command() -> None:
    """List the built-in estimators, shapes, losses and metrics.

    Each estimator has its formula, parameters and source, under the models that it supports. A shape is a
    pattern or a prior for the true means. Use these names in a config, or an estimator's name after -e.

    \b
        riskmc list
    """
    for model in get_models().values():
        _print_estimators(model)
    shape_rows = [
        [name, _format_parameter_defaults(shape.parameters), shape.summary] for name, shape in SHAPES.items()
    ]
    print_table(["Shapes", "Parameters", ""], shape_rows, align="<<<")
    click.echo()
    print_table(["Losses", ""], [[loss.name, loss.description] for loss in LOSSES.values()], "<<")
    click.echo()
    print_table(["Metrics", ""], [[name, text] for name, text in METRIC_DESCRIPTIONS.items()], "<<")
