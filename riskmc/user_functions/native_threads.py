"""Limit BLAS and OpenMP to one thread for user code. More could change its rounding, and overload cores."""

import sys
from contextlib import AbstractContextManager
from functools import lru_cache

lazy from threadpoolctl import ThreadpoolController

SINGLE_THREAD_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "BLIS_NUM_THREADS": "1",
    "NUMEXPR_NUM_THREADS": "1",
    "NUMBA_NUM_THREADS": "1",
    "VECLIB_MAXIMUM_THREADS": "1",
}
"""The same limit, for a new process."""


@lru_cache(maxsize=1)
def _find_libraries(module_count: int) -> ThreadpoolController:
    """Scan the loaded libraries, which takes milliseconds. `module_count` only invalidates the cache."""
    return ThreadpoolController()


def limit_native_threads() -> AbstractContextManager[object]:
    """Limit BLAS and OpenMP within a block. Call it in each thread: OpenMP and MKL limits are per thread."""
    return _find_libraries(len(sys.modules)).limit(limits=1)  # type: ignore[no-any-return]
