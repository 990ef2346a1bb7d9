"""Edges from an edge table or a column of neighbour lists, matched to the nodes' ids."""

from __future__ import annotations

import ast
import json
import re
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from graphicl_utils.datasets.graph import NodeIds
from graphicl_utils.datasets.publishers.raw import LIMITS, check_limit
from graphicl_utils.errors import DataError, SettingError, warn

from . import columns
from .table import SPACES, WHOLE, Table, as_text, first

QUOTED = re.compile(r"'(?:[^'\\]|\\.)*'" r'|"(?:[^"\\]|\\.)*"')


def gather(
    nodes: Table,
    ids: pd.Series,
    lists: int | None,
    edges: Table | None,
    choices: dict[str, Any],
    dangling: str,
) -> tuple[pd.DataFrame, int]:
    """Return the edges in the nodes' column of `lists` and in a table of `edges`, and how many were dropped."""
    written = [] if lists is None else [(from_lists(nodes, ids, lists), nodes)]
    if edges:
        written.append((from_edge_table(edges, ids, choices), edges))
    elif choices["edge_text"]:
        raise SettingError("edge_text= names a column in a table of edges. Give that table as edges=.")
    if not written:
        raise DataError(
            f"{nodes.name} has no column of neighbours. Give a table of edges too, pass neighbors= to name "
            f"one of {columns.listing(nodes)}, or pass edges=[] for a graph with none."
        )
    arcs = pd.concat([resolve(ends, table, ids, nodes.name, dangling) for ends, table in written])
    return arcs, sum(len(ends) for ends, _ in written) - len(arcs)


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


def from_edge_table(table: Table, ids: pd.Series, choices: dict[str, columns.Choice]) -> pd.DataFrame:
    """Return each row's source, target and text as written. The table need have no header."""
    if table.cells.empty and not table.header:
        return _ends([], [], [])
    if table.cells.shape[1] < 2:
        raise DataError(f"{table.name} has one column. Write each edge as two ids with a comma between them.")
    for line, cells in table.above:
        word = re.split(r"[\s,;|]+", " ".join(cells).strip())[0]
        if ids.isin([cells[0], word]).any():
            raise DataError(
                f"{table.name}, {table.unit} {line} is not laid out like the edges below it, or lies above their "
                "header.\nBegin with the header source,target, give each edge that separator, and begin a title with #."
            )
    source, target, text = map(columns.choose(table, choices).get, ("source", "target", "edge_text"))
    skipped = 0
    if source is None or target is None or source == target:
        source, target, skipped = 0, 1, _unfamiliar_header(table, ids)
    ends = _ends(table.column(source).array, table.column(target).array, range(len(table.cells)))
    if text is not None:
        ends["text"] = table.column(text).str.replace(r"\s+", " ", regex=True).array
    return ends[skipped:]


def _unfamiliar_header(table: Table, ids: pd.Series) -> int:
    """Return 1 if a table whose ends are not named begins with a header, and 0 if with an edge."""
    top = table.cells.iloc[:1, :2].stack().astype("str").str.strip(SPACES)
    found = not table.header and (locate(ids, top) < 0).all() and not top.str.fullmatch(r"[\d.]+").any()
    if (table.header or found) and table.cells.shape[1] > 2:
        names = table.header or table.cells.iloc[0].tolist()
        raise DataError(f"{table.name}: pass source= and target= to name two of the columns {names}.")
    if found:
        warn(f"{table.place(0)} names no node, so it was read as the header. Pass source= and target=.")
    return int(found)


def from_lists(table: Table, ids: pd.Series, column: int) -> pd.DataFrame:
    """Return the edges in a column such as `[1, 2]`, `['a', 'b']`, `a; b` or `1 2`."""
    known, cells = set(ids.tolist()), table.column(column)
    if cells.str.len().sum() > LIMITS["edges"]:  # counting the items is far quicker than parsing them
        marks = cells.str.count("[,;|]")
        items = marks.where(marks > 0, cells.str.count(" ")) + ~cells.isin(["", "[]"])
        check_limit(table.name, items.sum(), "edges")
    lists = [[cell] if cell in known else _items(cell) for cell in cells.tolist()]
    rows = np.repeat(np.arange(len(lists)), [len(items) for items in lists])
    return _ends(ids.iloc[rows].array, [item for items in lists for item in items], rows)


def _ends(sources: Any, targets: Any, rows: Any) -> pd.DataFrame:
    """Return ids as written, indexed by the position of the row that gave them."""
    return pd.DataFrame({"source": sources, "target": targets}, rows, dtype="str")


def _items(cell: str) -> list[str]:
    if cell in ("NA", "nan", "NaN", "None", "null", "NULL", "set()"):  # how programs write an empty cell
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


def resolve(ends: pd.DataFrame, table: Table, ids: pd.Series, nodes_name: str, dangling: str) -> pd.DataFrame:
    """Turn the ids that `table` gave into node indices, leaving out unknown ones if `dangling` allows."""
    pairs = np.column_stack([locate(ids, ends["source"]), locate(ids, ends["target"])])
    lost = (pairs < 0).any(axis=1)
    if lost.any() and (dangling == "error" or lost.all()):
        at = first(lost)
        name = ends["source" if pairs[at, 0] < 0 else "target"].iloc[at]
        problem = f'node "{name[:80]}" is not in {nodes_name}' if name else "the edge lacks an end"
        remedy = 'Pass dangling="drop" to leave them out.'
        if lost.all():
            remedy = "No edge matches. Pass id= to name the column that the edges refer to."
        alike = ids[ids.str.lower().str.lstrip("0") == name.lower().lstrip("0")]
        if name and len(alike):
            remedy = f'If it means "{alike.iloc[0]}", write both alike, as text. {remedy}'
        count = f"{lost.sum():,} such edge{'s' * int(lost.sum() > 1)}"
        raise DataError(f"{table.place(ends.index[at])}: {problem} ({count}).\n{remedy}")
    return ends.assign(source=pairs[:, 0], target=pairs[:, 1])[~lost]
