"""What the explorer shows: one item under one template."""

from __future__ import annotations

from typing import Any, NamedTuple

from graphicl_utils.datasets.graph import PARTS, TextGraph
from graphicl_utils.prompts import Part, Prompt
from graphicl_utils.prompts.render import shorten
from graphicl_utils.prompts.selection import Item
from graphicl_utils.prompts.selection.picker import ends
from graphicl_utils.prompts.tasks import Task
from graphicl_utils.prompts.templates import Template


class View(NamedTuple):
    task: Task
    item: Item
    template: Template
    cot: bool | str = False

    @property
    def part(self) -> str | None:
        """The part of the split that holds the item."""
        return next((part for part in PARTS if self.item in getattr(self.task, part)), None)


def shown(prompt: Prompt) -> list[Part]:
    """Return the neighbours and demonstrations in the order that the explorer numbers them."""
    return [part for part in prompt.parts if part.kind in ("neighbor", "demonstration")]


def caption(graph: TextGraph, item: Item, limit: int = 90) -> str:
    """Name a node or a pair by its text, on one line."""
    nodes, titles, bodies = ends(item), graph.nodes["title"].array, graph.nodes["body"].array
    texts = [" ".join((titles[node] or bodies[node][: 2 * limit]).split()) for node in nodes]
    return " ↔ ".join(shorten(text, limit // len(nodes)) or "(no text)" for text in texts)


def class_name(value: Any) -> str:
    """Write a class, or a link's True or False."""
    return value if isinstance(value, str) else "Linked" if value else "Not linked"
