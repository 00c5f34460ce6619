"""Formats parameters as the labels of a result table's rows, and splits lists of such labels."""

from collections.abc import Mapping
from itertools import pairwise

type ParameterLabels = Mapping[str, str]
"""The display text of each parameter's value, by parameter name: {"c": "k-2", "tau": "1"}."""


def format_parameters(labels: ParameterLabels) -> str:
    """Join the labels into text such as "c=k-2, tau=1"."""
    return ", ".join(f"{name}={label}" for name, label in labels.items())


def format_noise_parameters(labels: ParameterLabels) -> str:
    """Join the labels of noise parameters, omitting "sigma=": {"sigma": "2", "df": "5"} gives "2, df=5"."""
    return ", ".join(label if name == "sigma" else f"{name}={label}" for name, label in labels.items())


def split_outside_parentheses(text: str, separator: str) -> list[str]:
    """Split `text` at each `separator` that is not enclosed in a matching pair of parentheses."""
    separator_indices: list[int] = []
    open_counts = []  # For each open parenthesis, the number of separators before it.
    for index, character in enumerate(text):
        if character == "(":
            open_counts.append(len(separator_indices))
        elif character == ")" and open_counts:
            del separator_indices[open_counts.pop() :]
        elif character == separator:
            separator_indices.append(index)
    return [text[start + 1 : end] for start, end in pairwise([-1, *separator_indices, len(text)])]
