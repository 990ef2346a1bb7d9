"""What the explorer shows: one item's prompt under one template."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from graphicl_utils.datasets.graph import PARTS, TextGraph
from graphicl_utils.llm.base import LLM
from graphicl_utils.prompts import Part, Prompt
from graphicl_utils.prompts.render import shorten
from graphicl_utils.prompts.selection import Item, ends
from graphicl_utils.prompts.tasks import Task
from graphicl_utils.prompts.templates import Template


class View(NamedTuple):
    task: Task
    item: Item
    template: Template
    cot: bool | str
    prompt: Prompt

    @property
    def part(self) -> str | None:
        """The part of the split that holds the item."""
        return next((part for part in PARTS if self.item in getattr(self.task, part)), None)

    @property
    def shown(self) -> list[Part]:
        """The neighbours and demonstrations, in the order that the explorer numbers them."""
        return [part for part in self.prompt.parts if part.kind in ("neighbor", "demonstration")]

    def is_near(self, part: Part) -> bool:
        """Say whether a passage quotes a neighbour, with or without its label."""
        return part.kind == "neighbor" or part.item in self.prompt.labelled_neighbors

    def share(self, part: Part) -> float:
        """Return a passage's score as a share of the largest that its selector gave."""
        most = max(abs(other.score or 0) for other in self.shown if self.is_near(other) == self.is_near(part))
        return max(part.score or 0, 0) / most if 0 < most < math.inf else 0

    def tokens(self, llm: LLM | None) -> dict[str, int]:
        """Count tokens by kind of passage. The instructions take the rest, chat markup included, so all add up."""

        def count(*messages: dict[str, str]) -> int:
            if llm is None:
                return math.ceil(sum(len(message["content"]) for message in messages) / 4)
            return llm.count_tokens(list(messages))

        counts, markup = {}, count({"role": "user", "content": ""})
        for kind in ("anchor", "neighbor", "demonstration", "component", "cot"):
            if text := "\n".join(part.text for part in self.prompt.parts if part.kind == kind):
                counts[kind] = count({"role": "user", "content": text}) - markup
        return {"task": count(*self.prompt.messages) - sum(counts.values()), **counts}


def caption(graph: TextGraph, item: Item, limit: int = 90) -> str:
    """Name a node or a pair by its text, on one line."""
    nodes, titles, bodies = ends(item), graph.nodes["title"].array, graph.nodes["body"].array
    texts = [" ".join((titles[node] or bodies[node][: 2 * limit]).split()) for node in nodes]
    return " ↔ ".join(shorten(text, limit // len(nodes)) or "(no text)" for text in texts)


def class_name(value: Any) -> str:
    """Write a class, or a link's True or False."""
    return value if isinstance(value, str) else "Linked" if value else "Not linked"
