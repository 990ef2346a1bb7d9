"""Labels and splits as people type them, turned into class names and the three parts."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from graphicl_utils.datasets.publishers.raw import LIMITS
from graphicl_utils.datasets.splits import PART_NAMES
from graphicl_utils.errors import DataError, SettingError, warn

from .table import WHOLE, Table, as_text, first

Classes = Iterable[Any] | Mapping[Any, str]
PLACEHOLDERS = {
    "na",
    "n/a",
    "#n/a",
    "nan",
    "null",
    "\\n",
    "?",
    "-",
    "-1",
    "unknown",
    "unlabeled",
    "unlabelled",
}


def spelling(value: object) -> str:
    """Return a label without stray spaces, or the `.0` that a column with gaps gives to whole numbers."""
    return re.sub(WHOLE, r"\1", " ".join(as_text(value).split()))


def key(value: object) -> str:
    """Return what all spellings of one label have in common."""
    return unicodedata.normalize("NFKC", spelling(value)).casefold().rstrip(".")


def read_labels(
    table: Table, column: int | None, classes: Classes | None, missing: Iterable[object]
) -> tuple[pd.Series, list[str]]:
    """Return each node's class name, or a missing value, and the classes in order."""
    written = pd.Series("", table.cells.index, "str") if column is None else table.column(column)
    blank = {"", *map(key, missing)}
    counts = Counter({label: n for label, n in Counter(written.tolist()).items() if key(label) not in blank})
    if len({key(label) for label in counts}) > LIMITS["classes"]:
        raise DataError(
            f"{table.name}: the labels name more than {LIMITS['classes']:,} classes, the limit.\n"
            "Pass label= to name the right column, or merge some classes."
        )
    names = _found(table, counts) if classes is None else _given(classes, counts)
    if unknown := [label for label in counts if key(label) not in names]:
        remedy = "Correct it, add it to classes=, or pass it as missing= if it means no label"
        if spelling(unknown[0]).isdigit():
            remedy = "Say what each number means, as in classes={1: 'First', 2: 'Second'}"
        if not names:
            remedy = "Leave out classes=[], or pass label=False to ignore the labels"
        raise DataError(
            f"{table.place(first(written == unknown[0]))}: the label {unknown[0][:80]!r} is not among "
            f"the classes {list(dict.fromkeys(names.values()))[:20]}.\n{remedy}."
        )
    labels = written.map({label: names[key(label)] for label in counts})
    return labels, list(dict.fromkeys(names.values()))


def _found(table: Table, counts: Counter[str]) -> dict[str, str]:
    if not counts:
        raise DataError(
            f"{table.name} has no labels. Pass label= to name their column, classes=[...] to list the "
            "classes that a model should choose from, or classes=[] for link prediction alone."
        )
    spellings: Counter[str] = Counter()
    for label, count in counts.items():
        spellings[spelling(label)] += count
    names: dict[str, str] = {}
    for name, _ in spellings.most_common():
        names.setdefault(key(name), name)
    if odd := [name for folded, name in names.items() if folded in PLACEHOLDERS]:
        warn(f"{table.name}: {odd[0]!r} was read as a class. If it means no label, pass missing={odd[0]!r}.")
    if all(name.isdecimal() for name in names):
        message = "the classes are numbers, which tell a model nothing. Pass classes={0: 'A name', ...}."
        warn(f"{table.name}: {message}")
        return dict(sorted(names.items(), key=lambda item: int(item[0])))
    return dict(sorted(names.items()))


def _given(classes: Classes, counts: Counter[str]) -> dict[str, str]:
    if isinstance(classes, Mapping):
        return {key(name): spelling(name) for name in classes.values()} | {
            key(label): spelling(name) for label, name in classes.items()
        }
    if isinstance(classes, str) or not isinstance(classes, Iterable):
        raise SettingError(f"classes must be a list of names, such as ['Sport', 'Music'], not {classes!r}.")
    listed = [spelling(name) for name in (sorted(classes) if isinstance(classes, set) else classes)]
    names = {key(name): name for name in listed}
    if len(names) < len(listed) or "" in names:
        raise SettingError(f"classes must be distinct, letter case aside, and not empty: {listed}.")
    labels = {key(label) for label in counts}
    # Numbers count positions in the list only if a 0 shows where the counting starts.
    if "0" in labels and not labels & set(names):
        return {str(position): name for position, name in enumerate(listed)}
    return names


def read_split(table: Table, column: int, missing: Iterable[object]) -> pd.Series:
    """Return "train", "valid", "test" or a missing value for each node."""
    written = table.column(column)
    folded = written.map({value: key(value) for value in written.unique()})
    parts = folded.map(PART_NAMES)
    if (wrong := parts.isna() & ~folded.isin(["", "none", *PLACEHOLDERS, *map(key, missing)])).any():
        row = first(wrong)
        raise DataError(
            f"{table.place(row)}: the split {written.iloc[row][:80]!r} is not train, valid or test.\n"
            "Correct it, leave it empty, or pass split=False to ignore the column."
        )
    return parts
