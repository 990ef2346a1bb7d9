"""Ideas to try as they are or to copy: a component for `components=`, and two checks for `transform=`."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphicl_utils.datasets.graph import TextGraph

__all__ = ["masked_titles", "neighbor_summary", "neutral_names"]


def neighbor_summary(graph: TextGraph, item: Any) -> str:
    """A component: a node's number of neighbours, and how many have each label. For a pair, those of both ends."""
    names, sentences = ["A", "B"] if isinstance(item, tuple) else [f"The target {graph.info.noun}"], []
    for name, node in zip(names, np.ravel(item), strict=True):
        touching = graph.edges[(graph.edges == node).any(axis=1)]
        labels = graph.nodes["label"].iloc[touching[touching != node]]
        sentences.append(f"{name} has {len(labels)} neighbour{'s' * (len(labels) != 1)}.")
        if counts := [f"{label} ({count})" for label, count in labels.value_counts().items()]:
            sentences.append(f"Their known categories: {', '.join(counts)}.")
    return " ".join(sentences)


def neutral_names(graph: TextGraph) -> TextGraph:
    """A transform: the classes become "Class 1", "Class 2" and so on, so a model must learn them from the prompt.

    The graph's description goes too, as it may speak of the old names: arXiv's says that they read cs.XX.
    """
    names = [f"Class {number}" for number in range(1, len(graph.classes) + 1)]
    return graph.replace(classes=names, description="")


def masked_titles(graph: TextGraph) -> TextGraph:
    """A transform: no title is shown, so a model cannot recall a label by it. The start of the body stands in."""
    texts = zip(graph.nodes["title"], graph.nodes["body"], strict=True)
    bodies = [(body.replace(title, "[title]") if title else body) or "[title]" for title, body in texts]
    return graph.replace(nodes=graph.nodes.assign(title="", body=bodies))
