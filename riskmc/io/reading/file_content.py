"""Reads and decompresses the bytes of a data file, and enforces the size limits.

The file extension alone determines the format and the compression.
"""

import lzma
from collections.abc import Iterator
from io import BufferedIOBase
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from riskmc.errors import RiskmcError

MAX_ROW_COUNT = 10**7
MAX_FILE_BYTES = 2 * 10**9
"""The limit on the size of a file after decompression."""
BLOCK_BYTES = 2**24
"""The size of one read. A text file must have a line ending in every full block."""

WORKBOOK_EXTENSIONS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
PARQUET_EXTENSIONS = (".parquet", ".pq")
COMPRESSION_EXTENSIONS = (".gz", ".bz2", ".xz", ".zst", ".lz4")


class UnsupportedFormat(NamedTuple):
    """A file format that is recognised only to explain how to convert it."""

    description: str
    conversion_advice: str
    """An instruction, in which FILE stands for the path."""


PANDAS_ADVICE = 'In Python: pandas.{}("FILE").to_csv("data.csv", index=False)'
R_ADVICE = 'In R: write.csv({}("FILE"), "data.csv")'
UNSUPPORTED_FORMATS = {
    (".dta",): UnsupportedFormat("a Stata file", PANDAS_ADVICE.format("read_stata")),
    (".sav", ".zsav", ".por"): UnsupportedFormat("an SPSS file", R_ADVICE.format("haven::read_spss")),
    (".sas7bdat", ".xpt"): UnsupportedFormat("a SAS file", PANDAS_ADVICE.format("read_sas")),
    (".rds",): UnsupportedFormat("an R object", R_ADVICE.format("readRDS")),
    (".rda", ".rdata"): UnsupportedFormat(
        "an R workspace", 'In R: write.csv(get(load("FILE")[1]), "data.csv")'
    ),
    (".json",): UnsupportedFormat("JSON", PANDAS_ADVICE.format("read_json")),
    (".jsonl", ".ndjson"): UnsupportedFormat(
        "JSON lines", 'In Python: polars.read_ndjson("FILE").write_csv("data.csv")'
    ),
    (".xml",): UnsupportedFormat("XML", PANDAS_ADVICE.format("read_xml")),
    (".html", ".htm"): UnsupportedFormat(
        "a web page", 'In Python: pandas.read_html("FILE")[0].to_csv("data.csv", index=False)'
    ),
    (".feather", ".arrow"): UnsupportedFormat("an Arrow file", PANDAS_ADVICE.format("read_feather")),
    (".h5", ".hdf5"): UnsupportedFormat("an HDF5 file", PANDAS_ADVICE.format("read_hdf")),
    (".pkl", ".pickle"): UnsupportedFormat("a Python pickle", PANDAS_ADVICE.format("read_pickle")),
    (".npy", ".npz"): UnsupportedFormat(
        "a NumPy file", "Load it in Python, and pass the array to riskmc.shrink"
    ),
    (".mat",): UnsupportedFormat("a MATLAB file", "In MATLAB, export the table with writetable"),
    (".sqlite", ".sqlite3", ".db"): UnsupportedFormat("a database", "Export the table as CSV"),
    (".numbers", ".jmp", ".mtw", ".omv", ".jasp"): UnsupportedFormat(
        "in an application-specific format", "Export it as CSV"
    ),
    (".pdf", ".doc", ".docx"): UnsupportedFormat(
        "a document", "Copy the table into a spreadsheet, and save it as CSV"
    ),
    (".zip", ".tar", ".tgz", ".7z", ".rar"): UnsupportedFormat(
        "an archive", "Extract it, and specify the extracted file"
    ),
}


def _is_compressed(path: Path) -> bool:
    """Return whether the last extension of `path` is that of a compression format."""
    return path.suffix.lower() in COMPRESSION_EXTENSIONS


def get_format_extension(path: Path) -> str:
    """Return the extension that gives the format, such as .tsv for table.tsv.gz. Raise if unsupported."""
    uncompressed_path = path.with_suffix("") if _is_compressed(path) else path
    extension = uncompressed_path.suffix.lower()
    for extensions, file_format in UNSUPPORTED_FORMATS.items():
        if extension in extensions:
            advice = file_format.conversion_advice.replace("FILE", path.as_posix())
            raise RiskmcError(f"the file is {file_format.description}, which riskmc does not read. {advice}.")
    return extension


def check_row_count(row_count: int) -> None:
    """Raise if `row_count` exceeds MAX_ROW_COUNT."""
    if row_count > MAX_ROW_COUNT:
        raise RiskmcError(f"the file exceeds the limit of {MAX_ROW_COUNT:,} rows.")


def check_byte_count(byte_count: int) -> None:
    """Raise if `byte_count`, the size after decompression, exceeds MAX_FILE_BYTES."""
    if byte_count > MAX_FILE_BYTES:
        raise RiskmcError(f"the uncompressed file exceeds the limit of {MAX_FILE_BYTES / 1e9:g} GB.")


def _open_decompressed(path: Path) -> BufferedIOBase | pa.NativeFile:
    """Open `path` as a stream of decompressed bytes."""
    extension = path.suffix.lower()
    if extension == ".xz":
        return lzma.open(path)
    # `detect` takes a file name, and reads only its extension.
    codec_name = pa.Codec.detect("name" + extension).name if _is_compressed(path) else None
    return pa.input_stream(path.open("rb"), compression=codec_name)


def _iterate_blocks(path: Path) -> Iterator[bytes]:
    """Yield the decompressed content in blocks, and raise as soon as it exceeds a limit."""
    is_text = get_format_extension(path) not in (*WORKBOOK_EXTENSIONS, *PARQUET_EXTENSIONS)
    byte_count = 0
    line_feed_count = 0
    carriage_return_count = 0
    with _open_decompressed(path) as file:
        while block := file.read(BLOCK_BYTES):
            if is_text:
                if len(block) == BLOCK_BYTES and b"\n" not in block and b"\r" not in block:
                    raise RiskmcError(f"a line of the file exceeds the limit of {BLOCK_BYTES >> 20} MB.")
                line_feed_count += block.count(b"\n")
                if b"\r" in block:  # This test is much faster than counting.
                    carriage_return_count += block.count(b"\r")
            byte_count += len(block)
            check_row_count(max(line_feed_count, carriage_return_count) - 1)  # One line is the header.
            check_byte_count(byte_count)
            yield block


def read_content(path: Path) -> bytes:
    """Return the decompressed content of the file at `path`."""
    try:
        if _is_compressed(path):
            # A small file may decompress to any size, so check the limits before retaining any block.
            for _ in _iterate_blocks(path):
                pass
        return b"".join(_iterate_blocks(path))
    except (OSError, EOFError, lzma.LZMAError, pa.ArrowInvalid) as error:
        cause = getattr(error, "strerror", None) or f"the file is damaged, or is not a {path.suffix} file"
        raise RiskmcError(f"cannot be read: {cause}.") from None
