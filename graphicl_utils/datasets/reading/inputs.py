"""Turn whatever a user passes as nodes or edges into a table."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import networkx as nx
import pandas as pd

from graphicl_utils.datasets.progress import waiting
from graphicl_utils.errors import DataError, SettingError

from .formats import read_table
from .networks import from_networkx
from .table import Table, Wanted, from_frame


def as_path(given: object) -> Path | None:
    """Return `given` as a path if it is one."""
    if isinstance(given, str) and "://" in given:
        raise DataError("gi.read_graph reads files on this computer. Download the file, then give its path.")
    return Path(given).expanduser() if isinstance(given, str | os.PathLike) else None


def as_table(given: Any, wanted: Wanted, sheet: str | None, encoding: str | None) -> Table:
    """Read a file, a NetworkX graph, a DataFrame or, for edges, a sequence of pairs."""
    if (path := as_path(given)) or isinstance(given, nx.Graph):
        name = path.name if path else "the NetworkX graph"
        with waiting(f"Reading {name}"):
            table = read_table(path, wanted, sheet, encoding) if path else from_networkx(given, name)
        return (table.edges or table) if wanted.kind == "edges" else table
    name = f"the table of {wanted.kind}"
    if isinstance(given, pd.DataFrame):
        return from_frame(given, name, wanted)
    if wanted.kind == "edges" and isinstance(given, Iterable):
        pairs = given.tolist() if hasattr(given, "tolist") else list(given)
        if all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in pairs):
            return from_frame(pd.DataFrame(pairs, columns=["source", "target"], dtype=object), name, wanted)
    kinds = "a NetworkX graph" if wanted.kind == "nodes" else "a list of pairs of ids, of shape (E, 2)"
    raise SettingError(
        f"{wanted.kind} must be a path, a DataFrame or {kinds}; this {type(given).__name__} is not."
    )
