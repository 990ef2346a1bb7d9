"""What each source says about each class of each item. No true label of those items is read here."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphicl_utils.errors import SettingError
from graphicl_utils.prompts.measures import ring
from graphicl_utils.prompts.selection import Item, top
from graphicl_utils.prompts.tasks import Task, check_task
from graphicl_utils.runs.plan import check_items
from graphicl_utils.runs.results import Results, Run

Evidence = NDArray[np.float64]
"""Shaped (item, class, source)."""

VOTES = ("vote at hop 1", "vote at hop 2", "vote of similar nodes")
"""The graph's sources. Each counts the labels of training nodes."""
SIMILAR = 6
FLOOR = -30.0
"""The lowest log-probability believed, so that one template cannot veto a class."""


def choose_items(
    task: Task, results: Results | None, items: Iterable[Item] | None, on: str
) -> tuple[list[Item], dict[str, Any]]:
    """Return the items meant and their sweep's record. With no sweep, they are of the part `on`."""
    check_task(task)
    run = {"on": on} if results is None else _only_run(task, results)
    if items is None:
        items = task.sample(on=on) if results is None else results.items
    if not (chosen := check_items(task, items, None, run["on"])):
        raise SettingError("There are no items. Give at least one.")
    return chosen, run


def _only_run(task: Task, results: Results) -> Run:
    """Return the record of the one sweep that `results` hold, if it scored classes on this very task."""
    if not isinstance(results, Results):
        raise SettingError(f"Expected the results of gi.sweep, not {type(results).__name__}.")
    if len(results.runs) != 1:
        raise SettingError(f'These results hold {len(results.runs)} runs. Try results.select(on="valid").')
    (run,) = results.runs.values()
    if run["answer"] != "score":
        raise SettingError('There are no class scores. Sweep locally or on vLLM with answer="score".')
    # The vote may find similar nodes its own way, as on a laptop that has a recording but only TF-IDF.
    if differing := run.task_differences(task, ignoring=["embeddings"]):
        raise SettingError(
            f"These results come from a task with another {', '.join(sorted(differing))}. Give the task that was swept."
        )
    return run


def gather(
    task: Task, results: Results | None, templates: Sequence[str], vote: bool, items: list[Item]
) -> Evidence:
    """Return each template's log-probabilities and then, if `vote`, the logarithm of each vote's counts plus one."""
    sources = [_scores(results, code, items) for code in templates] if results is not None else []
    if vote:
        sources += list(np.log1p(_votes(task, items)))
    return np.stack(sources, axis=-1)


def _votes(task: Task, nodes: list[int]) -> NDArray[np.float64]:
    labels, train = task.visible.label_codes(), np.array(task.train, np.int64)
    counts = np.zeros((len(VOTES), len(nodes), len(task.classes)))
    for row, node in enumerate(nodes):
        others = train[train != node]
        similar = others[top(task.selectors.score("S", [node], others, "demonstrations"), SIMILAR)]
        around = [ring(task.selectors.adjacency, node, hop) for hop in (1, 2)]
        for source, voters in enumerate([*around, similar]):
            known = labels[voters]
            counts[source, row] = np.bincount(known[known >= 0], minlength=len(task.classes))
    return counts


def _scores(results: Results, code: str, items: list[Item]) -> NDArray[np.float64]:
    part = results.select(template=code)
    found = dict(zip(part.items, part.predictions["scores"], strict=True))
    if lacking := [item for item in items if not found.get(item)]:
        raise SettingError(
            f"{code} has no scores for {len(lacking)} of these {len(items)} items, such as {lacking[0]}. "
            "Run the sweep again, on every item, to fill them in."
        )
    scores = np.array([found[item] for item in items]).clip(min=-1e30)
    return np.maximum(scores - np.logaddexp.reduce(scores, axis=1, keepdims=True), FLOOR)
