"""Load the function that an [[estimator]] or [[data]] table names, and parse the keys of R functions."""

from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from riskmc.config.formatting import format_received
from riskmc.config.validation import RawTable, RawValue
from riskmc.errors import RiskmcError
from riskmc.user_functions.function import UserFunction
from riskmc.user_functions.r.references import is_r_reference
lazy from riskmc.user_functions.r.adapter import RInterface
lazy from riskmc.user_functions.r.loader import load_r_function
lazy from riskmc.user_functions.r.values import to_python_name

INTERFACE_EXAMPLES = {
    "inputs": '{ sebetahat = "sigma" }',
    "outputs": '{ estimate = "result$PosteriorMean" }',
}
"""The keys that rename an R function's arguments and select its outputs, with an example of each."""
GRID_KEYS = frozenset(("fixed", "sweep", "from", "to", "steps"))
"""The keys that mark a TOML table as a value, instead of as the rest of a dotted name."""


def _flatten_dotted_keys(table: RawTable) -> Iterator[tuple[str, RawValue]]:
    """Yield each key and value. TOML reads `max.iter = 5` as a nested table, and this reverses that."""
    for key, value in table.items():
        if isinstance(value, Mapping) and value and GRID_KEYS.isdisjoint(value):
            yield from ((f"{key}.{suffix}", item) for suffix, item in _flatten_dotted_keys(value))
        else:
            yield str(key), value


def _parse_interface_key(table: RawTable, key: str) -> tuple[tuple[str, str], ...]:
    """Return the pairs of names in `inputs` or `outputs`."""
    value = table.get(key, {})
    pairs = tuple(_flatten_dotted_keys(value)) if isinstance(value, Mapping) else None
    if pairs is None or not all(isinstance(text, str) and text for _, text in pairs):
        raise RiskmcError(
            f"{key} must be a table of text, such as {INTERFACE_EXAMPLES[key]}; got {format_received(value)}."
        )
    return pairs


def load_table_function(
    table: RawTable, directory: Path, reserved_keys: Collection[str], *, takes_rng: bool = True
) -> tuple[UserFunction, RawTable]:
    """Load the function that `table` names.

    Args:
        table: The table as the user supplied it.
        directory: The directory against which the reference to the function is resolved.
        reserved_keys: The keys that are not parameters of the function.
        takes_rng: False if the function must not draw random numbers.

    Returns:
        The function, and the table as it would be written for a Python function with the same signature.
    """
    reference = table["name"]
    if not is_r_reference(reference):
        return UserFunction.from_reference(reference, directory), table
    settings = {key: table[key] for key in reserved_keys if key in table}
    other_keys = {key: value for key, value in table.items() if key not in (*settings, *INTERFACE_EXAMPLES)}
    r_parameters = dict(_flatten_dotted_keys(other_keys))
    inputs = _parse_interface_key(table, "inputs")
    parameters = {}
    for r_name, value in r_parameters.items():
        name = to_python_name(r_name)
        if name in parameters or r_name in dict(inputs):
            raise RiskmcError(f'"{r_name}" is set twice in the table of {reference}. Remove one.')
        parameters[name] = value
    interface = RInterface(inputs, _parse_interface_key(table, "outputs"), tuple(r_parameters), takes_rng)
    return UserFunction(reference, *load_r_function(reference, directory, interface)), settings | parameters
