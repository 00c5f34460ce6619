"""The transfer of an error from a worker process together with its `__cause__`, which pickling omits."""

import pickle
import traceback
from contextlib import suppress
from typing import NamedTuple, NoReturn, Self

from riskmc.user_functions.serialization import serialize


class RemoteError(NamedTuple):
    """An error that a worker raised."""

    error: Exception
    serialized_cause: bytes = b""
    """The user's exception, or b"" if there is none or it cannot be pickled."""
    cause_traceback: str = ""
    """The formatted traceback of the user's exception, or "" if there is none."""

    @classmethod
    def from_error(cls, error: Exception) -> Self:
        """Wrap an error in the process that raised it."""
        cause = error.__cause__
        if cause is None:
            return cls(error)
        serialized_cause = b""
        with suppress(Exception):
            serialized_cause = serialize(cause)
        return cls(error, serialized_cause, "".join(traceback.format_exception(cause)).rstrip())

    def raise_error(self) -> NoReturn:
        """Raise the error. A cause that cannot be unpickled is replaced by a RuntimeError."""
        if not self.cause_traceback:
            raise self.error
        cause: BaseException = RuntimeError("the function's exception cannot be pickled.")
        with suppress(Exception):
            cause = pickle.loads(self.serialized_cause)
        cause.add_note(f"On the worker:\n{self.cause_traceback}")
        raise self.error from cause
