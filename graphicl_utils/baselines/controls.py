"""Controls that need neither an LLM nor training."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphicl_utils.datasets.embeddings import Matrix
from graphicl_utils.datasets.graph import NodeIds

from .features import row_sums, smoothing
from .problem import Fit, Problem, best_threshold


def majority(problem: Problem) -> Fit:
    return Fit(np.full(len(problem.asked), problem.majority), {})


def label_propagation(problem: Problem) -> Fit:
    """Spread the training labels along the edges, as Zhou and others (2004) do, with alpha 0.9."""
    known = np.zeros((len(problem.graph), problem.classes), np.float32)
    known[problem.train.items, problem.train.labels] = 1
    average, beliefs = smoothing(problem.graph, loops=False), known
    for _ in range(50):
        beliefs = 0.9 * (average @ beliefs) + 0.1 * known
    beliefs = beliefs[problem.asked]
    return Fit(np.where(beliefs.any(axis=1), beliefs.argmax(axis=1), problem.majority), {})


def common_neighbors(problem: Problem) -> Fit:
    return _cut(problem, _dot_products(problem.graph.adjacency()))


def cosine(problem: Problem) -> Fit:
    return _cut(problem, _dot_products(problem.features))


def _dot_products(rows: Matrix) -> Callable[[NodeIds], NDArray[Any]]:
    def score(pairs: NodeIds) -> NDArray[Any]:
        chunks = np.array_split(pairs, len(pairs) // 10_000 + 1)
        return np.concatenate([row_sums(rows[chunk[:, 0]] * rows[chunk[:, 1]]) for chunk in chunks])

    return score


def _cut(problem: Problem, score: Callable[[NodeIds], NDArray[Any]]) -> Fit:
    """Call a pair linked if its score passes the threshold that suits the training and validation pairs."""
    pairs, labels = (np.concatenate(both) for both in zip(problem.train, problem.valid, strict=True))
    threshold = best_threshold(score(pairs), labels)
    return Fit((score(problem.asked) > threshold).astype(np.int64), {"threshold": threshold})
