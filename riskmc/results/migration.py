"""Recovers, when a result table is read, the information that tables from earlier releases do not store.

That is the columns `builtin` and `oracle`, and the parameters of each label, such as "sparse(count=5)", which
current tables store as JSON in STRUCTURED_COLUMNS. No other module parses a label. One is parsed only if no
stored parameters match it: the table predates those columns, the user has edited the label, or it is free
text, as for an explicit θ vector or a θ found by `riskmc worst`.

A shape is a named pattern of θ or σ, such as sparse. The label columns are `theta`, `sigmas` (the noise),
`params` (the estimator's parameters) and `baseline` (the estimator that the others are compared with).
"""

import json
import re
import tomllib
from collections.abc import Callable
from contextlib import suppress

import numpy as np
import pyarrow as pa

from riskmc.estimators.registry import get_builtin_estimators
from riskmc.parameters import ParameterLabels, format_noise_parameters, format_parameters
from riskmc.results.arrow import build_numeric_array, build_string_array
from riskmc.results.schema import NOISE_COLUMNS, STRUCTURED_COLUMNS
from riskmc.results.storage import get_provenance
from riskmc.results.structured_labels import StructuredLabel, decode_parameters

_PARAMETER_SEPARATOR = re.compile(r", (?=\w+=)")
_NOISE_SEPARATOR = re.compile(f", (?=(?:{'|'.join(NOISE_COLUMNS)})=)")
_SHAPE_WITH_PARAMETERS = re.compile(r"(.*?)\((\w+=.*)\)", re.DOTALL)
"""Captures the shape's name, which may contain parentheses if it is user-defined, and then its parameters."""


def _parse_parameters(text: str) -> ParameterLabels:
    """Return the NAME=VALUE pairs of a text such as "c=max(0,k-2), t=1"; none if it has other content."""
    parameters = {}
    for assignment in _PARAMETER_SEPARATOR.split(text):
        name, equals_sign, value = assignment.partition("=")
        if not (name.isidentifier() and equals_sign):
            return {}
        parameters[name] = value
    return parameters


def _parse_params_label(text: str) -> StructuredLabel:
    """Parse a label such as "c=k-2, tau=1"."""
    return StructuredLabel(text, parameters=_parse_parameters(text))


def _parse_shape_label(text: str) -> StructuredLabel:
    """Parse a label such as "sparse(count=5, value=3)"."""
    match = _SHAPE_WITH_PARAMETERS.fullmatch(text)
    if match:
        return StructuredLabel(text, match[1], _parse_parameters(match[2]))
    return StructuredLabel(text, text.partition("(")[0])


def _parse_baseline_label(text: str) -> StructuredLabel:
    """Parse a label such as "james_stein (c=4)"."""
    estimator, separator, params = text.removesuffix(")").rpartition(" (")
    parameters = _parse_parameters(params) if separator else {}
    return StructuredLabel(text, estimator if parameters else text, parameters)


def _build_noise_label(text: str, parameters: ParameterLabels) -> StructuredLabel:
    """Return a label of the column `sigmas`, with each parameter's value parsed as a shape label.

    Parsing is unambiguous, since these shapes are built-in and have no string-valued parameters.
    """
    shapes = {name: _parse_shape_label(value) for name, value in parameters.items()}
    return StructuredLabel(text, parameters=shapes)


def _parse_noise_label(text: str) -> StructuredLabel:
    """Parse a label such as "student_t(mean=9, df=3), df=5" into the noise parameters `sigma` and `df`.

    Leading text with no name is the value of `sigma`. The df inside the parentheses is part of that value.
    """
    parameters: dict[str, str] = {}
    current_name = "sigma"
    for segment in _NOISE_SEPARATOR.split(text) if text else ():
        name, equals_sign, value = segment.partition("=")
        prefix = parameters.get(current_name, "")
        is_inside_parentheses = prefix.count("(") > prefix.count(")")
        if name in NOISE_COLUMNS and equals_sign and not is_inside_parentheses:
            current_name = name
            parameters[name] = value
        else:
            parameters[current_name] = f"{prefix}, {segment}" if prefix else segment
    return _build_noise_label(text, parameters)


_LABEL_PARSERS: dict[str, Callable[[str], StructuredLabel]] = {
    "sigmas": _parse_noise_label,
    "theta": _parse_shape_label,
    "params": _parse_params_label,
    "baseline": _parse_baseline_label,
}


def _match_stored_parameters(column: str, text: str, parameters: ParameterLabels) -> StructuredLabel | None:
    """Return the label `text` of `column` with `parameters`, or None if it was not formatted from them."""
    if not parameters:
        return None
    if column == "sigmas":
        return _build_noise_label(text, parameters) if text == format_noise_parameters(parameters) else None
    formatted = format_parameters(parameters)
    if column == "params":
        return StructuredLabel(text, parameters=parameters) if text == formatted else None
    suffix = f" ({formatted})" if column == "baseline" else f"({formatted})"
    return StructuredLabel(text, text.removesuffix(suffix), parameters) if text.endswith(suffix) else None


def read_labels(table: pa.Table, column: str) -> dict[str, StructuredLabel]:
    """Return each distinct label of a label column, by its text. A null label has the text "".

    Stored parameters take precedence over parsed ones, if a concatenated table has the label both ways.
    """
    texts = [text or "" for text in table[column].to_pylist()]
    labels: dict[str, StructuredLabel] = {}
    if STRUCTURED_COLUMNS[column] in table.column_names:
        stored_parameters = table[STRUCTURED_COLUMNS[column]].to_pylist()
        for text, encoded in dict.fromkeys(zip(texts, stored_parameters, strict=True)):
            label = _match_stored_parameters(column, text, decode_parameters(encoded))
            if label is not None:
                labels.setdefault(text, label)
    parse_label = _LABEL_PARSERS[column]
    return labels | {text: parse_label(text) for text in dict.fromkeys(texts) if text not in labels}


def _read_estimator_names(table: pa.Table) -> dict[str, str]:
    """Return each estimator's `name` by its `label`, from the config in the metadata; {} if unreadable."""
    config_text = get_provenance(table).get("config", "")
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        config = json.loads(config_text) if config_text.startswith("{") else tomllib.loads(config_text)
        entries = config["estimator"] if isinstance(config["estimator"], list) else [config["estimator"]]
        return {
            entry["label"]: str(entry.get("name"))  # An estimator given as a formula has no name.
            for entry in entries
            if isinstance(entry, dict) and "label" in entry
        }
    return {}


def add_estimator_columns(table: pa.Table) -> pa.Table:
    """Add the columns `builtin` (the built-in estimator's name, or "") and `oracle` (whether it reads θ).

    Only missing columns are added. Old tables, from version 1 of the random number stream, lack both.
    """
    if {"builtin", "oracle"} <= set(table.column_names):
        return table
    name_by_label = _read_estimator_names(table)
    builtins = get_builtin_estimators()
    # An estimator with no label in the config is labelled with its name.
    estimators = [builtins.get(name_by_label.get(label, label)) for label in table["estimator"].to_pylist()]
    if "builtin" not in table.column_names:
        names = [estimator.name if estimator else "" for estimator in estimators]
        table = table.append_column("builtin", build_string_array(names))
    if "oracle" not in table.column_names:
        is_oracle = np.array([bool(estimator and estimator.is_oracle) for estimator in estimators], bool)
        table = table.append_column("oracle", build_numeric_array(is_oracle))
    return table
