"""Load a user's function from the current source of its file and of the user's modules that it imports.

A user's module is one outside riskmc, the standard library and site-packages. Its source is read once into a
snapshot, which is registered with an import hook, so that later imports and workers execute the same code.
"""

import ast
import hashlib
import importlib
import importlib.util
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ContextDecorator, nullcontext, suppress
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, LazyImportType, ModuleType
from typing import Any, NamedTuple

from riskmc.errors import RiskmcError, make_unknown_name_error
from riskmc.user_functions.errors import USER_ERRORS, describe_exception
from riskmc.user_functions.file_tracking import LIBRARY_DIRECTORIES, hash_data_files, track_file_reads
from riskmc.user_functions.rng import Purpose, use_seeded_global_generators
lazy from riskmc.jit.numba_internals.config_overrides import use_separate_numba_cache

MODULE_PREFIX = "riskmc_plugin_"
"""The prefix of a file's module name, so that a user's statistics.py cannot replace the library's."""


class ModuleSource(NamedTuple):
    """A snapshot of the source of one of the user's modules."""

    path: Path
    code: bytes | None
    """The file's contents when the function was loaded. None for a package directory with no __init__.py."""


type ModuleSources = dict[str, ModuleSource]
"""Snapshots by dotted module name."""


class LoadedFunction(NamedTuple):
    """A function, with the files that define it."""

    function: Callable[..., Any]
    digest: str
    """A digest of the contents of `files`."""
    files: set[Path]
    """The user's modules, and the files that they read on import."""


class _SnapshotLoader(SourceFileLoader):
    """A loader that executes a source snapshot. A .pyc file would miss an edit made within a second."""

    def __init__(self, name: str, source: ModuleSource) -> None:
        super().__init__(name, str(source.path))
        self.code = source.code or b""

    def get_code(self, fullname: str) -> CodeType:
        return compile(self.code, self.path, "exec", dont_inherit=True)

    def exec_module(self, module: ModuleType) -> None:
        # numba's cache records the module name, which the user's own scripts cannot import if it is prefixed.
        has_prefixed_name = self.name.startswith(MODULE_PREFIX)
        with use_separate_numba_cache(Path(self.path)) if has_prefixed_name else nullcontext():
            super().exec_module(module)


class _UserModuleFinder(MetaPathFinder):
    """A finder of the user's modules. It stays installed, because a function may import when called."""

    def __init__(self) -> None:
        self.modules: ModuleSources = {}

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        """Return the spec of a registered module, or None for any other."""
        source = self.modules.get(fullname)
        if source is None:
            return None
        if source.code is None:
            spec = ModuleSpec(fullname, None, is_package=True)
            spec.submodule_search_locations = [str(source.path)]
            return spec
        loader: Any = _SnapshotLoader(fullname, source)
        return importlib.util.spec_from_file_location(fullname, source.path, loader=loader)


_finder = _UserModuleFinder()


def _list_imports(name: str, path: Path, code: bytes) -> Iterator[str]:
    """Yield the dotted names that module `name` imports. `from a import b` gives a.b, module or not."""
    package = name if path.name == "__init__.py" else name.rpartition(".")[0]
    for node in ast.walk(ast.parse(code, str(path))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{base}.{alias.name}" for alias in node.names)


def _find_module(name: str, directory: Path, modules: ModuleSources) -> Path | None:
    """Return the file or directory of a module, given its parent package in `modules`."""
    parent_name, _, child_name = name.rpartition(".")
    parent = modules.get(parent_name)
    if parent is None:
        spec = PathFinder.find_spec(name, [str(directory), *sys.path])
        if spec is None and name not in _finder.modules:
            spec = importlib.util.find_spec(name)  # An editable install has its own finder.
    elif parent.code is None:
        spec = PathFinder.find_spec(child_name, [str(parent.path)])
    elif parent.path.name == "__init__.py":
        spec = PathFinder.find_spec(child_name, [str(parent.path.parent)])
    else:
        return None
    if spec is None:
        return None
    location = spec.origin or next(iter(spec.submodule_search_locations or ()), None)
    return Path(location) if location else None


def _collect_module(name: str, directory: Path, modules: ModuleSources) -> None:
    """Add a module and its imports to `modules`, unless it belongs to a library."""
    parent_name = name.rpartition(".")[0]
    if parent_name:
        _collect_module(parent_name, directory, modules)
        if parent_name not in modules:
            return
    if name in modules or name == "riskmc" or name in sys.stdlib_module_names:
        return
    path = _find_module(name, directory, modules)
    if path and not str(path).startswith(LIBRARY_DIRECTORIES) and (path.suffix == ".py" or path.is_dir()):
        _add_module(name, path, directory, modules)


def _add_module(name: str, path: Path, directory: Path, modules: ModuleSources) -> None:
    """Add a snapshot of the module at `path` to `modules`, and then the user's modules that it imports."""
    code = None if path.is_dir() else path.read_bytes()
    modules[name] = ModuleSource(path, code)
    for imported in _list_imports(name, path, code or b""):
        _collect_module(imported, directory, modules)


def get_registered_modules() -> ModuleSources:
    """Return the snapshots that this process can import."""
    return dict(_finder.modules)


def register_modules(modules: ModuleSources) -> None:
    """Let this process import `modules`, even if it does not have their files."""
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
    _finder.modules |= modules


def _unload_registered_modules() -> None:
    """Remove the modules that were imported from snapshots from sys.modules."""
    for name in _finder.modules:
        if isinstance(getattr(sys.modules.get(name), "__loader__", None), _SnapshotLoader):
            del sys.modules[name]


class _UserModuleScope(ContextDecorator):
    """A re-entrant context whose outermost exit unregisters new snapshots, so later imports see edits."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._depth = 0
        self._initial_modules: ModuleSources = {}

    def __enter__(self) -> None:
        with self._lock:
            if not self._depth:
                self._initial_modules = get_registered_modules()
            self._depth += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._depth -= 1
            if not self._depth and _finder.modules != self._initial_modules:
                _unload_registered_modules()
                _finder.modules = self._initial_modules


user_module_scope = _UserModuleScope()
"""The decorator of each function of the Python API that may load user code."""


def _get_top_level_package(lazy_import: LazyImportType) -> str:
    """Parse the package from "<lazy_import 'package.name'>", as only that text exposes the target."""
    target = repr(lazy_import).split("'")[1]
    return target.partition(".")[0]


def _resolve_lazy_imports(modules: ModuleSources) -> None:
    """Resolve each `lazy import` of one of `modules` now, before another file can reuse the module's name."""
    resolved: set[str] = set()
    while pending := (modules.keys() & sys.modules.keys()) - resolved:
        resolved |= pending
        for module in (sys.modules[name] for name in pending):
            for attribute, value in list(vars(module).items()):
                if isinstance(value, LazyImportType) and _get_top_level_package(value) in modules:
                    with suppress(*USER_ERRORS):  # It is raised again if the function uses the name.
                        getattr(module, attribute)


def _import_snapshot(name: str, modules: ModuleSources) -> ModuleType:
    """Import a module but keep it out of sys.modules, so that its functions are pickled by value."""
    _unload_registered_modules()
    register_modules(modules)
    shadowed_modules = {key: sys.modules.pop(key) for key in modules if key in sys.modules}
    try:
        module = importlib.import_module(name)
        _resolve_lazy_imports(modules)
        return module
    finally:
        for key in modules:
            sys.modules.pop(key, None)
        sys.modules.update(shadowed_modules)


def _get_function(module: ModuleType, location: str, attribute_path: str) -> Callable[..., Any]:
    """Return the callable at a dotted path in `module`, or raise an error that lists its callables."""
    value: object = module
    for attribute in attribute_path.split("."):
        value = getattr(value, attribute, None)
    if not callable(value):
        names = (name for name, member in vars(module).items() if callable(member) and name[0] != "_")
        raise make_unknown_name_error(f"function in {location}:", attribute_path, names)
    return value


def load_function(reference: str, directory: Path) -> LoadedFunction:
    """Load "file.py:function" or "module:function". Both are looked up from `directory`."""
    location, _, attribute_path = reference.rpartition(":")
    path = (directory / location).absolute()
    is_file = location.endswith(".py")
    if is_file and not path.is_file():
        raise RiskmcError(f"there is no file {directory / location}.")
    name = MODULE_PREFIX + path.stem.replace(".", "_") if is_file else location
    modules: ModuleSources = {}
    importlib.invalidate_caches()
    try:
        if is_file:
            _add_module(name, path, path.parent, modules)
        else:
            _collect_module(name, directory.absolute(), modules)
        # A fixed seed and replicate, both 0, make any random draws on import reproducible.
        with track_file_reads() as files, use_seeded_global_generators(0, 0, Purpose.IMPORT):
            module = _import_snapshot(name, modules)
    except USER_ERRORS as error:
        raise RiskmcError(f"importing {location} failed with {describe_exception(error)}") from None
    function = _get_function(module, location, attribute_path)
    if name not in modules:  # The function belongs to a library.
        library_file = Path(getattr(module, "__file__", None) or "")
        if library_file.is_file():
            modules[name] = ModuleSource(library_file, library_file.read_bytes())
    sources = [(module_name, source.code) for module_name, source in sorted(modules.items())]
    digest = hashlib.sha256(repr((sources, hash_data_files(files))).encode()).hexdigest()
    source_files = {source.path for source in modules.values() if source.code}
    return LoadedFunction(function, digest, files | source_files)
