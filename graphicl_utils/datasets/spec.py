"""What the kit knows about a named dataset. To add one, write a `Dataset` and list it in `__init__.py`."""

from __future__ import annotations

import html
import re
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd
from numpy.typing import ArrayLike

from .graph import GraphInfo

Tables = tuple[pd.DataFrame, ArrayLike, list[str]]
"""Nodes, edges and classes, as `TextGraph` takes them."""
TAPE = "He et al., Harnessing Explanations (TAPE), arXiv:2305.19523"
OGB = "Hu et al., Open Graph Benchmark, arXiv:2005.00687"
TAGS = re.compile(r"</?(?:br|p|b|i|u|li|ul|ol|div|span|strong|em|h\d)\b[^<>]*>", re.I)


@dataclass(frozen=True)
class File:
    """One of a publisher's files. A mirror holds it as `<dataset>/<name>`."""

    name: str
    urls: tuple[str, ...]
    sha256: str | None = None
    others: tuple[str, ...] = ()
    """Other names that a local copy may have, such as the folder that a zip unpacks to."""


@dataclass(frozen=True)
class Source:
    """One release of a dataset: its files, and a function that takes their paths in that order."""

    name: str
    read: Callable[..., Tables]
    files: tuple[File, ...] = ()
    caveat: str = ""
    """How it may differ from the first source. Users are warned of it."""
    automatic: bool = True
    """False for a release that is known to differ, and so is read only on request."""


@dataclass(frozen=True)
class Dataset:
    """A named graph, its sources in order of preference, and the counts that each must give."""

    info: GraphInfo
    sources: tuple[Source, ...]
    counts: Mapping[str, int] = field(default_factory=dict)
    """Of "nodes", "edges" and "classes", and of the nodes in any named class or part of the split."""
    edges_certain: bool = True
    """False where the published count may include self-loops, so that a difference only warns."""
    published: tuple[int, int, int] | None = None
    """Nodes, edges and classes as the paper's Table 9 prints them."""
    remark: str = ""
    """Why the counts differ from Table 9's, beyond edges being counted once for each pair."""
    alias: str | None = None
    """Another name for it, and for its folder in a mirror."""
    keep: bool = True
    """Whether to keep a prepared copy. A copy lasts only while `info.notes` stay the same."""

    @property
    def name(self) -> str:
        return self.info.name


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


def unmark(texts: pd.Series) -> pd.Series:
    """Turn the HTML entities and tags in a shop's text into plain text."""
    return squeeze(texts.map(lambda text: TAGS.sub(" ", html.unescape(text))))


def split_column(count: int, members: Mapping[str, ArrayLike]) -> pd.Series:
    """Return each node's part, from the node indices in each part."""
    parts = pd.Series(None, range(count), "str")
    for part, indices in members.items():
        parts.iloc[indices] = part
    return parts


@contextmanager
def inside(path: Path, top: str) -> Iterator[Path | zipfile.Path]:
    """Yield the folder `top` in a zip, or in the folder that the zip was unpacked to."""
    if path.is_dir():
        yield path / top if (path / top).is_dir() else path
        return
    with zipfile.ZipFile(path) as archive:
        root = zipfile.Path(archive)
        yield root / top if (root / top).exists() else root


def graph_com(folder: str, graph_sha256: str, texts_sha256: str) -> tuple[File, ...]:
    """Return the files of one graph in Graph-COM's release."""
    revision = "4a59e25d4ed77b6541d6830ef89be99942a01394"
    checksums = {"processed_data.pt": graph_sha256, "raw_texts.pt": texts_sha256, "categories.csv": None}
    return tuple(
        File(name, (hub("Graph-COM/Text-Attributed-Graphs", f"{folder}/{name}", revision),), sha256)
        for name, sha256 in checksums.items()
    )
