"""TAPE's subset of ogbn-products: Amazon products that are bought together."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import pandas as pd

from graphicl_utils.datasets.graph import GraphInfo
from graphicl_utils.datasets.spec import OGB, TAPE, Dataset, Source, Tables, hub, under
from graphicl_utils.errors import DataError

from .pickles import opened
from .releases import Data
from .tables import read_csv, unmark

# OGB's names in label order. Its name for label 24 is empty, and five classes have no node in the subset.
NAMES = (
    "Home & Kitchen; Health & Personal Care; Beauty; Sports & Outdoors; Books; Patio, Lawn & Garden; "
    "Toys & Games; CDs & Vinyl; Cell Phones & Accessories; Grocery & Gourmet Food; Arts, Crafts & Sewing; "
    "Clothing, Shoes & Jewelry; Electronics; Movies & TV; Software; Video Games; Automotive; Pet Supplies; "
    "Office Products; Industrial & Scientific; Musical Instruments; Tools & Home Improvement; "
    "Magazine Subscriptions; Baby Products; Uncategorized; Appliances; Kitchen & Dining; "
    "Collectibles & Fine Art; All Beauty; Luxury Beauty; Amazon Fashion; Computers; All Electronics; "
    "Purchase Circles; MP3 Players & Accessories; Gift Cards; Office & School Supplies; Home Improvement; "
    "Camera & Photo; GPS & Navigation; Digital Music; Car Electronics; Baby; Kindle Store; Buy a Kindle; "
    "Furniture & Décor; #508510"
)
CLASSES = NAMES.split("; ")


def read(graph: Path, texts: Path) -> Tables:
    rows = read_csv(texts)
    with opened(graph) as archive:
        data = Data(archive)
        codes, edges, order = data.codes(), data.edges(), data.get("n_id")
        if codes is None or not np.array_equal(np.ravel(order), rows["nid"].astype("int64")):
            raise DataError(f"{texts.name} and {graph.name} do not list the same products in the same order.")
        split = data.split(len(rows))
    nodes = pd.DataFrame(
        {
            "id": rows["uid"],
            "title": unmark(rows["title"].str.strip().replace("NA", "")),
            "body": unmark(rows["content"].str.strip().replace("None", "")),
            "label": pd.Series(codes).map(dict(enumerate(CLASSES))),
            "split": split,
        }
    )
    return nodes, edges, CLASSES


BASE = "https://raw.githubusercontent.com/XiaoxinHe/TAPE/d9881f7e277823d0c3a56851c6ccd0412adc773f/dataset"
STEM = "ogbn-products_subset"
GRAPH = {f"{STEM}.pt": "70bc85fcbc20c65637729abda51f996bb46fdbfc98145d07ec3855a2ba1779e4"}
TEXTS = {f"{STEM}.csv": "87b3733d24563efda4aaf2e03b42f3acba9a61daa9e5c3d40c8f25f822f45137"}
TAPE_FILES = (*under(f"{BASE}/ogbn_products", GRAPH), *under(f"{BASE}/ogbn_products_orig", TEXTS))
TAGLAS_FILES = under(f"{hub('WFRaain/TAG_datasets')}/products", {f"{STEM}.pt": None, f"{STEM}.csv.gz": None})
PRODUCTS = Dataset(
    GraphInfo(
        "products",
        noun="product",
        relation="co-purchase",
        description="The categories are departments of the Amazon shop.",
        test_sample=5000,
        citation=f"{OGB}; subset and text from {TAPE}.",
        terms="OGB names an Amazon licence, whose text could not be found.",
    ),
    (Source("tape", read, TAPE_FILES), Source("taglas", read, TAGLAS_FILES)),
    {"nodes": 54025, "edges": 72319, "classes": 47, "train": 14708, "valid": 1572, "test": 37745},
    published=(54025, 74420, 47),
    remark="Five of OGB's 47 classes have no node in this subset.",
    alias="ogbn-products",
)
