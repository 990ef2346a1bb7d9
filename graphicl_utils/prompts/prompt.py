"""A prompt that remembers where each of its passages came from."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from html import escape
from typing import NamedTuple

from .selection import Item

# Translucent, so that they suit light and dark themes.
COLORS = {
    "task": "rgba(150, 150, 150, 0.18)",
    "anchor": "rgba(230, 159, 0, 0.28)",
    "neighbor": "rgba(0, 114, 178, 0.24)",
    "demonstration": "rgba(0, 158, 115, 0.26)",
    "cot": "rgba(204, 121, 167, 0.32)",
}


class Part(NamedTuple):
    """One passage. Joined in order, the parts are exactly the messages."""

    kind: str
    """"task" (the system message), "instruction", "anchor", "neighbor", "demonstration" or "cot"."""
    text: str
    item: Item = None
    """The node or pair that the passage quotes."""
    score: float | None = None
    """What the selector gave that item."""
    label: str | bool | None = None
    """The label shown with it."""
    cut: int = 0
    """How many characters of its text were left out to fit the window."""


class Cut(NamedTuple):
    """A text that was shortened, or an item that was dropped, to fit the window."""

    kind: str
    item: Item
    characters: int
    dropped: bool = False


@dataclass(frozen=True)
class Prompt:
    """The messages for one item under one template."""

    item: Item
    template: str
    parts: tuple[Part, ...]
    cuts: tuple[Cut, ...] = ()
    missing: tuple[str, ...] = ()
    """The sections that the template asks for but that had nothing to show."""
    labelled_neighbors: tuple[Item, ...] = ()
    """Those of the demonstrations that a primed template chose among the neighbours."""

    @cached_property
    def messages(self) -> list[dict[str, str]]:
        """The prompt as OpenAI-style role/content dicts."""
        system = "".join([part.text for part in self.parts if part.kind == "task"])
        user = {"role": "user", "content": "".join([part.text for part in self.parts if part.kind != "task"])}
        return [{"role": "system", "content": system}, user] if system else [user]

    @property
    def neighbors(self) -> list[Item]:
        """The neighbours shown without a label, in order."""
        return [part.item for part in self.parts if part.kind == "neighbor"]

    @property
    def demonstrations(self) -> list[Item]:
        """The items shown with a label, in order. A primed template's neighbours are among them."""
        return [part.item for part in self.parts if part.kind == "demonstration"]

    @property
    def labels(self) -> list[str | bool | None]:
        """The label shown with each demonstration."""
        return [part.label for part in self.parts if part.kind == "demonstration"]

    def __str__(self) -> str:
        return "\n\n".join(f"[{message['role']}]\n{message['content']}" for message in self.messages)

    def __repr__(self) -> str:
        shown = f"{len(self.neighbors)} neighbours, {len(self.demonstrations)} demonstrations"
        return f"<Prompt {self.template} for {self.item}: {shown}, {len(self.cuts)} cuts>"

    def _repr_html_(self) -> str:
        system = "".join(_span(part) for part in self.parts if part.kind == "task")
        user = "".join(_span(part) for part in self.parts if part.kind != "task")
        roles = "\n\n".join(
            f"<b>{role}</b>\n{text}" for role, text in (("system", system), ("user", user)) if text
        )
        # MathJax leaves <pre> alone, so dollar signs in a node's text stay as they are.
        return f'<pre class="tex2jax_ignore mathjax_ignore" style="white-space: pre-wrap">{roles}</pre>'


def _span(part: Part) -> str:
    facts = [part.kind if part.item is None else f"{part.kind} {part.item}"]
    facts += [f"score {part.score:.4g}"] if part.score is not None else []
    facts += [f"{part.cut} characters cut"] if part.cut else []
    color = COLORS.get(part.kind, "none")
    return f'<span style="background: {color}" title="{escape(", ".join(facts))}">{escape(part.text)}</span>'
