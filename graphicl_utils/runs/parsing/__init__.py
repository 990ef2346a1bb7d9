"""Reading the answer out of a generated reply. No parser is given the truth."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from graphicl_utils.errors import check_choice

from .classes import parse_class
from .links import parse_link

Parser = Callable[[str, Sequence[str]], str | None]
__all__ = ["Parser", "make_reader", "parse_class", "parse_link"]


def make_reader(run: Mapping[str, Any], parser: Parser | None = None) -> Callable[[str], Any]:
    """Return a function from a reply to one of the run's classes, or None."""
    parse = parser or (parse_class if run["kind"] == "node" else parse_link)
    classes = {None: None, **dict(zip(run["choices"], run["classes"], strict=True))}

    def read(reply: str) -> Any:
        choice = parse(reply, run["choices"])
        check_choice("A parser's answer", choice, classes)
        return classes[choice]

    return read
