"""Cora: machine-learning papers in seven topics."""

from __future__ import annotations

from pathlib import Path

import pandas as pd

from graphicl_utils.datasets.graph import GraphInfo
from graphicl_utils.datasets.spec import CITES, TAPE, Dataset, Source, Tables, graph_com, under

from .releases import read_release
from .tables import read_csv, squeeze

CLASSES = [
    "Case Based",
    "Genetic Algorithms",
    "Neural Networks",
    "Probabilistic Methods",
    "Reinforcement Learning",
    "Rule Learning",
    "Theory",
]
BASE = "https://raw.githubusercontent.com/agiresearch/PromptGFM/f2e70fe46a5d68960094bcb77a2f7e3bd16574f3/dataset/cora"
CHECKSUMS = {
    "node_info.csv": "991487cfee4eb8fa620091723e1d8642c36871a4a1386769fcb578934095c15e",
    "data.csv": "579af44666a2fb9677a3c3e1023660fe453dacb4dfb5a67a3368a98b4fba42cc",
    "graph.csv": "669df11ef385456b628c57b0009564eebe21e263d2f14ddbd32d39dfd30a0c79",
}


def read_csvs(texts: Path, labels: Path, citations: Path) -> Tables:
    papers = read_csv(texts)
    topics = read_csv(labels).set_index("paper_id")["label"].str.replace("_", " ")
    nodes = papers[["title", "abstract"]].apply(squeeze).rename(columns={"abstract": "body"})
    nodes = nodes.assign(id=papers["paper_id"], label=papers["paper_id"].map(topics))
    edges = pd.Index(nodes["id"]).get_indexer(read_csv(citations).to_numpy().ravel()).reshape(-1, 2)
    return nodes, edges, CLASSES


def read_graph_com(graph: Path, texts: Path, categories: Path) -> Tables:
    nodes, edges, _ = read_release(graph, texts, categories, with_split=False)
    return nodes, edges, CLASSES


CORA = Dataset(
    GraphInfo(
        "cora",
        noun="paper",
        relation="citation",
        citation=f"McCallum et al., Automating the Construction of Internet Portals, 2000; text from {TAPE}.",
        terms="No licence is stated for the data.",
    ),
    (
        Source("csv", read_csvs, under(BASE, CHECKSUMS), verbs=CITES),
        Source(
            "graph-com",
            read_graph_com,
            graph_com(
                "cora",
                "58effe764f4f0a15363d2b168445c2c66dc81220e51621d74156f7139d8ee2ad",
                "95455e90a37df26903d4dc4d8793c5518599229d4a20703e93607a094081da66",
            ),
            caveat="A missing title or abstract is probably filled with the previous paper's. "
            "gi.report counts such copies. Recorded results use the other text.",
            automatic=False,
        ),
    ),
    {"nodes": 2708, "edges": 5278, "classes": 7},
    published=(2708, 5429, 7),
)
