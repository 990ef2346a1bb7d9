"""Where an item's neighbourhood is drawn: the anchor in the middle, and a ring for each hop."""

from __future__ import annotations

import cmath
import math
from collections import Counter
from collections.abc import Collection

from graphicl_utils.prompts.measures import ring
from graphicl_utils.prompts.selection import ends

from .view import View

# None of these is the anchor's orange, the neighbours' blue or the demonstrations' green.
PALETTE = ("#e45756", "#bcbd22", "#9d6fd3", "#22c3d6", "#a8785a", "#f58fc8", "#b3246b", "#f5d90a", "#66788a")
RADII = (58, 116)
ROOM = (18, 48)
"""How many nodes each ring has room for. Those in the prompt are drawn even so."""
GAP = 0.5
"""The angle left open on the left, for the captions and for a pair's second node."""


class Picture:
    """What markup/picture.html draws. It comes from the visible graph, so no held-out label or edge appears.

    `places` gives each node of the rings a point, as a complex number. `hops` lists every node at each hop.
    """

    radii = RADII

    def __init__(self, view: View) -> None:
        self.view, self.graph, self._adjacency = view, view.task.visible, view.task.selectors.adjacency
        self.ends = anchor, *second = ends(view.item)
        self.hops = [ring(self._adjacency, anchor, hop, *second).tolist() for hop in (1, 2)]
        chosen = [part.item for part in view.shown if not isinstance(part.item, tuple)]
        self.places = {anchor: 0j, **dict.fromkeys(second, -154 + 0j), **_spread(self._tree(chosen), chosen)}
        nodes = list(self.places)
        joined = zip(*self._adjacency[nodes][:, nodes].nonzero(), strict=True)
        self.edges = [(nodes[a], nodes[b]) for a, b in joined if a < b and b >= len(self.ends)]
        labels = self.graph.nodes["label"].array
        self.labels = {n: labels[n] for n in [*nodes[1:], *chosen] if isinstance(labels[n], str)}
        common = [name for name, _ in Counter(self.labels.values()).most_common()]
        # With few classes each keeps one colour throughout; with many, the commonest here get the colours.
        order = self.graph.classes if len(self.graph.classes) <= len(PALETTE) else common
        self.colors = {name: color for name, color in zip(order, PALETTE, strict=False) if name in common}

    @property
    def has_room_for_all(self) -> bool:
        """Whether the template's hops hold so few candidates that the neighbour selector has no choice."""
        template = self.view.template
        candidates = self.graph.nodes["label"].iloc[[n for hop in template.hops for n in self.hops[hop - 1]]]
        count = candidates.count() if template.labelled else len(candidates)
        return 0 < count <= self.view.task.settings.max_neighbors

    def _tree(self, chosen: list[int]) -> dict[int, list[int]]:
        """Choose the nodes to draw at hop 1, each with those at hop 2 that hang from it."""
        inner, outer = map(set, self.hops)
        needed = [node for node in chosen if node in inner]
        needed += [self._joined(node, inner)[0] for node in chosen if node in outer]
        # A pair's common neighbours say most about it, so they keep their places too.
        needed += [node for second in self.ends[1:] for node in self._joined(second, inner)[:6]]
        tree: dict[int, list[int]] = {node: [] for node in _fill(needed, self.hops[0], ROOM[0])}
        reached = [self._joined(node, outer)[: ROOM[1] // 2] for node in tree]
        in_turn = [nodes[turn] for turn in range(ROOM[1]) for nodes in reached if turn < len(nodes)]
        for node in _fill([node for node in chosen if node in outer], in_turn, ROOM[1]):
            tree[min(self._joined(node, tree), key=lambda parent: len(tree[parent]))].append(node)
        return tree

    def _joined(self, node: int, among: Collection[int]) -> list[int]:
        start, stop = self._adjacency.indptr[node : node + 2]
        return [other for other in self._adjacency.indices[start:stop].tolist() if other in among]


def _fill(needed: list[int], others: list[int], room: int) -> list[int]:
    return sorted(list(dict.fromkeys(needed + others))[: max(room, len(set(needed)))])


def _spread(tree: dict[int, list[int]], chosen: list[int]) -> dict[int, complex]:
    """Give each inner node a wedge: half of the circle is shared evenly, and half by the nodes that hang."""

    def width(*nodes: int) -> int:
        return sum(3 if node in chosen else 1 for node in nodes)

    places, start = {}, math.pi + GAP / 2
    inside, outside = width(*tree), sum(width(*nodes) for nodes in tree.values())
    for parent, nodes in tree.items():
        share = (width(parent) / inside + width(*nodes) / outside) / 2 if outside else width(parent) / inside
        wedge = share * (math.tau - GAP)
        places[parent], fan = cmath.rect(RADII[0], start + wedge / 2), min(wedge, 0.35 * width(*nodes))
        for turn, node in enumerate(nodes):
            along = (width(*nodes[:turn]) + width(node) / 2) / width(*nodes)
            places[node] = cmath.rect(RADII[1], start + wedge / 2 + fan * (along - 0.5))
        start += wedge
    return places
