"""Links an undecorated function with everything that it calls, so that numba compiles them as one unit.

To link a function is to copy it, with each global that it reads replaced by its compiled form. One source
therefore serves the CPU, the GPU and the interpreter.

numba's disk cache checks only the file that defines the cached function, so it can return stale code after
an edit to a callee. The name of each copy therefore holds a digest (hash) of its code, constants and callees.
A value is *opaque* if the digest cannot cover its contents, as with an instance of a class. Code that
reaches an opaque value is never cached. A `Binding` is a global whose value is supplied at compile time.
"""

import dis
import hashlib
import os
import sys
import threading
import types
import uuid
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
from numba.extending import is_jitted

from riskmc.jit.bindings import Binding, BindingError, check_bindings_declared
from riskmc.jit.cache import load_or_compile
from riskmc.jit.function_pointers import FunctionPointer, get_c_signature
from riskmc.jit.numba_internals.dispatchers import CFunction, Dispatcher, Signature, create_callee
from riskmc.jit.options import DEFAULT_OPTIONS, CompilerOptions, apply_overrides

type CalleeFactory = Callable[[types.FunctionType, CompilerOptions], object]
"""A function that makes a linked function callable from compiled code."""

LIBRARY_PACKAGES = {"numba", "numpy", "scipy", *sys.stdlib_module_names} - {"__main__"}
"""Packages whose public objects are not copied, as numba implements them. A digest holds only their names."""
DIGEST_LENGTH = 24
"""The number of hexadecimal digits in a digest."""

_IMPORT_OPCODE = dis.opmap["IMPORT_NAME"]
_TYPES_DIGESTED_BY_REPR = (
    int | float | complex | str | bytes | np.generic | np.dtype | slice | types.EllipsisType | None
)


def _hash_source_tree(directory: Path) -> str:
    """Hash every Python file under `directory`, including those of subpackages."""
    source = b"".join(path.read_bytes() for path in sorted(directory.rglob("*.py")))
    return hashlib.sha256(source).hexdigest()


TOOLCHAIN_VERSION = (np.__version__, _hash_source_tree(Path(__file__).parent))
"""NumPy's version and a hash of `riskmc.jit`, part of every digest. numba adds its version and the CPU."""

_memory_cache: dict[tuple[object, str], Any] = {}
"""Compiled functions, by their callee factory or signature, and their digest."""
_compilation_lock = threading.RLock()


class LinkedValue(NamedTuple):
    """The compiled form of a value, with the digest of everything that the value reaches."""

    value: Any
    digest: str
    """Any string that identifies the value: a hash, a `repr`, a name or a fixed label."""
    is_opaque: bool = False
    """True if the value reaches an object whose contents the digest does not cover."""
    bytecode_size: int = 0
    """The number of bytes of bytecode that were linked to make the value."""


def compute_digest(*parts: object) -> str:
    """Return a truncated SHA-256 hash of the `repr` of `parts`."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:DIGEST_LENGTH]


def _iter_code_objects(code: types.CodeType) -> Iterator[types.CodeType]:
    """Yield `code` and every code object nested in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _iter_code_objects(constant)


def _is_library_module(module_name: str | None) -> bool:
    """Return whether the module belongs to one of LIBRARY_PACKAGES."""
    return (module_name or "").partition(".")[0] in LIBRARY_PACKAGES


def _get_module_name(value: object) -> str:
    """Return the name of the module that defines `value` or, failing that, defines its class."""
    return getattr(value, "__module__", None) or type(value).__module__


def _get_public_name(value: object) -> str:
    """Return the name under which a library or riskmc exports this exact object, or "" if none does."""
    name = getattr(value, "__name__", "")
    if isinstance(value, np.ufunc):
        # A ufunc may have no module. One made by `np.frompyfunc` has brackets in its name.
        return name if name.isidentifier() else ""
    module_name = _get_module_name(value)
    is_known_module = _is_library_module(module_name) or module_name.startswith("riskmc.")
    if is_known_module and getattr(sys.modules.get(module_name), name, None) is value:
        return f"{module_name}.{name}"
    return ""


class Linker:
    """Copies functions, replacing each global that they read with its compiled form.

    Args:
        options: The compiler options of each function that does not override them.
        bindings: The value of each `Binding` that the functions reach, by name.
        callee_factory: The function that compiles each copy. The default targets the CPU.
        substitutes: Replacements for whole functions, keyed by the original function.
    """

    def __init__(
        self,
        options: CompilerOptions = DEFAULT_OPTIONS,
        bindings: Mapping[str, object] | None = None,
        callee_factory: CalleeFactory = create_callee,
        substitutes: Mapping[object, LinkedValue] | None = None,
    ) -> None:
        self._options = options
        self._bindings = bindings or {}
        check_bindings_declared(self._bindings)
        self._callee_factory = callee_factory
        self._linked_functions: dict[object, LinkedValue | None] = dict(substitutes or {})
        """The result for each function visited, or None while the function is being linked."""
        self.has_opaque_value = False
        """True once any linked value was opaque. No compiled code is reused after that."""
        self.bytecode_size = 0
        """The bytes of bytecode linked so far. Parallel compilation starts with the largest functions."""

    def link(self, value: object, attribute_names: tuple[str, ...] = ()) -> LinkedValue:
        """Return the compiled form of any value. A non-library module retains only `attribute_names`."""
        if isinstance(value, Binding):
            if value.name not in self._bindings:
                raise BindingError(
                    f"binding {value.name} has no value. Pass {value.name}=... when compiling the function."
                )
            value = self._bindings[value.name]
        if isinstance(value, types.LazyImportType):
            try:
                value = value.resolve()
            except ImportError:  # The module may be optional, and used on a branch that never runs.
                return LinkedValue(None, "missing module")
        if isinstance(value, LinkedValue):
            self.has_opaque_value |= value.is_opaque
            self.bytecode_size += value.bytecode_size
            return value
        if is_jitted(value):
            value = value.py_func  # type: ignore[attr-defined]
        if isinstance(value, types.FunctionType):
            is_library_function = _is_library_module(value.__module__) and _get_public_name(value)
            if not is_library_function:
                return self._link_function(value)
        if isinstance(value, types.ModuleType) and not _is_library_module(value.__name__):
            return self._link_module(value, attribute_names)
        return LinkedValue(value, self._digest_constant(value))

    def _link_module(self, module: types.ModuleType, attribute_names: tuple[str, ...]) -> LinkedValue:
        """Return a copy of `module` that holds the linked form of each of its `attribute_names`."""
        linked_module = types.ModuleType(module.__name__)
        digests = []
        for name in attribute_names:
            if name in module.__dict__:
                other_names = tuple(other for other in attribute_names if other != name)
                member = self.link(module.__dict__[name], other_names)
                linked_module.__dict__[name] = member.value
                digests.append((name, member.digest))
        return LinkedValue(linked_module, compute_digest(digests))

    def _link_function(self, function: types.FunctionType) -> LinkedValue:
        """Return `function` as a compiled callee. A recursive reference is left unlinked."""
        if function not in self._linked_functions:
            self._linked_functions[function] = None
            copy, digest = self.copy_function(function)
            callees = {} if self.has_opaque_value else _memory_cache
            key = (self._callee_factory, digest)
            if key not in callees:
                callees[key] = self._callee_factory(copy, apply_overrides(self._options, function))
            linked = LinkedValue(callees[key], digest, self.has_opaque_value, self.bytecode_size)
            self._linked_functions[function] = linked
        return self._linked_functions[function] or LinkedValue(function, "recursive")

    def _digest_constant(self, value: Any) -> str:
        """Return a string that identifies `value`, and set `has_opaque_value` if no string can."""
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            return compute_digest(value.dtype, value.shape, hashlib.sha256(value.tobytes()).digest())
        if isinstance(value, tuple | list):
            return compute_digest(getattr(value, "_fields", type(value)), *map(self._digest_constant, value))
        if isinstance(value, dict):
            return self._digest_constant(list(value.items()))
        if isinstance(value, str) and value.isascii() and value in os.environ:
            return compute_digest(value, os.environ[value])  # The code may read that environment variable.
        if isinstance(value, frozenset):
            return compute_digest(sorted(map(self._digest_constant, value)))
        if isinstance(value, _TYPES_DIGESTED_BY_REPR):
            return repr(value)
        if isinstance(value, types.ModuleType):
            return value.__name__
        if _get_module_name(value).startswith("riskmc.jit.") and not isinstance(value, type):
            return str(value.__name__)  # The value is an intrinsic, whose source TOOLCHAIN_VERSION covers.
        if public_name := _get_public_name(value):
            return f"{public_name}{getattr(value, '_fields', '')}"
        self.has_opaque_value = True
        return type(value).__name__

    def _digest_function(
        self, function: types.FunctionType, codes: list[types.CodeType], dependencies: list[LinkedValue]
    ) -> str:
        """Digest the code, constants, defaults, options and linked dependencies of `function`."""
        constants = [
            constant
            for code in codes
            for constant in code.co_consts
            if not isinstance(constant, types.CodeType)
        ]
        keyword_defaults = function.__kwdefaults__ or {}
        options = {
            name: sorted(value) if isinstance(value, set) else value
            for name, value in apply_overrides(self._options, function).items()
        }
        return compute_digest(
            [(code.co_code, code.co_names, code.co_varnames, code.co_exceptiontable) for code in codes],
            [self._digest_constant(constants), self._digest_constant(function.__defaults__)],
            [(name, self._digest_constant(value)) for name, value in keyword_defaults.items()],
            [dependency.digest for dependency in dependencies],
            options,
            TOOLCHAIN_VERSION,
        )

    def copy_function(self, function: Any) -> tuple[types.FunctionType, str]:
        """Return an uncompiled copy of `function` whose globals and closure are linked, and its digest.

        The qualified name of the copy ends with the digest, or with a random string if a value was opaque.
        """
        codes = list(_iter_code_objects(function.__code__))
        # An import statement reaches code that the digest does not cover. Every other byte is an opcode.
        self.has_opaque_value |= any(_IMPORT_OPCODE in code.co_code[::2] for code in codes)
        self.bytecode_size += len(function.__code__.co_code)

        namespace = dict(function.__globals__)
        if not (function.__module__ or "").startswith("riskmc."):
            # numba imports the module of cached code, and a worker process lacks the user's module.
            namespace["__name__"] = __name__
        names = tuple(dict.fromkeys(name for code in codes for name in code.co_names))
        linked_globals = {name: self.link(namespace[name], names) for name in names if name in namespace}
        linked_cells = [self.link(cell.cell_contents, names) for cell in function.__closure__ or ()]
        digest = self._digest_function(function, codes, [*linked_globals.values(), *linked_cells])

        copy = types.FunctionType(
            function.__code__,
            namespace | {name: linked.value for name, linked in linked_globals.items()},
            function.__name__,
            function.__defaults__,
            tuple(types.CellType(linked.value) for linked in linked_cells),
        )
        copy.__kwdefaults__ = function.__kwdefaults__
        suffix = uuid.uuid4().hex if self.has_opaque_value else digest
        copy.__qualname__ = f"{function.__name__.strip('<>')}_{suffix}"
        return copy, digest


def _link_and_compile(
    function: Callable[..., object],
    options: CompilerOptions,
    bindings: Mapping[str, object],
    signature: Signature | None,
) -> Dispatcher | CFunction:
    """Link `function`, and return its compiled form from memory, the disk cache or the compiler."""
    linker = Linker(options, bindings)
    with _compilation_lock:
        copy, digest = linker.copy_function(function)
        compiled_functions = {} if linker.has_opaque_value else _memory_cache
        key = (signature, digest)
        if key not in compiled_functions:
            compiled_functions[key] = load_or_compile(
                copy,
                apply_overrides(options, function),
                signature=signature,
                use_disk_cache=not linker.has_opaque_value,
                bytecode_size=linker.bytecode_size,
            )
        compiled: Dispatcher | CFunction = compiled_functions[key]
        return compiled


def compile_function(
    function: Callable[..., object], options: CompilerOptions = DEFAULT_OPTIONS, /, **bindings: object
) -> Dispatcher:
    """Compile a module-level function and its callees, through the disk cache.

    Each call digests the code again, which takes about a millisecond, so callers should keep the result.

    Args:
        function: An undecorated function.
        options: The compiler options of each function that does not override them.
        **bindings: The value of each `Binding` that the function reaches.

    Returns:
        A numba dispatcher, which loads or generates machine code when it is first called.
    """
    return cast(Dispatcher, _link_and_compile(function, options, bindings, signature=None))


def compile_function_pointer(function: Callable[..., object], /, **bindings: object) -> FunctionPointer:
    """Compile a function to be called by address. Annotate each of its parameters as `Pointer` or `int`."""
    c_function = _link_and_compile(function, DEFAULT_OPTIONS, bindings, get_c_signature(function))
    return FunctionPointer(function, cast(CFunction, c_function))


def define_function(source: str, **namespace: object) -> Callable[..., Any]:
    """Execute a generated `def` statement, with `namespace` as its globals, and return the function."""
    definitions: dict[str, Callable[..., Any]] = {}
    exec(source, {"__name__": __name__, **namespace}, definitions)
    _, function = definitions.popitem()
    return function
