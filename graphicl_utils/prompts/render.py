"""Filling the wording with an item's texts."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from string import Formatter
from typing import Any

from ..errors import SettingError
from ..graph import TextGraph
from ..selection import Item, Pick, Selection
from ..templates import Template
from .prompt import Cut, Part, Prompt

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

    def __init__(self, graph: TextGraph, wording: dict[str, str], classes: Sequence[Any], full: bool) -> None:
        self.wording, self._classes, self._full = wording, classes, full
        self._titles, self._bodies = graph.nodes["title"].array, graph.nodes["body"].array
        self._texts: dict[tuple[int, bool], str] = {}
        info = graph.info
        description = f" {info.description.strip()}" if info.description.strip() else ""
        self._words = {"noun": info.noun, "nouns": info.plural, "relation": info.relation}
        self._words["description"] = description
        if "class_item" in wording:
            self._label_texts = list(classes)
            listed = [wording["class_item"].format(name=name, number=n) for n, name in enumerate(classes, 1)]
            answers = {"classes": wording["class_separator"].join(listed)}
        else:
            self._label_texts = [wording["label_no"], wording["label_yes"]]
            answers = {"yes": wording["yes"], "no": wording["no"]}
        self._task = Part("task", wording["system"].format(**self._words, **answers))

    def render(
        self, item: Item, template: Template, selection: Selection, cot: str = "", limit: int | None = None
    ) -> Prompt:
        """Write the prompt, with at most `limit` characters of each node's text."""
        neighbors, demonstrations = selection
        variant = _variant(template, selection)
        sections = {
            "anchor": [self._passage("anchor", Pick(item, 0.0, 0), 1, limit)],
            "neighbors": self._list("neighbor", neighbors, limit),
            "demonstrations": self._list("demonstration", demonstrations, limit),
            "cot": [Part("cot", self.wording["cot_inline"])] if cot == "inline" else [],
        }
        if cot == "inline" and "{cot}" not in self.wording[variant]:
            raise SettingError(
                f'cot="inline" needs {{cot}} in the wording\'s {variant}. Add it, or use cot=True.'
            )
        words = {**self._words, "hop": str(template.hop)}
        parts, plain = [self._task], ""
        for literal, name in _segments(self.wording[variant]):
            plain += literal + words.get(name, "")
            if sections.get(name):
                parts += [Part("instruction", plain), *sections[name]] if plain else sections[name]
                plain = ""
        parts += [Part("instruction", plain)] if plain else []
        parts += [Part("cot", self.wording["cot_appended"])] if cot == "appended" else []
        cuts = tuple(Cut(part.kind, part.item, part.cut) for part in parts if part.cut)
        return Prompt(item, template.code, tuple(parts), cuts, _missing(template, selection))

    def _list(self, kind: str, picks: list[Pick], limit: int | None) -> list[Part]:
        separator = Part("instruction", self.wording["separator"])
        parts = []
        for number, pick in enumerate(picks, 1):
            parts += [separator, self._passage(kind, pick, number, limit)]
        return parts[1:]

    def _passage(self, kind: str, pick: Pick, number: int, limit: int | None) -> Part:
        pair = isinstance(pick.item, tuple)
        nodes = {"first": pick.item[0], "second": pick.item[1]} if pair else {"text": pick.item}
        fields, cut = {}, 0
        for name, node in nodes.items():
            text = fields[name] = self._text(node, self._full or kind == "anchor")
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


def _variant(template: Template, selection: Selection) -> str:
    if not selection.demonstrations:
        return "with_neighbors" if selection.neighbors else "plain"
    if template.labelled:
        return "with_labelled_neighbors"
    return "with_both" if selection.neighbors else "with_demonstrations"


def _missing(template: Template, selection: Selection) -> tuple[str, ...]:
    around = selection.demonstrations if template.labelled else selection.neighbors
    missing = ("neighbors",) if template.hop and not around else ()
    return (*missing, "demonstrations") if template.scope and not selection.demonstrations else missing
