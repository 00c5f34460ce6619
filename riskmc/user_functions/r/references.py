"""The syntax of a reference to an R function: "file.R:function", or "r:" and an R expression."""

import re
from typing import TypeGuard

EXPRESSION_PREFIX = "r:"
R_FILE_EXTENSIONS = (".R", ".r")
FILE_REFERENCE = re.compile(r"(?P<file>.+?\.[Rr]):(?P<code>[^/\\]*)")


def is_r_reference(reference: object) -> TypeGuard[str]:
    """Return whether `reference` is text that refers to an R function."""
    return isinstance(reference, str) and (
        reference.startswith(EXPRESSION_PREFIX) or FILE_REFERENCE.fullmatch(reference) is not None
    )


def split_r_reference(reference: str) -> tuple[str, str]:
    """Return the name of the file, or "" if there is none, and the R code whose value is the function."""
    match = None if reference.startswith(EXPRESSION_PREFIX) else FILE_REFERENCE.fullmatch(reference)
    return (match["file"], match["code"]) if match else ("", reference.removeprefix(EXPRESSION_PREFIX))
