"""From an item and a template to the neighbours and demonstrations shown."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from graphicl_utils.datasets.graph import NodeIds
from graphicl_utils.datasets.hashing import shuffled
from graphicl_utils.prompts.templates import Template

from .selectors import Scores, Selectors, top
from .structure import ring

Item = Any
"""A node's index, or a pair of them."""


class Pick(NamedTuple):
    """A node or pair that a selector chose."""

    item: Item
    score: float
    rank: int
    """Its place in the selector's order, from 0."""
    label: int | None = None
    """The label shown with it, as a position in the task's classes."""


class LabelledNeighbor(Pick):
    """A demonstration that was chosen among the item's neighbours."""

    __slots__ = ()


class Selection(NamedTuple):
    """What a prompt shows, in the order shown. Labelled neighbours count as demonstrations, and come first."""

    neighbors: list[Pick]
    demonstrations: list[Pick]


def ends(item: Item) -> list[int]:
    """Return an item's one or two nodes."""
    return list(item) if isinstance(item, tuple) else [item]


@dataclass
class Picker:
    """Applies templates. It is given the training items and their labels, and no other label."""

    selectors: Selectors
    pool: NodeIds
    """The training nodes in ascending order, or the training pairs."""
    labels: NodeIds
    max_neighbors: int
    max_demonstrations: int
    exclude_neighbors: bool = True
    ablation: str | None = None
    _memo: dict[tuple[Any, ...], Any] = field(default_factory=dict, repr=False)
    _memo_item: Item = None

    def select(self, item: Item, template: Template) -> Selection:
        # All templates of one item draw on the same few rankings, and a sweep goes item by item.
        if item != self._memo_item:
            self._memo, self._memo_item = {}, item
        neighbors: list[Pick] = []
        for hop in template.hops:
            ranked = self._once(self._neighbors, item, hop, template.neighbor_selector, template.labelled)
            taken = {pick.item for pick in neighbors}  # Only random strangers can come twice.
            fresh = [pick for pick in ranked if pick.item not in taken][: self.max_neighbors - len(neighbors)]
            fresh = [pick._replace(rank=rank) for rank, pick in enumerate(fresh, len(neighbors))]
            neighbors += fresh if template.anchor_last else sorted(fresh)
        demonstrations = self._demonstrations(item, template, neighbors) if template.scope else []
        if template.labelled:
            return Selection([], [*map(LabelledNeighbor._make, neighbors), *demonstrations])
        return Selection(neighbors, demonstrations)

    def _once(self, compute: Callable[..., Any], *arguments: Any) -> Any:
        # A widget's thread may swap the memo while a cell sweeps the same task.
        memo, key = self._memo, (compute.__name__, *arguments)
        if key not in memo:
            memo[key] = compute(*arguments)
        return memo[key]

    @cached_property
    def _shown_labels(self) -> NodeIds:
        if self.ablation == "shuffled-labels":
            return self.labels[shuffled(len(self.labels), self.selectors.seed, "labels")]
        return self.labels

    @cached_property
    def _label_of_node(self) -> NodeIds:
        labels = np.full(len(self.selectors.graph), -1)
        labels[self.pool] = self._shown_labels
        return labels

    @cached_property
    def _by_class(self) -> list[NodeIds]:
        return [np.flatnonzero(self.labels == label) for label in np.unique(self.labels)]

    def _ring(self, item: Item, hop: int) -> NodeIds:
        first, *second = ends(item)
        return ring(self.selectors.adjacency, first, hop, *second)

    def _neighbors(self, item: Item, hop: int, letter: str, labelled: bool) -> list[Pick]:
        candidates, limit, role = self._once(self._ring, item, hop), self.max_neighbors, "neighbors"
        if labelled:
            candidates = candidates[self._label_of_node[candidates] >= 0]
        if self.ablation == "random-neighbors":
            limit, letter, role = min(limit, len(candidates)), "R", "strangers"
            everyone = self.pool if labelled else np.arange(len(self.selectors.graph))
            candidates = everyone[~np.isin(everyone, ends(item))]
        scores = self.selectors.score(letter, ends(item), candidates, role)
        picks = []
        for rank, place in enumerate(top(scores, limit)):
            node = int(candidates[place])
            label = int(self._label_of_node[node]) if labelled else None
            picks.append(Pick(node, float(scores[place]), rank, label))
        return picks

    def _ranking(self, item: Item, letter: str) -> list[tuple[Item, float, int, int]]:
        """Rank the training items, best first, keeping of each class as many as any template can need."""
        if not len(self.pool):
            return []
        scores: Scores = self.selectors.score(letter, ends(item), self.pool, "demonstrations")
        depth = max(self.max_demonstrations, 1) + self.max_neighbors + 1
        places = np.sort(np.concatenate([group[top(scores[group], depth)] for group in self._by_class]))
        places = places[top(scores[places], len(places))]
        items = [tuple(one) if isinstance(one, list) else one for one in self.pool[places].tolist()]
        columns = (scores[places], self.labels[places], self._shown_labels[places])
        rows = zip(items, *(column.tolist() for column in columns), strict=True)
        return [row for row in rows if set(ends(row[0])) != set(ends(item))]

    def _demonstrations(self, item: Item, template: Template, neighbors: list[Pick]) -> list[Pick]:
        barred = {pick.item for pick in neighbors} if self.exclude_neighbors or template.labelled else set()
        limit = self.max_demonstrations if template.scope == "G" else len(self._by_class)
        # A global demonstration takes the next free slot; a class-aware one takes its class's.
        slots: dict[int, Pick] = {}
        for candidate, score, label, shown in self._once(
            self._ranking, item, template.demonstration_selector
        ):
            if len(slots) == limit:
                break
            slot = len(slots) if template.scope == "G" else label
            if slot not in slots and candidate not in barred:
                slots[slot] = Pick(candidate, score, len(slots), shown)
        return [slots[slot] for slot in sorted(slots)]
