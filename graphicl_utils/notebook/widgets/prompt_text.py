"""The exact prompt, coloured by component, with its tokens and cuts."""

from __future__ import annotations

import math
from collections.abc import Collection
from html import escape

from graphicl_utils.llm.base import LLM
from graphicl_utils.prompts import Part, Prompt

NAMES = {
    "task": "instructions",
    "anchor": "anchor",
    "neighbor": "neighbours",
    "demonstration": "demonstrations",
    "cot": "chain of thought",
}


def count_tokens(prompt: Prompt, llm: LLM | None) -> dict[str, int]:
    """Return the tokens by component. The instructions take the rest, chat markup included, so all add up."""

    def count(*messages: dict[str, str]) -> int:
        if llm is None:
            return math.ceil(sum(len(message["content"]) for message in messages) / 4)
        return llm.count_tokens(list(messages))

    counts, markup = {}, count({"role": "user", "content": ""})
    for kind in list(NAMES)[1:]:
        if text := "\n".join(part.text for part in prompt.parts if part.kind == kind):
            counts[kind] = count({"role": "user", "content": text}) - markup
    return {"task": count(*prompt.messages) - sum(counts.values()), **counts}


def tokens_html(prompt: Prompt, llm: LLM | None) -> str:
    counts = count_tokens(prompt, llm)
    total = f"<b>{sum(counts.values()):,} tokens</b>"
    if llm is None:
        total = f"About {total} (an estimate: four characters each)"
    else:
        # A hosted model that was given no tokenizer has only a cautious estimate.
        total += f" of {llm.context:,}" + (" (an estimate)" if getattr(llm, "chat", True) is None else "")
    bar = "".join(f'<span class="gi-{kind}" style="flex: {count}"></span>' for kind, count in counts.items())
    key = "".join(f'<span class="gi-chip gi-{kind}">{NAMES[kind]} {n:,}</span>' for kind, n in counts.items())
    return f'<div class="gi-tokens">{total}<div class="gi-bar">{bar}</div><div class="gi-legend">{key}</div></div>'


def prompt_html(prompt: Prompt, keys: dict[object, int], only_here: Collection[object] = ()) -> str:
    """Return the messages. Numbers and cuts are drawn by CSS, so that selecting the text copies it exactly."""
    texts, number = {"system": "", "user": ""}, 0
    for part in prompt.parts:
        classes, attributes = f"gi-{part.kind}", ""
        if part.kind in ("neighbor", "demonstration"):
            number += 1
            classes += " gi-only" if part.item in only_here else ""
            attributes = f' data-number="{number}" data-key="{keys[part.item]}"'
        role = "system" if part.kind == "task" else "user"
        texts[role] += f'<span class="{classes}"{attributes}{_cut(part)}>{_exactly(part.text)}</span>'
    blocks = [f'<div data-role="{role}">{text}</div>' for role, text in texts.items() if text]
    return f'<div class="gi-prompt">{"".join(blocks)}</div>'


def describe_cuts(prompt: Prompt) -> str:
    """Say what was left out to fit the window."""
    shortened = [cut.characters for cut in prompt.cuts if not cut.dropped]
    words = [f"texts shortened: {len(shortened)}, by {sum(shortened):,} characters"] if shortened else []
    for kind in ("neighbor", "demonstration"):
        if dropped := [str(cut.item) for cut in prompt.cuts if cut.dropped and cut.kind == kind]:
            words.append(f"{NAMES[kind]} dropped: {', '.join(dropped)}")
    return f"Cut to leave room for the reply in the model's window ({'; '.join(words)})." if words else ""


def _cut(part: Part) -> str:
    return f' data-cut="{part.cut:,} characters cut"' if part.cut else ""


def _exactly(text: str) -> str:
    return escape(text).replace("\r", "&#13;")  # An HTML parser would turn it into a line feed.
