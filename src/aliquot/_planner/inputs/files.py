"""The content of an input file, packed or not."""

import gzip
import io
import sys
import zlib
from pathlib import Path
from typing import NamedTuple

from aliquot._text import UnreadableError

STANDARD_INPUT = "-"
_MAX_MIB = 64
_MAX_BYTES = _MAX_MIB * 1024 * 1024
_GZIP = b"\x1f\x8b"
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


class File(NamedTuple):
    name: str
    content: bytes


def read_file(path: str) -> File:
    name = "standard input" if path == STANDARD_INPUT else path
    try:
        if path == STANDARD_INPUT:
            content = sys.stdin.buffer.read(_MAX_BYTES + 1) if sys.stdin else b""
        else:
            with Path(path).open("rb") as file:
                content = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise UnreadableError(name, f"{error.strerror}.", "Name a file to read.") from error
    if content.startswith(_GZIP) and len(content) <= _MAX_BYTES:
        content = _unpacked(name, content)
    if len(content) > _MAX_BYTES:
        raise UnreadableError(name, f"the file holds over {_MAX_MIB} MiB.", "Give a part of it.")
    if content.startswith(_WORKBOOKS):
        raise UnreadableError(name, "this is a workbook or an archive.", "Save the sheet as CSV.")
    return File(name, content)


def _unpacked(name: str, content: bytes) -> bytes:
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(content)) as file:
            return file.read(_MAX_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        problem = f"the gzip file is damaged ({error})."
        raise UnreadableError(name, problem, "Copy or pack it again.") from error
