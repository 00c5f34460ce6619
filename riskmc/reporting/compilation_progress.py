"""Runs numba compile tasks in parallel, with a progress bar that appears only if the caller has to wait."""

from collections.abc import Hashable, Iterator, Mapping
from contextlib import ExitStack, contextmanager

from riskmc.reporting.terminal import show_progress
from riskmc.threads import count_usable_cores
lazy from riskmc.jit.parallel_compilation import CompileTask, ProgressCallback, compile_in_parallel


@contextmanager
def compile_in_background(
    tasks: Mapping[Hashable, CompileTask], core_count: int, *, quiet: bool = False
) -> Iterator[None]:
    """Compile in helper processes during the block, and wait for the remaining tasks when it ends.

    Args:
        tasks: The compile tasks, by key. Within one process, equal keys must mean the same task.
        core_count: The number of cores to use, including the one for this process.
        quiet: True hides the progress bar.
    """
    with ExitStack() as stack:
        update_bar: ProgressCallback | None = None

        def report_progress(fraction: float) -> None:
            nonlocal update_bar
            if update_bar is None:
                update_bar = stack.enter_context(show_progress("Compiling", quiet))
            update_bar(fraction)

        with compile_in_parallel(tasks, core_count, report_progress):
            yield


def run_compile_tasks(tasks: Mapping[Hashable, CompileTask]) -> None:
    """Compile on every usable core, and return when all compile tasks are finished."""
    if tasks:  # Otherwise numba need not be imported.
        with compile_in_background(tasks, count_usable_cores()):
            pass
