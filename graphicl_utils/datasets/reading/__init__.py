"""A user's own graph, from files, DataFrames or NetworkX."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from graphicl_utils.datasets.graph import GraphInfo, TextGraph
from graphicl_utils.datasets.publishers.releases import read_release
from graphicl_utils.errors import DataError, SettingError, check_choice, warn

from . import columns
from .columns import Choice
from .edges import Ends, from_edge_table, from_lists, resolve
from .formats import sheet_names
from .inputs import as_path, as_table, from_networkx, is_networkx
from .labels import Classes, read_labels, read_split
from .nodes import check_row_numbers, index_column, read_ids, read_texts
from .table import Table, first

__all__ = ["read_graph"]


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
) -> TextGraph:
    """Read a graph whose nodes have text.

    `nodes` is a table (CSV, TSV, Excel, Parquet or JSON Lines, gzipped or not, or a DataFrame), a NetworkX
    graph or a `.pt` release. `edges` is a table or a list of pairs of ids. Leave it out if the nodes have
    a column of neighbours, or the workbook has a sheet of edges.

    Args:
        id, title, text, label, split, neighbors: columns of the nodes, where their names are unusual.
            `text` may list several. False ignores a column that would be found.
        source, target: columns of the edges.
        classes: the class names in order, or a dictionary from labels as written to class names.
        missing: labels that mean no label, such as "NA". An empty cell always does.
        dangling: "drop" leaves out edges to unknown nodes, which are otherwise an error.
        name: what results and figures call the graph.
        noun, nouns, relation, description: what prompts call a node, several nodes and an edge, and
            a sentence that they add to the task.
        sheet, edge_sheet: sheets of a workbook.
        encoding: for text that is neither Unicode nor Windows-1252.
    """
    check_choice("dangling", dangling, ("error", "drop"))
    if (
        not all(isinstance(word, str) for word in (noun, nouns, relation, description))
        or not noun
        or not relation
    ):
        raise SettingError('noun, nouns, relation and description must be text, as in noun="paper".')
    path = as_path(nodes)
    name = name or (
        path.name.split(".")[0] if path else getattr(nodes, "name", "") if is_networkx(nodes) else ""
    )
    pairs: Any = None
    if path and path.suffix.lower() in (".pt", ".pth"):
        nodes, pairs, own_classes = read_release(path, with_split=split is not False)
    elif is_networkx(nodes):
        own_classes = nodes.graph.get("classes") if label is None else None
        nodes, pairs = from_networkx(nodes)
    if pairs is not None:
        if edges is not None:
            raise SettingError("A NetworkX graph or a .pt file has its own edges. Leave out edges=.")
        classes = own_classes if classes is None else classes

    texts: list[Any] = (
        list(text) if isinstance(text, list | tuple) else [] if text is None or text is False else [text]
    )
    choices: dict[str, Choice] = {"id": id, "label": label, "split": split, "title": title}
    choices["text"] = None if text is None else False
    choices["neighbors"] = neighbors if neighbors or (edges is None and pairs is None) else False
    table = as_table(nodes, columns.wanted("nodes", [*choices.values(), *texts]), sheet, encoding)
    bodies = [columns.named(table, "text", column) for column in texts]
    found = columns.choose(table, choices, bodies)
    if found["text"] is not None:
        bodies = [found["text"]]
    if found["label"] is not None and found["label"] in [found["title"], *bodies]:
        raise SettingError("The label column cannot also be a text: every prompt would show its answer.")
    if id is None and found["id"] is None:
        found["id"] = index_column(table)

    frame = pd.DataFrame({"id": read_ids(table, found["id"]), **read_texts(table, found["title"], bodies)})
    blanks = list(missing) if isinstance(missing, list | tuple | set) else [missing]
    frame["label"], class_names = read_labels(table, found["label"], classes, blanks)
    if found["split"] is not None and (parts := read_split(table, found["split"], blanks)).notna().any():
        frame["split"] = parts

    notes = {}
    if pairs is None:
        ends = [] if found["neighbors"] is None else [from_lists(table, frame["id"], found["neighbors"])]
        if edges is None and path and (edge_sheet or (not ends and len(sheet_names(path)) > 1)):
            edges = path
        if edges is not None:
            links = as_table(edges, columns.wanted("edges", [source, target]), edge_sheet, encoding)
            ends.append(from_edge_table(links, frame["id"], source, target))
        pairs, notes["dangling_edges"] = _join(ends, table, frame["id"], dangling)
        if id is None and found["id"] is None and len(pairs):
            check_row_numbers(table, pairs, [*found.values(), *bodies])
    info = GraphInfo(name or "graph", noun, nouns, relation, description, notes=notes)
    graph = TextGraph(frame, pairs, class_names, info)
    bare = (frame["title"] == "") & (frame["body"] == "") & frame["label"].isna() & (graph.degrees() == 0)
    if bare.any():
        warn(
            f"{table.place(first(bare))} is a node with no text, label or edge. If it is a remark, delete it."
        )
    return graph


def _join(ends: list[Ends], table: Table, ids: pd.Series, dangling: str) -> tuple[np.ndarray, int]:
    if not ends:
        raise DataError(
            f"{table.name} has no column of neighbours. Give a table of edges too, pass neighbors= to name "
            f"one of {columns.listing(table)}, or pass edges=[] for a graph with none."
        )
    pairs, dropped = zip(*(resolve(part, ids, table.name, dangling) for part in ends), strict=True)
    return np.concatenate(pairs), sum(dropped)
