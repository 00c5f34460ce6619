"""Loads a linked function's machine code from the disk cache, or else compiles it.

A *linked* function is a copy, made by `jit.linker`, whose globals are replaced by their compiled forms.
"""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from functools import cache, partial
from types import FunctionType

from riskmc.errors import logger
from riskmc.jit.file_lock import hold_file_lock
from riskmc.jit.numba_internals.config_overrides import enable_jit
from riskmc.jit.numba_internals.disk_cache import DiskCache, open_disk_cache
from riskmc.jit.numba_internals.dispatchers import (
    CFunction,
    Dispatcher,
    Signature,
    add_compilation_listener,
    create_c_function,
    create_dispatcher,
)
from riskmc.jit.options import CompilerOptions


class CacheMissError(Exception):
    """A function is not in the disk cache, and `raise_on_cache_miss` is active."""

    def __init__(self, bytecode_size: int) -> None:
        super().__init__(bytecode_size)
        self.bytecode_size = bytecode_size
        """The bytes of bytecode in the function and its callees, a proxy for their compilation time."""


class _ThreadState(threading.local):
    raises_on_cache_miss = False


_thread_state = _ThreadState()


@contextmanager
def raise_on_cache_miss() -> Iterator[None]:
    """Raise CacheMissError within the block, on this thread, instead of compiling a cacheable function."""
    _thread_state.raises_on_cache_miss = True
    try:
        yield
    finally:
        _thread_state.raises_on_cache_miss = False


def _run_interruptibly[Result](compile_step: Callable[..., Result], *arguments: object) -> Result:
    """Run `compile_step` on another thread: on the main one, numba would swallow a KeyboardInterrupt."""
    compile_step = enable_jit()(compile_step)
    if threading.current_thread() is not threading.main_thread():
        return compile_step(*arguments)
    pool = ThreadPoolExecutor(1, thread_name_prefix="riskmc-compiler")
    try:
        return pool.submit(compile_step, *arguments).result()
    finally:
        pool.shutdown(wait=False)


def _compile_once[Result](
    disk_cache: DiskCache | None, compile_step: Callable[..., Result], *arguments: object
) -> Result:
    """Run `compile_step` after any other process that is filling `disk_cache`, whose result it then loads."""
    with hold_file_lock(disk_cache.lock_path) if disk_cache and disk_cache.is_empty else nullcontext():
        return _run_interruptibly(compile_step, *arguments)


def load_or_compile(
    function: FunctionType,
    options: CompilerOptions,
    *,
    signature: Signature | None,
    use_disk_cache: bool,
    bytecode_size: int,
) -> Dispatcher | CFunction:
    """Return the compiled form of a linked function.

    Args:
        function: A function from `Linker.copy_function`, whose qualified name is its cache key.
        options: The options of `numba.njit`, with the function's overrides already applied.
        signature: The signature of a C function, or None for a dispatcher.
        use_disk_cache: False to compile in memory only.
        bytecode_size: The size to report in a CacheMissError.

    Returns:
        A C function, which is compiled now, or a dispatcher, which compiles when it is first called.
    """
    disk_cache = open_disk_cache(function) if use_disk_cache else None
    if _thread_state.raises_on_cache_miss and disk_cache and disk_cache.is_empty:
        raise CacheMissError(bytecode_size)
    run_compilation = partial(_compile_once, disk_cache)
    compiled: Dispatcher | CFunction
    if signature is None:
        compiled = create_dispatcher(function, options, run_compilation)
    else:
        compiled = create_c_function(function, options, signature)
    if disk_cache:
        disk_cache.attach_to(compiled)
    if signature is not None:
        run_compilation(compiled.compile)
    return compiled


@cache
def log_compilation_once() -> None:
    """Log that compilation is causing a delay, at most once in a process."""
    logger.info("Compiling the required kernels. Later runs load them from the cache.")


def _log_if_riskmc_function(function: FunctionType) -> None:
    """Log the delay if `function`, which numba is about to compile, belongs to riskmc."""
    if (function.__module__ or "").startswith("riskmc."):
        log_compilation_once()


add_compilation_listener(_log_if_riskmc_function)
