"""The inputs that choose a template, kept in step with its code."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import ipywidgets as w

from graphicl_utils.prompts.identity import name_of
from graphicl_utils.prompts.settings import cot_form
from graphicl_utils.prompts.tasks import Task
from graphicl_utils.prompts.templates import SCOPES, SELECTORS, Template, parse_template

from .parts import Control, row, styled

HINTS = {
    "": "Show none",
    "R": "A seeded random draw",
    "P": "The most central in the whole graph, whatever the anchor",
    "S": "Those whose text is most like the anchor's",
    "1": "Nodes joined to the anchor",
    "2": "Nodes exactly two steps from the anchor",
    "W": "Nodes within two steps, the nearer first",
    "G": "The best of all training items, whatever their class",
    "C": "The best training item of each class",
}
OPTIONS = {"L": "anchor last", "T": "anchor's title only", "D": "describe the classes", "E": "name the edges"}


class Choice(NamedTuple):
    """All that the controls decide, and that pinning keeps."""

    template: Template
    cot: bool | str
    counts: dict[str, int]


class TemplateControls(Control):
    """Calls `changed` after each change, and `typed` with a code that has yet to be checked."""

    def __init__(self, task: Task, changed: Callable[[], None], typed: Callable[[str], None]) -> None:
        selectors = {letter: SELECTORS.get(letter, f"own {letter}") for letter in task.selectors.letters}
        self.hop = _switch("Hop", {"": "none", "1": "1", "2": "2", "W": "1 or 2"})
        self.scope = _switch("Scope", {"": "none", **SCOPES})
        self.neighbor_selector = _switch("Pick by", selectors)
        self.demonstration_selector = _switch("Pick by", selectors)
        self.labelled = w.Checkbox(description="with their labels (′)", indent=False)
        own = {letter: name_of(function) for letter, function in task.settings.components.items()}
        self.options = {
            letter: w.Checkbox(description=f"{words} ({letter})", indent=False)
            for letter, words in (OPTIONS | own).items()
        }
        self.counts = {
            name: w.IntSlider(description="At most", continuous_update=False)
            for name in ("max_neighbors", "max_demonstrations")
        }
        forms = {"off": False, "appended": True, "inline": "inline"}
        self.cot = w.Dropdown(description="Chain of thought", options=forms)
        self.code = w.Text(description="Template code", continuous_update=False, tooltip="Type, then Enter")
        self._changed = changed
        around = [self.hop, self.neighbor_selector, self.counts["max_neighbors"]]
        examples = [self.scope, self.demonstration_selector, self.counts["max_demonstrations"]]
        self.watch(self._adjusted, self.labelled, self.cot, *around, *examples, *self.options.values())
        self.watch(lambda: typed(self.code.value), self.code)
        cards = [
            _card("cot", styled(self.code, "gi-code"), self.cot),
            _card("neighbor", row(w.Label("Neighbours"), self.labelled), *around),
            _card("demonstration", w.Label("Demonstrations"), *examples),
            _card("component", w.Label("Beyond the paper"), *self.options.values()),
        ]
        self.widget = styled(w.VBox(cards), "gi-controls")

    @property
    def choice(self) -> Choice:
        hop, scope = self.hop.value, self.scope.value
        prime = "'" * (self.labelled.value and self._task.kind == "node")
        code = f"{hop}{prime}{self.neighbor_selector.value}" if hop else "XX"
        code += f"{scope}{self.demonstration_selector.value}" if scope else "XX"
        letters = "".join(letter for letter, box in self.options.items() if box.value and not box.disabled)
        counts = {name: slider.value for name, slider in self.counts.items()}
        return Choice(parse_template(f"{code}+{letters}".rstrip("+")), self.cot.value, counts)

    def use(self, task: Task) -> None:
        """Take a task's counts, and leave out what it cannot build."""
        self._task, self.options["D"].disabled = task, not task.descriptions
        self.options["E"].disabled = "E" not in task.extras
        with self.silently():
            for name, slider in self.counts.items():
                slider.max = max(12, count := getattr(task.settings, name))
                slider.value = count
        self.set(self.choice.template)

    def set(self, template: Template, cot: bool | str | None = None) -> None:
        with self.silently():
            self.code.value, self.labelled.value = template.code, template.labelled
            self.hop.value, self.scope.value = template.code[0].strip("X"), template.scope
            for letter, box in self.options.items():
                box.value = letter in template.options
            for name in ("neighbor_selector", "demonstration_selector"):
                if letter := getattr(template, name):
                    getattr(self, name).value = letter
            if cot is not None:
                self.cot.label = cot_form(cot) or "off"
        self.neighbor_selector.disabled = self.counts["max_neighbors"].disabled = not template.hop
        self.labelled.disabled = self._task.kind == "link" or not template.hop
        self.demonstration_selector.disabled = not template.scope
        self.counts["max_demonstrations"].disabled = template.scope != "G"

    def _adjusted(self) -> None:
        self.set(self.choice.template)
        self._changed()


def _switch(name: str, options: dict[str, str]) -> Any:
    hints = [HINTS.get(letter, "Your own selector") for letter in options]
    labelled = [(text, letter) for letter, text in options.items()]
    return w.ToggleButtons(description=name, options=labelled, tooltips=hints)


def _card(kind: str, *children: Any) -> Any:
    return styled(w.VBox(children), "gi-card", f"gi-{kind}")
