"""Small pieces that the widgets share, and their HTML, which the files in markup/ lay out."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import ipywidgets as w
import jinja2

from graphicl_utils.errors import GraphICLError, GraphICLWarning
from graphicl_utils.prompts.prompt import COLORS
from graphicl_utils.prompts.templates import parse_template

from .view import caption, class_name

_MARKUP = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("markup")),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_MARKUP.globals.update(caption=caption, class_name=class_name, parse_template=parse_template, COLORS=COLORS)


def html(name: str, *arguments: Any) -> str:
    """Render a macro of markup/, named as in "panel.message". Every value is escaped, so text stays text."""
    file, macro = name.split(".")
    return str(getattr(_MARKUP.get_template(f"{file}.html").module, macro)(*arguments))


def styled(widget: Any, *classes: str) -> Any:
    for name in classes:
        widget.add_class(name)
    return widget


def row(*children: Any) -> Any:
    return styled(w.HBox(children), "gi-row")


def button(text: str, action: Callable[[], object], tooltip: str = "", **options: Any) -> Any:
    widget = w.Button(description=text, tooltip=tooltip or text, **options)
    widget.on_click(lambda _: action())
    return widget


class Panel(w.VBox):
    """A whole widget. It carries the style sheet, and shows `_still()` where no kernel is running."""

    def __init__(self, *children: Any) -> None:
        super().__init__([w.HTML(html("panel.style"), layout={"display": "none"}), *children])
        styled(self, "gi", "tex2jax_ignore", "mathjax_ignore")

    def _still(self) -> str:
        return ""

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        still = html("panel.still", repr(self)[1:-1], self._still())
        return {**super()._repr_mimebundle_(**options), "text/html": still}


class Control:
    """A group of inputs that reports the user's changes, and not those that it makes itself."""

    _silent = False

    def watch(self, action: Callable[[], object], *inputs: Any) -> None:
        for widget in inputs:
            widget.observe(lambda _: self._silent or action(), "value")

    @contextmanager
    def silently(self) -> Iterator[None]:
        before, self._silent = self._silent, True
        try:
            yield
        finally:
            self._silent = before


class Status(w.HTML):
    """Where errors and warnings appear. Raised in a callback, they would go to a log that nobody has open."""

    @contextmanager
    def reporting(self, busy: str = "") -> Iterator[None]:
        self.value, failure = html("panel.message", busy), ""
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", GraphICLWarning)
            try:
                yield
            except GraphICLError as error:
                failure = str(error)
            except (Exception, KeyboardInterrupt) as error:  # A user's own selector can raise anything.
                failure = f"{type(error).__name__}: {error}"
        notes = dict.fromkeys(str(one.message) for one in caught if one.category is GraphICLWarning)
        self.value = html("panel.status", failure, notes)


class Offer(w.HBox):
    """Announces slow work, which starts only when its button is pressed."""

    def __init__(self) -> None:
        self._action: Callable[[], object] = self.withdraw
        self.text, self.button = w.HTML(), button("", lambda: self._action())
        super().__init__([self.text, self.button], layout={"display": "none"})
        styled(self, "gi-offer")

    def make(self, text: str, label: str, action: Callable[[], object]) -> None:
        self.text.value, self.button.description, self._action = html("panel.text", text), label, action
        self.layout.display = None

    def withdraw(self) -> None:
        self.text.value, self.layout.display = "", "none"
