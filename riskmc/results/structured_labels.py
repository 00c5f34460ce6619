"""Labels that carry the parameters from which they were formatted, and the JSON form of those parameters.

A result table's columns `sigmas` (noise parameters), `theta`, `params` and `baseline` hold labels. A label's
text is ambiguous, since a string-valued parameter may contain ", h=9", so reports read
`StructuredLabel.parameters` and only display the text. A *shape* is a named pattern, such as sparse or
linear, of θ or of a scale (σ, exposures or trials).
"""

import json
from collections.abc import Callable
from typing import Self

from riskmc.parameters import ParameterLabels, format_noise_parameters, format_parameters

_JSON_ENCODER = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":"))


class StructuredLabel(str):
    """The text of a label, with its components. It compares and hashes as its text."""

    name: str
    """The shape in "sparse(count=5)", or the baseline estimator in "james_stein (c=4)"; otherwise empty."""
    parameters: ParameterLabels
    """The text of each parameter's value. In a label read from `sigmas`, each is a `StructuredLabel`."""

    def __new__(cls, text: str, name: str = "", parameters: ParameterLabels | None = None) -> Self:
        label = super().__new__(cls, text)
        label.name = name
        label.parameters = parameters or {}
        return label


def get_parameters(label: str) -> ParameterLabels:
    """Return the parameters of a structured label. Any other string has none."""
    return label.parameters if isinstance(label, StructuredLabel) else {}


def transform_label(label: str, transform: Callable[[str], str]) -> str:
    """Apply `transform` to the text of `label` and, if it is structured, to each of its components."""
    if not isinstance(label, StructuredLabel):
        return transform(label)
    parameters = {name: transform_label(value, transform) for name, value in label.parameters.items()}
    return StructuredLabel(transform(label), transform(label.name), parameters)


def make_params_label(parameters: ParameterLabels) -> StructuredLabel:
    """Return the label of an estimator's parameters, such as "c=k-2, tau=1"."""
    return StructuredLabel(format_parameters(parameters), parameters=parameters)


def make_shape_label(shape: str, parameters: ParameterLabels) -> StructuredLabel:
    """Return the label of a θ or of a scale, such as "sparse(count=5, value=3)"."""
    text = f"{shape}({format_parameters(parameters)})" if parameters else shape
    return StructuredLabel(text, shape, parameters)


def make_noise_label(parameters: ParameterLabels) -> StructuredLabel:
    """Return the label of noise parameters, such as "linear(low=1, high=2), df=5"."""
    return StructuredLabel(format_noise_parameters(parameters), parameters=parameters)


def encode_parameters(parameters: ParameterLabels) -> str:
    """Return the JSON object that a `structured_<name>` column stores for `parameters`."""
    # A grid has an object for each θ, and `json.dumps` takes longer to start than to encode one.
    members = [
        f"{_JSON_ENCODER.encode(name)}:{_JSON_ENCODER.encode(text)}" for name, text in parameters.items()
    ]
    return "{" + ",".join(members) + "}"


def decode_parameters(encoded: str | None) -> ParameterLabels:
    """Return the parameters in a value of a `structured_<name>` column; none if it is null or malformed."""
    try:
        parameters = json.loads(encoded) if encoded else None
    except ValueError:
        return {}
    if isinstance(parameters, dict) and all(isinstance(value, str) for value in parameters.values()):
        return parameters
    return {}
