"""A child process in which R runs. `host.py` is its program, and `runtime.R` has the functions to request."""

import os
import pickle
import select
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, NamedTuple, cast

from riskmc.errors import RiskmcError
from riskmc.user_functions.native_threads import SINGLE_THREAD_ENVIRONMENT

HOST_PATH = Path(__file__).with_name("host.py")
POLL_INTERVAL_MILLISECONDS = 50
EXIT_TIMEOUT_SECONDS = 1.0
GENERATOR_STATE_BYTES = 624 * 4
"""The size of the state of R's Mersenne Twister."""
RPY2_ADVICE = 'run `pip install ".[r]"` in a clone of riskmc'
R_ADVICE = (
    "Install R, as with `apt install r-base` or `conda install -c conda-forge r-base`, and put it on PATH "
    "or set R_HOME"
)


class RError(Exception):
    """An error in R, with R's message; or the exit of R during a call."""


class RWarning(UserWarning):
    """A warning from R, with R's message."""


class Response(NamedTuple):
    """The result of a request."""

    value: Any
    """The encoded value, which is None after an error."""
    errors: tuple[str, ...] = ()
    """The message of the error, if there was one."""
    warnings: tuple[str, ...] = ()
    files: tuple[str, ...] = ()
    """The files that R read, except those of its libraries and of the source's snapshot."""


class RProcess:
    """A process that answers one request at a time. It exits when it is closed, or when its parent exits."""

    def __init__(self, directory: Path) -> None:
        """Start the process, without waiting for it. R reads any .Rprofile in `directory`."""
        self._process = subprocess.Popen(
            [sys.executable, "-P", HOST_PATH],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=directory if directory.is_dir() else None,
            env=os.environ | SINGLE_THREAD_ENVIRONMENT,
            start_new_session=True,  # Only the parent should handle Ctrl-C.
        )
        self._request_pipe = cast(IO[bytes], self._process.stdin)
        self._response_pipe = cast(IO[bytes], self._process.stdout)

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    def _read_response(self) -> Any:
        """Wait for a response. Polling lets the timeout of a diagnostic call interrupt this thread."""
        if sys.platform != "win32":
            poller = select.poll()
            poller.register(self._response_pipe, select.POLLIN)
            while not poller.poll(POLL_INTERVAL_MILLISECONDS):
                pass
        return pickle.load(self._response_pipe)

    def wait_until_ready(self) -> None:
        """Wait for R to start, or raise RiskmcError with what to install."""
        try:
            failure = self._read_response()
        except EOFError:
            failure = f"exit status {self._process.wait()}"
        if failure is None:
            return
        if "No module named 'rpy2" in failure:
            raise RiskmcError(f"an R function needs R and the extra [r]. {R_ADVICE}. Then {RPY2_ADVICE}.")
        if "r_home is None" in failure:
            raise RiskmcError(f"an R function needs R, which was not found. {R_ADVICE}.")
        raise RiskmcError(f"an R function needs R, which failed to start ({failure}). {R_ADVICE}.")

    def request(self, function_name: str, generator_state: bytes, *arguments: object) -> Response:
        """Call a function of runtime.R. If the wait is interrupted, close the process to end the call.

        Args:
            function_name: The name of the function.
            generator_state: GENERATOR_STATE_BYTES random bytes, which become the state of R's generator.
            arguments: Its other arguments, of the types that `host.py` lists.
        """
        try:
            self._request_pipe.write(pickle.dumps((function_name, (generator_state, *arguments))))
            self._request_pipe.flush()
            return Response(*self._read_response())
        except EOFError, BrokenPipeError, pickle.UnpicklingError:
            self.close()
            raise RError(
                f"R exited with status {self._process.returncode}. The code called quit(), crashed R, or "
                "exhausted the memory"
            ) from None
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        """End the process, and any call that is in progress."""
        with suppress(OSError):
            self._request_pipe.close()
        try:
            self._process.wait(EXIT_TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        self._response_pipe.close()
