"""The prompt explorer."""

from __future__ import annotations

from html import escape

import ipywidgets as w

from graphicl_utils.errors import ModelError, SettingError
from graphicl_utils.llm.base import LLM
from graphicl_utils.prompts import Prompt
from graphicl_utils.prompts.selection import Item
from graphicl_utils.prompts.tasks import Task

from .answers import Answer, ask
from .catalog import LARGE, Catalog, uses_similarity, wait_for
from .item_controls import ItemControls
from .page import page_html
from .parts import Control, Offer, Panel, Status, button, row, set_visible, styled
from .snippet import python, python_html
from .template_controls import Choice, TemplateControls
from .view import View


def explore(
    task: Task, llm: LLM | None = None, item: Item = None, template: str = "1SGS", *, cot: bool | str = False
) -> Explorer:
    """Return a widget that shows any item's prompt under any template and, given `llm`, the model's answer.

    It opens on `item` (default: the first test item) and `template`, and never changes `task`.
    """
    check_task(task)
    check_model(llm)
    return Explorer(task, llm, item, template, cot)


def check_task(task: object) -> None:
    if not isinstance(task, Task):
        raise SettingError(
            f"Expected a task, such as gi.NodeClassification(graph), not {type(task).__name__}."
        )


def check_model(llm: object) -> None:
    if llm is not None and not isinstance(llm, LLM):
        raise SettingError(f"llm= takes a model from gi.connect(...), not {type(llm).__name__}.")


class Explorer(Panel):
    """The widget. `prompt` is the Prompt on show, and `python()` the code that reproduces it."""

    def __init__(self, task: Task, llm: LLM | None, item: Item, template: str, cot: bool | str) -> None:
        self._task, self._llm, self._catalog = task, llm, Catalog(task)
        self._window = llm
        """The model that prompts are fitted to. None while it cannot be reached, or each change would wait."""
        self._pinned: Choice | None = None
        self._views: list[tuple[View, Prompt]] = []
        self._answers: dict[View, Answer] = {}
        self._status, self._download, self._embedding = Status(), Offer(), Offer()
        self._items = ItemControls(self._refresh)
        self._controls = TemplateControls(task.selectors.letters, self._refresh, self._typed)
        self._dataset = w.Dropdown(description="Dataset", options=self._catalog.names)
        kinds = [("classify nodes", "node"), ("predict links", "link")]
        self._kind = w.ToggleButtons(options=kinds, value=task.kind)
        self._source = Control()
        self._source.watch(self._source_changed, self._dataset, self._kind)
        self._ask = button(
            "Ask the model" if llm else "Reveal the answer", self._answer, button_style="primary"
        )
        self._pin = w.ToggleButton(description="Pin to compare", tooltip="Keep this template beside the next")
        self._pin.observe(lambda _: self._toggle_pin(), "value")
        self._show_code = w.ToggleButton(description="Python", tooltip="The code that reproduces this view")
        self._show_code.observe(lambda _: self._refresh(), "value")
        self._page, self._code = w.HTML(), w.HTML()
        model = styled(w.HTML(escape(llm.name) if llm else "no model"), "gi-faint", "gi-grow", "gi-model")
        super().__init__(
            row(self._dataset, self._kind, model, self._ask, self._pin, self._show_code),
            self._download,
            self._items.widget,
            self._controls.widget,
            self._status,
            self._embedding,
            self._code,
            self._page,
        )
        self.show(item, template, cot)

    @property
    def prompt(self) -> Prompt | None:
        return self._views[-1][1] if self._views else None

    def python(self) -> str:
        return python(self._views, self._catalog, self._llm, self._answers) if self._views else ""

    def show(self, item: Item = None, template: str = "1SGS", cot: bool | str = False) -> None:
        """Show an item of the task that the explorer was given."""
        task = self._catalog.given
        parsed, item = task.template(template), None if item is None else task.check_item(item)
        self._use(task, item)
        self._controls.set(parsed, cot)
        self._refresh()

    def _use(self, task: Task, item: Item = None) -> None:
        self._items.use(task, item)
        self._task, self._pinned = task, None
        self._controls.use(task)
        self._download.withdraw()
        self._name_source()
        self._pin.value = False

    def _name_source(self) -> None:
        with self._source.silently():
            self._dataset.value, self._kind.value = self._task.graph.name, self._task.kind

    def _source_changed(self) -> None:
        name, kind = self._dataset.value, self._kind.value
        if name not in self._catalog.graphs and (reason := wait_for(name)):
            self._name_source()
            self._download.make(reason, f"Load {name}", lambda: self._switch(name, kind))
        else:
            self._switch(name, kind)

    def _switch(self, name: str, kind: str) -> None:
        with self._status.reporting(f"Loading {name}…"):
            self._use(self._catalog.task(name, kind))
            self._draw()
        self._name_source()

    def _typed(self, code: str) -> None:
        with self._status.reporting():
            self._controls.set(self._controls.choice.template)  # What stands if the code is refused.
            self._controls.set(self._task.template(code))
            self._draw()

    def _toggle_pin(self) -> None:
        changed = bool(self._pinned) != self._pin.value
        self._pinned = self._controls.choice if self._pin.value else None
        self._pin.description = "Unpin" if self._pinned else "Pin to compare"
        if changed:
            self._refresh()

    def _answer(self) -> None:
        self._ask.disabled, self._window = True, self._llm
        with self._status.reporting(
            "Asking the model. The first answer may have to load it…" * bool(self._llm)
        ):
            self._draw()
            for view, prompt in self._views:
                self._answers[view] = ask(view, prompt, self._llm)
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
        choices = [choice for choice in (self._pinned, self._controls.choice) if choice]
        self._views, page, code = [], "", ""
        try:
            if self._can_compare_texts(any(uses_similarity(choice.template) for choice in choices)):
                self._views = [self._build(choice) for choice in choices]
                page = page_html(self._views, self._answers, self._window)
                code = python_html(self.python()) if self._show_code.value else ""
        finally:  # After an error, the last prompt must not pass for the one that the controls describe.
            self._page.value, self._code.value = page, code
            set_visible(self._code, code)

    def _build(self, choice: Choice) -> tuple[View, Prompt]:
        counts = {"max_neighbors": choice.max_neighbors, "max_demonstrations": choice.max_demonstrations}
        task = self._catalog.variant(self._task, choice.template, **counts)
        view = View(task, self._items.item, choice.template, choice.cot)
        return view, task.prompt(view.item, view.template, view.cot, self._window)

    def _can_compare_texts(self, needed: bool) -> bool:
        """Offer to compute missing embeddings. Meanwhile TF-IDF stands in, where that is quick."""
        if not needed or self._catalog.is_embedded(self._task):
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
        graph = self._task.graph
        quotable = graph.name == "toy" and self._catalog.is_named(graph)
        return self.prompt._repr_html_() if self.prompt and quotable else ""

    def __repr__(self) -> str:
        code = self._controls.choice.template.code
        return f"<Prompt explorer: {self._task.graph.name}, item {self._items.item}, template {code}>"
