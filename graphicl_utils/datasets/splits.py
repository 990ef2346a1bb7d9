"""Training, validation and test nodes, as in the paper's appendix A.3.1."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import numpy as np

from graphicl_utils.errors import SettingError

from .graph import PARTS, NodeIds, TextGraph
from .hashing import uniform

Split = dict[str, NodeIds]


def node_split(graph: TextGraph, seed: int = 0, shots: int | None = None) -> Split:
    """Return the labelled nodes of each part, sorted: the graph's own split, or else TAPE's 60/20/20."""
    labels = graph.label_codes()
    if "split" in graph.nodes:
        given = graph.nodes["split"].fillna("").to_numpy(dtype=object)
        split = {part: np.flatnonzero((given == part) & (labels >= 0)) for part in PARTS}
    else:
        labelled = np.flatnonzero(labels >= 0)
        # TAPE shuffles with NumPy's legacy generator; default_rng would give other test nodes.
        order = labelled[np.random.RandomState(seed).permutation(len(labelled))]
        parts = np.split(order, [int(0.6 * len(order)), int(0.8 * len(order))])
        split = dict(zip(PARTS, map(np.sort, parts), strict=True))
    if graph.info.test_sample:
        split["test"] = _draw(split["test"], graph.info.test_sample, seed, "test sample")
    return keep_shots(split, labels, shots, seed)


def keep_shots(split: Split, labels: NodeIds, shots: int | None, seed: int) -> Split:
    """Thin the training nodes to at most `shots` of each class. Fewer shots give a subset of more."""
    train = split["train"]
    if shots is None or not len(train):
        return split
    kept = [_draw(train[labels[train] == label], shots, seed, "shots") for label in np.unique(labels[train])]
    return {**split, "train": np.sort(np.concatenate(kept))}


def given_split(graph: TextGraph, parts: Mapping[str, Iterable[int]]) -> Split:
    """Check a user's own split. Only its test nodes may lack a label."""
    if not isinstance(parts, Mapping) or set(parts) - set(PARTS):
        raise SettingError(
            'split= takes node indices by part: {"train": [...], "valid": [...], "test": [...]}.'
        )
    split = {}
    for part in PARTS:
        nodes = np.asarray(list(parts.get(part, ())))
        if nodes.size and (nodes.dtype.kind not in "iu" or nodes.min() < 0 or nodes.max() >= len(graph)):
            raise SettingError(
                f"The {part} part of split= must hold node indices from 0 to {len(graph) - 1}."
            )
        split[part] = np.unique(nodes).astype(np.int64)
    uses = np.bincount(np.concatenate(list(split.values())), minlength=len(graph))
    if uses.max() > 1:
        raise SettingError(f"Node {uses.argmax()} is in two parts of split=, which would leak its label.")
    known = np.concatenate([split["train"], split["valid"]])
    if len(unlabelled := known[graph.label_codes()[known] < 0]):
        raise SettingError(
            f"Node {unlabelled[0]} has no label, so it can only be in the test part of split=."
        )
    return split


def _draw(nodes: NodeIds, count: int, seed: int, role: str) -> NodeIds:
    return np.sort(nodes[np.argsort(uniform(nodes, seed, role), kind="stable")[:count]])
