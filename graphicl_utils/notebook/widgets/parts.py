"""Small pieces that the widgets share."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from html import escape
from pathlib import Path
from typing import Any

import ipywidgets as w

from graphicl_utils.errors import GraphICLError, GraphICLWarning
from graphicl_utils.prompts.prompt import COLORS

AS_TEXT = "tex2jax_ignore mathjax_ignore"
"""The classes that keep MathJax away from dollar signs."""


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


def set_visible(widget: Any, visible: object) -> None:
    widget.layout.display = None if visible else "none"


def message(text: str, tone: str = "info") -> str:
    return f'<div class="gi-message gi-{tone}" role="status">{escape(text)}</div>'


class Panel(w.VBox):
    """A whole widget. It carries the style sheet, and shows `_still()` where no kernel is running."""

    def __init__(self, *children: Any) -> None:
        tints = "".join(f".gi .gi-{kind} {{ --tint: {color} }}" for kind, color in COLORS.items())
        # Pointing at a numbered item lights it up in the prompt, the picture and the list alike.
        twins = ",".join(f'.gi-views:has([data-key="{key}"]:hover) [data-key="{key}"]' for key in range(80))
        sheet = Path(__file__).with_name("style.css").read_text(encoding="utf-8")
        style = w.HTML(f"<style>{sheet}{tints}{twins} {{ --lit: var(--gi-ink) }}</style>")
        set_visible(style, False)
        super().__init__([style, *children])
        styled(self, "gi", *AS_TEXT.split())

    def _still(self) -> str:
        return ""

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        caption = f"<p><b>{escape(repr(self)[1:-1])}.</b> Run this cell to use it.</p>"
        html = f'<div class="{AS_TEXT}">{caption}{self._still()}</div>'
        return {**super()._repr_mimebundle_(**options), "text/html": html}


class Control:
    """A group of inputs that reports the user's changes, and not those that it makes itself."""

    def __init__(self) -> None:
        self._silent = False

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

    def __init__(self) -> None:
        super().__init__()
        self._say("")

    def _say(self, html: str) -> None:
        self.value = html
        set_visible(self, html)

    @contextmanager
    def reporting(self, busy: str = "") -> Iterator[None]:
        self._say(busy and message(busy))
        failure = ""
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", GraphICLWarning)
            try:
                yield
            except GraphICLError as error:
                failure = str(error)
            except (Exception, KeyboardInterrupt) as error:  # A user's own selector can raise anything.
                failure = f"{type(error).__name__}: {error}"
        notes = dict.fromkeys(str(one.message) for one in caught if one.category is GraphICLWarning)
        self._say((failure and message(failure, "error")) + "".join(message(note, "warn") for note in notes))


class Offer(w.HBox):
    """Announces slow work, which starts only when its button is pressed."""

    def __init__(self) -> None:
        self._action: Callable[[], object] = self.withdraw
        self.text, self.button = w.HTML(), button("", lambda: self._action())
        super().__init__([self.text, self.button])
        styled(self, "gi-offer")
        self.withdraw()

    def make(self, text: str, label: str, action: Callable[[], object]) -> None:
        self.text.value, self.button.description, self._action = escape(text), label, action
        set_visible(self, True)

    def withdraw(self) -> None:
        self.text.value = ""
        set_visible(self, False)
