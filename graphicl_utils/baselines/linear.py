"""Logistic regression on plain and on neighbour-averaged features. It needs no PyTorch."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy import sparse

from graphicl_utils.datasets.embeddings import Matrix
from graphicl_utils.datasets.graph import NodeIds, pair_keys
from graphicl_utils.datasets.hashing import shuffled

from .controls import majority
from .features import row_sums, scale_rows, smoothing, unit_rows
from .problem import Examples, Fit, Problem

STRENGTHS = (1.0, 10.0, 100.0)
"""The values of scikit-learn's C that are tried on the validation items."""
MOST_PAIRS = 100_000
"""A large graph has millions of training pairs, whose features would not fit in memory."""


def logistic(problem: Problem) -> Fit:
    features = problem.features
    if problem.links:
        return _regress(problem, lambda pairs: _products(features[pairs[:, 0]], features[pairs[:, 1]]))
    return _regress(problem, lambda nodes: features[nodes])


def logistic_neighbors(problem: Problem) -> Fit:
    graph, features = problem.graph, problem.features
    if not problem.links:
        average = smoothing(graph)
        once = average @ features
        return _regress(problem, lambda nodes: _compact(unit_rows(average[nodes] @ once)))
    sums, edges = graph.adjacency() @ features + features, pair_keys(graph.edges, len(graph))

    def describe(pairs: NodeIds) -> Matrix:
        # A training edge is in the graph and a test edge is not, so each end must forget the other.
        joined = np.isin(pair_keys(pairs, len(graph)), edges)
        return _products(
            *(
                unit_rows(sums[end] - scale_rows(features[other], joined))
                for end, other in (pairs.T, pairs.T[::-1])
            )
        )

    return _regress(problem, describe)


def _compact(rows: Matrix) -> Matrix:
    """Averaging fills sparse rows in, and past a point a dense array is the faster."""
    return rows.toarray() if sparse.issparse(rows) and rows.nnz > 0.15 * np.prod(rows.shape) else rows


def _products(first: Matrix, second: Matrix) -> Matrix:
    """Describe pairs, the same either way round: their ends' products, and the cosine that these sum to."""
    products = first * second
    columns = [products, row_sums(products)[:, None]]
    return sparse.hstack(columns, format="csr") if sparse.issparse(products) else np.hstack(columns)


def _regress(problem: Problem, describe: Callable[[NodeIds], Matrix]) -> Fit:
    from sklearn.linear_model import LogisticRegression

    train, valid = problem.train, problem.valid
    if problem.links:
        train, valid = _at_most(train), _at_most(valid)
    if len(np.unique(train.labels)) < 2:
        return majority(problem)
    rows = _in_chunks(describe, train.items)
    strengths = STRENGTHS if len(valid.items) else STRENGTHS[1:2]
    models = [LogisticRegression(C=c, max_iter=1000).fit(rows, train.labels) for c in strengths]
    best, chosen = models[0], {}
    if len(valid.items):
        held_out = _in_chunks(describe, valid.items)
        accuracies = [float(model.score(held_out, valid.labels)) for model in models]
        best, chosen = models[int(np.argmax(accuracies))], {"valid_accuracy": max(accuracies)}
    return Fit(best.predict(_in_chunks(describe, problem.asked)), {"C": best.C, **chosen})


def _in_chunks(describe: Callable[[NodeIds], Matrix], items: NodeIds) -> Matrix:
    """Describe a few items at a time, since the steps on the way take many times the result's memory."""
    parts = [describe(chunk) for chunk in np.array_split(items, len(items) // 2000 + 1)]
    if any(map(sparse.issparse, parts)):
        return sparse.vstack([sparse.csr_array(part) for part in parts], format="csr")
    return np.vstack(parts)


def _at_most(examples: Examples) -> Examples:
    kept = np.sort(shuffled(len(examples.items), "logistic")[:MOST_PAIRS])
    return Examples(examples.items[kept], examples.labels[kept])
