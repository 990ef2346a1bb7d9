"""Copy the kit, its data and its models into a bundle, as plain files that any stick can hold."""

from __future__ import annotations

import filecmp
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from graphicl_utils import datasets
from graphicl_utils.datasets import embeddings
from graphicl_utils.errors import DataError
from graphicl_utils.files import atomic, home
from graphicl_utils.runs.store import Store

from . import models
from .manifest import HOME, MODELS

# Named one by one, so that a key or a private dataset lying in the checkout is never handed out.
KIT = (
    *("run.py", "requirements.txt", "pyproject.toml", "README.md", "LICENSE", "data/README.md"),
    *("graphicl_utils", "notebooks", "docs", "figures", "benchmarks", "tests", "data/recorded"),
)
COMPARED = 8 * 2**20
"""A larger file of the right size is taken to be done, since copies appear whole or not at all."""


def copy_kit(kit: Path, folder: Path) -> None:
    for part in KIT:
        for path in _files(kit / part):
            _copy(path, folder / path.relative_to(kit))
    for path in list(_files(folder / "graphicl_utils")):  # An old module could hide a new one.
        if not (kit / path.relative_to(folder)).exists():
            path.unlink()


def copy_dataset(name: str, vectors: list[str], folder: Path) -> list[Path]:
    """Copy a dataset's files, and its embeddings by each model in `vectors`, computing any that are absent."""
    copied = datasets.copy_to_mirror(name, folder / HOME / "downloads")
    graph = datasets.load(name)
    for model in vectors:
        embeddings.embed(graph, model)
        for path, _ in embeddings.chunk_files(graph.texts(), model):
            copied.append(_copy(path, folder / HOME / path.relative_to(home())))
    return copied


def copy_model(name: str, folder: Path) -> list[Path]:
    """Copy a model in the layout of Hugging Face's cache, so that it loads by the same name and revision."""
    snapshot = models.fetch(name)
    cache = folder / MODELS / snapshot.parent.parent.name
    copied = [
        _copy(path, cache / "snapshots" / snapshot.name / path.relative_to(snapshot))
        for path in _files(snapshot)
    ]
    return [*copied, _copy(snapshot.parent.parent / "refs" / "main", cache / "refs" / "main")]


def copy_replies(folder: Path) -> int:
    """Add this computer's stored replies to the bundle's, and return how many it then has."""
    with Store() as own, Store(folder / HOME / own.path.relative_to(home())) as bundled:
        try:  # Through SQLite, since a sweep may be writing to the file.
            with closing(sqlite3.connect(bundled.path, timeout=120)) as db, db:
                db.execute("ATTACH ? AS own", [str(own.path)])
                db.execute("INSERT OR IGNORE INTO main.replies SELECT * FROM own.replies")
        except sqlite3.Error as error:
            raise DataError(
                f"Cannot copy the replies to {bundled.path}: {error}.\nCheck that it has room."
            ) from error
        return len(bundled)


def _files(path: Path) -> Iterator[Path]:
    if path.is_file():
        yield path
    elif path.is_dir():
        for child in sorted(path.iterdir()):
            if not child.name.startswith(".") and child.name != "__pycache__":
                yield from _files(child)


def _copy(source: Path, target: Path) -> Path:
    size = source.stat().st_size
    same_size = target.is_file() and target.stat().st_size == size
    if not (same_size and (size > COMPARED or filecmp.cmp(source, target, shallow=False))):
        with atomic(target) as scratch:
            shutil.copyfile(source, scratch)
    return target
