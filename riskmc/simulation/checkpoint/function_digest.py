"""The digest of a user's function: its code, and all that it calls, imports or reads before it runs.

It covers only what the function reaches, so that an edit to another function in the same file leaves it
unchanged. If the function reaches something that cannot be traversed, it covers all the user's source files.
"""

import ast
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from riskmc.jit.linker import compute_digest
from riskmc.simulation.checkpoint.environment import FileHasher, is_library_path
from riskmc.simulation.checkpoint.value_digest import ValueDigester
from riskmc.user_functions.function import UserFunction
from riskmc.user_functions.loader import get_registered_modules

DEFINITION_NODES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
MAIN_GUARD = "__name__ == '__main__'"


class FunctionDigest(NamedTuple):
    """The digest of a function."""

    digest: str
    unknown_dependency: str = ""
    """If not empty, what the digest could not cover. The digest is then random, so that nothing is reused."""


def get_source_snapshots() -> dict[Path, bytes]:
    """Return the source of the user's modules as it was loaded, by path."""
    return {source.path: source.code for source in get_registered_modules().values() if source.code}


def _has_side_effects(statement: ast.stmt) -> bool:
    """Return whether a top-level statement may do more than bind names, whose values are traversed."""
    match statement:
        case ast.Import() | ast.ImportFrom() | ast.TypeAlias() | ast.Expr(value=ast.Constant()):
            return False
        case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
            return name == "_"
        case ast.If(test=test, orelse=[]):
            return ast.unparse(test) != MAIN_GUARD
    return not isinstance(statement, DEFINITION_NODES)


def _iterate_names(statement: ast.stmt) -> Iterator[str]:
    """Yield the names and attributes that a statement mentions, and the name that it defines."""
    for node in ast.walk(statement):
        if isinstance(node, ast.Name):
            yield node.id
        elif isinstance(node, ast.Attribute):
            yield node.attr
        elif isinstance(node, ast.alias):
            yield node.name


def _get_bound_names(statement: ast.stmt) -> set[str]:
    """Return the names that a top-level statement without side effects binds."""
    match statement:
        case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
            return {name}
        case ast.Import(names=aliases) | ast.ImportFrom(names=aliases):
            return {alias.asname for alias in aliases if alias.asname}
    return {statement.name} if isinstance(statement, DEFINITION_NODES) else set()


def _select_side_effects(statements: list[ast.stmt]) -> list[ast.stmt]:
    """Return the statements with side effects, such as a change to a library's settings, and all they use."""
    selected = list(filter(_has_side_effects, statements))
    used_names: set[str] = set()
    for statement in selected:  # The list grows within the loop.
        new_names = set(_iterate_names(statement)) - used_names
        used_names |= new_names
        selected += [other for other in statements if not new_names.isdisjoint(_get_bound_names(other))]
    return selected


def _list_strings(statements: list[ast.stmt]) -> list[str]:
    """Return the string literals in the statements, which may name environment variables and files."""
    nodes = (node for statement in statements for node in ast.walk(statement))
    return [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]


def digest_user_function(user_function: UserFunction, file_hasher: FileHasher) -> FunctionDigest:
    """Return the digest of a function. Call it before the function runs, and modifies its globals."""
    source_paths = sorted(
        path for path in user_function.files if path.suffix == ".py" and not is_library_path(path)
    )
    if user_function.digest and not source_paths:  # It is a library's function, or is not written in Python.
        return FunctionDigest(compute_digest(user_function.name, user_function.digest))

    digester = ValueDigester(file_hasher, tuple(dict.fromkeys(path.parent for path in source_paths)))
    value_digest = digester.compute_digest(user_function.function)
    function_digest = compute_digest(value_digest, digester.describe_searched_inputs())
    if not user_function.digest:  # It was passed as a callable, so its source is unknown.
        unknown_dependency = digester.unknown_dependency
        return FunctionDigest(uuid.uuid4().hex if unknown_dependency else function_digest, unknown_dependency)

    snapshots = get_source_snapshots()
    statements = [
        statement
        for path in source_paths
        if path in snapshots
        for statement in ast.parse(snapshots[path]).body
    ]
    source_digest = user_function.digest
    if not digester.unknown_dependency and snapshots.keys() >= set(source_paths):
        statements = _select_side_effects(statements)
        source_digest = compute_digest(*map(ast.dump, statements))
    strings_digest = digester.compute_digest(_list_strings(statements))
    return FunctionDigest(compute_digest(function_digest, source_digest, strings_digest))
