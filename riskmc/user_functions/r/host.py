"""The program of an R process: it embeds R, and calls the functions of runtime.R on request.

It runs as a script, and must not import NumPy or riskmc, whose native libraries may conflict with R's.
It first writes None, or the reason why R cannot start. It then reads pickled `(function name, arguments)`
pairs from stdin, and writes each pickled result to stdout. It exits when stdin closes, even during a call.

    Python   array("d")  tuple of str or None  bytes  list  None
    R        double      character             raw    list  NULL
"""

import logging
import os
import pickle
import shutil
import sys
import threading
from array import array
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Any, BinaryIO
lazy import resource

lazy from rpy2 import rinterface
lazy from rpy2.rinterface_lib import embedded, openrlib

RUNTIME_PATH = Path(__file__).with_name("runtime.R")
R_OPTIONS = ("riskmc", "--quiet", "--no-save", "--no-restore")
STDIN_DESCRIPTOR = 0
STDOUT_DESCRIPTOR = 1
STDERR_DESCRIPTOR = 2


def _convert_to_r(value: Any) -> Any:
    """Convert a Python value of one of the types in the module's table."""
    if isinstance(value, array):
        vector_type = rinterface.FloatSexpVector
        return vector_type.from_memoryview(memoryview(value)) if value else vector_type([])
    if isinstance(value, bytes):
        return rinterface.ByteSexpVector.from_memoryview(memoryview(value)) if value else rinterface.NULL
    if isinstance(value, tuple):
        return rinterface.StrSexpVector([rinterface.NA_Character if text is None else text for text in value])
    if isinstance(value, list):
        return rinterface.ListSexpVector([_convert_to_r(item) for item in value])
    return rinterface.NULL


def _convert_from_r(value: Any) -> Any:
    """Convert an R value of one of the types in the module's table."""
    if isinstance(value, rinterface.FloatSexpVector):
        return array("d", value.memoryview().tobytes() if len(value) else b"")
    if isinstance(value, rinterface.ByteSexpVector):
        return bytes(openrlib.ffi.buffer(openrlib.RAW(value.__sexp__._cdata), len(value)))
    if isinstance(value, rinterface.StrSexpVector):
        return tuple(text if isinstance(text, str) else None for text in value)
    if isinstance(value, rinterface.ListSexpVector):
        return [_convert_from_r(item) for item in value]
    return None


def _detach_standard_streams() -> tuple[BinaryIO, BinaryIO]:
    """Return the pipes from and to the parent. R then reads an empty stdin, and prints to stderr."""
    request_pipe = os.fdopen(os.dup(STDIN_DESCRIPTOR), "rb")
    response_pipe = os.fdopen(os.dup(STDOUT_DESCRIPTOR), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), STDIN_DESCRIPTOR)
    os.dup2(STDERR_DESCRIPTOR, STDOUT_DESCRIPTOR)
    return request_pipe, response_pipe


def _remove_inherited_memory_limit() -> None:
    """Remove the temporary limit that the parent has if it starts R during a diagnostic call."""
    if sys.platform == "linux":
        _, hard_limit = resource.getrlimit(resource.RLIMIT_DATA)
        resource.setrlimit(resource.RLIMIT_DATA, (hard_limit, hard_limit))


def _start_r() -> Any:
    """Start R, and return the environment that holds the functions of runtime.R."""
    logging.disable(logging.CRITICAL)  # rpy2 logs its normal fallback from API mode to ABI mode.
    embedded.set_initoptions(R_OPTIONS)
    # Without rpy2's callbacks, R prints by itself, and does not call Python to poll for events.
    rinterface.initr(interactive=False, _want_setcallbacks=False)
    runtime = rinterface.baseenv["new.env"](parent=rinterface.baseenv)
    rinterface.baseenv["sys.source"](str(RUNTIME_PATH), runtime)
    return runtime


def _read_requests(request_pipe: BinaryIO, requests: SimpleQueue[Any], temporary_directory: str) -> None:
    """Queue the requests until the pipe closes, and then end the process."""
    with suppress(EOFError, OSError, pickle.UnpicklingError):
        while True:
            requests.put(pickle.load(request_pipe))
    shutil.rmtree(temporary_directory, ignore_errors=True)
    os._exit(0)


def _write_response(response_pipe: BinaryIO, response: object) -> None:
    """Send a response, unless the parent has closed the pipe."""
    with suppress(OSError):
        response_pipe.write(pickle.dumps(response))
        response_pipe.flush()


def serve_requests() -> None:
    """Start R, and answer requests until stdin closes."""
    request_pipe, response_pipe = _detach_standard_streams()
    _remove_inherited_memory_limit()
    try:
        runtime = _start_r()
    except Exception as error:
        _write_response(response_pipe, f"{type(error).__name__}: {error}")
        return
    requests: SimpleQueue[Any] = SimpleQueue()
    reader_arguments = (request_pipe, requests, rinterface.baseenv["tempdir"]()[0])
    threading.Thread(target=_read_requests, args=reader_arguments, daemon=True).start()
    _write_response(response_pipe, None)
    functions = {name: runtime[name] for name in runtime}
    while True:
        name, arguments = requests.get()
        _write_response(response_pipe, _convert_from_r(functions[name](*map(_convert_to_r, arguments))))


if __name__ == "__main__":
    serve_requests()
