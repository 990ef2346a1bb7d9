"""Ids and texts from a node table."""

from __future__ import annotations

from collections.abc import Sequence

import pandas as pd

from ..errors import DataError
from . import columns
from .table import Table, first


def read_ids(table: Table, column: int | None) -> pd.Series:
    """Return the ids as written, or row numbers from 0 if no column holds any."""
    if table.cells.empty:
        raise DataError(f"{table.name} has no rows below its header. Add one row for each node.")
    if column is None:
        return pd.Series(range(len(table.cells)), table.cells.index).astype("str")
    ids = table.column(column)
    if (ids == "").any():
        raise DataError(
            f"{table.place(first(ids == ''))}: the node has no id. Give it one, or delete the row."
        )
    if (again := ids.duplicated()).any():
        row = first(again)
        earlier = table.cells.index[first(ids == ids.iloc[row])]
        raise DataError(
            f'{table.place(row)}: the id "{ids.iloc[row][:80]}" is already in {table.unit} {earlier} '
            f"({again.sum():,} repeated in all).\nGive each node one row, or pass id= to name another column."
        )
    return ids


def index_column(table: Table) -> int | None:
    """Return the unnamed first column in which pandas and R save their row names, if there is one."""
    if table.header[0] not in ("", "Unnamed: 0") or not (table.column(0) != "").any():
        return None
    return 0


def read_texts(table: Table, title: int | None, text: Sequence[int]) -> dict[str, pd.Series]:
    """Return the titles and bodies. Several text columns are joined, one to a line."""
    if title is None and not text:
        raise DataError(
            f"{table.name}: no column has a name such as title, text or abstract.\n"
            f"Pass text= to name one or more of these: {columns.listing(table)}."
        )
    empty = pd.Series("", table.cells.index, "str")
    body = empty
    for position in text:
        body = (body + "\n" + table.column(position)).str.strip("\n")
    return {"title": empty if title is None else table.column(title), "body": body}
