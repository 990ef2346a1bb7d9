"""Cora: machine-learning papers in seven topics."""

from __future__ import annotations

from pathlib import Path

import pandas as pd

from ..graph import GraphInfo
from .spec import Dataset, File, Source, Tables, read_csv, squeeze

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
    nodes = pd.DataFrame(
        {
            "id": papers["paper_id"],
            "title": squeeze(papers["title"]),
            "body": squeeze(papers["abstract"]),
            "label": papers["paper_id"].map(topics),
        }
    )
    edges = pd.Index(nodes["id"]).get_indexer(read_csv(citations).to_numpy().ravel()).reshape(-1, 2)
    return nodes, edges, CLASSES


CORA = Dataset(
    GraphInfo(
        "cora",
        noun="paper",
        relation="citation",
        citation="McCallum et al., Automating the Construction of Internet Portals, 2000; "
        "text from He et al., Harnessing Explanations (TAPE), arXiv:2305.19523.",
        terms="No licence is stated for the data.",
    ),
    (Source("csv", read_csvs, tuple(File(n, (f"{BASE}/{n}",), sha) for n, sha in CHECKSUMS.items())),),
    nodes=2708,
    edges=5278,
    classes=7,
)
