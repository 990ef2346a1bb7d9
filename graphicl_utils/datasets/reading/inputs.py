"""Turn whatever a user passes as nodes or edges into a table."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from graphicl_utils.datasets.publishers.raw import check_limit
from graphicl_utils.errors import DataError, SettingError

from .formats import read_table
from .table import Table, Wanted, from_frame


def as_path(given: object) -> Path | None:
    """Return `given` as a path if it is one."""
    if isinstance(given, str) and "://" in given:
        raise DataError("gi.read_graph reads files on this computer. Download the file, then give its path.")
    return Path(given).expanduser() if isinstance(given, str | os.PathLike) else None


def is_networkx(given: object) -> bool:
    # Whoever holds such a graph has imported NetworkX already.
    return "networkx" in sys.modules and isinstance(given, sys.modules["networkx"].Graph)


def from_networkx(graph: Any) -> tuple[pd.DataFrame, list[tuple[int, int]]]:
    """Return a NetworkX graph's node attributes, with its keys as ids, and its edges as node indices."""
    check_limit("The NetworkX graph", len(graph), "nodes")
    check_limit("The NetworkX graph", graph.number_of_edges(), "edges")
    position = {key: index for index, key in enumerate(graph)}
    rows = [{**values, "id": str(key)} for key, values in graph.nodes(data=True)]
    return pd.DataFrame(rows, dtype=object), [(position[u], position[v]) for u, v in graph.edges()]


def as_table(given: Any, wanted: Wanted, sheet: str | None, encoding: str | None) -> Table:
    """Read a file, a DataFrame or, for edges, a sequence of pairs."""
    if path := as_path(given):
        return read_table(path, wanted, sheet, encoding)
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
