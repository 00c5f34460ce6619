"""Temporary overrides of numba's global configuration."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import numba
from numba.core.compiler_lock import global_compiler_lock

COMPILER_LOCK: AbstractContextManager[None] = global_compiler_lock
"""The reentrant lock that numba holds during every compilation."""

IS_JIT_DISABLED = bool(numba.config.DISABLE_JIT)
"""The user's setting of NUMBA_DISABLE_JIT, which still applies to user-defined functions."""


@contextmanager
def enable_jit() -> Iterator[None]:
    """Override NUMBA_DISABLE_JIT within the block, because riskmc's own loops cannot run uncompiled.

    The compiler lock keeps the override from affecting compilations on other threads.
    """
    if not IS_JIT_DISABLED:
        yield
        return
    with COMPILER_LOCK:
        previous_setting = numba.config.DISABLE_JIT
        numba.config.DISABLE_JIT = False
        try:
            yield
        finally:
            numba.config.DISABLE_JIT = previous_setting


njit: Callable[..., Any] = enable_jit()(numba.njit)
"""A version of `numba.njit` that ignores NUMBA_DISABLE_JIT."""


@contextmanager
def use_separate_numba_cache(source_file: Path) -> Iterator[None]:
    """Redirect the cache of functions that are decorated with `cache=True` within the block.

    A cache entry records its module's name. riskmc imports a user's `source_file` under a prefixed name,
    which the user's scripts cannot import, so the entries go to a subdirectory that those scripts ignore.
    """
    previous_directory = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = str(Path(previous_directory or source_file.parent / "__pycache__", "riskmc"))
    try:
        yield
    finally:
        numba.config.CACHE_DIR = previous_directory
