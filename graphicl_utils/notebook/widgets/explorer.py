"""The prompt explorer."""

from __future__ import annotations

import ipywidgets as w

from graphicl_utils.errors import ModelError, SettingError
from graphicl_utils.llm.base import LLM
from graphicl_utils.prompts import Prompt
from graphicl_utils.prompts.selection import Item
from graphicl_utils.prompts.tasks import Task, check_task

from .answers import ask
from .catalog import LARGE, Catalog, uses_similarity, wait_for
from .item_controls import ItemControls
from .neighborhood import Picture
from .parts import Control, Offer, Panel, Status, button, html, row, styled
from .snippet import python
from .template_controls import Choice, TemplateControls
from .view import View


def explore(
    task: Task, llm: LLM | None = None, item: Item = None, template: str = "1SGS", *, cot: bool | str = False
) -> Explorer:
    """Return a widget that shows any item's prompt under any template and, given `llm`, the model's answer.

    It opens on `item` (default: the first test item), `template` and `cot`, and never changes `task`.
    """
    check_task(task)
    check_model(llm)
    return Explorer(task, llm, item, template, cot)


def check_model(llm: object) -> None:
    if llm is not None and not isinstance(llm, LLM):
        raise SettingError(f"llm= takes a model from gi.connect(...), not {type(llm).__name__}.")


class Explorer(Panel, Control):
    """The widget. `prompt` is the Prompt on show, and `python()` the code that reproduces it."""

    def __init__(self, task: Task, llm: LLM | None, item: Item, template: str, cot: bool | str) -> None:
        self._llm, self.catalog = llm, Catalog(task)
        self._window = llm
        """The model that prompts are fitted to. None while it cannot be reached, or each change would wait."""
        self._views: list[View] = []
        self._answers: dict[View, str] = {}
        self._status, self._download, self._embedding = Status(), Offer(), Offer()
        self._items = ItemControls(self._refresh)
        self._controls = TemplateControls(task, self._refresh, self._typed)
        self._dataset = w.Dropdown(description="Dataset", options=self.catalog.names)
        self._kind = w.ToggleButtons(options={"classify nodes": "node", "predict links": "link"})
        asking = "Ask the model" if llm else "Reveal the answer"
        self._ask = button(asking, self._answer, button_style="primary")
        self._pin = w.ToggleButton(description="Pin to compare", tooltip="Keep this template on the left")
        self._show_code = w.ToggleButton(description="Python", tooltip="The code that reproduces this view")
        self.watch(self._source_changed, self._dataset, self._kind)
        self.watch(self._toggle_pin, self._pin)
        self.watch(self._refresh, self._show_code)
        self._page = w.HTML()
        model = styled(w.HTML(html("panel.text", llm.name if llm else "no model")), "gi-grow", "gi-model")
        effect = styled(w.VBox([self._download, self._status, self._embedding, self._page]), "gi-effect")
        super().__init__(
            row(self._dataset, self._kind, model, self._ask, self._pin, self._show_code),
            self._items.widget,
            styled(w.HBox([self._controls.widget, effect]), "gi-columns"),
        )
        self.show(item, template, cot)

    @property
    def prompt(self) -> Prompt | None:
        return self._views[-1].prompt if self._views else None

    def python(self) -> str:
        return python(self._views, self.catalog, self._llm, self._answers) if self._views else ""

    def show(self, item: Item = None, template: str = "1SGS", cot: bool | str = False) -> None:
        """Show an item of the task that the explorer was given."""
        task = self.catalog.given
        parsed = task.template(template)
        self._use(task, None if item is None else task.check_item(item))
        self._controls.set(parsed, cot)
        self._refresh()

    def _use(self, task: Task, item: Item = None) -> None:
        self._items.use(task, item)
        self._controls.use(task)
        self._download.withdraw()
        self._task = task
        self._name_source()
        with self.silently():
            self._pin.value = False

    def _name_source(self) -> None:
        with self.silently():
            self._dataset.value, self._kind.value = self._task.graph.name, self._task.kind

    def _source_changed(self) -> None:
        name, kind = self._dataset.value, self._kind.value

        def switch() -> None:
            with self._status.reporting(f"Loading {name}…"):
                self._use(self.catalog.task(name, kind))
                self._draw()

        if name not in self.catalog.graphs and (reason := wait_for(name)):
            self._download.make(reason, f"Load {name}", switch)
        else:
            switch()
        self._name_source()

    def _typed(self, code: str) -> None:
        with self._status.reporting():
            self._controls.set(self._controls.choice.template)  # What stands if the code is refused.
            self._controls.set(self._task.template(code))
            self._draw()

    def _toggle_pin(self) -> None:
        self._pinned = self._controls.choice
        self._refresh()

    def _answer(self) -> None:
        self._ask.disabled, self._window = True, self._llm
        with self._status.reporting("Asking the model, which may have to load first…" * bool(self._llm)):
            self._draw()
            for view in self._views:
                self._answers[view] = ask(view, self._llm)
                self._draw()
        self._ask.disabled = False

    def _embed(self) -> None:
        with self._status.reporting(f"Embedding {len(self._task.graph):,} texts…"):
            _ = self._task.embeddings
            self._draw()

    def _refresh(self) -> None:
        with self._status.reporting():
            self._draw()

    def _draw(self) -> None:
        try:
            self._render()
        except ModelError:
            self._window = None
            self._render()
            raise

    def _render(self) -> None:
        choices = [self._pinned, self._controls.choice] if self._pin.value else [self._controls.choice]
        self._views, page = [], ""
        try:
            if self._can_compare_texts(any(uses_similarity(choice.template) for choice in choices)):
                self._views = [self._build(choice) for choice in choices]
                shown = [[part.item for part in view.shown] for view in self._views]
                keys, differing = [*shown[0], *shown[-1]], set(shown[0]) ^ set(shown[-1])
                pictures = list(map(Picture, self._views))
                page = html("panel.python", self.python()) if self._show_code.value else ""
                page += html("page.page", pictures, self._answers, self._window, keys, differing)
        finally:  # After an error, the last prompt must not pass for the one that the controls describe.
            self._page.value = page

    def _build(self, choice: Choice) -> View:
        task, item = self.catalog.variant(self._task, choice.template, **choice.counts), self._items.item
        prompt = task.prompt(item, choice.template, choice.cot, self._window)
        return View(task, item, choice.template, choice.cot, prompt)

    def _can_compare_texts(self, needed: bool) -> bool:
        """Offer to compute missing embeddings. Meanwhile TF-IDF stands in, where that is quick."""
        if not needed or self.catalog.is_embedded(self._task):
            self._embedding.withdraw()
            return True
        count = len(self._task.graph)
        meanwhile = "similarity here is by TF-IDF" if count <= LARGE else "choose another selector"
        self._embedding.make(
            f"The task's embeddings ({self._task.settings.embeddings}) are not computed yet, so {meanwhile}. "
            f"Embedding {count:,} texts needs PyTorch, may download that model, and can take minutes or more.",
            "Compute them",
            self._embed,
        )
        return count <= LARGE

    def _still(self) -> str:
        # Notebooks get shared, and only the toy graph's text is the kit's own to give away.
        quotable = self._task.graph.name == "toy" and self.catalog.is_named(self._task.graph)
        return self.prompt._repr_html_() if self.prompt and quotable else ""

    def __repr__(self) -> str:
        code = self._controls.choice.template.code
        return f"<Prompt explorer: {self._task.graph.name}, item {self._items.item}, template {code}>"
