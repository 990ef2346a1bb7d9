"""Filling the wording with an item's texts."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache
from string import Formatter
from typing import Any

from graphicl_utils.datasets.graph import TextGraph
from graphicl_utils.errors import SettingError

from .layout import lay_out, missing
from .prompt import Cut, Part, Prompt
from .selection import Item, LabelledNeighbor, Pick, Selection
from .templates import Template

EXCERPT = 160
"""The characters of its body that stand in for a node's missing title."""


def cot_form(cot: bool | str) -> str:
    """Return "" for no chain of thought, or where it is requested: "appended" or "inline"."""
    if cot in (False, None, ""):
        return ""
    if cot not in (True, "appended", "inline"):
        raise SettingError(
            f'cot must be False, True, "appended" (the same as True) or "inline", not {cot!r}.'
        )
    return "inline" if cot == "inline" else "appended"


class Renderer:
    """Writes the prompts of one task. It holds texts and class names, and no node's label."""

    def __init__(
        self,
        graph: TextGraph,
        wording: dict[str, str],
        classes: Sequence[Any],
        full: bool,
        descriptions: Mapping[str, str],
    ) -> None:
        self.wording, self._classes, self._full = wording, classes, full
        self._titles, self._bodies = graph.nodes["title"].array, graph.nodes["body"].array
        self._texts: dict[tuple[int, bool], str] = {}
        info = graph.info
        description = f" {info.description.strip()}" if info.description.strip() else ""
        self._words = {"noun": info.noun, "nouns": info.plural, "relation": info.relation}
        self._words["description"] = description
        if "class_item" in wording:
            self._label_texts = list(classes)
            self._tasks = [self._describe_task({}), self._describe_task(descriptions)]
        else:
            self._label_texts = [wording["label_no"], wording["label_yes"]]
            answers = {"yes": wording["yes"], "no": wording["no"]}
            self._tasks = [Part("task", wording["system"].format(**self._words, **answers))]

    def render(
        self, item: Item, template: Template, selection: Selection, cot: str = "", limit: int | None = None
    ) -> Prompt:
        """Write the prompt, with at most `limit` characters of each node's text."""
        message, lists = lay_out(self.wording, template, selection, cot)
        anchor = self._passage("anchor", Pick(item, 0.0, 0), 1, limit, not template.title_only)
        sections = {name: self._list(picks, limit) for name, picks in lists.items()}
        sections |= {"anchor": [anchor], "cot": [Part("cot", self.wording["cot_inline"])] * (cot == "inline")}
        words = {**self._words, "hop": template.reach}
        parts, plain = [self._tasks[template.described or bool(self.wording.get("describe_classes"))]], ""
        for literal, name in _segments(message):
            plain += literal + words.get(name, "")
            if sections.get(name):
                parts += [Part("instruction", plain), *sections[name]] if plain else sections[name]
                plain = ""
        parts += [Part("instruction", plain)] if plain else []
        parts += [Part("cot", self.wording["cot_appended"])] if cot == "appended" else []
        cuts = tuple(Cut(part.kind, part.item, part.cut) for part in parts if part.cut)
        near = tuple(pick.item for pick in selection.demonstrations if isinstance(pick, LabelledNeighbor))
        return Prompt(item, template.code, tuple(parts), cuts, missing(template, selection), near)

    def _describe_task(self, descriptions: Mapping[str, str]) -> Part:
        wording, listed = self.wording, []
        for number, name in enumerate(self._classes, 1):
            entry = wording["described_class_item" if name in descriptions else "class_item"]
            listed.append(entry.format(name=name, number=number, about=descriptions.get(name)))
        system = wording["system"]
        if descriptions and all(name != "classes" for _, name in _segments(system)):
            system += wording["described_classes"]
        return Part("task", system.format(**self._words, classes=wording["class_separator"].join(listed)))

    def _list(self, picks: list[Pick], limit: int | None) -> list[Part]:
        separator = Part("instruction", self.wording["separator"])
        parts = []
        for number, pick in enumerate(picks, 1):
            kind = "neighbor" if pick.label is None else "demonstration"
            parts += [separator, self._passage(kind, pick, number, limit, self._full)]
        return parts[1:]

    def _passage(self, kind: str, pick: Pick, number: int, limit: int | None, full: bool) -> Part:
        pair = isinstance(pick.item, tuple)
        nodes = {"first": pick.item[0], "second": pick.item[1]} if pair else {"text": pick.item}
        fields, cut = {}, 0
        for name, node in nodes.items():
            text = fields[name] = self._text(node, full)
            if limit is not None and len(text) > limit:
                fields[name] = shorten(text, limit)
                cut += len(text) - len(fields[name]) + 1
        label = None
        if pick.label is not None:
            label, fields["label"] = self._classes[pick.label], self._label_texts[pick.label]
        passage = self.wording[kind].format(number=number, **fields, **self._words)
        return Part(kind, passage, pick.item, None if kind == "anchor" else pick.score, label, cut)

    def _text(self, node: int, full: bool) -> str:
        if (node, full) not in self._texts:
            if len(self._texts) > 10_000:
                self._texts.clear()
            title, body = self._titles[node], self._bodies[node]
            if full and title and body:
                text = self.wording["full_text"].format(title=title, body=body)
            else:
                text = title or (body if full else shorten(body, EXCERPT))
            self._texts[node, full] = text
        return self._texts[node, full]


def shorten(text: str, limit: int) -> str:
    """Return at most `limit` characters, ending on a whole word where there are spaces, and then on "…"."""
    if len(text) <= limit:
        return text
    space = text.rfind(" ", limit // 2, limit)
    return text[: space if space > 0 else limit - 1] + "…"


@lru_cache(maxsize=256)
def _segments(text: str) -> list[tuple[str, str]]:
    return [(literal, name or "") for literal, name, _, _ in Formatter().parse(text)]
