"""Reading the answer out of a generated reply. No parser is given the truth.

Marked reasoning is dropped, and only a boxed answer, a JSON answer field or what follows "Answer:" counts if
there is one. A class's name is set aside if it is denied, a runner-up, or said of the neighbours. The others are
ranked: declared ("Category: Music"), stated ("I would choose Music"), mentioned, or in passing. The highest
rank decides, and a reply that disagrees with itself is "ambiguous". The cues are English phrases.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from graphicl_utils.errors import check_choice

from .mentions import MARK, mark_classes, mark_verdicts
from .rules import decide
from .text import answer_part, without_reasoning

VERSION = 2
"""Rises whenever a reply may be read differently. Results record it, outside the run's id."""

Parser = Callable[[str, Sequence[str]], str | None]
__all__ = ["VERSION", "Parser", "Reading", "make_reader", "parse_class", "parse_link"]


class Reading(NamedTuple):
    """A class with the status "ok", or None with "unparsed" (no answer) or "ambiguous" (several)."""

    predicted: Any
    status: str


def make_reader(run: Mapping[str, Any], parser: Parser | None = None) -> Callable[[str], Reading]:
    """Return a function that reads a run's replies. `parser(reply, choices)` takes the place of our rules."""
    classes = dict(zip(run["choices"], run["classes"], strict=True))

    def read(reply: str) -> Reading:
        if parser is None:
            found = _put_forward(reply, tuple(classes), run["kind"])
        else:
            choice = parser(reply, list(classes))
            check_choice("A parser's answer", choice, [None, *classes])
            found = () if choice is None else (choice,)
        if len(found) == 1:
            return Reading(classes[found[0]], "ok")
        return Reading(None, "ambiguous" if found else "unparsed")

    return read


def parse_class(reply: str, classes: Sequence[str]) -> str | None:
    """Return the one class that a reply chooses, or None if it chooses none or several."""
    return make_reader({"kind": "node", "choices": classes, "classes": classes})(reply).predicted


def parse_link(reply: str, choices: Sequence[str] = ("No", "Yes")) -> str | None:
    """Return `choices[1]` for a reply of yes or 1, `choices[0]` for no or 0, and None for neither or both."""
    return make_reader({"kind": "link", "choices": choices, "classes": choices})(reply).predicted


@lru_cache(maxsize=1024)
def _put_forward(reply: str, choices: tuple[str, ...], kind: str) -> tuple[str, ...]:
    if reply.strip() in choices:
        return (reply.strip(),)
    mark = mark_classes if kind == "node" else mark_verdicts
    # Classes are marked first, so that a word in a class's name is never taken for a cue.
    text, mentions = mark(without_reasoning(reply).replace(MARK, ""), choices)
    answer = answer_part(text)
    return tuple(decide(answer, mentions[len(mentions) - answer.count(MARK) :]))
