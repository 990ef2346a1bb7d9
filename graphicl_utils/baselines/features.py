"""Node features for baselines: bag-of-words, or anything that `embed` takes."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from graphicl_utils.datasets.embeddings import ALIASES, Matrix, Source, embed, embedding_name, is_gia, is_name
from graphicl_utils.datasets.graph import TextGraph
from graphicl_utils.errors import DataError, check_choice, warn
from graphicl_utils.prompts.tasks import Task

VOCABULARY = 3000


def node_features(task: Task, source: Source) -> tuple[Matrix, str]:
    """Return a row of unit length for each node, and the name that results give these features."""
    graph = task.visible
    if not is_name(source):
        if task.kind == "link":
            warn(
                "If these features were trained on the graph, as GIA's are, they encode the held-out edges "
                "and link accuracy will be too high."
            )
        return unit_rows(embed(graph, source)), embedding_name(graph, source)
    name = str(source)
    # Without this, a mistyped "bow" would be looked for on Hugging Face.
    if "/" not in name and "\\" not in name and not is_gia(name):
        check_choice(
            'features (if not a matrix, a .npy file or an "owner/model")',
            name,
            ["bow", "tfidf", "gia", *ALIASES],
        )
    return unit_rows(bag_of_words(graph) if name == "bow" else embed(graph, name)), name


def bag_of_words(graph: TextGraph) -> Matrix:
    """Mark which of the commonest words each node's text holds."""
    from sklearn.feature_extraction.text import CountVectorizer

    try:
        marks = CountVectorizer(binary=True, stop_words="english", dtype=np.float32).fit_transform(
            graph.texts()
        )
    except ValueError as error:
        raise DataError("Bag-of-words found no words in the nodes' text. Give other features=.") from error
    # scikit-learn's own max_features breaks ties differently from one processor to another.
    commonest = np.argsort(-marks.getnnz(axis=0), kind="stable")[:VOCABULARY]
    return sparse.csr_array(marks[:, np.sort(commonest)])


def row_sums(matrix: Matrix) -> NDArray[Any]:
    return np.asarray(matrix.sum(axis=1)).ravel()


def scale_rows(matrix: Matrix, factors: NDArray[Any]) -> Matrix:
    return sparse.diags_array(factors.astype(np.float32)) @ matrix


def unit_rows(matrix: Matrix) -> Matrix:
    """Scale each row to length 1, so that one set of defaults suits every kind of feature."""
    matrix = matrix.astype(np.float32, copy=False)
    return scale_rows(matrix, 1 / np.maximum(np.sqrt(row_sums(matrix * matrix)), 1e-12))


def smoothing(graph: TextGraph, loops: bool = True) -> Matrix:
    """Return the adjacency matrix with each edge divided by the root of its ends' degrees, as in a GCN."""
    adjacency = graph.adjacency()
    if loops:
        adjacency = adjacency + sparse.eye_array(len(graph), dtype=np.float32)
    roots = sparse.diags_array(np.maximum(row_sums(adjacency), 1) ** -0.5)
    return sparse.csr_array(roots @ adjacency @ roots)
