"""Write a bundle part by part, so that one part's failure, or an interruption, loses none of the others."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from graphicl_utils.errors import GraphICLError, SettingError

from . import contents, manifest, wheels
from .targets import Target


class Bundle:
    """A bundle being written. What an earlier run put in the folder stays."""

    def __init__(self, kit: Path, folder: Path) -> None:
        self.kit, self.folder = kit, folder.expanduser().resolve()
        self.failed: list[str] = []
        if kit.is_relative_to(self.folder) or any(self.folder.is_relative_to(kit / p) for p in contents.KIT):
            raise SettingError(f"{self.folder} overlaps the kit's own files. Name a new folder outside them.")
        earlier = manifest.read(self.folder)
        if earlier is None and (self.folder.is_file() or any(self.folder.glob("[!.]*"))):
            raise SettingError(
                f"{self.folder} holds other files. Name a new folder, such as {self.folder / 'graphicl'}."
            )
        self.manifest = earlier or manifest.Manifest()
        self.manifest.complete = False
        self.manifest.write(self.folder)
        contents.copy_kit(kit, self.folder)

    def add_wheels(self, target: Target, with_torch: bool) -> None:
        with self._part(f"Wheels for {target}") as files:
            self.manifest.targets.pop(str(target), None)
            files += wheels.gather(self.kit, self.folder / manifest.WHEELS, target, with_torch)
            self.manifest.targets[str(target)] = sorted(wheel.name for wheel in files)

    def add_dataset(self, name: str, vectors: list[str]) -> None:
        with self._part(f"Dataset {name}") as files:
            files += contents.copy_dataset(name, vectors, self.folder)
            self.manifest.datasets = sorted({*self.manifest.datasets, name})

    def add_model(self, name: str) -> None:
        with self._part(f"Model {name}") as files:
            files += contents.copy_model(name, self.folder)
            self.manifest.models = sorted({*self.manifest.models, name})

    def add_replies(self) -> None:
        with self._part("Stored replies"):
            print(f"  {contents.copy_replies(self.folder):,} replies")

    def finish(self) -> None:
        self.manifest.complete = not self.failed
        self.manifest.write(self.folder)

    @contextmanager
    def _part(self, title: str) -> Iterator[list[Path]]:
        print(title, flush=True)
        files: list[Path] = []
        try:
            yield files
        except (GraphICLError, OSError) as error:
            print(f"Error: {error}", file=sys.stderr)
            self.failed.append(title)
        if sizes := {path.relative_to(self.folder).as_posix(): path.stat().st_size for path in files}:
            print(f"  {len(sizes)} file{'s' * (len(sizes) > 1)}, {sum(sizes.values()) / 1e6:,.1f} MB")
        self.manifest.sizes |= sizes
        self.manifest.write(self.folder)
