"""Where each node of a neighbourhood goes: the anchor in the middle, and a ring for each hop."""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import NamedTuple

from graphicl_utils.prompts.selection.picker import ends
from graphicl_utils.prompts.selection.structure import ring

from .view import View

RADII = (58, 116)
ROOM = (18, 48)
"""How many nodes each ring has room for. Those in the prompt are drawn even so."""
GAP = 0.5
"""The angle left open on the left, for the captions and for a pair's second node."""


class Rings(NamedTuple):
    hops: list[list[int]]
    """Every node at hop 1, and at hop 2."""
    places: dict[int, tuple[float, float]]
    """The radius and angle of each node that is drawn."""


def lay_out(view: View, chosen: Collection[int]) -> Rings:
    adjacency = view.task.selectors.adjacency
    anchor, *second = ends(view.item)
    inner, outer = (ring(adjacency, anchor, hop, *second).tolist() for hop in (1, 2))

    def joined(node: int, among: Collection[int]) -> list[int]:
        row = adjacency.indices[adjacency.indptr[node] : adjacency.indptr[node + 1]]
        return [other for other in row.tolist() if other in among]

    at_one, at_two = set(inner), set(outer)
    # A pair's common neighbours say most about it, so they keep their places too.
    needed = [node for node in chosen if node in at_one] + [n for end in second for n in joined(end, at_one)][
        :6
    ]
    needed += [joined(node, at_one)[0] for node in chosen if node in at_two]
    children: dict[int, list[int]] = {node: [] for node in sorted(_fill(needed, inner, ROOM[0]))}
    reached = [joined(node, at_two)[: ROOM[1] // 2] for node in children]
    in_turn = [nodes[turn] for turn in range(ROOM[1]) for nodes in reached if turn < len(nodes)]
    for node in sorted(_fill([node for node in chosen if node in at_two], in_turn, ROOM[1])):
        children[min(joined(node, children), key=lambda parent: len(children[parent]))].append(node)

    def width(*nodes: int) -> int:
        return sum(3 if node in chosen else 1 for node in nodes)

    # Half of the circle is shared among the inner nodes, and half by how many children each has.
    places, start = {anchor: (0.0, 0.0)}, math.pi + GAP / 2
    inside, outside = width(*children), sum(width(*nodes) for nodes in children.values())
    for parent, nodes in children.items():
        share = (width(parent) / inside + width(*nodes) / outside) / 2 if outside else width(parent) / inside
        wedge = share * (math.tau - GAP)
        places[parent] = (RADII[0], start + wedge / 2)
        fan, passed = min(wedge, 0.35 * width(*nodes)), 0
        for node in nodes:
            along = (passed + width(node) / 2) / width(*nodes)
            places[node] = (RADII[1], start + wedge / 2 + fan * (along - 0.5))
            passed += width(node)
        start += wedge
    return Rings([inner, outer], places)


def _fill(needed: list[int], others: list[int], room: int) -> list[int]:
    return list(dict.fromkeys(needed + others))[: max(room, len(set(needed)))]
