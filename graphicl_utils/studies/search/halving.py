"""The racing rule. It knows nothing of prompts or models, so it can be simulated and replayed."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Oracle = Callable[[list[int], range], NDArray[np.bool_]]
"""Given some templates and some items, by position: a row for each item, saying which templates get it right."""


class Round(NamedTuple):
    """One batch of new items, put to every template still in the race."""

    templates: list[int]
    items: range
    hits: list[int]
    """How many items each template has got right, in this round and all before it."""
    kept: list[int]
    """The templates that go on. After the last round, the winner alone."""

    @property
    def prompts(self) -> int:
        return len(self.templates) * len(self.items)


def race(oracle: Oracle, templates: int, items: int, budget: int) -> Iterator[Round]:
    """Run successive halving within `budget` prompts. A tie at the end goes to the earlier template.

    Survivors meet the same items, so an item's difficulty cancels out, and every answer counts to the end.
    """
    alive, hits = np.arange(templates), np.zeros(templates, np.int64)
    seen = step = 0
    while len(alive) > 1:
        left, affordable = items - seen, budget // len(alive)
        even_share = affordable // math.ceil(math.log2(len(alive)))
        # Rounds never shrink, or templates that always tie would split the budget into ever smaller ones.
        step = left if affordable >= left else min(max(even_share, step, 1), affordable)
        batch = range(seen, seen + step)
        hits[alive] += oracle(alive.tolist(), batch).sum(axis=0)
        seen, budget = batch.stop, budget - step * len(alive)
        kept = alive[_survive(hits[alive], items - seen, budget)]
        yield Round(alive.tolist(), batch, hits[alive].tolist(), kept.tolist())
        alive = kept


def _survive(hits: NDArray[np.int64], left: int, budget: int) -> NDArray[np.int64]:
    """Return the places of the better half, or of as many as the budget can take through all `left` items."""
    if left:
        count = min(max(math.ceil(len(hits) / 2), budget // left), len(hits))
        # Early on many templates tie at the cut, and dropping some would lose the best for no reason.
        places = np.flatnonzero(hits >= np.sort(hits)[-count])
        if budget >= len(places):
            return places
    return np.array([hits.argmax()])
