"""The vote of the labels that a prompt shows: what a model gets by copying and not reading."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import Any

from graphicl_utils.errors import PromptTooLongError, SettingError
from graphicl_utils.llm.base import LLM
from graphicl_utils.prompts.selection import Item
from graphicl_utils.prompts.tasks import Task
from graphicl_utils.prompts.templates import Template
from graphicl_utils.runs.results import Results, Run, make_results

from .problem import Job, Problem


def vote(job: Job, template: str | Iterable[str] = (), llm: LLM | None = None) -> Results:
    """Return one run with a row for each item and template."""
    task, items = job.task, job.items
    if llm is not None and not isinstance(llm, LLM):
        raise SettingError(f"llm= takes a model from gi.connect(...), not {llm!r}.")
    codes = [template] if isinstance(template, str | Template) else template
    if not (templates := list(dict.fromkeys(map(task.template, codes)))):
        raise SettingError('A vote counts the labels that a template shows. Name it, as in template="XXGS".')
    fallback = task.classes[Problem.of(task, items).majority]
    rows = []
    for item in items:  # The task keeps one item's rankings, so templates go in the inner loop.
        truth = task.truth(item)
        for one in templates:
            try:
                labels = _labels_shown(task, item, one, llm)
                predicted = _winner(labels, one, fallback)
                rows.append((one.code, truth, predicted, "ok", len(labels), not labels, ""))
            except PromptTooLongError as error:
                rows.append((one.code, truth, None, "failed", 0, False, str(error)))
    names = ("template", "truth", "predicted", "status", "demonstrations", "missing", "error")
    columns = dict(zip(names, map(list, zip(*rows, strict=True)), strict=True))
    fitted = {} if llm is None else {"fitted_to": llm.name, "context": llm.context}
    run = Run.of(task.describe(), method="vote", on=job.on, **fitted)
    return make_results(task, run, [item for item in items for _ in templates], columns)


def _labels_shown(task: Task, item: Item, template: Template, llm: LLM | None) -> list[Any]:
    if llm is not None:
        return task.prompt(item, template, llm=llm).labels
    picks = task.select(item, template).demonstrations
    return [task.classes[pick.label] for pick in picks if pick.label is not None]


def _winner(labels: list[Any], template: Template, fallback: Any) -> Any:
    """Return the commonest label, and in a tie the one shown first."""
    counts = Counter(labels)
    # Class-aware demonstrations come one to a class and in class order, so their order says nothing.
    unordered = template.scope == "C" and not (template.labelled and len(labels) > len(counts))
    if not labels or (unordered and counts[fallback] == max(counts.values())):
        return fallback
    return counts.most_common(1)[0][0]
