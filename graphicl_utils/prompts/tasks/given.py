"""A user's own split of nodes or of pairs, in the forms that people write it."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd

from graphicl_utils.datasets.graph import PARTS, NodeIds, TextGraph, pair_keys
from graphicl_utils.datasets.link_splits import Pairs
from graphicl_utils.datasets.splits import Split
from graphicl_utils.errors import DataError, SettingError, warn

_PARTS = {"training": "train", "val": "valid", "validation": "valid", "dev": "valid", "testing": "test"}
_PARTS |= {part: part for part in PARTS}
_LINKED = dict.fromkeys(["true", "yes", "1", "1.0"], True) | dict.fromkeys(["false", "no", "0", "0.0"], False)
_COLUMNS = ["source", "target", "linked", "split"]


def given_split(graph: TextGraph, given: Mapping[str, Any]) -> Split:
    """Check `split=`, whose parts are node indices, ids or masks. Only its test nodes may lack a label."""
    parts = {_PARTS.get(_plain(name)): given[name] for name in given} if isinstance(given, Mapping) else {}
    if not parts or None in parts or len(parts) < len(given):
        raise SettingError('split= takes nodes by part: {"train": [...], "valid": [...], "test": [...]}.')
    listed = [_listed(graph, part, parts.get(part)) for part in PARTS]
    values = np.concatenate(listed)
    nodes = _indices(graph, values, "split=")
    if (nodes < 0).any():
        raise SettingError(
            f"split= names {values[nodes < 0][0]!r}, which is not in the graph ({(nodes < 0).sum()} such). "
            f"Give node ids, or indices from 0 to {len(graph) - 1}."
        )
    split = dict(
        zip(
            PARTS, map(np.unique, np.split(nodes, np.cumsum([len(some) for some in listed[:2]]))), strict=True
        )
    )
    uses = np.bincount(np.concatenate(list(split.values())), minlength=len(graph))
    if uses.max() > 1:
        raise SettingError(f"Node {uses.argmax()} is in two parts of split=, which would leak its label.")
    known = np.concatenate([split["train"], split["valid"]])
    if len(unlabelled := known[graph.label_codes()[known] < 0]):
        raise SettingError(
            f"Node {unlabelled[0]} has no label, so it can only be in the test part of split=."
        )
    return split


def given_pairs(graph: TextGraph, table: pd.DataFrame) -> dict[str, Pairs]:
    """Check `pairs=`: a table with the columns source and target (node indices or ids), linked and split."""
    names = [_plain(name) for name in table.columns] if isinstance(table, pd.DataFrame) else []
    if any(names.count(name) != 1 for name in _COLUMNS):
        raise DataError(
            "pairs= takes a DataFrame with the columns source, target, linked and split, "
            f"not {names or type(table).__name__}.\n"
            "Read a file with pandas, giving its separator and header row, and rename any column."
        )
    table = table.set_axis(names, axis=1)[_COLUMNS].dropna(how="all")
    ends = _indices(graph, table[["source", "target"]].to_numpy(object).ravel(), "pairs=").reshape(-1, 2)
    said, parts = table["linked"].map(_plain).map(_LINKED), table["split"].map(_plain).map(_PARTS)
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
                f"pairs=, row {table.index[rows][0]} {fault} ({rows.sum()} such rows). Mend or drop it."
            )
    return {part: Pairs(ends[parts == part], linked[parts == part]) for part in PARTS}


def _plain(value: object) -> str:
    return str(value).strip().lower()


def _listed(graph: TextGraph, part: str, nodes: Any) -> Any:
    if nodes is None:
        return np.empty(0, object)
    # An iterator would be empty by the time that `task.replace` reads it again.
    if isinstance(nodes, Collection) and not isinstance(nodes, str | Mapping):
        values = np.atleast_1d(np.asarray(nodes if hasattr(nodes, "__array__") else list(nodes)).squeeze())
        if values.shape == (len(graph),) and len(graph) > 2 and set(values.tolist()) <= {0, 1}:
            return np.flatnonzero(values).astype(object)
        if values.ndim == 1 and values.dtype != bool:
            return values.astype(object)
    raise SettingError(
        f"The {part} part of split= must be a list of nodes, or a mask of {len(graph)} values."
    )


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
    if (by_id >= 0).all() and (by_id != by_index).any() and whole.nunique() < len(graph):
        warn(
            f"The numbers in {where} were read as positions in graph.nodes. If they are ids, give them as text."
        )
    return by_index
