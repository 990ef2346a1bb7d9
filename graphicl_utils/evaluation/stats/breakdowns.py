"""Where the mistakes are: by class, by degree and by what the neighbours say."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from graphicl_utils.errors import SettingError
from graphicl_utils.prompts.tasks import Task
from graphicl_utils.runs.results import Results

from .arms import Arm, Given, arms_of, distinct
from .opponents import vote_for, without_votes
from .scoring import identify, interval

NO_ANSWER = "(no answer)"
_DEGREES = {"0": 0, "1": 1, "2": 2, "3-4": 4, "5-8": 8, "9-16": 16, "17+": np.inf}
_AGREEMENT = ("no neighbours", "none agree", "up to half", "most", "all agree")


def confusion(results: Results, template: str | None = None) -> pd.DataFrame:
    """Count one template's or method's predictions (columns) for each true class (rows), over all its seeds."""
    arm = only_arm(results, template)
    classes = [str(name) for name in arm.settings["classes"]]
    truth, predicted = (
        arm.rows[name].astype("str").fillna(NO_ANSWER).to_numpy() for name in ("truth", "predicted")
    )
    counts = pd.crosstab(truth, predicted, rownames=["truth"], colnames=["predicted"])
    return counts.reindex(index=classes, columns=classes + [NO_ANSWER] * (NO_ANSWER in counts), fill_value=0)


def only_arm(results: Results, template: str | None) -> Arm:
    """Return the one arm meant. A vote is not meant where a model's answers stand beside it."""
    arms = arms_of(
        results.select(template=template) if template and isinstance(results, Results) else results
    )
    arms = distinct(without_votes(arms))
    if len(arms) > 1:
        raise SettingError(
            f"These results hold {len(arms)} templates or methods, such as {arms[0].label}; {arms[1].label}.\n"
            "Choose one with template= or results.select()."
        )
    return arms[0]


def by_degree(results: Given, task: Task) -> pd.DataFrame:
    """Return accuracy by the number of neighbours that prompts could see. A pair has its lesser end's."""
    arms = _arms_on(results, task)
    degrees = task.visible.degrees()

    def place(arm: Arm) -> NDArray[np.int64]:
        items = arm.hits.index.to_numpy()
        ends = [items] if task.kind == "node" else np.divmod(items, 2**32)
        return np.searchsorted(list(_DEGREES.values()), degrees[np.array(ends)].min(axis=0))

    return _break_down(arms, "degree", list(_DEGREES), place)


def by_agreement(results: Given, task: Task) -> pd.DataFrame:
    """Return accuracy by the share of a node's labelled neighbours that have its true class.

    It reads held-out labels, so it explains mistakes and must not choose settings.
    """
    arms = _arms_on(results, task)
    if task.kind != "node":
        raise SettingError("Neighbour agreement is about nodes' classes. For links, use by_degree.")
    labels, edges = task.graph.label_codes(), task.graph.edges
    edges = edges[(labels[edges] >= 0).all(axis=1)]
    alike = edges[labels[edges[:, 0]] == labels[edges[:, 1]]]
    total, same = (np.bincount(pairs.ravel(), minlength=len(labels)) for pairs in (edges, alike))
    places = np.select([total == 0, same == 0, 2 * same <= total, same < total], [0, 1, 2, 3], 4)
    return _break_down(arms, "agreement", list(_AGREEMENT), lambda arm: places[arm.hits.index])


def _arms_on(results: Given, task: Task) -> list[Arm]:
    arms = arms_of(results)
    if not isinstance(task, Task):
        raise SettingError(f"Give the task that these results are of, not {type(task).__name__}.")
    own = task.describe()
    # A link task's split decides which edges were visible.
    names = ("kind", "fingerprint", "split") if task.kind == "link" else ("kind", "fingerprint")
    if other := next((arm for arm in arms if any(arm.settings[name] != own[name] for name in names)), None):
        raise SettingError(
            f"{other.label} ran on another graph, task or split than {task!r}. Give the task that it ran on."
        )
    return arms


def _break_down(
    arms: list[Arm], column: str, names: list[str], place: Callable[[Arm], NDArray[np.int64]]
) -> pd.DataFrame:
    rows = []
    for arm in distinct(without_votes(arms)):
        identity, vote = identify(arm), vote_for(arm, arms)
        for at, hits in arm.hits.groupby(place(arm)):
            voted = vote.hits[hits.index].mean() if vote else np.nan
            rows.append({**identity, column: names[at], **interval(hits), "vote": voted})
    table = pd.DataFrame(rows)
    return table.assign(**{column: pd.Categorical(table[column], names, ordered=True)})
