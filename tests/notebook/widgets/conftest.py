"""What the widget tests share."""

import pandas as pd
import pytest

import graphicl_utils as gi


@pytest.fixture
def task(toy):
    return gi.NodeClassification(toy, embeddings="tfidf")


@pytest.fixture
def own_graph():
    """A ring with chords, whose last node has no label."""
    count = 30
    labels = ["odd" if node % 2 else "even" for node in range(count - 1)]
    nodes = pd.DataFrame({"id": [f"P-{node}" for node in range(count)], "label": [*labels, None]})
    nodes["title"] = [f"private words {node} topic{node % 4}" for node in range(count)]
    return gi.TextGraph(nodes, [(node, (node + step) % count) for node in range(count) for step in (1, 4)])
