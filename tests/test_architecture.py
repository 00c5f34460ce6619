"""The rules of docs/architecture.md, checked against the import statements of the source."""

import ast
from graphlib import TopologicalSorter

import pytest

from support.helpers import ROOT

LAYERS = [
    "errors",
    "arrays",
    "parameters",
    "threads",
    "io",
    "jit",
    "numerics",
    "user_functions",
    "models",
    "metrics",
    "priors",
    "estimators",
    "config",
    "kernels",
    "exact",
    "simulation",
    "results",
    "reporting",
    "real_data",
    "api",
    "cli",
]
"""Each may import only those before it."""
SIMULATOR_LAYERS = {"kernels", "exact", "simulation"}
SOURCE_PATHS = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (ROOT / "riskmc").rglob("*.py")
}


def find_imported_modules(path):
    modules = set()
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            modules.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            for alias in node.names:
                submodule = f"{node.module}.{alias.name}"
                modules.add(submodule if submodule in SOURCE_PATHS else node.module)
    return modules


IMPORTS = {module: find_imported_modules(path) for module, path in SOURCE_PATHS.items()}


def get_layer(module):
    return module.split(".")[1]


def find_imported_layers(module):
    return {get_layer(imported) for imported in IMPORTS[module] if imported.startswith("riskmc.")}


def test_layers_import_only_lower_layers():
    for module in IMPORTS.keys() - {"riskmc", "riskmc.__main__"}:
        allowed_layers = LAYERS[: LAYERS.index(get_layer(module)) + 1]
        assert find_imported_layers(module) <= set(allowed_layers), module


def test_modules_have_no_import_cycle():
    graph = {module: imported & IMPORTS.keys() for module, imported in IMPORTS.items() if module != "riskmc"}
    assert set(TopologicalSorter(graph).static_order()) >= graph.keys()


def test_real_data_does_not_import_the_simulator():
    modules = [module for module in IMPORTS if module.startswith("riskmc.real_data.")]
    assert modules
    for module in modules:
        assert find_imported_layers(module).isdisjoint(SIMULATOR_LAYERS), module


@pytest.mark.parametrize(
    ("package", "expected_module"),
    [
        ("numba_cuda_mlir", "riskmc.kernels.gpu.cuda"),
        ("distributed", "riskmc.simulation.execution.dask_executor"),
    ],
)
def test_optional_dependency_is_imported_by_one_module(package, expected_module):
    importers = {
        module
        for module, imported in IMPORTS.items()
        if any(name.partition(".")[0] == package for name in imported)
    }
    assert importers == {expected_module}
