"""Builders of minimal workbooks in memory, and a sample table."""

import io
import struct
import zipfile

import openpyxl

from support.data_files import FIXTURE_DIRECTORY

SCHOOLS = {
    "school": list("ABCDEFGH"),
    "effect": [28, 8, -3, 7, -1, 1, 18, 12],
    "se": [15, 10, 16, 11, 9, 11, 10, 18],
}
SCHOOL_ROWS = [list(SCHOOLS), *zip(*SCHOOLS.values(), strict=True)]
RELATIONSHIP_TYPES = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
ODS_NAMESPACES = " ".join(
    [
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "table", "text")
    ]
    + ['xmlns:calcext="urn:org:documentfoundation:names:experimental:calc:xmlns:calcext:1.0"']
)


def build_zip(parts):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def read_zip(content):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def build_xlsx(*sheets):
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for rows in sheets:
        sheet = workbook.create_sheet()
        for row in rows:
            sheet.append(row)
    buffer = io.BytesIO()
    workbook.save(buffer)
    return buffer.getvalue()


def build_xlsb(rows):
    """Write the BIFF12 records of a minimal workbook, since no Python library does."""

    def pack_record(record_type, body=b""):
        type_bytes = [record_type] if record_type < 128 else [record_type & 127 | 128, record_type >> 7]
        return bytes([*type_bytes, len(body)]) + body

    def pack_text(text):
        return struct.pack("<I", len(text)) + text.encode("utf-16-le")

    def pack_relationship(kind, target):
        link = f'<Relationship Id="rId1" Type="{RELATIONSHIP_TYPES}/{kind}" Target="{target}"/>'
        return f'<Relationships xmlns="http://schemas.openxmlformats.org/package/2006/relationships">{link}</Relationships>'

    dimensions = struct.pack("<4I", 0, len(rows) - 1, 0, len(rows[0]) - 1)
    sheet = pack_record(129) + pack_record(148, dimensions) + pack_record(145)
    for row_index, row in enumerate(rows):
        sheet += pack_record(0, struct.pack("<I", row_index) + bytes(13))
        for column_index, cell in enumerate(row):
            position = struct.pack("<II", column_index, 0)
            if isinstance(cell, str):
                sheet += pack_record(6, position + pack_text(cell))
            else:
                sheet += pack_record(5, position + struct.pack("<d", cell))
    entry = struct.pack("<II", 0, 1) + pack_text("rId1") + pack_text("Sheet1")
    workbook = [(131, b""), (143, b""), (156, entry), (144, b""), (132, b"")]
    return build_zip(
        {
            "_rels/.rels": pack_relationship("officeDocument", "xl/workbook.bin"),
            "xl/workbook.bin": b"".join(pack_record(*record) for record in workbook),
            "xl/_rels/workbook.bin.rels": pack_relationship("worksheet", "worksheets/sheet1.bin"),
            "xl/worksheets/sheet1.bin": sheet + pack_record(146) + pack_record(130),
        }
    )


def format_ods_cell(value, attributes=""):
    stored = '"string"' if isinstance(value, str) else f'"float" office:value="{value}"'
    paragraph = f"<text:p>{value}</text:p>"
    return f"<table:table-cell office:value-type={stored} {attributes}>{paragraph}</table:table-cell>"


def build_ods(rows):
    """Return an ODS file with two empty rows above `rows`. Each cell is a value or its XML."""
    row_xml = (
        "".join(cell if str(cell).startswith("<") else format_ods_cell(cell) for cell in row) for row in rows
    )
    content = (
        f"<office:document-content {ODS_NAMESPACES}><office:body><office:spreadsheet>"
        '<table:table table:name="Sheet1"><table:table-row table:number-rows-repeated="2"><table:table-cell/>'
        f"</table:table-row>{''.join(f'<table:table-row>{xml}</table:table-row>' for xml in row_xml)}"
        "</table:table></office:spreadsheet></office:body></office:document-content>"
    )
    return build_zip(read_zip((FIXTURE_DIRECTORY / "schools.ods").read_bytes()) | {"content.xml": content})
