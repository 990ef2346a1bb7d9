"""Reading the answer out of a generated reply. No parser is given the truth."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from graphicl_utils.errors import check_choice

from .classes import parse_class
from .links import parse_link

VERSION = 1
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
        self._parse = parser or (parse_class if run["kind"] == "node" else parse_link)
        self._classes = dict(zip(run["choices"], run["classes"], strict=True))

    def read(self, reply: str) -> Reading:
        choice = self._parse(reply, list(self._classes))
        check_choice("A parser's answer", choice, [None, *self._classes])
        return Reading(None, "unparsed") if choice is None else Reading(self._classes[choice], "ok")

    def __call__(self, reply: str) -> Any:
        return self.read(reply).predicted


def make_reader(run: Mapping[str, Any], parser: Parser | None = None) -> Reader:
    """Return the reader for a run's kind, classes and choices. `parser(reply, choices)` replaces our rules."""
    return Reader(run, parser)
