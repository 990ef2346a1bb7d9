"""A file's bytes and text, and the limits on what is read."""

from __future__ import annotations

import gzip
import re
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from graphicl_utils.errors import DataError, GraphICLError, warn

LIMITS = {
    "bytes": 2_000_000_000,
    "nodes": 5_000_000,
    "edges": 50_000_000,
    "classes": 1_000,
    "levels of nesting": 100,
    # NetworkX needs about ten times a file's size in memory.
    "bytes in a graph file": 500_000_000,
    "nodes and edges in a graph file": 5_000_000,
}
GZIP = b"\x1f\x8b"
ZIP = b"PK\x03\x04"


def check_limit(place: str, count: int, what: str) -> None:
    """Refuse more of something than its limit, which lies well above real use."""
    if count > LIMITS[what]:
        raise DataError(
            f"{place} holds more than {LIMITS[what]:,} {what}, the limit. Read a part of the graph."
        )


@contextmanager
def parsing(problem: str, remedy: str) -> Iterator[None]:
    """Turn what a library raises for a damaged file, which can be nearly anything, into a DataError."""
    try:
        yield
    except (GraphICLError, Warning):
        raise
    except Exception as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)[:200]
        raise DataError(f"{problem}: {cause or type(error).__name__}.\n{remedy}") from error


def unquoted(text: str, symbols: str) -> NDArray[np.uint8]:
    """Return the codes of those `symbols` that stand outside double quotes. It is far quicker than parsing."""
    others = bytes(set(range(256)) - set(f'{symbols}"'.encode()))
    marks = np.frombuffer(text.encode(errors="replace").translate(None, others), np.uint8)
    quotes = marks == ord('"')
    return marks[~(np.logical_xor.accumulate(quotes) | quotes)]


def openings(text: str, name: str) -> NDArray[np.int32]:
    """Return the depth, from 1, of each list or object in JSON or GML. Too deep a one is refused."""
    opens = np.isin(unquoted(text.replace("\\\\", "").replace('\\"', ""), "[]{}"), list(b"[{"))
    depths = np.cumsum(opens.astype(np.int8) * 2 - 1, dtype=np.int32)[opens]
    check_limit(name, depths.max(initial=0), "levels of nesting")
    return depths


def impostor(start: bytes) -> str | None:
    """Say what a file is if it begins like something that hosts serve in place of data."""
    if re.match(rb"(\xef\xbb\xbf)?\s*(<\?xml[^>]*>\s*)?<(!doctype html|html|head|body|error)\b", start, re.I):
        return "a web page"
    if start.startswith(b"version https://git-lfs"):
        return "a Git LFS pointer"
    return None


def peek(path: Path) -> bytes:
    """Return a file's first bytes, refusing one that is missing, empty or not data."""
    try:
        with path.open("rb") as file:
            start = file.read(1024)
    except OSError as error:
        raise DataError(
            f"Cannot open {path.absolute()}: {error.strerror}. Give the path of a file."
        ) from error
    if not start:
        raise DataError(f"{path.name} is empty. Save or download it again.")
    return _genuine(start, path.name)


def _genuine(content: bytes, name: str) -> bytes:
    if kind := impostor(content[:1024]):
        raise DataError(f"{name}, line 1: this is {kind}, not data. Download the file itself again.")
    return content


def read_bytes(path: Path) -> bytes:
    """Return a file's content, decompressed if it is gzipped."""
    zipped = peek(path).startswith(GZIP)
    check_limit(path.name, path.stat().st_size, "bytes")
    if not zipped:
        return path.read_bytes()
    with (
        parsing(f"{path.name} is cut short or damaged", "Copy or download it again."),
        gzip.open(path) as file,
    ):
        # Measuring first keeps a small file that unpacks to a huge one out of memory.
        check_limit(path.name, file.seek(LIMITS["bytes"] + 1), "bytes")
        file.seek(0)
        return _genuine(file.read(), path.name)


def decode(content: bytes, name: str, encoding: str | None) -> str:
    """Return the text of a file in Unicode, Windows-1252 or a named encoding, with plain line ends."""
    from bs4 import UnicodeDammit

    if encoding:
        with parsing(f"{name} cannot be read with encoding={encoding!r}", "Name another, such as 'cp1251'."):
            return tidy_text(content.decode(encoding).removeprefix("\ufeff"))
    found = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"])
    text, legacy = found.unicode_markup or "", not str(found.original_encoding).startswith("utf")
    # A stray NUL in Unicode text is harmless, but a binary file decodes as Windows-1252.
    if text.count("\0") > (0 if legacy else len(text) // 10):
        raise DataError(
            f"{name} is not a table that can be read. Save it as CSV, .xlsx, Parquet or JSON Lines; "
            "for UTF-16 with no byte-order mark, pass encoding='utf-16-le'."
        )
    if legacy:
        warn(
            f"{name} is not UTF-8, and was read as {found.original_encoding}. If letters look wrong, pass encoding=."
        )
    return tidy_text(text)


def tidy_text(text: str) -> str:
    """Give equal text one spelling, whichever system saved it."""
    if "\r" in text:
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    return unicodedata.normalize("NFC", text.replace("\u00a0", " ").replace("\0", ""))
