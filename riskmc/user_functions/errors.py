"""Exceptions for failures of user code, and their descriptions in messages."""

import os
import traceback
from pathlib import Path

from riskmc.user_functions.file_tracking import LIBRARY_DIRECTORIES

PACKAGE_DIRECTORY = f"{Path(__file__).parents[1]}{os.sep}"
USER_ERRORS = (Exception, SystemExit)
"""The exceptions that count as a failure of user code."""


class InvalidReturnValueError(Exception):
    """A user's function returned a value that riskmc cannot use."""


class CallError(Exception):
    """A user's function failed on one replicate. `replicate` is its zero-based index."""

    def __init__(self, replicate: int, cause: str) -> None:
        super().__init__(replicate, cause)
        self.replicate = replicate
        self.cause = cause


def describe_exception(error: BaseException) -> str:
    """Describe an exception, with the last line of user code in its traceback."""
    if isinstance(error, InvalidReturnValueError):
        return str(error)
    non_user_prefixes = (*LIBRARY_DIRECTORIES, PACKAGE_DIRECTORY, "<")  # "<" as in "<string>".
    frames = traceback.extract_tb(error.__traceback__)
    user_frames = [frame for frame in frames if not frame.filename.startswith(non_user_prefixes)]
    description = f"{type(error).__name__}: {error}"
    if user_frames:
        description += f" ({Path(user_frames[-1].filename).name}, line {user_frames[-1].lineno})"
    return description
