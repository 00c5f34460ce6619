"""Only riskmc/jit/numba_internals/ may use a private interface of numba, llvmlite or NumPy."""

import ast
import subprocess
import sys

import pytest

from support.helpers import ROOT

INTERNALS_DIRECTORY = ROOT / "riskmc" / "jit" / "numba_internals"
LIBRARIES = {"numba", "llvmlite", "numpy"}
PUBLIC_NUMBA_NAMES = {"TypingError", "carray", "cfunc", "extending", "njit", "typed", "types", "__version__"}
"""An allowlist, because numba's private modules have no leading underscore."""
PRIVATE_NUMPY_MODULES = ("numpy.core.", "numpy.random.bit_generator.", "numpy.random.mtrand.")


def is_private(dotted_name):
    library, *parts = dotted_name.split(".")
    if library not in LIBRARIES:
        return False
    if library == "llvmlite":
        return True
    if library == "numba" and parts and parts[0] not in PUBLIC_NUMBA_NAMES:
        return True
    has_private_part = any(part.startswith("_") and not part.endswith("__") for part in parts)
    return has_private_part or f"{dotted_name}.".startswith(PRIVATE_NUMPY_MODULES)


def find_private_names(source):
    """Return the private names that `source` imports, or reaches as an attribute of an imported name."""
    nodes = list(ast.walk(ast.parse(source)))
    used_names = set()
    qualified_names = {}
    for node in nodes:
        if isinstance(node, ast.Import):
            for alias in node.names:
                used_names.add(alias.name)
                package = alias.name.partition(".")[0]
                qualified_names[alias.asname or package] = alias.name if alias.asname else package
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                used_names.add(f"{node.module}.{alias.name}")
                qualified_names[alias.asname or alias.name] = f"{node.module}.{alias.name}"
    for node in nodes:
        if isinstance(node, ast.Attribute):
            root, _, attributes = ast.unparse(node).partition(".")
            if root in qualified_names and attributes.replace(".", "_").isidentifier():
                used_names.add(f"{qualified_names[root]}.{attributes}")
    return sorted(filter(is_private, used_names))


def test_private_interfaces_are_used_only_in_numba_internals():
    violations = {}
    for path in (ROOT / "riskmc").rglob("*.py"):
        if path.is_relative_to(INTERNALS_DIRECTORY):
            continue
        if private_names := find_private_names(path.read_bytes()):
            violations[path.relative_to(ROOT).as_posix()] = private_names
    assert violations == {}


@pytest.mark.parametrize(
    "source",
    [
        "import numba.core.ir",
        "from numba.cpython import mathimpl",
        "lazy from numba.np import arrayobj",
        "from numba import config",
        "import numba as nb; nb.core.dispatcher.Dispatcher",
        "def f():\n from llvmlite import ir",
        "from numpy._core import multiarray",
        "import numpy as np; np.random.mtrand.seed",
    ],
)
def test_boundary_check_detects_private_use(source):
    assert find_private_names(source)


def test_boundary_check_accepts_public_use():
    assert not find_private_names("import numba, numpy as np; numba.njit(np.random.normal); np.__version__")


@pytest.mark.parametrize("module", ["options", "entry_points", "bindings", "numba_internals.numpy_seeding"])
def test_lightweight_module_does_not_import_numba(module):
    script = f"import sys, riskmc.jit.{module}; assert 'numba' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
