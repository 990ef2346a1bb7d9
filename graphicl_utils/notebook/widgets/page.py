"""Laying out one view, or two side by side."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from html import escape

from graphicl_utils.llm.base import LLM
from graphicl_utils.prompts import Prompt

from .answers import Answer, answer_html
from .neighborhood import Picture
from .parts import message
from .prompt_text import describe_cuts, prompt_html, tokens_html
from .view import View, shown


def page_html(views: Sequence[tuple[View, Prompt]], answers: Mapping[View, Answer], llm: LLM | None) -> str:
    """Return the current view, after the pinned one if there is one."""
    items = [[part.item for part in shown(prompt)] for _, prompt in views]
    keys = {item: key for key, item in enumerate(dict.fromkeys(item for some in items for item in some))}
    differing = set(items[0]) ^ set(items[-1])
    columns = []
    for place, (view, prompt) in enumerate(views):
        picture = Picture(view, prompt, keys)
        head = _heading(view, pinned=place < len(views) - 1) + _notes(view, prompt, picture)
        text = tokens_html(prompt, llm) + prompt_html(prompt, keys, differing)
        columns.append([head, _answer(view, answers.get(view)), text, picture.html()])
    if len(views) == 1:
        head, answer, text, drawing = columns[0]
        cells = f'<div class="gi-wide">{head}{answer}</div><div>{text}</div><div>{drawing}</div>'
    else:
        same = views[0][1].messages == views[1][1].messages
        cells = f'<div class="gi-wide">{message(_comparison(same, len(differing)))}</div>'
        rows = [pair for pair in zip(*columns, strict=True) if any(pair)]
        cells += "".join(f"<div>{cell}</div>" for pair in rows for cell in pair)
    return f'<div class="gi-views{" gi-two" * (len(views) > 1)}">{cells}</div>'


def _comparison(same: bool, differing: int) -> str:
    if same:
        return "For this item the two prompts are identical. Change a control, or try another item."
    if differing:
        return f"Items that only one of the prompts shows are underlined: {differing} in all."
    return "The two prompts show the same items, presented differently."


def _heading(view: View, pinned: bool) -> str:
    words = view.template.describe() + (", with a chain of thought" if view.cot else "")
    code = escape(view.template.code)
    return f'<div class="gi-headline"><tt>{code}</tt>{"<b>Pinned:</b> " * pinned}{escape(words)}</div>'


def _notes(view: View, prompt: Prompt, picture: Picture) -> str:
    template, settings = view.template, view.task.settings
    notes = [
        message(f"There are no {name.replace('bor', 'bour')} to show, so that section is left out.", "warn")
        for name in prompt.missing
    ]
    if cuts := describe_cuts(prompt):
        notes.append(message(cuts, "warn"))
    if settings.ablation:
        notes.append(message(f"This task is a control: ablation={settings.ablation!r}.", "warn"))
    elif template.hop and not (cuts or template.anchor_last):
        candidates = [node for hop in template.hops for node in picture.rings.hops[hop - 1]]
        if template.labelled:
            candidates = view.task.visible.nodes["label"].iloc[candidates].dropna().index.tolist()
        if 0 < len(candidates) <= settings.max_neighbors:
            kind = "labelled " * template.labelled
            notes.append(
                f'<div class="gi-faint">There is room for every {kind}neighbour at hop {template.reach}, '
                "so here the neighbour selector makes no difference.</div>"
            )
    return "".join(notes)


def _answer(view: View, answer: Answer | None) -> str:
    if answer is None:
        return ""
    rows = {"Model": answer.model} if answer.model else {}
    return answer_html(view.task.classes, {**rows, "No-LLM vote": answer.vote})
