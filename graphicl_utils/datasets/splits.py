"""Training, validation and test nodes, as in the paper's appendix A.3.1."""

from __future__ import annotations

import numpy as np

from .graph import PARTS, NodeIds, TextGraph
from .hashing import uniform

Split = dict[str, NodeIds]
PART_NAMES = {"training": "train", "val": "valid", "validation": "valid", "dev": "valid", "testing": "test"}
PART_NAMES |= {part: part for part in PARTS}


def node_split(
    graph: TextGraph, seed: int = 0, shots: int | None = None, given: Split | None = None
) -> Split:
    """Return the nodes of each part, sorted, with at most `shots` training nodes of each class.

    The split is the `given` one, the graph's own, or else TAPE's 60/20/20 of the labelled nodes.
    """
    labels = graph.label_codes()
    if given:
        split = dict(given)
    elif "split" in graph.nodes:
        own = graph.nodes["split"].fillna("").to_numpy(dtype=object)
        split = {part: np.flatnonzero((own == part) & (labels >= 0)) for part in PARTS}
    else:
        labelled = np.flatnonzero(labels >= 0)
        # TAPE shuffles with NumPy's legacy generator; default_rng would give other test nodes.
        order = labelled[np.random.RandomState(seed).permutation(len(labelled))]
        parts = np.split(order, [int(0.6 * len(order)), int(0.8 * len(order))])
        split = dict(zip(PARTS, map(np.sort, parts), strict=True))
    if graph.info.test_sample and not given:
        split["test"] = _draw(split["test"], graph.info.test_sample, seed, "test sample")
    if shots is not None and len(train := split["train"]):
        kept = [
            _draw(train[labels[train] == label], shots, seed, "shots") for label in np.unique(labels[train])
        ]
        split["train"] = np.sort(np.concatenate(kept))
    return split


def _draw(nodes: NodeIds, count: int, seed: int, role: str) -> NodeIds:
    """Draw so that a smaller count gives a subset of a larger one."""
    return np.sort(nodes[np.argsort(uniform(nodes, seed, role), kind="stable")[:count]])
