"""What the kit knows about a named dataset. To add one, write a `Dataset` and list it in `__init__.py`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from numpy.typing import ArrayLike

from ..graph import GraphInfo

Tables = tuple[pd.DataFrame, ArrayLike, list[str]]
"""Nodes, edges and classes, as `TextGraph` takes them."""


@dataclass(frozen=True)
class File:
    """One of a publisher's files. A mirror holds it as `<dataset>/<name>`."""

    name: str
    urls: tuple[str, ...] = ()
    sha256: str | None = None


@dataclass(frozen=True)
class Source:
    """One release of a dataset: its files, and a function that takes their paths in that order."""

    name: str
    read: Callable[..., Tables]
    files: tuple[File, ...] = ()
    automatic: bool = True
    """False for a release whose text differs from the first one's, so that it is read only on request."""


@dataclass(frozen=True)
class Dataset:
    """A named graph, its sources in order of preference, and the counts that each must give."""

    info: GraphInfo
    sources: tuple[Source, ...]
    nodes: int | None = None
    edges: int | None = None
    classes: int | None = None
    edges_certain: bool = True
    """False where the published count may include self-loops, so that a small difference only warns."""
    folders: tuple[str, ...] = ()
    """Other names of its folder in a mirror."""
    edition: Callable[[], str] = str
    """Returns whatever a prepared copy must not outlive, such as a library's version."""


def hub(repository: str, path: str, revision: str = "main") -> str:
    """Return the address of a file in a Hugging Face dataset."""
    return f"https://huggingface.co/datasets/{repository}/resolve/{revision}/{path}"


def drive(identifier: str) -> str:
    """Return the address of a file on Google Drive."""
    return f"https://drive.usercontent.google.com/download?id={identifier}&confirm=t"


def read_csv(path: Path) -> pd.DataFrame:
    """Read a publisher's CSV as text, so that `007`, `NA` and `None` stay as written."""
    return pd.read_csv(path, dtype="str", keep_default_na=False, encoding="utf-8-sig")


def squeeze(texts: pd.Series) -> pd.Series:
    """Collapse each run of white space to one space."""
    return texts.map(lambda text: " ".join(text.split()))
