"""What the kit knows about a named dataset. Each module in `publishers` describes its own this way."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import pandas as pd
from numpy.typing import ArrayLike

from .graph import GraphInfo

Tables = tuple[pd.DataFrame, ArrayLike, list[str]]
"""Nodes, edges and classes, as `TextGraph` takes them."""
TAPE = "He et al., Harnessing Explanations (TAPE), arXiv:2305.19523"
OGB = "Hu et al., Open Graph Benchmark, arXiv:2005.00687"
CITES = ("cites", "is cited by")


@dataclass(frozen=True)
class File:
    """One of a publisher's files. A mirror holds it as `<dataset>/<name>`."""

    name: str
    urls: tuple[str, ...] = ()
    sha256: str | None = None
    others: tuple[str, ...] = ()
    """Other names that a local copy may have, such as the folder that a zip unpacks to."""
    elsewhere: tuple[str, ...] = ()
    """Copies that nobody vouches for. Users are told of them, but the kit never fetches one."""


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
    verbs: tuple[str, str] | None = None
    """What an edge says forwards and backwards, if the release lists its edges in their direction."""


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


def under(base: str, checksums: Mapping[str, str | None]) -> tuple[File, ...]:
    """Return the files with these names and SHA-256 checksums in the folder at an address."""
    return tuple(File(name, (f"{base}/{name}",), sha256) for name, sha256 in checksums.items())


def hub(repository: str, revision: str = "main") -> str:
    """Return the address of a Hugging Face dataset's files."""
    return f"https://huggingface.co/datasets/{repository}/resolve/{revision}"


def drive(identifier: str) -> str:
    """Return the address of a file on Google Drive."""
    return f"https://drive.usercontent.google.com/download?id={identifier}&confirm=t"


def graph_com(folder: str, graph_sha256: str, texts_sha256: str) -> tuple[File, ...]:
    """Return the files of one graph in Graph-COM's release."""
    base = hub("Graph-COM/Text-Attributed-Graphs", "4a59e25d4ed77b6541d6830ef89be99942a01394")
    checksums = {"processed_data.pt": graph_sha256, "raw_texts.pt": texts_sha256, "categories.csv": None}
    return under(f"{base}/{folder}", checksums)
