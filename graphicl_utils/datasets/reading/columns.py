"""Which column holds what: the ordinary names, and the user's own."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from graphicl_utils.errors import DataError

from .table import Table, Wanted, plain


def _words(words: str, endings: Sequence[str] = ("",)) -> set[str]:
    return {word + ending for word in words.split() for ending in endings}


END = ("", "id", "node", "nodeid", "paper", "paperid")
NODE_NAMES = {
    "id": _words("id nodeid node paperid docid documentid productid itemid pmid asin uid key identifier"),
    "title": _words("title name headline heading"),
    "text": _words("text body abstract content description summary review rawtext message"),
    "label": _words("y labels") | _words("label class category topic subject genre", ("", "name")),
    "split": _words("split partition datasplit"),
    "neighbors": _words("links cites references") | _words("neighbor neighbour", ("", "s", "ids", "list")),
}
EDGE_NAMES = {
    "source": _words("source src from citing start head", END) | _words("node1 id1 paperid1 nodea"),
    "target": _words("target dst to cited end tail dest destination", END)
    | _words("node2 id2 paperid2 nodeb"),
}
NAMES = NODE_NAMES | EDGE_NAMES
Choice = str | bool | None
"""A column's name, None to look for an ordinary name, or False to use no column."""


def wanted(kind: str, chosen: Iterable[Choice]) -> Wanted:
    """Describe a table of nodes or edges, in which the user may have named some columns."""
    usual = NODE_NAMES if kind == "nodes" else EDGE_NAMES
    own = frozenset(plain(name) for name in chosen if isinstance(name, str)) - {""}
    return Wanted(kind, own.union(*usual.values()), own)


def named(table: Table, option: str, name: object) -> int:
    """Return the position of a column that the user named."""
    exact = [at for at, column in enumerate(table.header) if column == str(name)]
    found = exact or [at for at, column in enumerate(table.header) if plain(column) == plain(name)]
    if len(found) != 1:
        problem = "names several columns. Rename one" if found else "is not a column. Name one of these"
        raise DataError(f"{table.name}: {option}={name!r} {problem}: {listing(table)}.")
    return found[0]


def candidates(table: Table, option: str, taken: Sequence[int | None] = ()) -> list[int]:
    """Return the columns that have an ordinary name for `option`."""
    free = {at: column for at, column in enumerate(table.header) if at not in taken}
    found = [at for at, column in free.items() if plain(column) in NAMES[option]]
    if option == "id" and not found:
        # A first column such as book_id or bookId. A later one more often points to another table.
        filled = [at for at, column in free.items() if column][:1]
        found = [at for at in filled if re.search(r"(?i:[\W_]id)$|[a-z]I[dD]$", free[at])]
    return found


def guess(table: Table, option: str, taken: Sequence[int | None] = ()) -> int | None:
    """Return the one column with an ordinary name for `option`, if any. Refuse to pick among several."""
    found = candidates(table, option, taken)
    if option == "label":
        found = _without_codes(table, found)
    elif option != "text":
        found = [at for at in found if plain(table.header[at]) == option] or found
    if len(found) > 1:
        names = [table.header[at] for at in found]
        remedy = f"Pass {option}={names[0]!r} or another"
        if len(set(names)) < len(names):
            remedy = "Rename or delete all but one"
        elif option == "text":
            remedy += f", or text={names} to join them"
        raise DataError(f"{table.name}: any of the columns {names} could hold the {option}. {remedy}.")
    return found[0] if found else None


def choose(table: Table, choices: dict[str, Choice], taken: Sequence[int] = ()) -> dict[str, int | None]:
    """Return the column for each option. A column that the user named is not guessed for another."""
    found: dict[str, int | None] = {
        option: None if name is False else named(table, option, name)
        for option, name in choices.items()
        if name is not None
    }
    for option in [option for option in choices if option not in found]:
        # An id can serve as a title too.
        used = [at for other, at in found.items() if (other, option) != ("id", "title")]
        found[option] = guess(table, option, [*taken, *used])
    return found


def captions(table: Table, classes_known: bool) -> list[int]:
    """Return the columns that are named like a label, but give nearly every node a value of its own."""
    found = candidates(table, "label")
    if classes_known and len(found) == 1:
        return []

    def least(at: int) -> float:
        # In GEXF and GML a label is meant as a caption, so beside another class it needs less proof.
        meant = table.facts.get("file") and table.header[at] == "label" and len(found) > 1
        return len(table.cells) / 2 + 0.5 if meant else max(5, len(table.cells) / 2 + 2)

    return [at for at in found if table.column(at).nunique() >= least(at)]


def listing(table: Table) -> str:
    """Show a table's columns, briefly."""
    shown = ", ".join(repr(column[:40]) for column in table.header[:30] if column)
    return shown or "it has no header"


def _without_codes(table: Table, found: list[int]) -> list[int]:
    # Releases often give each class twice, as a number and as a name. A model needs the name.
    if len(found) != 2:
        return found
    values = {at: table.column(at) for at in found}
    names = [at for at in found if not values[at].str.fullmatch(r"(-?\d+(\.0+)?)?").all()]
    pairs = set(zip(*values.values(), strict=True))
    return names if len(names) == 1 and all(len(pairs) == v.nunique() for v in values.values()) else found
