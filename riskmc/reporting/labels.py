"""Formats and shortens the labels of rows, columns, panels and curves.

A shape label, such as "sparse(count=5, value=3)", gives a named pattern (the shape) of θ, σ, exposures or
trials. A noise label, such as "trials=20", is a value of the result column `sigmas`. Both are
`StructuredLabel`s: strings that also store their parameters, so that these need not be parsed from the text.
"""

import re
from collections.abc import Collection, Iterable, Sequence
from functools import partial

from riskmc.parameters import ParameterLabels
from riskmc.results.structured_labels import (
    StructuredLabel,
    get_parameters,
    make_noise_label,
    make_shape_label,
    transform_label,
)

LONG_NUMBER_PATTERN = re.compile(r"\d*\.\d{5,}(e[+-]?\d+)?")
SIGNIFICANT_DIGIT_COUNTS = (4, 6, 10)
"""The precisions to which long numbers in labels are rounded, in order of preference."""


def format_value(value: object) -> str:
    """Return the text of a result-table value, at full precision. A structured label keeps its parameters."""
    if value is None:
        return ""
    if isinstance(value, StructuredLabel):
        return value
    if isinstance(value, tuple):
        return " ".join(map(format_value, value))
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return str(value)


def join_nonempty(texts: Iterable[str]) -> str:
    """Join the non-empty texts with commas."""
    return ", ".join(filter(None, texts))


def _round_numbers(text: str, digit_count: int) -> str:
    """Round each long number in `text` to `digit_count` significant digits."""
    return LONG_NUMBER_PATTERN.sub(
        lambda match: format_value(float(f"{float(match[0]):.{digit_count}g}")), text
    )


def round_labels(labels: Sequence[str]) -> list[str]:
    """Round the long numbers in `labels` to the lowest precision that keeps distinct labels distinct."""
    for digit_count in SIGNIFICANT_DIGIT_COUNTS:
        round_numbers = partial(_round_numbers, digit_count=digit_count)
        rounded = [
            transform_label(label, round_numbers) if LONG_NUMBER_PATTERN.search(label) else label
            for label in labels
        ]
        if len(set(rounded)) == len(set(labels)):
            return rounded
    return list(labels)


def round_label(label: str) -> str:
    """Round the long numbers in one label."""
    return round_labels([label])[0]


def make_short_labels[T](column: str, values: Iterable[T]) -> dict[T, str]:
    """Return a rounded label for each distinct value of `column`. Estimators' names are never rounded."""
    distinct_values = list(dict.fromkeys(values))
    labels = list(map(format_value, distinct_values))
    if column != "estimator":
        labels = round_labels(labels)
    return dict(zip(distinct_values, labels, strict=True))


def find_varying_names(parameter_sets: Collection[ParameterLabels]) -> list[str]:
    """Return the parameters whose value differs between the sets, or that only some sets have."""
    names = dict.fromkeys(name for parameters in parameter_sets for name in parameters)
    return [name for name in names if len({parameters.get(name) for parameters in parameter_sets}) > 1]


def find_varying_parameters(labels: Iterable[str]) -> list[str]:
    """Return the parameters in which the labels differ."""
    return find_varying_names([get_parameters(label) for label in dict.fromkeys(labels)])


def _get_shape_name(label: str) -> str:
    """Return the name of the shape in a shape label."""
    return label.name if isinstance(label, StructuredLabel) else label


def find_swept_parameters(thetas: Sequence[str]) -> list[str]:
    """Return the parameters in which θ labels differ; none unless all share a shape and parameter names."""
    signatures = {(_get_shape_name(theta), *get_parameters(theta)) for theta in thetas}
    return find_varying_parameters(thetas) if len(signatures) == 1 else []


def drop_shape_parameters(label: str, names: Collection[str]) -> str:
    """Return a shape label without the parameters in `names`."""
    parameters = get_parameters(label)
    remaining = {name: value for name, value in parameters.items() if name not in names}
    return label if len(remaining) == len(parameters) else make_shape_label(_get_shape_name(label), remaining)


def drop_noise_parameters(label: str, names: Collection[str]) -> str:
    """Return a noise label without the parameters in `names`."""
    return make_noise_label(
        {name: value for name, value in get_parameters(label).items() if name not in names}
    )


def abbreviate_shape_label(label: str, other_labels: Iterable[str]) -> str:
    """Return a shape label with only the parameters that distinguish it from others of the same shape."""
    shape = _get_shape_name(label)
    other_parameter_sets = [
        get_parameters(other) for other in other_labels if _get_shape_name(other) == shape
    ]
    shared_names = [
        name
        for name, value in get_parameters(label).items()
        if all(parameters.get(name) == value for parameters in other_parameter_sets)
    ]
    return drop_shape_parameters(label, shared_names)


def drop_shape_name(label: str) -> str:
    """Return a shape label without its name and parentheses, if it has any: "count=5, value=3"."""
    return label.removeprefix(_get_shape_name(label))[1:-1] or label


def get_theta_heading(thetas: Sequence[str], parameter: str) -> str:
    """Return the column heading for a parameter of the θ labels.

    In the shape `spike`, `norm` or `total` sets the first coordinate, and `rest` all the others. With `rest`,
    the parameter is therefore not the norm or total of θ, and gets the heading of the first mean.
    """
    if parameter in ("norm", "total") and any("rest" in get_parameters(theta) for theta in thetas):
        return "theta_first"
    return f"theta_{parameter}"
