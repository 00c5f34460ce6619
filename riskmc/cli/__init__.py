"""The `riskmc` command group, with its exit codes and process-wide settings.

Each subcommand is the object `command` in the module of the same name. `riskmc --help` loads all of those
modules, so they import NumPy, numba, pyarrow and rich only lazily.
"""

import atexit
import errno
import faulthandler
import gc
import io
import logging
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import TracebackType
from typing import NoReturn, override

import click

from riskmc import __version__
from riskmc.errors import RiskmcError, logger

COMMANDS = (
    "run",
    "init",
    "list",
    "check",
    "verify",
    "show",
    "plot",
    "report",
    "galton",
    "worst",
    "shrink",
    "compare",
)

EXIT_INVALID_INPUT = 2
EXIT_CRASH = 3
"""Python's exit code for an uncaught exception is 1, which `check` uses to report a changed risk."""
EXIT_INTERRUPTED = 130
STDERR_DESCRIPTOR = 2
GC_THRESHOLD = 200_000
"""Net allocations per garbage collection. At Python's default, collection takes a fifth of a small run."""


class _InvalidInputError(click.ClickException):
    """An error that click prints without a traceback."""

    exit_code = EXIT_INVALID_INPUT


class _StderrHandler(logging.Handler):
    """A log handler that prints the bare message to the current `sys.stderr`."""

    @override
    def emit(self, record: logging.LogRecord) -> None:
        click.echo(record.getMessage(), err=True)


def _exit_interrupted() -> NoReturn:
    """Exit immediately, without joining threads that may be inside a slow estimator or the compiler."""
    click.echo("Interrupted.", err=True)
    sys.stdout.flush()
    if multiprocessing_util := sys.modules.get("multiprocessing.util"):
        multiprocessing_util._run_finalizers(0)  # Releases a pool's semaphores, as a normal exit would.
    os._exit(EXIT_INTERRUPTED)


def _handle_unraisable_exception(arguments: sys.UnraisableHookArgs) -> None:
    """Exit on a Ctrl-C that arrives in a finaliser or callback, where Python would discard it."""
    if arguments.exc_type is KeyboardInterrupt:
        _exit_interrupted()
    sys.__unraisablehook__(arguments)


def _handle_uncaught_exception(
    exception_type: type[BaseException], exception: BaseException, traceback: TracebackType | None
) -> NoReturn:
    """Print the traceback, and exit with EXIT_CRASH."""
    sys.__excepthook__(exception_type, exception, traceback)
    sys.stdout.flush()
    os._exit(EXIT_CRASH)


@contextmanager
def _translate_closed_pipe() -> Iterator[None]:
    """Raise BrokenPipeError, on which click exits silently, where Windows reports a closed pipe as EINVAL."""
    try:
        try:
            yield
        finally:
            if sys.stdout:
                sys.stdout.flush()  # At interpreter exit, a closed pipe would print a traceback.
    except OSError as error:
        if sys.platform == "win32" and error.errno == errno.EINVAL and error.filename is None:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # The final flush must succeed.
            raise BrokenPipeError(errno.EPIPE, os.strerror(errno.EPIPE)) from error
        raise


class _LazyCommandGroup(click.Group):
    """A group that imports each subcommand on demand, and converts exceptions to exit codes."""

    @override
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*COMMANDS]  # Once imported, the submodule `list` shadows the built-in in this module.

    @override
    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return import_module(f"{__name__}.{cmd_name}").command if cmd_name in COMMANDS else None

    @override
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with _translate_closed_pipe():  # --help and --version print here.
            return super().parse_args(ctx, args)

    @override
    def invoke(self, ctx: click.Context) -> object:
        try:
            with _translate_closed_pipe():
                return super().invoke(ctx)
        except RiskmcError as error:
            raise _InvalidInputError(str(error)) from None
        except MemoryError:
            raise _InvalidInputError("out of memory. Reduce k, the number of rows or --threads.") from None
        except KeyboardInterrupt:
            _exit_interrupted()


@click.group(cls=_LazyCommandGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="riskmc")
def main() -> None:
    """Measure the risk of shrinkage estimators by Monte Carlo."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")

    gc.set_threshold(GC_THRESHOLD)
    atexit.register(gc.freeze)  # The collection at interpreter exit then skips all existing objects.

    sys.excepthook = _handle_uncaught_exception
    sys.unraisablehook = _handle_unraisable_exception
    faulthandler.enable(STDERR_DESCRIPTOR)  # Prints a traceback if a user's function crashes this process.
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Treats SIGTERM as Ctrl-C.

    logger.handlers = [_StderrHandler()]
    logger.propagate = False
    logger.setLevel(logging.INFO)
