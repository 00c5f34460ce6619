"""A thread pool for work other than simulation, and the count of cores that are available.

The pool integrates exact risks, and applies an estimator to many datasets at once, such as the random
training sets that `riskmc compare` draws from a user's data.
"""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import Context, ContextVar
from functools import cache
from pathlib import Path

import numpy as np

CGROUP_V1_QUOTA_FILES = ("cpu.cfs_quota_us", "cpu.cfs_period_us")
CGROUP_V2_QUOTA_FILES = ("cpu.max",)

_current_pool: ContextVar[ThreadPoolExecutor | None] = ContextVar("pool", default=None)
"""The pool that this thread opened. Worker threads have none, so a nested `map_in_threads` is serial."""


@contextmanager
def use_thread_pool(thread_count: int) -> Iterator[None]:
    """Make `map_in_threads` use `thread_count` threads within the block. They start on first use."""
    pool = ThreadPoolExecutor(thread_count, thread_name_prefix="riskmc")
    token = _current_pool.set(pool if thread_count > 1 else None)
    try:
        yield
    finally:
        _current_pool.reset(token)
        pool.shutdown(wait=False, cancel_futures=True)


def has_thread_pool() -> bool:
    """Return whether `map_in_threads` would run in parallel if it were called from this thread."""
    return _current_pool.get() is not None


def map_in_threads[Item, Result](function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Apply `function` to each item in the current pool, if any, and return the results in order.

    This is faster than a loop if each call takes at least a millisecond, without the GIL. The calls inherit
    NumPy's floating-point error settings.
    """
    pool = _current_pool.get()
    if pool is None or len(items) < 2:
        return list(map(function, items))
    function_with_errstate = np.errstate(**np.geterr())(function)
    # An empty context keeps the call from inheriting `_current_pool`.
    return list(pool.map(lambda item: Context().run(function_with_errstate, item), items))


def make_slices(size: int, step: int) -> list[slice]:
    """Partition range(size) into slices of `step` items. The last slice may be shorter."""
    return [slice(start, start + step) for start in range(0, size, step)]


def _read_cgroup_quota(directory: Path, file_names: Sequence[str]) -> float:
    """Return the CPU quota of one Linux cgroup in cores, or infinity if it has none."""
    try:
        text = " ".join((directory / name).read_text() for name in file_names)
        quota, period = map(int, text.split())
    except OSError, ValueError:  # "No quota" is written "max" in v2, and -1 in v1.
        return math.inf
    return quota / period if quota > 0 else math.inf


@cache
def read_cpu_quota(filesystem_root: Path = Path("/")) -> float:
    """Return the minimum CPU quota, in cores, of this process's cgroup (v1 or v2) and its ancestors."""
    min_quota = math.inf
    cgroup_root = filesystem_root / "sys/fs/cgroup"
    with suppress(OSError):
        for line in (filesystem_root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, cgroup_name = line.split(":", 2)
            file_names = CGROUP_V1_QUOTA_FILES if controllers else CGROUP_V2_QUOTA_FILES
            process_cgroup = Path(cgroup_name.lstrip("/"))
            for cgroup in (process_cgroup, *process_cgroup.parents):
                min_quota = min(min_quota, _read_cgroup_quota(cgroup_root / controllers / cgroup, file_names))
    return min_quota


def count_usable_cores() -> int:
    """Return the number of cores that this process's CPU affinity and CPU quota allow."""
    core_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return math.ceil(min(core_count, read_cpu_quota()))
