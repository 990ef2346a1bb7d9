"""A synthetic graph of 32 noticeboard posts, small enough to read whole. All its text is made up."""

from __future__ import annotations

from pathlib import Path

from graphicl_utils.datasets.graph import GraphInfo
from graphicl_utils.datasets.spec import Dataset, Source, Tables

from .tables import read_csv


def read() -> Tables:
    nodes = read_csv(Path(__file__).with_name("toy.csv"))
    edges = [(node, int(other)) for node, others in enumerate(nodes.pop("links")) for other in others.split()]
    return nodes, edges, ["Cooking", "Gardening", "Music", "Sport"]


TOY = Dataset(
    GraphInfo(
        "toy",
        noun="post",
        relation="link",
        shots=2,
        terms="Synthetic: written for this kit, and under its licence.",
        notes={"synthetic": True},
    ),
    (Source("built-in", read),),
    keep=False,
)
