"""Format config values for labels, result columns and error messages."""

import hashlib
import json
import re
from numbers import Real

import numpy as np

from riskmc.errors import format_number, truncate_text

MAX_LABEL_ELEMENT_COUNT = 8
"""The size of the largest array whose elements are listed in a label."""
MAX_LABEL_LENGTH = 60
DIGEST_LENGTH = 8
MAX_DISPLAYED_INTEGER = 10**60


def format_digest(content: bytes) -> str:
    """Return a short digest, such as "#1a2b3c4d", that identifies a value too long for a label."""
    return "#" + hashlib.sha256(content).hexdigest()[:DIGEST_LENGTH]


def convert_for_json(value: object) -> object:
    """Convert a value that `json` cannot serialize to a list, or to text without a memory address."""
    if hasattr(value, "__array__"):
        return np.asarray(value).tolist()
    return getattr(value, "__name__", None) or re.sub(r" at 0x\w+", "", str(value))


def format_value(value: object) -> str:
    """Format a parameter value for a label or a column. A long value is identified by its digest."""
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, str):
        return value
    if isinstance(value, Real):
        return format_number(float(value))
    if isinstance(value, np.ndarray) and value.size > MAX_LABEL_ELEMENT_COUNT:
        shape = "x".join(map(str, value.shape))
        return f"{shape} values {format_digest(value.tobytes())}"
    text = json.dumps(value, default=convert_for_json, separators=(" ", ":"), skipkeys=True)
    if len(text) <= MAX_LABEL_LENGTH:
        return text
    return f"{type(value).__name__} {format_digest(text.encode())}"


def format_received(value: object) -> str:
    """Format a user's invalid value for an error message, approximately as it is written in TOML."""
    if isinstance(value, float):
        return str(value)
    if isinstance(value, int) and abs(value) > MAX_DISPLAYED_INTEGER:
        return f"an integer of {value.bit_length():,} bits"
    return truncate_text(json.dumps(value, default=str, ensure_ascii=False, skipkeys=True))
