"""Hops and PageRank on a sparse adjacency matrix."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from graphicl_utils.datasets.graph import NodeIds

if TYPE_CHECKING:
    from scipy.sparse import csr_array


def ring(adjacency: csr_array, node: int, hop: int, without: int | None = None) -> NodeIds:
    """Return the nodes at distance exactly `hop`, in node order, as if `without` were not in the graph."""
    seen = np.zeros(adjacency.shape[0], bool)
    seen[[node] if without is None else [node, without]] = True
    frontier = np.array([node], np.int64)
    for _ in range(hop):
        reached = adjacency[frontier].indices
        frontier = np.unique(reached[~seen[reached]]).astype(np.int64)
        seen[frontier] = True
    return frontier


def pagerank(adjacency: csr_array, damping: float = 0.85) -> NDArray[np.float64]:
    """Return each node's PageRank. NetworkX gives the same, but needs far more memory on large graphs."""
    count = adjacency.shape[0]
    degrees = np.diff(adjacency.indptr)
    isolated, links = degrees == 0, adjacency.astype(np.float64)
    rank = np.full(count, 1 / count)
    for _ in range(200):
        spread = links @ (rank / np.maximum(degrees, 1)) + rank[isolated].sum() / count
        rank, before = damping * spread + (1 - damping) / count, rank
        if np.abs(rank - before).sum() < 1e-12:
            break
    return rank
