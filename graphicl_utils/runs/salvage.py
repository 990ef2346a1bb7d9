"""The reply store's format, and getting the replies out of a damaged one."""

from __future__ import annotations

import json
import re
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, suppress
from datetime import datetime
from pathlib import Path

from graphicl_utils.errors import DataError, warn
from graphicl_utils.files import atomic
from graphicl_utils.llm.base import Reply

VERSION = 1
SCHEMA = """BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS replies (key TEXT PRIMARY KEY, reply TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS claims (key TEXT PRIMARY KEY, sweep TEXT NOT NULL) WITHOUT ROWID;"""

_HEADER = b"SQLite format 3"
# In SQLite's pages, a row is its key and then its reply. An index entry is a header that gives the size of a
# row number, then the key, then that number.
_ROW = re.compile(rb'([0-9a-f]{32})(\{"text": [ -~]*\})')
_ENTRY = re.compile(rb"\x03\x4d([\x01-\x04])[0-9a-f]{32}(?=(.{4}))", re.S)


class DamageError(Exception):
    """The store holds something that was never written to it."""


def decode(text: str) -> Reply:
    """Return the reply that a row holds."""
    try:
        fields = json.JSONDecoder().raw_decode(text)[0]
        scores = fields.pop("scores")
        return Reply(scores=scores and tuple(scores), **fields)
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise DamageError("a reply is unreadable") from error


def salvage(path: Path) -> None:
    """Replace a damaged store with its readable replies, keep the damaged file, and say what was lost."""
    data = path.read_bytes()
    numbers = {int.from_bytes(number[: size[0]]) for size, number in _ENTRY.findall(data)}
    rows = [(key.decode(), text.decode()) for key, text in _ROW.findall(data)]
    saved = {}
    for key, text in [*rows, *_ask_sqlite(path, {*range(1, len(rows) + 2), *numbers})]:
        with suppress(DamageError):
            saved[key] = json.dumps(vars(decode(text)))
    if not saved and not data.startswith(_HEADER):
        raise DataError(f"{path} is not a reply store. Name another file with store=, or move it aside.")
    kept = shutil.copy2(path, f"{path}.damaged-{datetime.now():%Y%m%d-%H%M%S-%f}")
    with atomic(path) as scratch, closing(sqlite3.connect(scratch)) as db, db:
        db.executescript(f"{SCHEMA} PRAGMA user_version = {VERSION};")
        db.executemany("INSERT INTO replies VALUES (?, ?)", saved.items())
        shutil.copymode(path, scratch)
    # Rows are numbered from 1 and never deleted, so the highest number left says how many there were. One
    # that stands apart from the rest comes from a half-overwritten entry in unused space.
    highest = max((n for n in numbers if {n - 1, n - 2} <= numbers), default=0)
    lost = max(len(saved), len(dict(rows)), highest) - len(saved)
    # The header gives the size of a page and the number of pages.
    missing = int.from_bytes(data[16:18]) * int.from_bytes(data[28:32]) - len(data)
    how = f" ({missing:,} bytes were cut from its end)" if missing > 0 and data.startswith(_HEADER) else ""
    warn(
        f"The reply store {path} was damaged{how}. {len(saved):,} replies were saved and at least {lost:,} "
        f"were lost; a sweep that needs those asks for them again. The damaged file is kept as {kept}."
    )


def _ask_sqlite(path: Path, numbers: set[int]) -> Iterator[tuple[str, str]]:
    """Yield the rows that SQLite can still reach. Only it can join a reply that is longer than a page."""
    with closing(sqlite3.connect(path, timeout=120)) as db:
        db.execute("PRAGMA writable_schema = ON")  # Without this, it reads nothing of a file cut short.
        for number in numbers:
            with suppress(sqlite3.Error):
                yield from db.execute("SELECT key, reply FROM replies WHERE rowid = ?", [number]).fetchall()
