"""Write a bundle for a USB stick part by part, so that a failure or an interruption loses no other part."""

from __future__ import annotations

import filecmp
import json
import shutil
import sqlite3
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict
from pathlib import Path

from graphicl_utils import datasets
from graphicl_utils.cli.installing import manifest
from graphicl_utils.cli.installing.manifest import HOME, MODELS, WHEELS
from graphicl_utils.datasets import embeddings
from graphicl_utils.errors import GraphICLError, SettingError
from graphicl_utils.files import atomic, home
from graphicl_utils.runs.store import Store

from . import models, wheels

# Named one by one, so that a key or a private dataset lying in the checkout is never handed out.
KIT = (
    *("run.py", "requirements.txt", "pyproject.toml", "README.md", "LICENSE", "CITATION.cff"),
    *("graphicl_utils", "notebooks", "docs", "figures", "benchmarks", "tests"),
    *("data/README.md", "data/recorded"),
)
COMPARED = 8 * 2**20
"""A larger file of the right size is taken to be done, since copies appear whole or not at all."""


class Bundle:
    """A bundle being written, as plain files that any stick can hold. What an earlier run put there stays."""

    def __init__(self, kit: Path, folder: Path) -> None:
        self.kit, self.folder = kit, folder.expanduser().resolve()
        self.failed: list[str] = []
        if kit.is_relative_to(self.folder) or any(self.folder.is_relative_to(kit / part) for part in KIT):
            raise SettingError(f"{self.folder} overlaps the kit's own files. Name a new folder outside them.")
        earlier = manifest.read(self.folder)
        if earlier is None and (self.folder.is_file() or any(self.folder.glob("[!.]*"))):
            raise SettingError(f"{self.folder} holds other files. Name a new folder, such as one inside it.")
        self.manifest = earlier or manifest.Manifest()
        self.save(complete=False)
        copied = {path for part in KIT for path in _copy(kit / part, self.folder / part)}
        for path in set(self.folder.glob("graphicl_utils/**/*.py")) - copied:
            path.unlink()  # An old module could hide a new one.

    def add_wheels(self, platform: str, python: str, with_torch: bool, extras: Sequence[str] = ()) -> None:
        with self._part(f"Wheels for {(target := f'{platform}-{python}')}") as files:
            self.manifest.targets.pop(target, None)
            files += wheels.gather(self.kit, self.folder / WHEELS, platform, python, with_torch, extras)
            self.manifest.targets[target] = sorted(wheel.name for wheel in files)

    def add_dataset(self, name: str, vectors: list[str]) -> None:
        """Copy a dataset's files, and its embeddings by each model in `vectors`, computing any that are absent."""
        with self._part(f"Dataset {name}") as files:
            files += datasets.copy_to_mirror(name, self.folder / HOME / "downloads")
            graph = datasets.load(name)
            for model in vectors:
                embeddings.embed(graph, model)
                for path, _ in embeddings.chunk_files(graph.texts(), model):
                    files += _copy(path, self.folder / HOME / path.relative_to(home()))
            self.manifest.datasets = sorted({*self.manifest.datasets, name})

    def add_model(self, name: str) -> None:
        """Copy a model in the layout of Hugging Face's cache, so that it loads by the same name and revision."""
        with self._part(f"Model {name}") as files:
            snapshot = models.fetch(name)
            for part in (snapshot, snapshot.parents[1] / "refs" / "main"):
                files += _copy(part, self.folder / MODELS / part.relative_to(snapshot.parents[2]))
            self.manifest.models = sorted({*self.manifest.models, name})

    def add_replies(self) -> None:
        """Add this computer's stored replies to the bundle's: through SQLite, since a sweep may be writing."""
        with self._part("Stored replies"), Store() as own:
            bundled = Store(self.folder / HOME / own.path.relative_to(home()))
            with closing(sqlite3.connect(bundled.path, timeout=120)) as db, db:
                db.execute("ATTACH ? AS own", [str(own.path)])
                db.execute("INSERT OR IGNORE INTO main.replies SELECT * FROM own.replies")
            print(f"  {len(bundled):,} replies")

    def save(self, complete: bool) -> None:
        self.manifest.complete = complete
        with atomic(self.folder / manifest.NAME) as scratch:
            scratch.write_text(json.dumps(asdict(self.manifest), indent=1), encoding="utf-8")

    @contextmanager
    def _part(self, title: str) -> Iterator[list[Path]]:
        print(title, flush=True)
        files: list[Path] = []
        try:
            yield files
        except (GraphICLError, OSError, sqlite3.Error) as error:
            print(f"Error: {error}", file=sys.stderr)
            self.failed.append(title)
        if sizes := {path.relative_to(self.folder).as_posix(): path.stat().st_size for path in files}:
            print(f"  {sum(sizes.values()) / 1e6:,.1f} MB")
        self.manifest.sizes |= sizes
        self.save(complete=False)


def _copy(source: Path, target: Path) -> list[Path]:
    """Copy a file, or a folder less its hidden files, where the copy differs. Return the copies."""
    if not source.is_file():
        children = (child for child in source.glob("[!.]*") if child.name != "__pycache__")
        return [path for child in children for path in _copy(child, target / child.name)]
    same_size = target.is_file() and target.stat().st_size == source.stat().st_size
    if not (same_size and (source.stat().st_size > COMPARED or filecmp.cmp(source, target, shallow=False))):
        with atomic(target) as scratch:
            shutil.copyfile(source, scratch)
    return [target]
