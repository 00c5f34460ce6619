"""Records of the files that riskmc wrote, stored in the user's cache directory.

A CSV or LaTeX file cannot hold a marker of its origin, and an edited file would retain one. A record
therefore holds the digest of the content. A file with no record is backed up before it is overwritten.
"""

import hashlib
import json
import os
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path


@dataclass(frozen=True)
class OutputRecord:
    """A description of the file that riskmc last wrote to one path."""

    purpose: str
    """The `OutputKind.purpose` of the file, such as "a result of shrink"."""
    content_digest: str
    compute_seconds: float
    """The time that the content took to compute."""
    input_paths: list[str]
    """The absolute paths of the files that it was computed from."""


def compute_file_digest(path: Path) -> str:
    """Return the SHA-256 digest of a file's content."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _get_record_path(output_path: Path) -> Path:
    """Return the path of the record for `output_path`, with symbolic links resolved."""
    cache_directory = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    key = hashlib.sha256(os.fsencode(output_path.resolve())).hexdigest()
    return cache_directory / "riskmc" / "outputs" / f"{key}.json"


def load_record(output_path: Path) -> OutputRecord | None:
    """Return the record for `output_path`, or None if it has no readable record."""
    try:
        return OutputRecord(**json.loads(_get_record_path(output_path).read_bytes()))
    except OSError, RuntimeError, ValueError, TypeError:
        return None


def save_record(output_path: Path, record: OutputRecord) -> None:
    """Store the record for `output_path`. An unwritable cache directory does not fail the command."""
    with suppress(OSError, RuntimeError):  # Path.home raises the latter for a user with no home directory.
        record_path = _get_record_path(output_path)
        record_path.parent.mkdir(parents=True, exist_ok=True)
        record_path.write_bytes(json.dumps(asdict(record)).encode())
