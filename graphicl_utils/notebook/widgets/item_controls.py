"""The inputs that find an item by its text."""

from __future__ import annotations

from collections.abc import Callable

import ipywidgets as w
import numpy as np

from graphicl_utils.datasets.graph import NodeIds
from graphicl_utils.prompts.selection import Item
from graphicl_utils.prompts.tasks import Task

from .parts import Control, button, row, styled
from .view import caption

LISTED = 200
"""The most items that the menu holds. Searching and stepping reach the rest."""
GROUPS = ("test", "valid", "train", "no part")


class ItemControls(Control):
    """A search box and a menu of what it finds: test items first. `item` is the one chosen."""

    def __init__(self, changed: Callable[[], None]) -> None:
        super().__init__()
        self._changed = changed
        self.search = styled(w.Text(placeholder="Search the text, or type an id"), "gi-search")
        self.part = w.Dropdown(tooltip="The part of the split")
        self.menu, self.count = styled(w.Dropdown(), "gi-grow"), styled(w.HTML(), "gi-faint")
        self.back = button("‹", lambda: self._go(self._place - 1), "The previous item")
        self.forward = button("›", lambda: self._go(self._place + 1), "The next item")
        self.watch(self._searched, self.search, self.part)
        self.watch(lambda: self._go(self.menu.value), self.menu)
        self.widget = row(self.search, self.part, self.menu, self.back, self.forward, self.count)

    def use(self, task: Task, item: Item = None) -> None:
        """List a task's items and choose one, by default the first."""
        self._graph, width = task.graph, 1 if task.kind == "node" else 2
        groups = [np.array(getattr(task, part), np.int64).reshape(-1, width) for part in GROUPS[:3]]
        inside, wanted = np.concatenate(groups), np.array([] if item is None else item, np.int64)
        others = np.setdiff1d(np.arange(len(task.graph)), inside) if width == 1 else wanted
        if width == 2 and wanted.size and (inside == wanted).all(axis=1).any():
            others = others[:0]
        groups.append(others.reshape(-1, width))
        self._ends = np.concatenate(groups)
        self._groups = np.repeat(GROUPS, [len(group) for group in groups])
        self._found = np.arange(len(self._ends))
        with self.silently():
            self.search.value = ""
            self.part.options = ["all", *(name for name in GROUPS if name in self._groups)]
            self.part.value = "all"
        self._page: int | None = None
        self._choose(0 if item is None else int((self._ends == wanted).all(axis=1).argmax()))

    def _item_at(self, index: int) -> Item:
        nodes = self._ends[index].tolist()
        return nodes[0] if len(nodes) == 1 else tuple(nodes)

    def _matches(self) -> NodeIds:
        """Return the items that hold every word, after any whose id is the whole query."""
        nodes, query = self._graph.nodes, self.search.value.strip()
        kept = (self._groups == self.part.value) | (self.part.value == "all")
        named = (nodes["id"] == query).to_numpy(copy=True)
        if query.isdecimal() and len(query) < 12 and int(query) < len(nodes):
            named[int(query)] = True
        named = kept & named[self._ends].any(axis=1)
        for word in query.split():
            title, body = (
                nodes[key].str.contains(word, case=False, regex=False) for key in ("title", "body")
            )
            kept &= (title | body).to_numpy()[self._ends].any(axis=1)
        return np.concatenate([np.flatnonzero(named), np.flatnonzero(kept & ~named)])

    def _searched(self) -> None:
        found = self._matches()
        if len(found):
            # Clearing the search keeps the item that it found.
            current = np.flatnonzero(found == self._found[self._place])
            self._found, self._page = found, None
            self._go(int(current[0]) if len(current) and not self.search.value.strip() else 0)
            return
        self.count.value = "no match"
        self.menu.disabled = self.back.disabled = self.forward.disabled = True

    def _go(self, place: int) -> None:
        before = self.item
        self._choose(min(max(place, 0), len(self._found) - 1))
        if self.item != before:
            self._changed()

    def _choose(self, place: int) -> None:
        self._place, self.item = place, self._item_at(self._found[place])
        with self.silently():
            if self._page != (start := place - place % LISTED):
                self._page, listed = start, self._found[start : start + LISTED]
                self.menu.options = [(self._label(index), at) for at, index in enumerate(listed, start)]
            self.menu.value = place
        self.count.value = f"{place + 1:,} of {len(self._found):,}"
        self.menu.disabled = False
        self.back.disabled, self.forward.disabled = place == 0, place == len(self._found) - 1

    def _label(self, index: int) -> str:
        item = self._item_at(index)
        return f"{item} · {self._groups[index]} · {caption(self._graph, item)}"
