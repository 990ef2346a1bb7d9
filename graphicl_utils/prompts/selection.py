"""Choosing what a prompt shows: a selector scores the candidates, and the highest are picked.

Everything works on sparse matrices and arrays, so that graphs of millions of nodes fit in memory.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from graphicl_utils.datasets.embeddings import Matrix
from graphicl_utils.datasets.graph import NodeIds, TextGraph, pair_keys
from graphicl_utils.errors import SettingError
from graphicl_utils.hashing import shuffled, uniform

from .settings import Settings
from .templates import SELECTORS, Template

Item = Any
"""A node's index, or a pair of them."""
Scores = NDArray[np.float64]


class Pick(NamedTuple):
    """A node or pair that a selector chose."""

    item: Item
    score: float
    rank: int
    """Its place in the selector's order, from 0."""
    label: int | None = None
    """The label shown with it, as a position in the task's classes."""
    near: bool = False
    """Whether it was chosen among the item's neighbours."""

    @property
    def kind(self) -> str:
        return "neighbor" if self.label is None else "demonstration"


class Selection(NamedTuple):
    """What a prompt shows, in the order shown. Labelled neighbours count as demonstrations, and come first."""

    neighbors: list[Pick]
    demonstrations: list[Pick]


class Picker:
    """Applies templates. Its `pool` is the training items in ascending order, and it has only their `labels`."""

    def __init__(
        self, selectors: Selectors, settings: Settings, pool: NodeIds, labels: NodeIds, class_order: list[int]
    ) -> None:
        self.selectors = selectors
        self.settings = settings
        self.pool = pool
        self.labels = self.shown_labels = labels
        if settings.ablation == "shuffled-labels":
            self.shown_labels = labels[shuffled(len(labels), settings.seed, "labels")]
        self.class_order = class_order
        self._by_class = [np.flatnonzero(labels == label) for label in np.unique(labels)]
        # All templates of one item draw on the same few rankings, and a sweep goes item by item.
        self._once: Any = lru_cache(32)(lambda method, *arguments: method(*arguments))

    def select(self, item: Item, template: Template) -> list[Pick]:
        """Return the picks in the order shown: those among the neighbours, and then the demonstrations."""
        if self.settings.selectors.keys() & {template.neighbor_selector, template.demonstration_selector}:
            # A user's selector may read values that have changed, so it is asked every time.
            self._once.cache_clear()
        near = self._order(item, self._neighbors(item, template))
        return near + self._order(item, self._demonstrations(item, template, near))

    @cached_property
    def node_labels(self) -> NodeIds:
        """The label shown with each node, or -1."""
        labels = np.full(len(self.selectors.graph), -1)
        labels[self.pool] = self.shown_labels
        return labels

    def _neighbors(self, item: Item, template: Template) -> list[Pick]:
        near: list[Pick] = []
        for hop in template.hops:
            best = self._once(self._rank_nodes, item, hop, template.neighbor_selector, template.labelled)
            best = best[: self.settings.max_neighbors - len(near)]
            if self.settings.ablation == "random-neighbors":
                # The control shows a stranger in the place of each neighbour, and so as many nodes.
                strangers = self._once(self._rank_nodes, item, 0, "R", template.labelled)
                best = strangers[len(near) : len(near) + len(best)]
            picks = []
            for rank, (node, score) in enumerate(best, len(near)):
                label = int(self.node_labels[node]) if template.labelled else None
                picks.append(Pick(node, score, rank, label, near=True))
            # In node order, equal sets give one prompt whichever selector chose them.
            near += picks if template.anchor_last else sorted(picks)
        return near

    def _candidates(self, item: Item, hop: int) -> NodeIds:
        if not hop:
            return np.delete(np.arange(len(self.selectors.graph)), ends(item))
        first, *second = ends(item)
        return ring(self.selectors.adjacency, first, hop, *second)

    def _rank_nodes(self, item: Item, hop: int, letter: str, labelled: bool) -> list[tuple[int, float]]:
        """Return the best nodes at one hop with their scores, or for hop 0 the best strangers."""
        nodes = self._once(self._candidates, item, hop)
        if labelled:
            nodes = nodes[self.node_labels[nodes] >= 0]
        scores = self.selectors.score(letter, ends(item), nodes, "neighbors" if hop else "strangers")
        return [
            (int(nodes[place]), float(scores[place])) for place in top(scores, self.settings.max_neighbors)
        ]

    def _demonstrations(self, item: Item, template: Template, near: list[Pick]) -> list[Pick]:
        if not template.scope or not len(self.pool):
            return []
        barred = {pick.item for pick in near if self.settings.exclude_neighbors or template.labelled}
        by_class = template.scope == "C"
        limit = len(self._by_class) if by_class else self.settings.max_demonstrations
        # A global demonstration takes the next free slot; a class-aware one takes its class's.
        slots: dict[int, Pick] = {}
        for other, score, place in self._once(self._rank_pool, item, template.demonstration_selector):
            if len(slots) == limit:
                break
            slot = self.labels[place] if by_class else len(slots)
            if slot not in slots and other not in barred:
                slots[slot] = Pick(other, score, len(slots), int(self.shown_labels[place]))
        return [slots[slot] for slot in (self.class_order if by_class else slots) if slot in slots]

    def _rank_pool(self, item: Item, letter: str) -> list[tuple[Item, float, int]]:
        """Return the best training items other than `item`, each with its score and its place in the pool."""
        scores = self.selectors.score(letter, ends(item), self.pool, "demonstrations")
        # Keep as many of each class as a template can need, once the item and its neighbours are left out.
        depth = max(self.settings.max_demonstrations, 1) + self.settings.max_neighbors + 1
        places = np.sort(np.concatenate([group[top(scores[group], depth)] for group in self._by_class]))
        places = places[top(scores[places], len(places))]
        rows = zip(as_items(self.pool[places]), scores[places].tolist(), places, strict=True)
        return [row for row in rows if set(ends(row[0])) != set(ends(item))]

    def _order(self, item: Item, picks: list[Pick]) -> list[Pick]:
        order = self.settings.order
        if order == "random":
            return [picks[place] for place in shuffled(len(picks), self.settings.seed, ends(item), "order")]
        if order in ("best-first", "best-last"):
            return sorted(picks, key=lambda pick: pick.rank, reverse=order == "best-last")
        return picks[::-1] if order == "reversed" else picks


class Selectors:
    """Scores candidates on a graph that holds only what prompts may see.

    An anchor is one node or two, and candidates are nodes, shape (n,), or pairs, shape (n, 2).
    """

    def __init__(self, graph: TextGraph, embeddings: Callable[[], Matrix], settings: Settings) -> None:
        self.graph = graph
        self.letters = [*SELECTORS, *settings.selectors]
        self._embeddings = embeddings
        self._settings = settings

    def score(self, letter: str, anchor: list[int], candidates: NodeIds, role: str) -> Scores:
        """Score the candidates for a `role`, such as "neighbors", by the selector of that letter."""
        if not len(candidates):
            return np.empty(0)
        are_pairs = candidates.ndim == 2
        if letter == "R":
            ids = pair_keys(candidates, len(self.graph)) if are_pairs else candidates
            return uniform(ids, self._settings.seed, anchor, role)
        # Rounding lets scores that differ only by floating-point noise tie on every platform alike.
        if letter == "P":
            ranks = self.pagerank[candidates]
            return (ranks.mean(axis=1) if are_pairs else ranks).round(12)
        if letter == "S":
            return self.cosine.to(anchor if are_pairs else anchor[:1], candidates).round(6)
        return self._users_scores(letter, anchor, candidates)

    def _users_scores(self, letter: str, anchor: list[int], candidates: NodeIds) -> Scores:
        """Score nodes by a user's selector, or pairs by the mean of their ends."""
        nodes, places = np.unique(candidates, return_inverse=True)
        returned = self._settings.selectors[letter](without_answer(self.graph, anchor), anchor[0], nodes)
        try:
            scores = np.asarray(returned, float)
        except (TypeError, ValueError):
            scores = np.empty(0)
        if scores.shape != nodes.shape or np.isnan(scores).any():
            raise SettingError(
                f"Selector {letter} must return one number, not NaN, for each of its {len(nodes)} "
                f"candidates, but it returned {returned!r:.80}. To leave one out, score it minus infinity."
            )
        # Capped, so that one end's minus infinity leaves a pair out whatever the other's score.
        return np.minimum(scores, 1e300)[places].reshape(len(candidates), -1).mean(axis=1)

    @cached_property
    def adjacency(self) -> Matrix:
        return self.graph.adjacency()

    @cached_property
    def pagerank(self) -> Scores:
        """Each node's PageRank. NetworkX gives the same, but needs far more memory on large graphs."""
        damping = 0.85
        count = len(self.graph)
        degrees = self.graph.degrees()
        links = self.adjacency.astype(float)
        rank = np.full(count, 1 / count)
        for _ in range(200):
            before = rank
            # An isolated node spreads its rank over all nodes.
            spread = links @ (rank / np.maximum(degrees, 1)) + rank[degrees == 0].sum() / count
            rank = damping * spread + (1 - damping) / count
            if np.abs(rank - before).sum() < 1e-12:
                break
        return rank

    @cached_property
    def cosine(self) -> Cosine:
        return Cosine(self._embeddings())


class Cosine:
    """Similarity between nodes, or between pairs, whose vector is the mean of their ends'."""

    def __init__(self, matrix: Matrix) -> None:
        self._matrix = matrix
        self._norms = _row_norms(matrix)
        self._pairs: Any = None

    def to(self, anchor: list[int], candidates: NodeIds) -> Scores:
        """Return the cosine between `anchor` (one node or two) and each candidate node or pair."""
        matrix = self._matrix
        query = matrix[anchor].sum(axis=0)
        if candidates.size * 4 > matrix.shape[0]:  # Reading every row beats copying this many.
            dots = _dots(matrix, query)[candidates]
        else:
            dots = _dots(matrix[candidates.ravel()], query).reshape(candidates.shape)
        if candidates.ndim == 1:
            norms = self._norms[candidates]
        else:
            if candidates is not self._pairs:  # Every item has the same candidates: the training pairs.
                chunks = np.array_split(candidates, len(candidates) // 10_000 + 1)
                sums = (matrix[chunk[:, 0]] + matrix[chunk[:, 1]] for chunk in chunks)
                self._pair_norms = np.concatenate(list(map(_row_norms, sums)))
                self._pairs = candidates
            dots = dots.sum(axis=1)
            norms = self._pair_norms
        # A zero vector is similar to nothing.
        return dots / np.maximum(norms * _row_norms(query[None]), 1e-30)


def _dots(matrix: Matrix, query: Matrix) -> Scores:
    # BLAS treats rows differently by position, so equal texts might not tie; einsum treats all alike.
    dots = np.einsum("ij,j->i", matrix, query) if isinstance(matrix, np.ndarray) else matrix @ query
    return dots.astype(float)


def _row_norms(matrix: Matrix) -> Scores:
    dense = isinstance(matrix, np.ndarray)
    squares = np.einsum("ij,ij->i", matrix, matrix) if dense else (matrix * matrix).sum(axis=1)
    return np.sqrt(squares.astype(float))


def ends(item: Item) -> list[int]:
    """Return an item's one or two nodes."""
    return list(item) if isinstance(item, tuple) else [item]


def as_items(array: NodeIds) -> list[Item]:
    """Return an array of nodes as ints, or one of pairs as tuples."""
    return list(map(tuple, array.tolist())) if array.ndim == 2 else array.tolist()


def top(scores: Scores, limit: int) -> NodeIds:
    """Return the positions of the `limit` highest scores above minus infinity, best first."""
    # Only those that reach the lowest score to be kept are sorted.
    least = np.partition(scores, -limit)[-limit] if 0 < limit < len(scores) else -np.inf
    contenders = np.flatnonzero((scores >= least) & (scores > -np.inf))
    # A stable sort breaks ties by position, so prompts agree across platforms.
    return contenders[np.argsort(-scores[contenders], kind="stable")[:limit]]


def ring(adjacency: Matrix, node: int, hop: int, *without: int) -> NodeIds:
    """Return the nodes at distance exactly `hop`, in node order, as if those `without` were not in the graph."""
    seen = np.zeros(adjacency.shape[0], bool)
    seen[[node, *without]] = True
    frontier = np.array([node])
    for _ in range(hop):
        reached = adjacency[frontier].indices
        frontier = np.unique(reached[~seen[reached]]).astype(np.int64)
        seen[frontier] = True
    return frontier


def without_answer(graph: TextGraph, anchor: list[int]) -> TextGraph:
    """Return the graph for a user's function: less the anchor's own label or edge, which a training item has."""
    if len(anchor) == 2:
        own = pair_keys(graph.edges, len(graph)) == pair_keys(anchor, len(graph))
        return graph.replace(edges=graph.edges[~own]) if own.any() else graph
    labels = graph.nodes["label"]
    if not isinstance(labels[anchor[0]], str):
        return graph
    return graph.replace(nodes=graph.nodes.assign(label=labels.drop(anchor)))
