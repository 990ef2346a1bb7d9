"""A user's own graph, from files, DataFrames or NetworkX."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from graphicl_utils.datasets.graph import GraphInfo, TextGraph
from graphicl_utils.datasets.progress import waiting
from graphicl_utils.errors import SettingError, check_choice, warn

from . import columns
from .columns import Choice
from .edges import gather
from .formats import sheet_names
from .inputs import as_path, as_table
from .labels import Classes, read_labels, read_split
from .networks import read_pt
from .nodes import check_row_numbers, find_columns, read_ids, read_texts
from .table import first

__all__ = ["read_graph"]

VERBS = {"links to": "is linked from"}
ENDS = ["source", "target"]


def read_graph(
    nodes: Any,
    edges: Any = None,
    *,
    id: Choice = None,
    title: Choice = None,
    text: Choice | Sequence[str] = None,
    label: Choice = None,
    split: Choice = None,
    neighbors: Choice = None,
    source: Choice = None,
    target: Choice = None,
    classes: Classes | None = None,
    missing: str | Sequence[object] = (),
    dangling: str = "error",
    name: str | None = None,
    noun: str = "document",
    nouns: str = "",
    relation: str = "link",
    description: str = "",
    sheet: str | None = None,
    edge_sheet: str | None = None,
    encoding: str | None = None,
    directed: bool | Mapping[str, str] = False,
    edge_text: str | None = None,
) -> TextGraph:
    """Read a graph whose nodes have text. Your files are never changed, and no code in them is run.

    Columns are found by their usual names (id, title, text or abstract, label or category, split, neighbors,
    source and target), whatever their letter case. Ids are text, so 7 is not 007. Labels that differ only in
    case, spacing or a final full stop are one class.

    Args:
        nodes: a table (CSV, TSV, Excel, Parquet, JSON or JSON Lines, gzipped or not, or a DataFrame), or a whole
            graph: GraphML, GEXF, GML, node-link JSON, a NetworkX graph, or a `.pt` file as LLaGA, Graph-COM,
            Graph-LLM, LLMNodeBed and GLBench publish them.
        edges: a table, or a list of pairs of ids, which may be empty. Leave it out if the nodes come with
            edges, a column of neighbours (such as "[1, 2]" or "a; b") or a sheet of edges.
        id, title, text, label, split, neighbors: columns of the nodes, where their names are unusual.
            `text` may list several. False ignores a column that would be found. A label column whose values
            mostly differ, as Gephi's captions do, is taken for the classes only if `label` names it.
        source, target: columns of the edges; by default the first two, if no name is familiar.
        classes: the class names in order, or a dictionary from labels as written to class names. A graph with
            no labels needs it, and [] suits link prediction alone.
        missing: labels that mean no label, such as "NA". An empty cell always does.
        dangling: "drop" leaves out edges to unknown nodes, which are otherwise an error.
        name: what results and figures call the graph.
        noun, nouns, relation, description: what prompts call a node, several nodes and an edge, and
            a sentence that they add to the task.
        sheet, edge_sheet: sheets of a workbook.
        encoding: for text that is neither Unicode nor Windows-1252.
        directed: keep each edge's direction, in `graph.arcs`. True words it "links to" and "is linked from";
            a dictionary gives your own words and their reverse, as in {"depends on": "is needed by"}.
        edge_text: a column of the edges whose text is kept in `graph.arcs`, as the words for that edge.

    >>> gi.read_graph(task.graph.nodes, [(0, 1), (1, 2)], name="board", noun="post")
    <TextGraph board: 32 posts, 2 edges (link), 4 classes, 32 labelled>
    """
    check_choice("dangling", dangling, ("error", "drop"))
    if not (noun and relation) or not all(isinstance(w, str) for w in (noun, nouns, relation, description)):
        raise SettingError('noun, nouns, relation and description must be text, as in noun="paper".')
    verbs, path = _verbs(directed), as_path(nodes)
    texts = [] if text is None or text is False else _listed(text)
    choices: dict[str, Choice] = {"id": id, "label": label, "split": split, "title": title}
    choices["text"] = None if text is None else False
    ends: dict[str, Choice] = {"source": source, "target": target, "edge_text": edge_text or False}

    if path and path.suffix.lower() in (".pt", ".pth"):
        table = read_pt(path, with_split=split is not False)
    else:
        wanted = columns.wanted("nodes", [*choices.values(), neighbors, *texts])
        table = as_table(nodes, wanted, sheet, encoding)
    if table.edges and edges is not None:
        raise SettingError(f"{table.name} is a whole graph, with its own list of edges. Leave out edges=.")
    if classes is None and label is None and isinstance(table.facts.get("classes"), list | tuple):
        classes = table.facts["classes"]
    choices["neighbors"] = neighbors if not table.edges and (neighbors or edges is None) else False
    found, bodies = find_columns(table, choices, texts, classes)
    frame = pd.DataFrame({"id": read_ids(table, found["id"]), **read_texts(table, found["title"], bodies)})
    blanks = _listed(missing)
    frame["label"], class_names = read_labels(table, found["label"], classes, blanks)
    if found["split"] is not None and (parts := read_split(table, found["split"], blanks)).notna().any():
        frame["split"] = parts

    lists, links = found["neighbors"], table.edges
    no_edges_yet = edges is None and not links
    if path and no_edges_yet and (edge_sheet or (lists is None and len(sheet_names(path)) > 1)):
        edges = path  # They lie on another sheet of the workbook.
    if edges is not None:
        links = as_table(edges, columns.wanted("edges", ends.values()), edge_sheet, encoding)
    if verbs and links and links.facts.get("directed") is False:
        raise SettingError(f"The edges of {links.name} have no direction. Leave out directed=.")
    # A network's edges name its keys, whichever attribute the user takes for the ids.
    ids = read_ids(table, table.header.index("id")) if table.edges else frame["id"]
    with waiting("Matching edges to nodes"):
        arcs, dropped = gather(table, ids, lists, links, ends, dangling)
    if id is None and found["id"] is None and len(arcs):
        check_row_numbers(table, arcs[ENDS].to_numpy(), [*found.values(), *bodies])

    name = name or (path.name.split(".")[0] if path else table.facts.get("name")) or "graph"
    info = GraphInfo(name, noun, nouns, relation, description, notes={"dangling_edges": dropped})
    graph = TextGraph(frame, arcs[ENDS], class_names, info)
    if verbs or edge_text:
        # With edge_text=, the user's verbs only say how those texts read backwards.
        usual = "" if not verbs else next(iter(VERBS if edge_text else verbs))
        words = arcs["text"].fillna("").replace("", usual) if edge_text else usual
        graph = graph.replace(arcs=arcs.assign(text=words), inverses=VERBS | verbs if verbs else None)
    bare = (frame["title"] == "") & (frame["body"] == "") & frame["label"].isna() & (graph.degrees() == 0)
    if bare.any():
        warn(f"{table.place(first(bare))} is a node with no text, label or edge. Delete it if it is a note.")
    return graph


def _listed(given: Any) -> list[Any]:
    return list(given) if isinstance(given, list | tuple | set) else [given]


def _verbs(directed: object) -> dict[str, str]:
    if isinstance(directed, bool):
        return VERBS if directed else {}
    if isinstance(directed, Mapping) and all(isinstance(w, str) for w in (*directed, *directed.values())):
        return dict(directed)
    raise SettingError('directed must be True, False or words such as {"cites": "is cited by"}.')
