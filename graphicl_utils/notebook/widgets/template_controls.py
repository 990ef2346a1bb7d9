"""The inputs that choose a template, kept in step with its code."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import ipywidgets as w

from graphicl_utils.prompts.render import cot_form
from graphicl_utils.prompts.tasks import Task
from graphicl_utils.prompts.templates import OPTIONS, SELECTORS, Template

from .parts import Control, row, styled

HINTS = {
    "R": "A seeded random draw",
    "P": "The most central in the whole graph, whatever the anchor",
    "S": "Those whose text is most like the anchor's",
    0: "Show no neighbours",
    1: "Nodes joined to the anchor",
    2: "Nodes exactly two steps from the anchor",
    "W": "Nodes within two steps, the nearer first",
    "": "Show no demonstrations",
    "G": "The best of all training items, whatever their class",
    "C": "The best training item of each class",
}


class Choice(NamedTuple):
    """All that the controls decide, and that pinning keeps."""

    template: Template
    cot: bool | str
    max_neighbors: int
    max_demonstrations: int


class TemplateControls(Control):
    """Calls `changed` after each change, and `typed` with a code that has yet to be checked."""

    def __init__(self, letters: list[str], changed: Callable[[], None], typed: Callable[[str], None]) -> None:
        super().__init__()
        selectors = {SELECTORS.get(letter, f"own {letter}"): letter for letter in letters}
        self.hop = _switch("Hop", {"none": 0, "1": 1, "2": 2, "1 or 2": "W"})
        self.neighbor_selector = _switch("Pick by", selectors)
        self.scope = _switch("Scope", {"none": "", "global": "G", "class-aware": "C"})
        self.demonstration_selector = _switch("Pick by", selectors)
        self.labelled = w.Checkbox(description="with their labels (′)", indent=False)
        self.anchor_last = w.Checkbox(description="anchor last (L)", indent=False)
        self.title_only = w.Checkbox(description="anchor's title only (T)", indent=False)
        self.described = w.Checkbox(description="describe the classes (D)", indent=False)
        options = [getattr(self, name) for name in OPTIONS.values()]
        self.max_neighbors, self.max_demonstrations = (
            w.IntSlider(description="At most", max=12, continuous_update=False) for _ in range(2)
        )
        self.cot = w.Dropdown(options=[("off", False), ("appended", True), ("inline", "inline")])
        self.code = styled(w.Text(continuous_update=False, tooltip="Type a code, then Enter"), "gi-code")
        self._changed, self._links, self._describes = changed, False, False
        around = [self.hop, self.neighbor_selector, self.max_neighbors]
        examples = [self.scope, self.demonstration_selector, self.max_demonstrations]
        self.watch(self._adjusted, self.labelled, self.cot, *around, *examples, *options)
        self.watch(lambda: typed(self.code.value), self.code)
        self.widget = row(
            _card("neighbor", row(_title("Neighbours"), self.labelled), *around),
            _card("demonstration", _title("Demonstrations"), *examples),
            _card("cot", _title("Template code"), self.code, _title("Chain of thought"), self.cot),
            styled(row(_title("Beyond the paper"), *options), "gi-options"),
        )

    @property
    def choice(self) -> Choice:
        within = self.hop.value == "W"
        hop = 2 if within else self.hop.value
        labelled = bool(hop) and self.labelled.value and not self._links
        scope = self.scope.value
        template = Template(
            hop,
            self.neighbor_selector.value if hop else "",
            labelled,
            scope,
            self.demonstration_selector.value if scope else "",
            within,
            self.anchor_last.value,
            self.title_only.value,
            self.described.value and self._describes,
        )
        return Choice(template, self.cot.value, self.max_neighbors.value, self.max_demonstrations.value)

    def use(self, task: Task) -> None:
        """Take a task's counts, and leave out what it cannot build."""
        self._links, self._describes = task.kind == "link", bool(task.descriptions)
        with self.silently():
            for name in ("max_neighbors", "max_demonstrations"):
                slider, count = getattr(self, name), getattr(task.settings, name)
                slider.max = max(12, count)
                slider.value = count
        self.set(self.choice.template)

    def set(self, template: Template, cot: bool | str | None = None) -> None:
        with self.silently():
            self.hop.value, self.scope.value = "W" if template.within else template.hop, template.scope
            for name in OPTIONS.values():
                getattr(self, name).value = getattr(template, name)
            self.labelled.value, self.code.value = template.labelled, template.code
            for name in ("neighbor_selector", "demonstration_selector"):
                if letter := getattr(template, name):
                    getattr(self, name).value = letter
            if cot is not None:
                self.cot.value = {"": False, "appended": True, "inline": "inline"}[cot_form(cot)]
        self.neighbor_selector.disabled = self.max_neighbors.disabled = not template.hop
        self.labelled.disabled = self._links or not template.hop
        self.described.disabled = not self._describes
        self.demonstration_selector.disabled = not template.scope
        self.max_demonstrations.disabled = template.scope != "G"

    def _adjusted(self) -> None:
        self.set(self.choice.template)
        self._changed()


def _switch(name: str, options: dict[str, Any]) -> Any:
    hints = [HINTS.get(value, "Your own selector") for value in options.values()]
    return w.ToggleButtons(description=name, options=list(options.items()), tooltips=hints)


def _title(text: str) -> Any:
    return styled(w.HTML(text), "gi-title")


def _card(kind: str, *children: Any) -> Any:
    return styled(w.VBox(children), "gi-card", f"gi-{kind}")
