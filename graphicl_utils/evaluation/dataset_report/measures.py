"""The numbers in a dataset report."""

from __future__ import annotations

import numpy as np
import pandas as pd

from graphicl_utils.datasets.graph import NodeIds, TextGraph
from graphicl_utils.datasets.splits import Split


def class_table(graph: TextGraph, split: Split) -> pd.DataFrame:
    """Return each class's size, its nodes in each part, and the share of its edge ends that stay within it."""
    codes, count = graph.label_codes(), len(graph.classes)

    def tally(labels: NodeIds) -> NodeIds:
        return np.bincount(labels[labels >= 0], minlength=count)

    table = pd.DataFrame({"nodes": tally(codes)}, pd.Index(graph.classes, name="class"))
    table["share"] = table["nodes"] / table["nodes"].sum()
    for part, nodes in split.items():
        table[part] = tally(codes[nodes])
    ends = labelled_edges(graph)
    within = ends[ends[:, 0] == ends[:, 1]]
    table["homophily"] = pd.Series(tally(within.ravel()), table.index) / tally(ends.ravel())
    return table


def labelled_edges(graph: TextGraph) -> NodeIds:
    """Return the labels at both ends of each edge that has both."""
    ends = graph.label_codes()[graph.edges]
    return ends[(ends >= 0).all(axis=1)]


def homophily(graph: TextGraph) -> tuple[float, float]:
    """Return the share of edges within one class, and the share if edges were rewired at random."""
    ends = labelled_edges(graph)
    if not len(ends):
        return float("nan"), float("nan")
    shares = np.bincount(ends.ravel()) / ends.size
    return float(np.mean(ends[:, 0] == ends[:, 1])), float(shares @ shares)


def text_table(graph: TextGraph, split: Split) -> pd.DataFrame:
    """Count the empty and the repeated titles, bodies and whole texts, ignoring letter case and spacing."""
    title, body = (_text_codes(graph.nodes[column]) for column in ("title", "body"))
    whole = np.where((title < 0) & (body < 0), -1, (title + 1) * (len(graph) + 1) + body + 1)
    rows = {}
    for name, codes in {"title": title, "body": body, "whole text": whole}.items():
        present = codes >= 0
        rows[name] = {
            "empty": np.sum(~present),
            "repeated": np.sum(present) - len(np.unique(codes[present])),
            "same as previous node": np.sum(present[1:] & (codes[1:] == codes[:-1])),
        }
        if split:
            test = codes[split["test"]]
            rows[name]["test, also in training"] = np.sum(np.isin(test[test >= 0], codes[split["train"]]))
    return pd.DataFrame.from_dict(rows, orient="index")


def _text_codes(texts: pd.Series) -> NodeIds:
    """Number the distinct texts, with -1 for an empty one."""
    folded = texts.str.replace(r"\s+", " ", regex=True).str.strip().str.lower()
    return np.asarray(pd.factorize(folded.where(folded != ""))[0], np.int64)


def without_labelled_neighbor(graph: TextGraph, split: Split) -> int:
    """Count the test nodes that have no training node one hop away."""
    training = np.zeros(len(graph), np.float32)
    training[split["train"]] = 1
    return int(np.sum((graph.adjacency() @ training)[split["test"]] == 0))
