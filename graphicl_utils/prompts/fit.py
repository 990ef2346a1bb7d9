"""Fitting a prompt to a model's window: shorten the texts evenly, then drop the lowest-ranked items."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Protocol

from graphicl_utils.errors import PromptTooLongError

from .prompt import Cut, Prompt
from .selection import Selection
from .templates import Template

SHORTEST = 60
"""Below this many characters a text says too little, and dropping an item is the better cut."""


class Model(Protocol):
    """As much of a model as prompts need."""

    name: str
    answers: tuple[str, ...]
    thinking: bool

    @property
    def context(self) -> int: ...

    def fits(self, messages: list[dict[str, str]], reserve: int) -> bool: ...


def fit(
    render: Callable[[Selection, int | None], Prompt],
    selection: Selection,
    template: Template,
    llm: Model,
    reserve: int,
) -> Prompt:
    """Return the fullest prompt that leaves `reserve` tokens for the reply."""
    whole = render(selection, None)
    if llm.fits(whole.messages, reserve):
        return whole
    by_class = template.scope == "C"
    droppable = [("neighbor", pick) for pick in selection.neighbors]
    droppable += [("demonstration", pick) for pick in selection.demonstrations if pick.near or not by_class]
    droppable.sort(key=lambda entry: entry[1].rank)
    lengths = {(part.kind, part.item): len(part.text) for part in whole.parts}
    kept, dropped = Selection(list(selection.neighbors), list(selection.demonstrations)), []
    while not llm.fits((best := render(kept, SHORTEST)).messages, reserve):
        if not droppable:
            needs = "the task, the anchor" + " and one demonstration per class" * by_class
            raise PromptTooLongError(
                f"{template.code} does not fit {llm.name}: {needs} and {reserve} tokens for the reply exceed its "
                f"window of {llm.context} tokens.\nUse a larger context=, a smaller max_tokens= or another template."
            )
        kind, pick = droppable.pop()
        (kept.neighbors if kind == "neighbor" else kept.demonstrations).remove(pick)
        dropped.append(Cut(kind, pick.item, lengths[kind, pick.item], dropped=True))
    low, high = SHORTEST, max(len(part.text) for part in whole.parts) + 1
    while high - low > 1:
        middle = (low + high) // 2
        if llm.fits((candidate := render(kept, middle)).messages, reserve):
            low, best = middle, candidate
        else:
            high = middle
    return replace(best, cuts=(*best.cuts, *dropped))
