"""Parse an [[estimator]] TOML table, whose kind is given by exactly one of KIND_KEYS.

`name` is a built-in or a user's function. `phi` is a formula for φ(S) in the shrinkage factor 1 − φ/S, where
S is a sum of squares or a total count. `rule` is a formula for the estimate of one coordinate.
"""

from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path

from riskmc.config.estimator_tables.base import COMMON_KEYS, KIND_KEYS, EstimatorTable
from riskmc.config.estimator_tables.builtin import BuiltinTable
from riskmc.config.estimator_tables.formula import FormulaTable
from riskmc.config.estimator_tables.user_function import UserFunctionTable
from riskmc.config.formatting import format_received
from riskmc.config.validation import RawValue, parse_text, reject_unknown_keys
from riskmc.errors import RiskmcError
from riskmc.models.base import Model
from riskmc.user_functions.r.references import R_FILE_EXTENSIONS


def parse_estimator_table(table: RawValue, directory: Path, model: Model) -> EstimatorTable:
    """Validate an [[estimator]] table.

    Args:
        table: A table, or the value of its key `name` alone.
        directory: The directory against which a reference to a user's function is resolved.
        model: The model that the estimator must support.
    """
    if isinstance(table, str) or callable(table):
        table = {"name": table}
    if not isinstance(table, Mapping) or not all(isinstance(key, str) for key in table):
        raise RiskmcError(f'expected a table, such as name = "james_stein"; got {format_received(table)}.')
    kind_keys = [key for key in KIND_KEYS if key in table]
    if not kind_keys:  # A key that resembles one of COMMON_KEYS is reported as a misspelling first.
        parameter_keys = [key for key in table if not get_close_matches(key, COMMON_KEYS)]
        reject_unknown_keys(table, [*COMMON_KEYS, *parameter_keys])
    if len(kind_keys) != 1:
        raise RiskmcError(
            f'expected exactly one of "name", "phi" and "rule"; got {" and ".join(kind_keys) or "none"}. '
            'To name a formula, use "label".'
        )
    if "name" not in table:
        return FormulaTable(table, model)
    name = table["name"]
    if callable(name) or ":" in parse_text("name", name):
        return UserFunctionTable(table, directory, model)
    if name.endswith((".py", *R_FILE_EXTENSIONS)):
        raise RiskmcError(f'name = "{name}" is a file. Add the function, as in "{name}:my_function".')
    return BuiltinTable(table, model)
