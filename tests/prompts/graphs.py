"""Generated graphs with isolated nodes, hubs, ties and empty classes."""

import numpy as np
import pandas as pd
from hypothesis import strategies as st

import graphicl_utils as gi

CLASSES = ["Red", "Green", "Blue", "Unused"]


def make_graph(labels, edges, titles=None, bodies=None):
    titles = titles or [f"title{node}" for node in range(len(labels))]
    bodies = bodies or [f"body{node}" for node in range(len(labels))]
    return gi.TextGraph(pd.DataFrame({"title": titles, "body": bodies, "label": labels}), edges, CLASSES)


@st.composite
def graphs(draw, min_edges=0):
    """A graph, and small whole-number vectors for it, so that similarities often tie or vanish."""
    count = draw(st.integers(10, 24))
    node = st.integers(0, count - 1)
    pair = st.tuples(node, node).filter(lambda ends: ends[0] < ends[1])
    edges = draw(st.lists(pair, min_size=min_edges, max_size=count, unique=True))
    hub = draw(node)
    edges += [(hub, spoke) for spoke in draw(st.lists(node, max_size=count))]
    labels = draw(st.lists(st.sampled_from(CLASSES[:3]), min_size=count, max_size=count))
    vectors = draw(st.lists(st.tuples(*[st.integers(-1, 2)] * 3), min_size=count, max_size=count))
    return make_graph(labels, edges), np.array(vectors, float)
