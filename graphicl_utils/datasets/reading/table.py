"""A table of text that remembers where each row came from, so that errors can name the line."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice, pairwise
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from graphicl_utils.datasets.publishers.raw import check_limit, tidy_text
from graphicl_utils.errors import DataError, warn

Row = tuple[int, list[str]]
"""A line number and that line's cells."""
HEAD = 50
"""How many rows are searched for the header."""
WHOLE = r"^(-?\d+)\.0+$"
"""A whole number written as a float."""
SPACES = " \t\n\v\f\u00a0\u2007\u2009\u202f\u3000\u200b\ufeff"
FILLER = re.compile(r"|```|:?--[-: ]{3,}")


def plain(name: object) -> str:
    """Return a column's name without letter case, spaces or punctuation."""
    return re.sub(r"[\W_]+", "", str(name).casefold())


@dataclass(frozen=True)
class Wanted:
    """Whether a table should hold "nodes" or "edges", and the plain column names that mark its header."""

    kind: str
    names: frozenset[str]
    named: frozenset[str] = frozenset()
    """Those of `names` that the user gave."""

    def score(self, cells: Iterable[object]) -> int:
        return len(self.names.intersection(map(plain, cells)))

    def rank(self, cells: Sequence[str]) -> tuple[int, int]:
        """Return how like the header a row is. The user's own names count before the familiar ones."""
        return len(self.named.intersection(map(plain, cells))), self.score(cells)


@dataclass(frozen=True)
class Table:
    """Cells by column position. The index of `cells` holds each row's line number, or other `unit`."""

    name: str
    header: list[str]
    """Empty for an edge list whose first row was not recognised as a header."""
    cells: pd.DataFrame
    unit: str = "line"
    keyed: bool = False
    """Whether the first column was a DataFrame's index."""
    above: Sequence[Row] = ()
    """The rows that were skipped as a title."""
    edges: Table | None = None
    facts: Mapping[str, Any] = field(default_factory=dict)
    """The edges and the attributes of the network that these nodes came from, if any."""

    def column(self, position: int) -> pd.Series:
        """Return a column as trimmed text, empty where a value is missing."""
        values = self.cells.iloc[:, position]
        if values.dtype.kind not in "iu" and not (self.unit == "line" and values.dtype == "str"):
            values = pd.Series([as_text(value) for value in values.tolist()], values.index)
        return values.astype("str").fillna("").str.strip(SPACES)

    def place(self, row: int) -> str:
        """Name the row at a position, as in `nodes.csv, line 41`."""
        return f"{self.name}, {self.unit} {self.cells.index[row]}"


def as_text(value: object) -> str:
    """Write a typed cell as its author would have: a whole number has no decimal point."""
    if isinstance(value, str):
        return tidy_text(value)
    if isinstance(value, list | tuple | set | np.ndarray):
        items = sorted(value, key=str) if isinstance(value, set) else value
        # Quoting a list in a list again at each level would double its length each time.
        return json.dumps([str(item) if isinstance(item, list | tuple) else as_text(item) for item in items])
    if isinstance(value, bytes):
        return tidy_text(value.decode(errors="replace"))
    if pd.isna(value):
        return ""
    return str(int(value)) if isinstance(value, float | np.floating) and value.is_integer() else str(value)


def first(flags: ArrayLike) -> int:
    """Return the position of the first true value."""
    return int(np.argmax(np.asarray(flags)))


def from_frame(frame: pd.DataFrame, name: str, wanted: Wanted) -> Table:
    """Wrap a DataFrame, leaving out its blank rows. Its index may hold the ids, so it becomes a column."""
    check_limit(name, len(frame), wanted.kind)
    levels = list(frame.index.names)
    blank = np.full(len(frame), not any(levels))
    for _, values in frame.items():
        blank &= np.asarray(values.isna() | (values == "") if values.dtype == "str" else values.isna())
    frame = frame[~blank]
    keyed = (wanted.kind == "nodes" or any(levels)) and not set(levels) & set(frame.columns)
    if keyed:
        cells = frame.reset_index(names=[level or "" for level in levels], allow_duplicates=True)
        frame = cells.set_axis(frame.index)
    return Table(name, [str(column).strip(SPACES) for column in frame.columns], frame, "row", keyed)


def filled(rows: Iterable[Row]) -> Iterator[Row]:
    """Leave out blank rows, and the fence and the rule that come with a table pasted from Markdown."""
    return (row for row in rows if not FILLER.fullmatch("".join(row[1]).strip(SPACES)))


def width(cells: Sequence[str]) -> int:
    return sum(bool(cell.strip(SPACES)) for cell in cells)


def from_rows(rows: Iterable[Row], name: str, wanted: Wanted, unit: str = "line", lines: int = 0) -> Table:
    """Find the header below any title, and gather the rows under it. `lines` is their number, if known."""
    rows = filled(rows)
    head = list(islice(rows, HEAD))
    if not head:
        raise DataError(f"{name} holds no rows. Save it again.")
    start, has_header = _find_start(head, wanted)
    line, top = head[start]
    check_limit(name, lines - line + (not has_header), wanted.kind)
    for skipped, row in head[:start] if has_header else ():
        touches = wanted.kind == "nodes" and skipped == line - 1 and width(row) >= max(width(top) - 1, 2)
        if touches or width(row) >= max(width(top), 3):
            warn(f"{name}, {unit} {skipped} was skipped, as the header seems to be {unit} {line}.")
            break
    header = [cell.strip(SPACES) for cell in top] if has_header else []
    size = len(top) if has_header else max(len(cells) for _, cells in head[start:])
    rows = chain(head[start + has_header :], rows)
    chunks = [pd.DataFrame(columns=range(size), dtype="str")]
    # Rows as Python lists take ten times the memory of a column, so only a few are held at once.
    while chunk := list(islice(rows, 50_000)):
        if has_header:  # files joined end to end repeat it
            chunk = [row for row in chunk if row[1] != top]
        uneven = [row for row in chunk if len(row[1]) != size]
        if has_header and unit == "line":
            _warn_of_breaks(uneven, size, name)
        for line, row in uneven:
            _fit(row, size, f"{name}, {unit} {line}")
        numbers = [line for line, _ in chunk]
        chunks.append(pd.DataFrame([cells for _, cells in chunk], numbers, range(size), dtype="str"))
        check_limit(name, sum(map(len, chunks)), wanted.kind)
    cells = pd.concat(chunks)
    if not has_header:  # a sheet's table need not start in column A
        cells = cells.loc[:, (cells != "").any()]
    return Table(name, header, cells, unit, above=head[:start])


def _find_start(head: Sequence[Row], wanted: Wanted) -> tuple[int, bool]:
    """Return the position of the table's first row, and whether that is a header."""
    # pandas and R leave the column of row names unnamed, so their header is a cell short.
    widths = [width(cells) + (not cells[0] and bool(head[-1][1][0])) for _, cells in head]
    usual = max(Counter(widths).items(), key=lambda item: item[::-1])[0]
    # A comment that was split at its spaces has a cell too many, unlike a header whose first column is #.
    rows = [[] if cells[0] in ("#", "%") and width(cells) > usual else cells for _, cells in head]
    best = max(range(len(rows)), key=lambda at: wanted.rank(rows[at]))
    named, score = wanted.rank(rows[best])
    # One familiar word may be chance. So may two, in a record ("Review", "Y") below an unfamiliar header.
    if score >= 2:
        certain = named or score == width(rows[best]) or wanted.kind == "edges"
        return best if certain else first(np.array(widths) >= widths[best]), True
    least = 2 if wanted.kind == "edges" else usual
    remarks = [not cells or cells[0].startswith(("# ", "% ")) for cells in rows]
    return first((np.array(widths) >= least) & ~np.array(remarks)), wanted.kind == "nodes"


def _warn_of_breaks(uneven: Sequence[Row], size: int, name: str) -> None:
    """Point out the first two lines that have the cells of one row between them."""
    for (line, upper), (following, lower) in pairwise(uneven):
        if following - line <= 2 and len(upper) + len(lower) == size + 1:
            warn(
                f"{name}, lines {line} and {following} are both short of cells, and were read as two rows. "
                "If they are one, put double quotes around the text that holds the line break."
            )
            break


def _fit(cells: list[str], size: int, place: str) -> None:
    if width(cells[size:]):
        raise DataError(
            f"{place}: the row has {len(cells)} cells, but the table has {size} columns.\n"
            "Put double quotes around any text that holds the separator."
        )
    cells[:] = (cells + [""] * size)[:size]
