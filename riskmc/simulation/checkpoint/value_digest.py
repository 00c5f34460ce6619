"""Digests of live Python objects, which cover all the code and data that they reach.

A *library* is the standard library, an installed package or riskmc. Its code is covered by its version, so a
digest holds only the names of its objects. All other code is the *user's*, and is traversed. A string that
names an environment variable or a file also stands for that variable's value or that file's content.
"""

import copyreg
import dis
import glob
import importlib.util
import os
import sys
import threading
import weakref
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from io import TextIOBase
from itertools import chain, product
from pathlib import Path
from types import (
    CellType,
    CodeType,
    FunctionType,
    GetSetDescriptorType,
    LazyImportType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any

import numpy as np

from riskmc.jit.linker import compute_digest
from riskmc.simulation.checkpoint.environment import FileHasher, hash_bytes, is_library_path
from riskmc.user_functions.errors import USER_ERRORS

PICKLE_PROTOCOL = 4
MAX_PATH_LENGTH = 4096
LOG_SUFFIX = ".log"
"""The suffix of a file that a function is assumed to write, and not to read."""
DYNAMIC_LOOKUP_NAMES = frozenset(
    {"eval", "exec", "globals", "__globals__", "_getframe", "currentframe", "modules", "__subclasses__"}
    | {"__import__", "import_module", "run_module", "run_path", "spec_from_file_location"}
)
"""The names through which code can reach objects that it does not name."""
LISTING_NAMES = frozenset({"glob", "iglob", "rglob", "listdir", "scandir", "iterdir", "walk"})
ENVIRONMENT_NAMES = frozenset({"environ", "getenv"})
"""The names through which code can find files or environment variables that it does not name in full."""
MIN_AFFIX_LENGTH = 2
IGNORED_ATTRIBUTES = frozenset(
    {"__builtins__", "__cached__", "__loader__", "__spec__", "__warningregistry__", "__firstlineno__"}
    | {"__slotnames__", "_abc_impl", "__dataclass_fields__", "__annotations_cache__"}
)
"""The attributes of modules and classes that the interpreter maintains, and that do not affect results."""
ATOMIC_TYPES = frozenset({type(None), bool, int, float, complex, range, type(...)})
STATELESS_TYPES = (
    type(threading.Lock()),
    type(threading.RLock()),
    GetSetDescriptorType,
    MemberDescriptorType,
)
LIBRARY_WRAPPER_PACKAGES = ("numba", "functools")
"""The packages whose decorators return an object with a cache, and with the function in `__wrapped__`."""


def iterate_code_objects(code: CodeType) -> Iterator[CodeType]:
    """Yield `code` and every code object nested in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from iterate_code_objects(constant)


def _iterate_imports(code: CodeType) -> Iterator[tuple[str, bool]]:
    """Yield the module name of each import statement, and whether the import is relative."""
    instructions = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    # The two instructions before an import load its level and its list of names.
    for level, instruction in zip(instructions, instructions[2:], strict=False):
        if instruction.opname == "IMPORT_NAME":
            yield instruction.argval, level.argval != 0


def _is_library_module(module: ModuleType | None) -> bool:
    """Return whether a module is a library's. The user's are often absent from sys.modules, and so None."""
    if module is None:
        return False
    location = vars(module).get("__file__") or next(iter(vars(module).get("__path__", ())), None)
    if location:
        return is_library_path(location)
    package = module.__name__.partition(".")[0]
    if package != module.__name__:  # A native library may create submodules without files.
        return _is_library_module(sys.modules.get(package))
    return package in sys.stdlib_module_names - {"__main__"}


def _get_library_module(value: object) -> ModuleType | None:
    """Return the library module that `value.__module__` names, if there is one."""
    module_name = getattr(value, "__module__", None)
    module = sys.modules.get(module_name) if isinstance(module_name, str) else None
    return module if _is_library_module(module) else None


def _is_exported(value: object, module: ModuleType) -> bool:
    """Return whether `value` is the member of `module` with its qualified name."""
    member: object = module
    for name in str(getattr(value, "__qualname__", "")).split("."):
        member = getattr(member, name, None)
    return member is value


def _is_library_function(function: FunctionType) -> bool:
    """Return whether a library defines the function's code. A decorator may have changed `__module__`."""
    filename = function.__code__.co_filename
    return filename.startswith("<frozen ") or is_library_path(filename)


class ValueDigester:
    """A traversal of objects.

    Args:
        file_hasher: The source of the digests of files.
        directories: The directories in which a relative file name is looked up, besides the current one.
    """

    def __init__(self, file_hasher: FileHasher, directories: tuple[Path, ...] = ()) -> None:
        self._file_hasher = file_hasher
        self._directories = directories
        self._digests: dict[int, tuple[object, str]] = {}
        """Each visited object, which must stay alive to keep its `id`, and its digest."""
        self._strings: set[str] = set()
        self._names: set[str] = set()
        """The strings and the names in the code that the traversal has reached."""
        self.unknown_dependency = ""
        """A description of a dependency that the digests omit, or "" if they are complete."""

    def compute_digest(self, value: object) -> str:
        """Return a text that changes with anything that `value` reaches, or set `unknown_dependency`."""
        if type(value) in ATOMIC_TYPES:
            return repr(value)
        if type(value) is str:
            self._strings.add(value)
            return repr((value, *self._describe_named_inputs(value)))
        if id(value) not in self._digests:
            self._digests[id(value)] = value, f"cycle {len(self._digests)}"
            try:
                description = self._describe(value)
            except USER_ERRORS:  # This includes RecursionError.
                self.unknown_dependency = f"an object of type {type(value).__name__}"
                description = type(value).__name__
            self._digests[id(value)] = value, compute_digest(description)
        return self._digests[id(value)][1]

    def describe_searched_inputs(self) -> list[object]:
        """Return the directory entries and environment variables that the reached code may search for."""
        strings = sorted(
            text for text in self._strings if text.isprintable() and 0 < len(text) < MAX_PATH_LENGTH
        )
        inputs: list[object] = []
        if not self._names.isdisjoint(ENVIRONMENT_NAMES):
            affixes = tuple(text for text in strings if len(text) >= MIN_AFFIX_LENGTH)
            variables = sorted(os.environ.items())
            inputs += [item for item in variables if item[0].startswith(affixes) or item[0].endswith(affixes)]
        if not self._names.isdisjoint(LISTING_NAMES):
            for directory, text in product((Path(), *self._directories), strings):
                # A string may be a pattern, or the name of a directory.
                pattern = text if "*" in text or "?" in text else f"{glob.escape(text)}/*"
                # Path.glob refuses an absolute pattern.
                paths = glob.glob(pattern, root_dir=directory, recursive=True)  # noqa: PTH207
                inputs.append(sorted(paths))
        return [item for item in inputs if item]

    def _digest_all(self, *values: object) -> list[str]:
        """Return the digest of each value."""
        return list(map(self.compute_digest, values))

    def _describe_named_inputs(self, text: str) -> Iterator[str]:
        """Yield the value of the environment variable, and the digests of the files, that `text` names."""
        if not text.isprintable() or len(text) > MAX_PATH_LENGTH:
            return
        if text in os.environ:
            yield os.environ[text]
            text = os.environ[text]
        if "." not in text or Path(text).suffix in ("", LOG_SUFFIX):
            return
        for directory in (Path(), *self._directories):
            path = directory / (Path.home() / text[2:] if text.startswith("~/") else text)
            if path.is_file():
                yield self._file_hasher.hash_file(path)

    def _describe(self, value: Any) -> object:
        """Return a value whose `repr` identifies `value`. Raise if there is none."""
        value_type = type(value)
        if value_type is LazyImportType:
            try:
                return self.compute_digest(value.resolve())
            except ImportError:  # The module may be optional, and used on a branch that never runs.
                return "missing module"
        if value_type is bytes:
            return hash_bytes(value)
        if value_type in (tuple, list):
            return value_type.__name__, self._digest_all(*value)
        if value_type in (set, frozenset):
            return "set", sorted(self._digest_all(*value))
        if value_type in (dict, MappingProxyType):
            return "dict", [self._digest_all(*item) for item in list(value.items())]
        if value_type is np.ndarray and not value.dtype.hasobject:
            return str(value.dtype), value.shape, hash_bytes(value.tobytes())
        if value_type is FunctionType:
            return self._describe_function(value)
        if value_type is CodeType:
            return self._describe_code(value)
        if isinstance(value, ModuleType):
            return self._describe_module(value)
        if isinstance(value, type):
            return self._describe_class(value)
        return self._describe_instance(value)

    def _describe_attributes(self, attributes: Mapping[str, object]) -> object:
        """Describe the namespace of a module, class or function."""
        items = list(attributes.items())
        return [(name, self.compute_digest(value)) for name, value in items if name not in IGNORED_ATTRIBUTES]

    def _describe_code(self, code: CodeType) -> object:
        """Describe bytecode and its constants, without line numbers."""
        signature = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags
        self._names.update(code.co_names)
        names = code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars
        return code.co_code, code.co_exceptiontable, signature, names, self._digest_all(*code.co_consts)

    def _describe_imports(self, codes: list[CodeType], function_name: str) -> Iterator[object]:
        """Describe the modules that import statements within a function load when it is called."""
        for module_name, is_relative in chain.from_iterable(map(_iterate_imports, codes)):
            package = module_name.partition(".")[0]
            spec = None if is_relative else importlib.util.find_spec(package)
            location = spec and (spec.origin or next(iter(spec.submodule_search_locations or ()), None))
            if location in ("built-in", "frozen"):
                continue
            if is_relative or (location and not is_library_path(location)):
                self.unknown_dependency = f"an import within {function_name}"
            yield package, location and self._file_hasher.hash_file(Path(location))

    def _describe_function(self, function: FunctionType) -> object:
        """Describe a function, and the globals that a user's function names."""
        code = function.__code__
        state = function.__closure__, function.__defaults__, function.__kwdefaults__
        if _is_library_function(function):
            module = _get_library_module(function)
            if module and _is_exported(function, module):
                return self.compute_digest(module), function.__qualname__
            return code.co_qualname, code.co_firstlineno, self._digest_all(*state, vars(function))

        codes = list(iterate_code_objects(code))
        names = dict.fromkeys(name for nested_code in codes for name in nested_code.co_names)
        namespace = dict(function.__globals__)  # Unlike a lookup, this leaves lazy imports unresolved.
        if dynamic_names := DYNAMIC_LOOKUP_NAMES.intersection(names):
            self.unknown_dependency = f"the use of {min(dynamic_names)} in {function.__name__}"
        else:
            namespace = {name: namespace[name] for name in names if name in namespace}
        return (
            self._digest_all(code, *state, vars(function)),
            self._describe_attributes(namespace),
            list(self._describe_imports(codes, function.__name__)),
        )

    def _describe_module(self, module: ModuleType) -> object:
        """Describe a library's module by its name and file, and a user's by everything in it."""
        if not _is_library_module(module):
            return self._describe_attributes(vars(module))
        file_name = vars(module).get("__file__") or ""
        return module.__name__, file_name.endswith(".py") and self._file_hasher.hash_file(Path(file_name))

    def _describe_class(self, cls: type) -> object:
        """Describe a library's class by its name, and a user's by its bases and members."""
        module = _get_library_module(cls)
        if module and (module.__name__ == "builtins" or _is_exported(cls, module)):
            return self.compute_digest(module), cls.__qualname__
        return self._digest_all(type(cls), cls.__bases__), self._describe_attributes(vars(cls))

    def _describe_instance(self, value: Any) -> object:
        """Describe any other object by its class and state."""
        return self.compute_digest(type(value)), self.compute_digest(self._get_state(value))

    def _get_state(self, value: Any) -> object:
        """Return the objects that define `value`, given its class. Raise if they are not accessible."""
        match value:
            case CellType():
                with suppress(ValueError):  # The variable is not bound.
                    return [value.cell_contents]
                return []
            case MethodType():
                return value.__func__, value.__self__
            case staticmethod() | classmethod():
                return value.__func__
            case property():
                return value.fget, value.fset
            case cached_property():
                return value.func
            case weakref.ref():
                return value()
            case Path():
                return str(value)
            case np.ufunc() if not value.__name__.isidentifier():
                raise TypeError("np.frompyfunc hides the function that it wraps")
            case TextIOBase() if not value.readable():
                return None
        if isinstance(value, STATELESS_TYPES) or value is os.environ:
            return None
        if module := _get_library_module(type(value)):
            if module.__name__.partition(".")[0] in LIBRARY_WRAPPER_PACKAGES and hasattr(
                value, "__wrapped__"
            ):
                return value.__wrapped__, getattr(value, "targetoptions", None)
            # The state of a library's own instance, such as NumPy's global generator, is not an input.
            for name, member in list(vars(module).items()):
                if member is value:
                    return name
        reducer = copyreg.dispatch_table.get(type(value))
        reduced = reducer(value) if reducer else value.__reduce_ex__(PICKLE_PROTOCOL)
        if isinstance(reduced, str):  # It is pickled by name.
            return reduced, _get_library_module(value), getattr(value, "__dict__", None)
        # The last items are iterators. `__dict__` may hold attributes that `__getstate__` omits.
        parts = [list(part) if isinstance(part, Iterator) else part for part in reduced]
        return parts, None if module else getattr(value, "__dict__", None)
