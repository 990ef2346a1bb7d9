"""A prompt that remembers where each of its passages came from, and shows them in colour."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from jinja2 import Environment

from .selection import Item

# Translucent, so that they suit light and dark themes.
COLORS = {
    "task": "rgba(150, 150, 150, 0.18)",
    "anchor": "rgba(230, 159, 0, 0.28)",
    "neighbor": "rgba(0, 114, 178, 0.24)",
    "demonstration": "rgba(0, 158, 115, 0.26)",
    "component": "rgba(213, 94, 0, 0.26)",
    "cot": "rgba(204, 121, 167, 0.32)",
}

# The classes keep MathJax away, so that dollar signs in a node's text stay as they are.
_HTML = """\
<pre class="tex2jax_ignore mathjax_ignore" style="white-space: pre-wrap">
{%- for part in parts if part.text -%}
  {%- if loop.changed(part.kind == "task") -%}
    {{ "" if loop.first else "\\n\\n" }}<b>{{ "system" if part.kind == "task" else "user" }}</b>{{ "\\n" }}
  {%- endif -%}
  <span style="background: {{ colors.get(part.kind, "none") }}" title="{{ part.kind }}
    {%- if part.item is not none %} {{ part.item }}{% endif %}
    {%- if part.score is not none %}, score {{ "%.4g" % part.score }}{% endif %}
    {%- if part.cut %}, {{ part.cut }} characters cut{% endif %}">{{ part.text }}</span>
{%- endfor -%}
</pre>"""


class Part(NamedTuple):
    """One passage. Joined in order, the parts are exactly the messages."""

    kind: str
    """"task" (the system message), "instruction", "anchor", "neighbor", "demonstration", "component" or "cot"."""
    text: str
    item: Item = None
    """The node or pair that the passage quotes, or a component's letter."""
    score: float | None = None
    label: str | bool | None = None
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
    """The messages for one item under one template, as `task.prompt(item, code, cot=, llm=)` gives them.

    `messages` is what the model reads, and `parts` says where each passage came from. `neighbors`,
    `demonstrations` and `labels` list what is shown, and `cuts` what was left out to fit a model's window.

    >>> prompt = task.prompt(23, "1'SXX")
    >>> prompt.demonstrations, prompt.labels
    ([16, 17, 18], ['Music', 'Music', 'Music'])
    """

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
        """The label shown with each demonstration, as one of the task's classes."""
        return [part.label for part in self.parts if part.kind == "demonstration"]

    def __str__(self) -> str:
        return "\n\n".join(f"[{message['role']}]\n{message['content']}" for message in self.messages)

    def __repr__(self) -> str:
        shown = f"{len(self.neighbors)} neighbours, {len(self.demonstrations)} demonstrations"
        return f"<Prompt {self.template} for {self.item}: {shown}, {len(self.cuts)} cuts>"

    def _repr_html_(self) -> str:
        return Environment(autoescape=True).from_string(_HTML).render(parts=self.parts, colors=COLORS)
