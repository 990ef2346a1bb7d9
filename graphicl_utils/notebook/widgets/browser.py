"""The results browser: from a heat-map cell to its mistakes, and from a mistake to its prompt."""

from __future__ import annotations

from collections import Counter
from functools import lru_cache, partial
from html import escape
from typing import Any

import ipywidgets as w

from graphicl_utils.errors import SettingError
from graphicl_utils.llm.base import LLM
from graphicl_utils.prompts.selection import Item
from graphicl_utils.prompts.tasks import Task
from graphicl_utils.runs.results import Results

from .answers import Row, answer_html, predicted
from .explorer import Explorer, check_model, check_task
from .grid import grid_html, heading, make_grid
from .matching import check_own, task_of
from .parts import Control, Panel, Status, button, row, styled
from .view import caption, class_name

LISTED = 500
_UNNAMED = {"id", "dataset", "model", "on", "origin", "date", "fingerprint", "split", "cot_form", "command"}
"""What a run's name either holds already or would only be cluttered by."""


def browse(results: Results, task: Task | None = None, llm: LLM | None = None) -> Browser:
    """Return a widget in which a heat-map cell lists its mistakes, and a mistake opens in the explorer.

    `task` must be the one that was swept. For a named dataset at hand, it is rebuilt if left out.
    """
    if not isinstance(results, Results):
        raise SettingError(f"gi.browse takes the results of gi.sweep, not {type(results).__name__}.")
    if not results.predictions["truth"].notna().any():
        raise SettingError("These results hold no finished item with a known label, so nothing to browse.")
    check_model(llm)
    if task is not None:
        check_task(task)
        check_own(task, results)
    return Browser(results, task, llm)


class Browser(Panel):
    """The widget. `explorer` is the Explorer that a mistake was last opened in."""

    def __init__(self, results: Results, task: Task | None, llm: LLM | None) -> None:
        self._results, self._summary, self._llm = results, results.summary(), llm
        self._task_of = lru_cache(maxsize=None)(lambda key: task_of(results.runs[key], task))
        self._task: Task | None = None
        self._explored: Task | None = None
        self.explorer: Explorer | None = None
        self._status, self._inputs = Status(), Control()
        runs = _run_names({key: results.runs[key] for key in self._summary["run"].unique()})
        self._runs = styled(w.Dropdown(description="Run", options=runs, disabled=len(runs) == 1), "gi-grow")
        self._map, self._key = styled(w.GridBox(), "gi-map"), styled(w.HTML(), "gi-faint")
        self._about, self._mistakes, self._detail = w.HTML(), w.Select(rows=9), w.HTML()
        self._open = button("Open in the explorer", self._explore, button_style="primary")
        self._inputs.watch(self._show_run, self._runs)
        self._inputs.watch(self._show_mistake, self._mistakes)
        self._below = w.VBox()
        listing = styled(w.VBox([self._about, self._mistakes, row(self._open)]), "gi-mistakes")
        columns = styled(w.HBox([w.VBox([self._map, self._key]), listing]), "gi-columns")
        super().__init__(row(self._runs), self._status, columns, self._detail, self._below)
        self._show_run()

    def _show_run(self) -> None:
        key, rows = self._runs.value, self._results.predictions
        self._run, self._rows = self._results.runs[key], rows[(rows["run"] == key) & rows["truth"].notna()]
        self._scores = self._summary[self._summary["run"] == key].set_index("template", drop=False)
        self._task = None
        with self._status.reporting():
            self._task = self._task_of(key)
        self._grid = grid = make_grid(self._scores)
        self._buttons: dict[str, Any] = {}
        children = [w.HTML(heading(name)) for name in ["", *grid.columns]]
        for name in grid.rows:
            children.append(w.HTML(heading(name)))
            for cell in (grid.cells.get((name, column)) for column in grid.columns):
                if cell:
                    pick = partial(self._show_cell, cell.template)
                    style = {"button_color": cell.background, "text_color": cell.ink}
                    self._buttons[cell.template] = button(
                        f"{100 * cell.accuracy:.1f}", pick, cell.template, style=style
                    )
                children.append(self._buttons[cell.template] if cell else w.HTML("·"))
        stale, self._map.children = self._map.children, children
        for child in stale:
            child.close()
        self._map.layout.grid_template_columns = f"auto repeat({len(grid.columns)}, 46px)"
        self._key.value = f"Click a cell. Rows: neighbours. Columns: demonstrations.<br>{grid.key}"
        self._show_cell(self._scores["accuracy"].idxmax())

    def _show_cell(self, template: str) -> None:
        self._template, score = template, self._scores.loc[template]
        for code, widget in self._buttons.items():
            (widget.add_class if code == template else widget.remove_class)("gi-chosen")
        wrong = self._rows[(self._rows["template"] == template) & ~self._rows["correct"]].to_dict("records")
        slips = Counter(_slip(mistake) for mistake in wrong).most_common(2)
        facts = f"Mistakes (truth → answer): {len(wrong):,}"
        facts += f", the first {LISTED} listed" * (len(wrong) > LISTED)
        facts += "".join(f"; {count} × {slip}" for slip, count in slips if count > 1)
        self._about.value = (
            f'<div class="gi-headline"><tt>{escape(template)}</tt><b>{score.accuracy:.1%}</b> of {score.n:,} '
            f'(95% interval {score.low:.0%} to {score.high:.0%})</div><div class="gi-faint">{escape(facts)}.</div>'
        )
        self._wrong = wrong[:LISTED]
        with self._inputs.silently():
            labels = [f"{_slip(mistake)} · {self._name(mistake, 80)}" for mistake in self._wrong]
            self._mistakes.options = [(label, place) for place, label in enumerate(labels)]
            self._mistakes.value = 0 if wrong else None
        self._show_mistake()

    def _show_mistake(self) -> None:
        place = self._mistakes.value
        self._open.disabled = place is None or self._task is None
        if place is None:
            self._detail.value = ""
            return
        mistake, columns = self._wrong[place], self._results.item_columns
        same = self._rows[(self._rows[columns] == [mistake[column] for column in columns]).all(axis=1)]
        others = f"Templates that get this item right: {same['correct'].sum()} of {len(same)}."
        llm = self._run["method"] == "llm"
        who = {"Model" if llm else self._run["method"]: mistake}
        self._detail.value = (
            f"<b>{escape(self._name(mistake, 200))}</b> <span class='gi-faint'>{others * (len(same) > 1)}</span>"
            + answer_html(self._run["classes"], who, not llm or self._run.get("replies", True))
        )

    def _explore(self) -> None:
        if self._task is None or self._mistakes.value is None:
            return
        with self._status.reporting():
            item = _item(self._wrong[self._mistakes.value])
            code = "XXXX" if "all" in self._grid.columns else self._template
            view = (item, code, self._run.get("cot_form") or False)
            if self.explorer is not None and self._explored is self._task:
                self.explorer.show(*view)
            else:
                self.explorer, self._explored = Explorer(self._task, self._llm, *view), self._task
                self._below.children = [self.explorer]

    def _name(self, mistake: Row, limit: int) -> str:
        item = _item(mistake)
        return f"{item} · {caption(self._task.graph, item, limit)}" if self._task else str(item)

    def _still(self) -> str:
        return grid_html(self._grid)

    def __repr__(self) -> str:
        return f"<Results browser: {self._runs.label}>"


def _item(mistake: Row) -> Item:
    return mistake["node"] if "node" in mistake else (mistake["source"], mistake["target"])


def _slip(mistake: Row) -> str:
    return f"{class_name(mistake['truth'])} → {predicted(mistake)}"


def _run_names(runs: dict[str, dict[str, Any]]) -> list[tuple[str, str]]:
    """Name each run by what it is, and by whatever sets it apart from the others. Models come first."""
    names = []
    for key, run in sorted(runs.items(), key=lambda entry: entry[1]["method"] != "llm"):
        peers = [other for other in runs.values() if other["method"] == run["method"]]
        what = run["model"] if run["method"] == "llm" else f"{run['method']} {run['model']}".strip()
        words = [run["dataset"], what, f"{run['on']} items", run["origin"]]
        words += [
            f"{name}={value}"
            for name, value in run.items()
            if name not in _UNNAMED
            and not isinstance(value, dict | list)
            and any(other.get(name) != value for other in peers)
        ]
        names.append((", ".join(words), key))
    return names
