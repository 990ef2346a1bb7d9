"""Fitting a prompt to a model's window: shorten the texts evenly, then drop the lowest-ranked items."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from .prompt import Cut, Prompt
from .selection import LabelledNeighbor, Selection

SHORTEST = 60
"""Below this many characters a text says too little, and dropping an item is the better cut."""


def fit(
    render: Callable[[Selection, int | None], Prompt],
    selection: Selection,
    fits: Callable[[Prompt], bool],
    keep_demonstrations: bool,
) -> Prompt | None:
    """Return the fullest prompt that fits, or None if even the parts that may not be cut are too long."""
    whole = render(selection, None)
    if fits(whole):
        return whole
    droppable = [("neighbor", pick) for pick in selection.neighbors]
    droppable += [
        ("demonstration", pick)
        for pick in selection.demonstrations
        if isinstance(pick, LabelledNeighbor) or not keep_demonstrations
    ]
    droppable.sort(key=lambda entry: entry[1].rank)
    lengths = {(part.kind, part.item): len(part.text) for part in whole.parts}
    kept, dropped = Selection(list(selection.neighbors), list(selection.demonstrations)), []
    while not fits(best := render(kept, SHORTEST)):
        if not droppable:
            return None
        kind, pick = droppable.pop()
        (kept.neighbors if kind == "neighbor" else kept.demonstrations).remove(pick)
        dropped.append(Cut(kind, pick.item, lengths[kind, pick.item], dropped=True))
    low, high = SHORTEST, max(len(part.text) for part in whole.parts) + 1
    while high - low > 1:
        middle = (low + high) // 2
        if fits(candidate := render(kept, middle)):
            low, best = middle, candidate
        else:
            high = middle
    return replace(best, cuts=(*best.cuts, *dropped))
