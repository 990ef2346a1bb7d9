"""Ids and texts from a node table, and which of its columns hold them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import pandas as pd

from graphicl_utils.datasets.graph import NodeIds
from graphicl_utils.errors import DataError, SettingError, warn

from . import columns
from .table import Table, first, plain


def find_columns(
    table: Table, choices: dict[str, columns.Choice], texts: Sequence[str], classes: Any
) -> tuple[dict[str, int | None], list[int]]:
    """Return the column for each option, and the columns of the body."""
    bodies = [columns.named(table, "text", column) for column in texts]
    known = classes is not None and not (isinstance(classes, list | tuple) and not classes)
    captions = columns.captions(table, known) if choices["label"] is None else []
    found = columns.choose(table, choices, [*bodies, *captions])
    if captions := [at for at in captions if at not in (*found.values(), *bodies)]:
        caption = table.header[captions[0]]
        if found["label"] is None and classes is None:
            raise DataError(
                f"{table.name}: the column {caption!r} has {table.column(captions[0]).nunique():,} different "
                f"values for {len(table.cells):,} nodes, so it seems to hold captions, not classes.\n"
                f"Pass label= to name the classes' column, one of {columns.listing(table)}, with "
                f"title={caption!r} to keep the captions; or classes=[] for link prediction alone."
            )
        if choices["title"] is None and found["title"] is None:
            found["title"] = captions[0]
    bodies = bodies if found["text"] is None else [found["text"]]
    if found["label"] is not None and found["label"] in [found["title"], *bodies]:
        raise SettingError("The label column cannot also be a text: every prompt would show its answer.")
    if choices["id"] is None and found["id"] is None:
        # A DataFrame has row names, and pandas and R save them in an unnamed column.
        unnamed = table.header and plain(table.header[0]) in ("", "unnamed0", "index", "idx")
        found["id"] = 0 if table.keyed or (unnamed and (table.column(0) != "").any()) else None
    return found, bodies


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


def check_row_numbers(table: Table, pairs: NodeIds, used: Sequence[int | None]) -> None:
    """Make sure that edges between nodes with no id column can mean row numbers from 0."""
    remedy = "Pass id= to name the column of ids, or id=False if the edges count rows from 0."
    if pairs.min() > 0:
        raise DataError(
            f"{table.name} has no id column, and its edges may count rows from 0 or from 1.\n{remedy}"
        )
    if 0 not in used:
        warn(f"{table.name}: edges were matched to row numbers, not to {table.header[0]!r}. {remedy}")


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
