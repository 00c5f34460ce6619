"""Runs independent compile tasks on several cores.

numba compiles one function at a time in a process. Forked helper processes therefore take tasks from a
queue, and write the results to the disk cache. The helpers are only an optimisation: a function that they
fail to cache is compiled when it is first called.
"""

import gc
import math
import os
import signal
import sys
import time
import warnings
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager, suppress
lazy import fcntl
lazy import termios

from riskmc.jit.cache import CacheMissError, log_compilation_once, raise_on_cache_miss
from riskmc.jit.numba_internals.config_overrides import COMPILER_LOCK
from riskmc.jit.numba_internals.dispatchers import load_compiler

type CompileTask = Callable[[], object]
"""A callable that compiles a function by calling it, and has no other effect."""
type ProgressCallback = Callable[[float], None]

MAX_QUEUED_TASKS = 256
"""The queue is a pipe that holds each task's index as one byte. Further tasks compile on first use."""
MAX_HELPER_COUNT = 8
HELPER_TIMEOUT_SECONDS = 120
"""The time to wait for the helpers since they last took a task."""
POLL_INTERVAL_SECONDS = 0.01

_visited_task_keys: set[Hashable] = set()
"""The keys of the tasks that this process has already loaded or queued."""


def _find_uncached_tasks(tasks: Mapping[Hashable, CompileTask]) -> list[CompileTask]:
    """Run the tasks whose code is cached, and return the others, longest bytecode first for load balance."""
    bytecode_sizes = {}
    for key in tasks.keys() - _visited_task_keys:
        try:
            with raise_on_cache_miss():
                tasks[key]()
        except CacheMissError as miss:
            bytecode_sizes[key] = miss.bytecode_size
    _visited_task_keys.update(tasks)
    uncached_keys = sorted(bytecode_sizes, key=bytecode_sizes.__getitem__, reverse=True)
    return [tasks[key] for key in uncached_keys[:MAX_QUEUED_TASKS]]


def _create_queue(task_count: int) -> int:
    """Return the read descriptor of a pipe that holds one byte for each task index."""
    read_descriptor, write_descriptor = os.pipe()
    os.write(write_descriptor, bytes(range(task_count)))
    os.close(write_descriptor)
    return read_descriptor


def _run_queued_tasks(
    queue_descriptor: int, tasks: list[CompileTask], report_progress: ProgressCallback
) -> None:
    """Run tasks from the queue until it is empty."""
    while index_byte := os.read(queue_descriptor, 1):
        task_index = index_byte[0]
        report_progress(task_index / len(tasks))
        tasks[task_index]()


def _fork_helper(queue_descriptor: int, tasks: list[CompileTask]) -> int:
    """Fork a helper, which runs no user's code and prints nothing, and return its process ID."""
    # A forked process has every module imported already, which saves a second. Holding the lock ensures that
    # no other thread is compiling. Python emits the DeprecationWarning if a process with threads forks.
    with COMPILER_LOCK, warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        pid = os.fork()
    if pid:
        return pid
    try:
        gc.disable()  # Collections would take a tenth of the time, and this process is short-lived.
        for standard_descriptor in range(3):
            os.dup2(os.open(os.devnull, os.O_RDWR), standard_descriptor)
        _run_queued_tasks(queue_descriptor, tasks, lambda fraction: None)
    finally:
        os._exit(0)


def _is_running(pid: int) -> bool:
    """Return whether a child process is still running, and reap it if it has exited."""
    with suppress(ChildProcessError):
        exited_pid, _ = os.waitpid(pid, os.WNOHANG)
        return exited_pid == 0
    return False


def _count_queued_tasks(queue_descriptor: int) -> int:
    """Return the number of tasks that no process has taken."""
    return int.from_bytes(fcntl.ioctl(queue_descriptor, termios.FIONREAD, bytes(4)), sys.byteorder)


def _wait_for_helpers(
    helper_pids: list[int], queue_descriptor: int, task_count: int, report_progress: ProgressCallback
) -> None:
    """Wait until the helpers exit, or take no task for HELPER_TIMEOUT_SECONDS. Remove those that exit."""
    reported_count = None
    deadline = math.inf
    while helper_pids and time.monotonic() < deadline:
        queued_count = _count_queued_tasks(queue_descriptor)
        if queued_count != reported_count:
            report_progress(max(task_count - queued_count - len(helper_pids), 0) / task_count)
            reported_count = queued_count
            deadline = time.monotonic() + HELPER_TIMEOUT_SECONDS
        time.sleep(POLL_INTERVAL_SECONDS)
        helper_pids[:] = filter(_is_running, helper_pids)


@contextmanager
def compile_in_parallel(
    tasks: Mapping[Hashable, CompileTask], core_count: int, report_progress: ProgressCallback
) -> Iterator[None]:
    """Run `tasks` in helper processes during the block, and wait for the remaining ones when it ends.

    There is a helper for every core, because the block may itself have to wait for one of their functions.

    Args:
        tasks: The compile tasks, each under a key that identifies it for the life of the process.
        core_count: The number of cores to use. With 1, this process runs the tasks after the block.
        report_progress: A callback for the fraction of tasks finished, called only after the block.
    """
    uncached_tasks = _find_uncached_tasks(tasks)
    if not uncached_tasks:
        yield
        return
    log_compilation_once()
    load_compiler()  # Each helper would otherwise repeat this.
    should_fork = sys.platform == "linux" and core_count > 1
    helper_count = min(core_count, len(uncached_tasks), MAX_HELPER_COUNT) if should_fork else 0
    helper_pids = []
    queue_descriptor = _create_queue(len(uncached_tasks))
    try:
        with suppress(OSError):
            for _ in range(helper_count):
                helper_pids.append(_fork_helper(queue_descriptor, uncached_tasks))
        yield
        _wait_for_helpers(helper_pids, queue_descriptor, len(uncached_tasks), report_progress)
        _run_queued_tasks(queue_descriptor, uncached_tasks, report_progress)
    finally:
        os.close(queue_descriptor)
        for pid in filter(_is_running, helper_pids):
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
