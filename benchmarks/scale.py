"""Time the building of all 55 templates on a generated graph the size of Amazon-Sports.

    python benchmarks/scale.py                                                # against a plain loop
    python benchmarks/scale.py --scales 1 10 --kit-nodes 50 --plain-nodes 0   # at ten times the size

Each measurement runs in a fresh process, so its peak memory is its own, graph and embeddings included.
"""

from __future__ import annotations

import argparse
import heapq
import random
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any

import numpy as np
import pandas as pd

import graphicl_utils as gi
from graphicl_utils.datasets.graph import TextGraph
from graphicl_utils.datasets.splits import node_split
from graphicl_utils.prompts.templates import NODE_TEMPLATES, parse_template

NODES, EDGES, CLASSES, SHOWN = 173_055, 1_510_067, 13, 6


def generate(scale: float, dimensions: int) -> tuple[TextGraph, np.ndarray]:
    """Return a graph with heavy-tailed degrees, and an embedding for each node."""
    rng, nodes, edges = np.random.default_rng(0), round(NODES * scale), round(EDGES * scale)
    # A node's expected degree falls with the square root of its rank, which gives hubs.
    pairs = rng.permutation(nodes)[(rng.random((edges, 2)) ** 2 * nodes).astype(np.int64)]
    table = pd.DataFrame(
        {
            "title": [
                f"Generated product {node}, with a title about as long as a real one" for node in range(nodes)
            ],
            "label": np.array([f"Class {code}" for code in range(CLASSES)], object)[
                rng.integers(CLASSES, size=nodes)
            ],
        }
    )
    return TextGraph(table, pairs), rng.standard_normal((nodes, dimensions), np.float32)


def with_kit(graph: TextGraph, embeddings: np.ndarray) -> Callable[[int, str], Any]:
    task = gi.NodeClassification(graph, embeddings=embeddings)
    _ = task.selectors.pagerank, task.selectors.cosine  # paid once, as in the plain loop
    return lambda node, code: task.prompt(node, code).messages


def plainly(graph: TextGraph, embeddings: np.ndarray) -> Callable[[int, str], Any]:
    """The loop one would write first. It too computes PageRank and norms once, and cosines with BLAS."""
    import networkx as nx

    network: nx.Graph = nx.empty_graph(len(graph))
    network.add_edges_from(graph.edges.tolist())
    rank, norms = nx.pagerank(network), np.linalg.norm(embeddings, axis=1)
    titles, labels = graph.nodes["title"].tolist(), graph.nodes["label"].tolist()
    train = node_split(graph)["train"].tolist()
    is_train = set(train)
    by_class = [[node for node in train if labels[node] == name] for name in graph.classes]

    def best(node: int, candidates: Sequence[int], selector: str, count: int) -> list[int]:
        if selector == "R":
            return random.sample(candidates, min(count, len(candidates)))
        if selector == "P":
            return heapq.nlargest(count, candidates, key=rank.__getitem__)
        index = np.array(candidates, np.int64)
        cosines = embeddings[index] @ embeddings[node] / (norms[index] * norms[node])
        return [candidates[place] for place in np.argsort(-cosines)[:count]]

    def prompt(node: int, code: str) -> str:
        template = parse_template(code)
        shown: list[int] = []
        if template.hop:
            distances = nx.single_source_shortest_path_length(network, node, template.hop)
            ring = [other for other, distance in distances.items() if distance == template.hop]
            ring = [other for other in ring if other in is_train] if template.labelled else ring
            shown = best(node, ring, template.neighbor_selector, SHOWN)
        lines = [titles[node], *(titles[other] for other in shown)]
        for pool in {"": [], "G": [train], "C": by_class}[template.scope]:
            count = SHOWN if template.scope == "G" else 1
            ranked = best(node, pool, template.demonstration_selector, count + len(shown))
            lines += [f"{titles[other]}: {labels[other]}" for other in ranked if other not in shown][:count]
        return "\n".join(lines)

    return prompt


def peak_gigabytes() -> float:
    if sys.platform == "win32":
        import psutil

        return psutil.Process().memory_info().peak_wset / 1e9
    import resource

    return (
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    )


def measure(
    method: Callable[..., Any], scale: float, dimensions: int, timed: int, total: int
) -> dict[str, Any]:
    """Build every template for `timed` test nodes, and scale that part of the time to `total` nodes."""
    graph, embeddings = generate(scale, dimensions)
    test = np.random.default_rng(1).permutation(node_split(graph)["test"])[:timed].tolist()
    start = time.perf_counter()
    prompt = method(graph, embeddings)
    ready = time.perf_counter()
    for node in test:
        for code in NODE_TEMPLATES:
            prompt(node, code)
    each = (time.perf_counter() - ready) / len(test)
    return {
        "method": "kit" if method is with_kit else "plain",
        "nodes": len(graph),
        "edges": len(graph.edges),
        "largest degree": graph.degrees().max(),
        "nodes timed": len(test),
        "set-up s": ready - start,
        "ms a node": each * 1000,
        "total s": ready - start + each * total,
        "peak GB": peak_gigabytes(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--scales", type=float, nargs="+", default=[1], help="sizes, as multiples of Sports")
    parser.add_argument("--nodes", type=int, default=1000, help="test nodes to build prompts for")
    parser.add_argument("--kit-nodes", type=int, help="time the kit on fewer, and extrapolate")
    parser.add_argument("--plain-nodes", type=int, default=10, help="the plain loop's sample; 0 skips it")
    parser.add_argument("--dimensions", type=int, default=384, help="of the embeddings")
    args = parser.parse_args()
    runs = [(with_kit, scale, args.kit_nodes or args.nodes) for scale in args.scales]
    runs += [(plainly, args.scales[0], args.plain_nodes)] * bool(args.plain_nodes)
    rows = []
    for method, scale, timed in runs:
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            rows.append(process.submit(measure, method, scale, args.dimensions, timed, args.nodes).result())
    print(f"{len(NODE_TEMPLATES)} templates for {args.nodes:,} nodes, {args.dimensions} dimensions")
    print(pd.DataFrame(rows).round(2).to_string(index=False))
    for row in rows[1:]:
        seconds, memory = (row[column] / rows[0][column] for column in ("total s", "peak GB"))
        run = f"{row['method']} on {row['nodes']:,} nodes"
        print(f"{run}: {seconds:.1f} times the first row's time, {memory:.1f} times its memory")


if __name__ == "__main__":
    main()
