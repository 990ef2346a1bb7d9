"""Hops, PageRank and cosine similarity, computed so that graphs of millions of nodes fit in memory."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from graphicl_utils.datasets.embeddings import Matrix
from graphicl_utils.datasets.graph import NodeIds


def ring(adjacency: Matrix, node: int, hop: int, without: int | None = None) -> NodeIds:
    """Return the nodes at distance exactly `hop`, in node order, as if `without` were not in the graph."""
    seen = np.zeros(adjacency.shape[0], bool)
    seen[[node] if without is None else [node, without]] = True
    frontier = np.array([node], np.int64)
    for _ in range(hop):
        reached = adjacency[frontier].indices
        frontier = np.unique(reached[~seen[reached]]).astype(np.int64)
        seen[frontier] = True
    return frontier


def pagerank(adjacency: Matrix, damping: float = 0.85) -> NDArray[np.float64]:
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


class Cosine:
    """Similarity between nodes, or between pairs, whose vector is the mean of their ends'."""

    def __init__(self, matrix: Matrix) -> None:
        self._matrix = matrix
        self._norms = _row_norms(matrix)
        self._pair_norms: tuple[NodeIds, NDArray[np.float64]] | None = None

    def to(self, anchor: list[int], candidates: NodeIds) -> NDArray[np.float64]:
        """Return the cosine between `anchor` (one node or two) and each candidate node or pair."""
        query = np.asarray(self._matrix[anchor].sum(axis=0)).ravel()
        if candidates.size * 4 > self._matrix.shape[0]:  # Reading every row beats copying this many.
            dots = _dots(self._matrix, query)[candidates]
        else:
            dots = _dots(self._matrix[candidates.ravel()], query).reshape(candidates.shape)
        if candidates.ndim == 1:
            norms = self._norms[candidates]
        else:
            dots, norms = dots.sum(axis=1), self._norms_of_pairs(candidates)
        # A zero vector is similar to nothing.
        return dots / np.maximum(norms * float(np.linalg.norm(query)), 1e-30)

    def _norms_of_pairs(self, pairs: NodeIds) -> NDArray[np.float64]:
        if self._pair_norms is None or self._pair_norms[0] is not pairs:
            chunks = np.array_split(pairs, len(pairs) // 10_000 + 1)
            norms = [_row_norms(self._matrix[chunk[:, 0]] + self._matrix[chunk[:, 1]]) for chunk in chunks]
            self._pair_norms = pairs, np.concatenate(norms)
        return self._pair_norms[1]


def _dots(matrix: Matrix, query: NDArray[np.float32]) -> NDArray[np.float64]:
    # BLAS treats rows differently by position, so equal texts might not tie; einsum treats all alike.
    dots = np.einsum("ij,j->i", matrix, query) if isinstance(matrix, np.ndarray) else matrix @ query
    return np.asarray(dots, np.float64)


def _row_norms(matrix: Matrix) -> NDArray[np.float64]:
    dense = isinstance(matrix, np.ndarray)
    squares = np.einsum("ij,ij->i", matrix, matrix) if dense else matrix.multiply(matrix).sum(axis=1)
    return np.sqrt(np.asarray(squares, np.float64))
