"""Reading the answer out of a generated reply. No parser is given the truth."""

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


class Reader:
    """Reads one run's replies: `reader.read(reply)` gives a Reading, and `reader(reply)` its class alone."""

    def __init__(self, run: Mapping[str, Any], parser: Parser | None = None) -> None:
        self._kind, self._parser = run["kind"], parser
        self._classes = dict(zip(run["choices"], run["classes"], strict=True))

    def read(self, reply: str) -> Reading:
        if self._parser is None:
            found = _put_forward(reply, tuple(self._classes), self._kind)
        else:
            choice = self._parser(reply, list(self._classes))
            check_choice("A parser's answer", choice, [None, *self._classes])
            found = [] if choice is None else [choice]
        if len(found) == 1:
            return Reading(self._classes[found[0]], "ok")
        return Reading(None, "ambiguous" if found else "unparsed")

    def __call__(self, reply: str) -> Any:
        return self.read(reply).predicted


def make_reader(run: Mapping[str, Any], parser: Parser | None = None) -> Reader:
    """Return the reader for a run's kind, classes and choices. `parser(reply, choices)` replaces our rules."""
    return Reader(run, parser)


def parse_class(reply: str, classes: Sequence[str]) -> str | None:
    """Return the one class that a reply chooses, or None if it chooses none or several."""
    return Reader({"kind": "node", "choices": classes, "classes": classes})(reply)


def parse_link(reply: str, choices: Sequence[str] = ("No", "Yes")) -> str | None:
    """Return `choices[1]` for a reply of yes or 1, `choices[0]` for no or 0, and None for neither or both."""
    return Reader({"kind": "link", "choices": choices, "classes": choices})(reply)


@lru_cache(maxsize=1024)
def _put_forward(reply: str, choices: tuple[str, ...], kind: str) -> list[str]:
    if reply.strip() in choices:
        return [reply.strip()]
    mark = mark_classes if kind == "node" else mark_verdicts
    # Classes are marked first, so that a word in a class's name is never taken for a cue.
    text, mentions = mark(without_reasoning(reply).replace(MARK, ""), choices)
    answer = answer_part(text)
    return list(decide(answer, mentions[len(mentions) - answer.count(MARK) :]))
