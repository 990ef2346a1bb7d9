"""The record of submitted batches, which lets a later run find them again."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from graphicl_utils.errors import DataError
from graphicl_utils.files import atomic

VERSION = 1


@dataclass
class Job:
    """One batch. Its JSON file holds these fields, and neither a prompt nor an API key."""

    path: Path
    file: str
    """The id of the uploaded requests, which is noted before a batch is made of them."""
    size: int
    refused: list[str]
    """The parameters that its requests left out."""
    prompts: set[str]
    """The hashes of the requests whose outcomes have yet to be stored."""
    batch: str | None = None

    @classmethod
    def read(cls, path: Path) -> Job:
        try:
            fields = json.loads(path.read_bytes())
            if fields.pop("version") > VERSION:
                raise ValueError("it is from a newer release")
            return cls(path, **fields | {"prompts": set(fields["prompts"])})
        except (OSError, ValueError, TypeError, LookupError, AttributeError) as error:
            raise DataError(
                f"Cannot read the record of a batch, {path}: {error}.\n"
                "Upgrade the kit or restore the file. Deleting it means paying for its prompts again."
            ) from error

    def save(self) -> None:
        fields = {"version": VERSION, **vars(self)}
        del fields["path"]
        with atomic(self.path) as scratch, scratch.open("w", encoding="utf-8") as file:
            json.dump(fields, file, default=sorted)
            file.flush()
            os.fsync(file.fileno())

    def forget(self, prompts: Iterable[str]) -> None:
        """Strike out prompts, and with the last of them the record."""
        self.prompts = self.prompts.difference(prompts)
        if self.prompts:
            self.save()
        else:
            self.path.unlink()
