"""Edges from an edge table or a column of neighbour lists, matched to the nodes' ids."""

from __future__ import annotations

import ast
import json
import re
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from graphicl_utils.datasets.graph import NodeIds
from graphicl_utils.datasets.publishers.raw import check_limit
from graphicl_utils.errors import DataError, warn

from . import columns
from .table import SPACES, WHOLE, Table, as_text, first

QUOTED = re.compile(r"'(?:[^'\\]|\\.)*'" r'|"(?:[^"\\]|\\.)*"')


@dataclass(frozen=True)
class Ends:
    """The ids at both ends of each edge, and the position of the row of `table` that gave it."""

    table: Table
    sources: pd.Series
    targets: pd.Series
    rows: NodeIds


def locate(ids: pd.Series, ends: pd.Series) -> NodeIds:
    """Return the node that each end names, or -1."""

    def find(among: pd.Series, values: pd.Series) -> NodeIds:
        found = pc.index_in(pa.array(values, pa.large_string()), pa.array(among, pa.large_string()))
        return np.array(found.fill_null(-1), np.int64)

    nodes = find(ids, ends)
    if (lost := nodes < 0).any():
        # A program that read whole numbers as floats writes 12.0 for 12, often in one file only.
        bare = ids.str.replace(WHOLE, r"\1", regex=True)
        bare = bare.where(~bare.duplicated(keep=False))
        nodes[lost] = find(bare, ends[lost].str.replace(WHOLE, r"\1", regex=True))
    return nodes


def from_edge_table(table: Table, ids: pd.Series, source: columns.Choice, target: columns.Choice) -> Ends:
    """Read an edge table, with or without a header."""
    rows = np.arange(len(table.cells))
    if table.cells.shape[1] < 2:
        raise DataError(f"{table.name} has one column. Write each edge as two ids with a comma between them.")
    pair = list(columns.choose(table, {"source": source, "target": target}).values())
    if None in pair or pair[0] == pair[1]:
        start = _first_edge(table, ids)
        if (table.header or start) and table.cells.shape[1] > 2:
            names = table.header or table.cells.iloc[0].tolist()
            raise DataError(f"{table.name}: pass source= and target= to name two of the columns {names}.")
        if start:
            warn(
                f"{table.place(0)} names no node, so it was read as the header. "
                "Pass source= and target= to confirm that."
            )
        pair, rows = [0, 1], rows[start:]
    sources, targets = (table.column(at).iloc[rows] for at in pair if at is not None)
    return Ends(table, sources, targets, rows)


def _first_edge(table: Table, ids: pd.Series) -> int:
    """Return 1 if an edge list opens with an unfamiliar header, else 0."""
    if table.header or table.cells.empty:
        return 0
    for line, skipped in table.above:
        if ids.isin(re.split(r"[\s,;|]+", " ".join(skipped).strip())[:1]).any():
            raise DataError(
                f"{table.name}, {table.unit} {line} is not laid out like the edges below it.\n"
                "Write each edge as two ids with the same separator, and begin a title with #."
            )
    cells = table.cells.iloc[0].astype("str").str.strip(SPACES)
    return int((locate(ids, cells[:2]) < 0).all() and not cells[:2].str.fullmatch(r"[\d.]+").any())


def from_lists(table: Table, ids: pd.Series, column: int) -> Ends:
    """Read a column such as `[1, 2]`, `['a', 'b']`, `a; b` or `1 2`."""
    known = set(ids.tolist())
    lists = [[cell] if cell in known else _items(cell) for cell in table.column(column).tolist()]
    check_limit(table.name, sum(map(len, lists)), "edges")
    rows = np.repeat(np.arange(len(lists)), [len(items) for items in lists])
    return Ends(
        table, ids.iloc[rows], pd.Series([item for items in lists for item in items], dtype="str"), rows
    )


def _items(cell: str) -> list[str]:
    if cell in ("NA", "nan", "NaN", "None", "null", "NULL"):  # how programs write an empty cell
        return []
    inner = cell[1:-1] if cell[:1] + cell[-1:] in ("[]", "()", "{}") else cell
    # JSON, Python and NumPy all quote their items; only NumPy leaves out the commas.
    if (quoted := QUOTED.findall(inner)) and not QUOTED.sub("", inner).strip(SPACES + ",;|"):
        with suppress(ValueError, SyntaxError):  # the pieces below then match no id, which names the line
            return [_unquote(item).strip(SPACES) for item in quoted]
    pieces = re.split(r"[,;|\n]" if re.search(r"[,;|]", inner) else r"\s+", inner)
    return [item for piece in pieces if (item := piece.strip(SPACES + "'\""))]


def _unquote(item: str) -> str:
    if "\\" not in item:
        return item[1:-1]
    return as_text(json.loads(item) if item[0] == '"' else ast.literal_eval(item))


def resolve(ends: Ends, ids: pd.Series, nodes_name: str, dangling: str) -> tuple[NodeIds, int]:
    """Return the edges as node indices, and how many were dropped for naming an unknown node."""
    pairs = np.column_stack([locate(ids, ends.sources), locate(ids, ends.targets)])
    lost = (pairs < 0).any(axis=1)
    if lost.any() and (dangling == "error" or lost.all()):
        at = first(lost)
        name = (ends.sources if pairs[at, 0] < 0 else ends.targets).iloc[at]
        problem = f'node "{name[:80]}" is not in {nodes_name}' if name else "the edge lacks an end"
        remedy = 'Pass dangling="drop" to leave them out.'
        if lost.all():
            remedy = "No edge matches. Pass id= to name the column that the edges refer to."
        alike = ids[ids.str.lower().str.lstrip("0") == name.lower().lstrip("0")]
        if name and len(alike):
            remedy = f'If it means "{alike.iloc[0]}", write both alike, as text. {remedy}'
        count = f"{lost.sum():,} such edge{'s' * int(lost.sum() > 1)}"
        raise DataError(f"{ends.table.place(ends.rows[at])}: {problem} ({count}).\n{remedy}")
    return pairs[~lost], int(lost.sum())
