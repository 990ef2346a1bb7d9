"""How well each arm did: in all, by class, by degree and by what the neighbours say."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from graphicl_utils.errors import SettingError
from graphicl_utils.prompts.tasks import Task, check_task
from graphicl_utils.runs.results import Results
from graphicl_utils.runs.results.summary import wilson

from .arms import SPLITS, Arm, Given, arms_of, distinct
from .pairing import vote_for, without_votes

NO_ANSWER = "(no answer)"
_DEGREES = {"0": 0, "1": 1, "2": 2, "3-4": 4, "5-8": 8, "9-16": 16, "17+": np.inf}
_AGREEMENT = ("no neighbours", "none agree", "up to half", "most", "all agree")


def scores(results: Given) -> pd.DataFrame:
    """Return accuracy with its 95% Wilson interval, macro-F1 and the vote, with seeds averaged.

    >>> gi.stats.scores(gi.recorded.load("cora-nodes").select(template="XXGS"))[["low", "high"]].round(3)
         low   high
    0  0.607  0.736
    """
    arms = arms_of(results)
    return pd.DataFrame(
        {**score(arm, arms), "macro_f1": by_run(arm, "macro_f1").mean(), "seeds": len(arm.by_seed)}
        for arm in distinct(arms)
    )


def per_class(results: Given) -> pd.DataFrame:
    """Return each class's `n`, precision, recall and F1, with seeds averaged.

    No answer is a miss, and no class. Precision is missing for a class that was never predicted.

    >>> gi.stats.per_class(gi.recorded.load("cora-links").select(template="XXXX"))["recall"].tolist()
    [0.9, 0.2]
    """
    arms = distinct(arms_of(results))
    return pd.DataFrame(identify(arm) | row for arm in arms for row in class_scores(arm).to_dict("records"))


def seed_spread(results: Given) -> pd.DataFrame:
    """Return the mean, standard deviation and range of accuracy over runs with other `seed` or `split_seed`.

    A `split_seed` that left the split as it was makes no further run.

    >>> gcn = gi.recorded.load("cora-baselines").select(method="gcn", model="bow")
    >>> gi.stats.seed_spread(gcn)[["mean", "sd"]].round(3).values.tolist()
    [[0.889, 0.012]]
    """
    rows = []
    for arm in distinct(arms_of(results, SPLITS)):
        seeds = arm.by_seed
        spread = {"mean": seeds.mean(), "sd": seeds.std(), "lowest": seeds.min(), "highest": seeds.max()}
        rows.append({**identify(arm), "seeds": len(seeds), **spread})
    return pd.DataFrame(rows)


def confusion(results: Results, template: str | None = None) -> pd.DataFrame:
    """Count one template's or method's predictions (columns) for each true class (rows), over all its seeds.

    >>> gi.stats.confusion(gi.recorded.load("cora-links"), "XXXX").values.tolist()
    [[45, 5], [40, 10]]
    """
    arm = only_arm(results, template)
    classes = [str(name) for name in arm.settings["classes"]]
    rows = arm.rows[["truth", "predicted"]].astype("str").fillna(NO_ANSWER).reset_index(drop=True)
    counts = pd.crosstab(rows["truth"], rows["predicted"])
    return counts.reindex(index=classes, columns=classes + [NO_ANSWER] * (NO_ANSWER in counts), fill_value=0)


def only_arm(results: Results, template: str | None) -> Arm:
    """Return the one arm meant. A vote is not meant where a model's answers stand beside it."""
    if template and isinstance(results, Results):
        results = results.select(template=template)
    arms = distinct(without_votes(arms_of(results)))
    if len(arms) > 1:
        raise SettingError(
            f"These results hold {len(arms)} templates or methods, such as {arms[0].label}; {arms[1].label}.\n"
            "Choose one with template= or results.select()."
        )
    return arms[0]


def by_degree(results: Given, task: Task) -> pd.DataFrame:
    """Return accuracy by the number of neighbours that prompts could see. A pair has its lesser end's.

    >>> gi.stats.by_degree(gi.sweep(task, llm, "1'SXX"), task)["degree"].tolist()
    ['0', '2', '3-4']
    """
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

    >>> gi.stats.by_agreement(gi.sweep(task, llm, "1'SXX"), task)["agreement"].tolist()
    ['no neighbours', 'most', 'all agree']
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


def identify(arm: Arm) -> dict[str, Any]:
    """Return the columns that tell one arm's row from another's."""
    s = arm.settings
    names = {"dataset": s["dataset"], "task": s["kind"], "method": arm.method, "model": s["model"]}
    names |= {"template": arm.template, "variant": arm.variant}
    return names | {"answer": s["answer"], "origin": arm.origin}


def interval(hits: pd.Series) -> dict[str, Any]:
    """Return n, accuracy, low and high. Means over seeds vary less than single answers, so it errs wide."""
    low, high = wilson(round(hits.sum(), 9), len(hits))
    return {"n": len(hits), "accuracy": float(hits.mean()), "low": low, "high": high}


def score(arm: Arm, arms: Sequence[Arm] = ()) -> dict[str, Any]:
    """Return an arm's row, with its vote if that is among `arms`."""
    vote = vote_for(arm, arms)
    return {**identify(arm), **interval(arm.hits), "vote": vote.accuracy if vote else np.nan}


def by_run(arm: Arm, metric: str) -> pd.Series:
    """Return each repeat's "accuracy", or its "macro_f1" over the classes that are true or predicted somewhere."""
    if metric == "accuracy":
        return arm.by_seed
    return pd.Series({run: _class_scores(rows, arm)["f1"].mean() for run, rows in arm.rows.groupby("run")})


def class_scores(arm: Arm) -> pd.DataFrame:
    repeats = pd.concat(_class_scores(rows, arm) for _, rows in arm.rows.groupby("run"))
    return repeats.groupby("class", sort=False).mean().reset_index()


def _class_scores(rows: pd.DataFrame, arm: Arm) -> pd.DataFrame:
    from sklearn.metrics import precision_recall_fscore_support  # It takes a second to import.

    classes = pd.Index(arm.settings["classes"], dtype=object)
    truth, predicted = (classes.get_indexer(rows[name].astype(object)) for name in ("truth", "predicted"))
    precision, recall, f1, n = precision_recall_fscore_support(
        truth, predicted, labels=range(len(classes)), zero_division=np.nan
    )
    return pd.DataFrame({"class": classes, "n": n, "precision": precision, "recall": recall, "f1": f1})


def _arms_on(results: Given, task: Task) -> list[Arm]:
    check_task(task)
    arms, own = arms_of(results), task.describe()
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
