"""PubMed: papers on three kinds of diabetes."""

from __future__ import annotations

import json
import re
import tarfile
import zipfile
from pathlib import Path

import pandas as pd

from graphicl_utils.datasets.graph import GraphInfo
from graphicl_utils.datasets.spec import CITES, TAPE, Dataset, File, Source, Tables, drive, graph_com
from graphicl_utils.errors import DataError

from .releases import read_release
from .tables import inside, squeeze

SPELLINGS = {
    "Experimentally induced diabetes": r"experiment",
    "Type 1 diabetes": r"type\W*1",
    "Type 2 diabetes": r"type\W*2",
}
CLASSES = list(SPELLINGS)
TABS = ("Pubmed-Diabetes.NODE.paper.tab", "Pubmed-Diabetes.DIRECTED.cites.tab")


def read_graph_com(graph: Path, texts: Path, categories: Path) -> Tables:
    nodes, edges, written = read_release(graph, texts, categories, with_split=False)
    # Releases spell and order the classes in several ways, so each name is recognised by its words.
    names = {
        theirs: ours
        for theirs in written or ()
        for ours, pattern in SPELLINGS.items()
        if re.search(pattern, theirs, re.I)
    }
    return nodes.assign(label=nodes["label"].map(names)), edges, CLASSES


def read_tape(release: Path) -> Tables:
    with inside(release, "PubMed_orig") as folder:
        return read_unpacked(folder / "pubmed.json", *(folder / "data" / name for name in TABS))


def read_linqs(texts: Path, release: Path) -> Tables:
    with tarfile.open(release) as archive:
        tabs = {Path(member.name).name: archive.extractfile(member) for member in archive if member.isfile()}
        return _join(texts.read_bytes(), *(tabs[name].read() for name in TABS))  # type: ignore[union-attr]


def read_unpacked(*paths: Path | zipfile.Path) -> Tables:
    return _join(*(path.read_bytes() for path in paths))


def _join(texts: bytes, *tabs: bytes) -> Tables:
    """Give the papers and citations of the LINQS tables their text from TAPE's pubmed.json."""
    papers, citations = ([line.split("\t") for line in tab.decode().splitlines()[2:] if line] for tab in tabs)
    ids = pd.Index([fields[0] for fields in papers])
    # TAPE pairs records with nodes by position, which would hide a record that is out of place.
    by_pmid = {str(record["PMID"]): record for record in json.loads(texts) if "PMID" in record}
    if len(lost := ids.difference(list(by_pmid))) > 1:  # the published file has one gap
        raise DataError(f"pubmed.json has no record for {len(lost):,} papers, such as PMID {lost[0]}.")
    nodes = pd.DataFrame({"id": ids})
    for column, field in (("title", "TI"), ("body", "AB")):
        nodes[column] = squeeze(pd.Series([by_pmid.get(pmid, {}).get(field) or "" for pmid in ids]))
    nodes["label"] = [CLASSES[int(fields[1].removeprefix("label=")) - 1] for fields in papers]
    ends = [end.removeprefix("paper:").strip() for fields in citations for end in (fields[1], fields[3])]
    return nodes, ids.get_indexer(ends).reshape(-1, 2), CLASSES


GRAPH_COM = graph_com(
    "pubmed",
    "10294c852137b76a5fa37303e244ff40d4a86a3823f0a847049bb170b74eb0e1",
    "04a46051013658f98223b91babee0918ed06363d2aa0f351115a873859262cb0",
)
ZIP = File("PubMed_orig.zip", (drive("1sYZX-jP6H8OkopVa9cp8-KXdEti5ki_W"),), others=("PubMed_orig",))
TEXTS = File(
    "pubmed.json",
    elsewhere=(
        "https://github.com/jianxiangyu/LLM4NG/blob/d0d2904/dataset/PubMed_orig/pubmed.json",
        "https://github.com/lrlbbzl/FairLLM4Graph/blob/ae5d643/data/pubmed/pubmed.json",
    ),
)
LINQS = File("Pubmed-Diabetes.tgz", ("https://linqs-data.soe.ucsc.edu/public/Pubmed-Diabetes.tgz",))
UNPACKED = [File(name, others=(f"data/{name}", f"Pubmed-Diabetes/data/{name}")) for name in TABS]
PUBMED = Dataset(
    GraphInfo(
        "pubmed",
        noun="paper",
        relation="citation",
        description="Every paper is a study of diabetes.",
        citation="Sen et al., Collective Classification in Network Data, AI Magazine 29(3), 2008; "
        f"text from {TAPE}.",
        terms="No licence is stated for the data.",
    ),
    (
        Source("graph-com", read_graph_com, GRAPH_COM),
        Source("tape", read_tape, (ZIP,), verbs=CITES),
        Source("linqs", read_linqs, (TEXTS, LINQS), verbs=CITES),
        Source("linqs-unpacked", read_unpacked, (TEXTS, *UNPACKED), verbs=CITES),
    ),
    # The class sizes catch a release that swaps two names, as Planetoid's numbering would.
    {"nodes": 19717, "edges": 44324, "classes": 3, **dict(zip(CLASSES, (4103, 7875, 7739), strict=True))},
    published=(19717, 44338, 3),
)
