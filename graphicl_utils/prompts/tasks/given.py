"""A user's own split of nodes or of pairs, in the forms that people write it."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd

from graphicl_utils.datasets.graph import PARTS, NodeIds, TextGraph, pair_keys
from graphicl_utils.datasets.link_splits import Pairs
from graphicl_utils.datasets.splits import PART_NAMES, Split
from graphicl_utils.errors import DataError, SettingError, warn
from graphicl_utils.files import PathLike

_LINKED = dict.fromkeys(["true", "yes", "1", "1.0"], True) | dict.fromkeys(["false", "no", "0", "0.0"], False)
_NUMBER = r"(0|[1-9]\d{0,14})(\.0+)?"


def given_split(graph: TextGraph, given: Mapping[str, Any]) -> Split:
    """Check `split=`, whose parts are node indices, ids or masks. Only its test nodes may lack a label."""
    names = (
        {PART_NAMES.get(str(key).strip().lower()): key for key in given} if isinstance(given, Mapping) else {}
    )
    if not names or None in names or len(names) < len(given):
        raise SettingError('split= takes nodes by part: {"train": [...], "valid": [...], "test": [...]}.')
    parts = {part: _listed(graph, part, given[names[part]] if part in names else None) for part in PARTS}
    # All parts are read together, so that numbers cannot be ids in one and indices in another.
    written = [node for nodes in parts.values() if nodes.dtype != bool for node in nodes]
    index = dict(zip(written, _indices(graph, written, "split="), strict=True))
    if unknown := [node for node, place in index.items() if place < 0]:
        raise SettingError(
            f"split= names {unknown[0]!r}, which is not in the graph ({len(unknown)} such). "
            f"Give node ids, or indices from 0 to {len(graph) - 1}."
        )
    split = {}
    for part, nodes in parts.items():
        places = np.flatnonzero(nodes) if nodes.dtype == bool else [index[node] for node in nodes]
        split[part] = np.unique(np.array(places, np.int64))
    uses = np.bincount(np.concatenate(list(split.values())), minlength=len(graph))
    if uses.max() > 1:
        raise SettingError(f"Node {uses.argmax()} is in two parts of split=, which would leak its label.")
    known = np.concatenate([split["train"], split["valid"]])
    if len(unlabelled := known[graph.label_codes()[known] < 0]):
        raise SettingError(f"Node {unlabelled[0]} has no label, so split= can only test it.")
    return split


def given_pairs(graph: TextGraph, given: pd.DataFrame | PathLike) -> dict[str, Pairs]:
    """Check `pairs=`: a DataFrame or a file, with the columns source, target, linked and split."""
    from graphicl_utils.datasets.reading.inputs import as_table  # It imports NetworkX, which is slow.
    from graphicl_utils.datasets.reading.table import Wanted, first, plain

    if not isinstance(given, pd.DataFrame | str | os.PathLike):
        raise SettingError(f"pairs= takes a DataFrame or a file's path, not {type(given).__name__}.")
    by_either, by_id = ["source", "target", "linked", "split"], ["sourceid", "targetid", "linked", "split"]
    table = as_table(given, Wanted("edges", frozenset(by_either + by_id)), None, None)
    header = [plain(name) for name in table.header]
    names = by_either if "source" in header else by_id
    if any(header.count(name) != 1 for name in names):
        raise DataError(
            f"pairs= needs one column each named source, target, linked and split, but {table.name} has "
            f"{table.header or 'no such header'}."
        )
    columns = [header.index(name) for name in names]
    source, target, said, parts = map(table.column, columns)
    written = pd.Series(np.column_stack([source, target]).ravel(), dtype="str")
    if names == by_either and isinstance(given, pd.DataFrame):
        written = table.cells.iloc[:, columns[:2]].to_numpy(object).ravel()
    elif names == by_either and written.str.fullmatch(_NUMBER).all():  # A file cannot mark digits as text.
        written = written.astype(float)
    ends = _indices(graph, written, "pairs=").reshape(-1, 2)
    said, parts = said.str.lower().map(_LINKED), parts.str.lower().map(PART_NAMES)
    keys, linked = pair_keys(ends, len(graph)), said.isin([True]).to_numpy()
    faults = {
        "names a node that is not in the graph": (ends < 0).any(axis=1),
        "joins a node to itself": ends[:, 0] == ends[:, 1],
        "repeats an earlier pair": pd.Series(keys).duplicated().to_numpy(),
        "has a split other than train, valid or test": parts.isna().to_numpy(),
        "has a value of linked other than True or False": said.isna().to_numpy(),
        "is marked unlinked but is an edge": ~linked & np.isin(keys, pair_keys(graph.edges, len(graph))),
    }
    for fault, rows in faults.items():
        if rows.any():
            raise DataError(
                f"pairs=: {table.place(first(rows))} {fault} ({rows.sum()} such). Mend or drop it."
            )
    return {part: Pairs(ends[parts == part], linked[parts == part]) for part in PARTS}


def _listed(graph: TextGraph, part: str, nodes: Any) -> Any:
    """Return one part as an array: of booleans for a mask, and otherwise of objects."""
    if nodes is None:
        return np.empty(0, object)
    # An iterator would be empty by the time that `task.replace` reads it again.
    if isinstance(nodes, Collection) and not isinstance(nodes, str | Mapping):
        values = np.atleast_1d(np.asarray(nodes if hasattr(nodes, "__array__") else list(nodes)).squeeze())
        if values.shape == (len(graph),) and len(graph) > 2 and set(values.tolist()) <= {0, 1}:
            return values.astype(bool)
        if values.ndim == 1 and values.dtype != bool:
            return values.astype(object)
    raise SettingError(f"split= needs a list of nodes for {part}, or a mask of {len(graph)} values.")


def _indices(graph: TextGraph, values: Any, where: str) -> NodeIds:
    """Return each node's index, or -1. Text is an id. So are numbers, if more of them are ids than indices."""
    given, ids = pd.Series(values).infer_objects(), pd.Index(graph.nodes["id"])
    if given.dtype.kind not in "iuf":
        return ids.get_indexer(given.astype("str").str.strip())
    whole = given.where(given % 1 == 0).astype("Int64")
    by_index = whole.where(whole.between(0, len(graph) - 1)).fillna(-1).to_numpy(np.int64)
    by_id = ids.get_indexer(whole.astype("str"))
    if (by_id >= 0).sum() > (by_index >= 0).sum():
        return by_id
    if (by_id >= 0).all() and (by_id != by_index).any():
        columns = ", or name the columns source_id and target_id" if where == "pairs=" else ""
        warn(
            f"The numbers in {where} were read as positions in graph.nodes. "
            f"If they are ids, give them as text{columns}."
        )
    return by_index
