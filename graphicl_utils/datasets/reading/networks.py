"""Whole graphs (NetworkX, GraphML, GEXF, GML, node-link JSON, `.pt`) as a table of nodes and one of edges."""

from __future__ import annotations

import io
import json
import re
from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import Any

import networkx as nx
import pandas as pd
from defusedxml import ElementTree, EntitiesForbidden

from graphicl_utils.datasets.progress import waiting
from graphicl_utils.datasets.publishers.raw import check_limit, openings, parsing
from graphicl_utils.datasets.publishers.releases import read_release
from graphicl_utils.errors import DataError

from .table import Table


def from_networkx(graph: Any, name: str, declared: Iterable[Any] | None = None) -> Table:
    """Return the nodes, with their keys as ids. The edges and the graph's own facts come with them.

    NetworkX merges repeated nodes and invents one for an edge's unknown end. Given the keys that a file
    `declared`, both faults stay in the tables, and are reported as for any other table.
    """

    def table(rows: list[dict[str, Any]], unit: str) -> Table:
        cells = pd.DataFrame(rows, range(1, len(rows) + 1), dtype=object)
        return Table(name, [str(column) for column in cells], cells, unit, facts=facts)

    check_limit(name, len(graph), "nodes")
    check_limit(name, graph.number_of_edges(), "edges")
    node, edge = (graph.graph.get(f"{kind}_default", {}) for kind in ("node", "edge"))
    keys = graph if declared is None else declared
    nodes = [{**node, **graph.nodes[key], "id": str(key)} for key in keys]
    edges = [{**edge, **own, "source": str(u), "target": str(v)} for u, v, own in graph.edges(data=True)]
    facts = {**graph.graph, "directed": graph.is_directed(), "file": declared is not None}
    return replace(table(nodes, "node"), edges=table(edges, "edge"))


def read_pt(path: Path, with_split: bool) -> Table:
    """Read a published `.pt` file."""
    with waiting(f"Reading {path.name}"):
        nodes, pairs, classes = read_release(path, with_split=with_split)
    edges = Table(path.name, ["source", "target"], pd.DataFrame(pairs), "edge")
    nodes["id"] = nodes.index
    return Table(path.name, list(nodes), nodes, "node", edges=edges, facts={"classes": classes})


def read_xml(content: bytes, name: str) -> Table:
    """Read GraphML or GEXF."""
    with _reading(name, "GraphML or GEXF", len(content), content.count(b"<node ") + content.count(b"<edge ")):
        tag, declared = _survey(content, name)
        if tag not in ("graphml", "gexf"):
            raise ValueError(f"its outermost element is <{tag}>")
        graph = (nx.read_graphml if tag == "graphml" else nx.read_gexf)(io.BytesIO(content))
        if lost := set(declared) - set(graph):
            raise ValueError(f"node {min(lost)!r} lies in a second or nested graph")
        return from_networkx(graph, name, declared)


def _survey(content: bytes, name: str) -> tuple[str, list[str]]:
    """Return the outermost tag and the nodes' ids, refusing what NetworkX's own parser would expand."""
    declared, depth = [], 0
    try:
        for event, element in ElementTree.iterparse(io.BytesIO(content), ("start", "end")):
            tag = element.tag.rpartition("}")[2]
            depth += 1 if event == "start" else -1
            check_limit(name, depth, "levels of nesting")
            if event == "end":
                element.clear()
            elif tag == "node":
                declared.append(element.get("id"))
    except EntitiesForbidden as error:
        raise DataError(
            f"{name} declares XML entities, which can expand without bound and are never read.\n"
            "Delete its DOCTYPE, and write the text in their place."
        ) from error
    return tag, declared


def read_gml(text: str, name: str) -> Table:
    """Read GML."""
    with _reading(name, "GML", len(text), (openings(text, name) == 2).sum()):
        # NetworkX refuses a repeated edge unless the file says that it may have some.
        text = re.sub(r"(?m)^\s*graph\s*\[", "graph [ multigraph 1 ", text, count=1)
        graph = nx.parse_gml(text, label="id")
        return from_networkx(graph, name, graph)


def read_node_link(text: str, name: str, items: int) -> Table:
    """Read the JSON of NetworkX and D3, which holds about `items` nodes and edges."""
    with _reading(name, "node-link JSON", len(text), items):
        data = json.loads(text, parse_float=str)  # an id such as 2304.10 is not a number
        data = {"edges": data.get("links", []), "directed": True, **data, "multigraph": True}
        keys = [node.get("id", position) for position, node in enumerate(data["nodes"])]
        declared = [tuple(key) if isinstance(key, list) else key for key in keys]
        return from_networkx(nx.node_link_graph(data, edges="edges"), name, declared)


def _reading(name: str, form: str, size: int, items: int) -> AbstractContextManager[None]:
    check_limit(name, size, "bytes in a graph file")
    check_limit(name, items, "nodes and edges in a graph file")
    return parsing(f"{name} cannot be read as {form}", "Export it again, or as tables of nodes and edges.")
