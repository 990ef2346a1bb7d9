"""Separating a reply's answer from its reasoning and its markup."""

from __future__ import annotations

import html
import json
import re
import unicodedata
from itertools import islice
from typing import Any

_THINK = r"(?:seed:)?(?:think|thinking|thoughts?|reasoning|scratchpad|analysis)"
_REASONING = re.compile(
    rf"\A.*(?:[<\[◁]/{_THINK}[>\]▷]|<\|end_of_thought\|>|final<\|message\|>|assistantfinal|here is my response:)"
    rf"|(?:[<\[◁]{_THINK}[>\]▷]|<\|begin_of_thought\|>|analysis<\|message\|>).*",
    re.S | re.I,
)
_BOX = re.compile(r"\\boxed *\{((?:[^{}]|\{[^{}]*\})*)\}|<answer>([^<]*)</answer>", re.I)
_JSON_START = re.compile(r"""\{\s*["']""")
_FIELD = "(answer|category|class|label|prediction|link|linked|connected)"
_JSON_KEYS = (f"(final|predicted)[ _]?{_FIELD}", _FIELD, "result|response|output|topic")
_TYPOGRAPHY = str.maketrans("’‘“”‑‐–", "''\"\"---") | {ord("—"): " - ", ord("\r"): ""}

# A heading becomes a label, so that "## Answer" and a line below it read as "Answer: ...".
_HEADING = re.compile(r"^ *(?:#+ +([\w *]+)|\*\*([\w ]+)\*\*)$", re.M)
_MARKUP = re.compile(r"""<\|?/?\w+\|?>|\\[a-z]+|[\\*_`"\[\]{}$#]|(?<!\w)'|'(?!\w)""")
_AFTER_LABEL = re.compile(r" *:[\s:]*")
_HEADS = r"\b(?:final (?:answer|category|prediction|verdict)(?::| is\b|\n))", r"(?:^|\n|[.!?] )answer:"


def normalize(text: str) -> str:
    """Fold entities and typography, for replies and class names alike."""
    return unicodedata.normalize("NFKC", html.unescape(text)).translate(_TYPOGRAPHY).strip()


def without_reasoning(reply: str) -> str:
    """Drop marked reasoning. Of a reply with boxes or JSON, keep only the answers in them."""
    text = _REASONING.sub("", reply)
    if answers := [box or tag for box, tag in _BOX.findall(text)] or _json_answers(text):
        text = "\n".join(f"Category: {answer}" for answer in answers)
    return normalize(text)


def plain(text: str) -> str:
    """Remove Markdown, LaTeX, tags and quotation marks, and join each label to what follows it."""
    text = _MARKUP.sub("", _HEADING.sub(lambda heading: f"{heading[1] or heading[2]}:", text))
    return _AFTER_LABEL.sub(": ", re.sub(r"[^\S\n]+", " ", text)).replace("\n ", "\n").strip()


def answer_part(text: str) -> str:
    """Return what follows the last "Final answer", or else the first "Answer:". What precedes is reasoning."""
    for head, place in zip(_HEADS, (-1, 0), strict=True):
        if found := list(re.finditer(head, text, re.I)):
            return text[found[place].end() :].strip(": \n")
    return text


def _json_answers(text: str) -> list[str]:
    """Return the answer of each outermost JSON object in the text."""
    answers, end = [], 0
    for start in islice(_JSON_START.finditer(text), 100):
        if start.start() >= end:
            source = text if start[0].endswith('"') else text.replace("'", '"')
            try:
                value, end = json.JSONDecoder(strict=False).raw_decode(source, start.start())
                answers += _fields(value)
            except (ValueError, RecursionError):
                return []  # What is nested in a broken object may be an alternative.
    return answers


def _fields(data: dict[str, Any]) -> list[str]:
    """Return an object's most decisive fields. One that holds an object is a wrapper, as in {"result": {...}}."""
    for pattern in _JSON_KEYS:
        if values := [value for key, value in data.items() if re.fullmatch(pattern, key, re.I)]:
            return [
                text for one in values for text in (_fields(one) if isinstance(one, dict) else [str(one)])
            ]
    values = list(data.values())
    return values if len(values) == 1 and isinstance(values[0], str) else ["none"]
