"""The inputs that find an item by its text."""

from __future__ import annotations

from collections.abc import Callable

import ipywidgets as w
import numpy as np

from graphicl_utils.datasets.graph import PARTS, NodeIds
from graphicl_utils.prompts.selection import Item
from graphicl_utils.prompts.tasks import Task

from .parts import Control, button, row, styled
from .view import caption

LISTED = 200
"""The most items that the menu holds. Searching and stepping reach the rest."""


class ItemControls(Control):
    """A search box and a menu of what it finds: test items first. `item` is the one chosen."""

    def __init__(self, changed: Callable[[], None]) -> None:
        self._changed = changed
        self.search = styled(w.Text(placeholder="Search the text, or type an id"), "gi-search")
        self.part = w.Dropdown(tooltip="The part of the split")
        self.menu, self.count = styled(w.Dropdown(), "gi-grow"), styled(w.Label(), "gi-faint")
        self.back = button("‹", lambda: self._go(self.menu.value - 1), "The previous item")
        self.forward = button("›", lambda: self._go(self.menu.value + 1), "The next item")
        self.watch(self._searched, self.search, self.part)
        self.watch(lambda: self._go(self.menu.value), self.menu)
        self.widget = row(self.search, self.part, self.menu, self.back, self.forward, self.count)

    def use(self, task: Task, item: Item = None) -> None:
        """List a task's items and choose one, by default the first."""
        others = range(len(task.graph)) if task.kind == "node" else [item] * (item is not None)
        self._graph, self._parts = task.graph, {i: part for part in PARTS[::-1] for i in getattr(task, part)}
        self._parts |= {other: "no part" for other in others if other not in self._parts}
        self._items, self._groups = list(self._parts), np.array(list(self._parts.values()))
        self._ends = np.array(self._items).reshape(len(self._items), -1)
        self._found, self._page = np.arange(len(self._items)), -1
        with self.silently():
            self.search.value, self.part.options = "", ["all", *dict.fromkeys(self._parts.values())]
            self.part.value = "all"
        self._choose(0 if item is None else self._items.index(item))

    def _matches(self, query: str) -> NodeIds:
        """Return the items that hold every word, after any whose id or index is the whole query."""
        nodes, kept = self._graph.nodes, (self._groups == self.part.value) | (self.part.value == "all")
        index = int(query) if query.isdecimal() and len(query) < 12 else -1
        named = kept & ((nodes["id"] == query) | (nodes.index == index)).to_numpy()[self._ends].any(axis=1)
        for word in query.split():
            title, body = (nodes[c].str.contains(word, case=False, regex=False) for c in ("title", "body"))
            kept &= (title | body).to_numpy()[self._ends].any(axis=1)
        return np.concatenate([np.flatnonzero(named), np.flatnonzero(kept & ~named)])

    def _searched(self) -> None:
        if len(found := self._matches(query := self.search.value.strip())):
            # Clearing the search keeps the item that it found.
            place = 0 if query else int((found == self._found[self.menu.value]).argmax())
            self._found, self._page = found, -1
            self._go(place)
        else:
            self.count.value = "no match"
            self.menu.disabled = self.back.disabled = self.forward.disabled = True

    def _go(self, place: int) -> None:
        before = self.item
        self._choose(min(max(place, 0), len(self._found) - 1))
        if self.item != before:
            self._changed()

    def _choose(self, place: int) -> None:
        self.item = self._items[self._found[place]]
        with self.silently():
            if self._page != (start := place - place % LISTED):
                self._page, listed = start, [self._items[i] for i in self._found[start : start + LISTED]]
                labels = [f"{item} · {self._parts[item]} · {caption(self._graph, item)}" for item in listed]
                self.menu.options = [(label, at) for at, label in enumerate(labels, start)]
            self.menu.value = place
        self.count.value, self.menu.disabled = f"{place + 1:,} of {len(self._found):,}", False
        self.back.disabled, self.forward.disabled = place == 0, place == len(self._found) - 1
