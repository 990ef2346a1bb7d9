"""Every reply that a model has given, in one SQLite file."""

from __future__ import annotations

import json
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Self

from graphicl_utils.errors import DataError
from graphicl_utils.files import PathLike, home
from graphicl_utils.llm.base import Reply

VERSION = 1


class Store:
    """Replies by key. Several processes can use one file at once. Prompts are kept only as hashes."""

    def __init__(self, path: PathLike | None = None) -> None:
        self.path = home() / "runs" / "replies.sqlite" if path is None else Path(path).expanduser()
        with self._explaining():
            self.path.parent.mkdir(parents=True, exist_ok=True)
            # The default rollback journal stays: WAL needs shared memory, which network filesystems lack.
            self._db = sqlite3.connect(self.path, timeout=120, isolation_level="IMMEDIATE")
            version = self._db.execute("PRAGMA user_version").fetchone()[0]
            if version == 0:
                self._db.executescript(
                    "BEGIN IMMEDIATE;"
                    "CREATE TABLE IF NOT EXISTS replies (key TEXT PRIMARY KEY, reply TEXT NOT NULL);"
                    f"PRAGMA user_version = {VERSION}; COMMIT;"
                )
        if version > VERSION:
            self.close()
            raise DataError(
                f"{self.path} has format {version}, from a newer release. Upgrade the kit to use it."
            )

    def get(self, keys: Iterable[str]) -> dict[str, Reply]:
        """Return the replies that are stored, among these keys."""
        wanted, found = list(keys), {}
        with self._explaining():
            for start in range(0, len(wanted), 500):
                some = wanted[start : start + 500]
                query = f"SELECT key, reply FROM replies WHERE key IN ({','.join('?' * len(some))})"
                for key, text in self._db.execute(query, some).fetchall():
                    fields = json.loads(text)
                    scores = fields.pop("scores")
                    found[key] = Reply(scores=scores and tuple(scores), **fields)
        return found

    def put(self, replies: Iterable[tuple[str, Reply]]) -> None:
        """Store replies for good. Of two replies to one key, the first stays."""
        rows = [(key, json.dumps(asdict(reply))) for key, reply in replies]
        with self._explaining(), self._db:
            self._db.executemany("INSERT OR IGNORE INTO replies VALUES (?, ?)", rows)

    def __len__(self) -> int:
        with self._explaining():
            return int(self._db.execute("SELECT count(*) FROM replies").fetchone()[0])

    def close(self) -> None:
        self._db.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise DataError(
                f"Cannot use the reply store {self.path}: {error}.\n"
                "Check that the folder is writable and has room. If the file is damaged, move it aside."
            ) from error
