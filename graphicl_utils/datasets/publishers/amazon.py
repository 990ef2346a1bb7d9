"""The five Amazon graphs of CS-TAG. One CSV holds each graph's text, labels and edges."""

from __future__ import annotations

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from graphicl_utils.datasets.graph import GraphInfo
from graphicl_utils.datasets.spec import Dataset, File, Source, Tables, drive, hub
from graphicl_utils.errors import DataError

from .releases import split_texts
from .tables import read_csv, unmark

Layout = Callable[[pd.Series], pd.DataFrame]


def read(layout: Layout, path: Path) -> Tables:
    rows = read_csv(path)
    if "node_id" in rows and not np.array_equal(rows["node_id"].astype("int64"), rows.index):
        raise DataError(f"The rows of {path.name} are not in the order of their node_id.")
    # Lists of these classes in other projects, and in the paper, are in other orders.
    names = pd.DataFrame({"code": rows["label"].astype("int64"), "name": unmark(rows["category"])})
    classes = names.drop_duplicates().sort_values("code")
    if not (classes["code"].is_unique and classes["name"].is_unique):
        raise DataError(f"The label and category columns of {path.name} disagree.")
    lists = [json.loads(cell) for cell in rows["neighbour"].tolist()]
    sources = np.repeat(np.arange(len(lists)), [len(others) for others in lists])
    targets = np.fromiter((other for others in lists for other in others), np.int64)
    nodes = layout(unmark(rows["text"])).assign(label=names["name"])
    return nodes, np.column_stack([sources, targets]), classes["name"].tolist()


# What a node is, how its text is laid out, and what prompts say about that text.
Kind = tuple[str, Layout, str]
TITLES: Kind = ("product", lambda texts: texts.to_frame("title"), "Each is known by its title.")
REVIEWS: Kind = ("product", lambda texts: texts.to_frame("body"), "Each is known by one customer's review.")
BOOKS: Kind = ("book", split_texts, "Each is known by its title and description.")


# Each graph's CSV by its name on Hugging Face and its id on Google Drive.
FILES = {
    "sports": ("Fitness", "1XyI6TbW9sXU0rIDcQLi0UJTrlKWHuabI"),
    "computers": ("Computers", "1vwaeZqTogyfxjiPW6-sKNY_Pwg0GPylw"),
    "photo": ("Photo", "1HhR-XIga6x00r1eWqBl_y5oHhIKnBFtw"),
    "children": ("Children", "1mERB7AF31EGHbyfvQpKholgk1cTSCKBj"),
    "history": ("History", "1gpBLHC6dbcpy9Ug_cvaEEzEegnRJ9dsQ"),
}
LOOPS = "Table 9's edges include one self-loop for each node."
REMARKS = {
    "sports": LOOPS,
    "children": LOOPS,
    "history": "Table 9 prints 13 classes, but the data and Table 13 have 12.",
}
Counts = tuple[int, int, int]


def _amazon(name: str, subject: str, kind: Kind, counts: Counts, published: Counts) -> Dataset:
    (noun, layout, text), (stem, drive_id) = kind, FILES[name]
    info = GraphInfo(
        name,
        noun=noun,
        relation="co-purchase",
        description=f"The {noun}s come from Amazon's {subject}. {text}",
        shots=300,
        citation="Yan et al., A Comprehensive Study on Text-attributed Graphs (CS-TAG), NeurIPS 36, 2023.",
        terms="The host's card says MIT, which does not settle the rights in the texts.",
    )
    older = "Sports_Fitness_Final.csv" if stem == "Fitness" else f"{stem}_Final.csv"
    file = File(
        f"{stem}.csv", (f"{hub('Sherirto/CSTAG')}/{stem}/{stem}.csv", drive(drive_id)), others=(older,)
    )
    return Dataset(
        info,
        (Source("cs-tag", partial(read, layout), (file,)),),
        dict(zip(("nodes", "edges", "classes"), counts, strict=True)),
        edges_certain=name == "children",
        published=published,
        remark=REMARKS.get(name, ""),
        alias=f"amazon-{name}",
    )


SPORTS = _amazon(
    "sports", "sports and fitness department", TITLES, (173055, 1510067, 13), (173055, 1946555, 13)
)
COMPUTERS = _amazon("computers", "computer department", REVIEWS, (87229, 628274, 10), (87229, 721107, 10))
PHOTO = _amazon("photo", "camera and photo department", REVIEWS, (48362, 436891, 12), (48362, 500939, 12))
CHILDREN = _amazon("children", "shelves for children", BOOKS, (76875, 1162522, 24), (76875, 1631453, 24))
HISTORY = _amazon("history", "history shelves", BOOKS, (41551, 251590, 12), (41551, 358574, 13))
