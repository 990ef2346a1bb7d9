"""How well each arm did."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from graphicl_utils.runs.results.summary import wilson

from .arms import SPLITS, Arm, Given, arms_of, distinct
from .opponents import vote_for


def scores(results: Given) -> pd.DataFrame:
    """Return accuracy with its 95% Wilson interval, macro-F1 and the vote, with seeds averaged."""
    arms = arms_of(results)
    return pd.DataFrame(
        {**score(arm, arms), "macro_f1": by_run(arm, "macro_f1").mean(), "seeds": len(arm.by_seed)}
        for arm in distinct(arms)
    )


def per_class(results: Given) -> pd.DataFrame:
    """Return each class's `n`, precision, recall and F1, with seeds averaged.

    No answer is a miss, and no class. Precision is missing for a class that was never predicted.
    """
    arms = distinct(arms_of(results))
    return pd.DataFrame(identify(arm) | row for arm in arms for row in class_scores(arm).to_dict("records"))


def seed_spread(results: Given) -> pd.DataFrame:
    """Return the mean, standard deviation and range of accuracy over runs with other `seed` or `split_seed`.

    A `split_seed` that left the split as it was makes no further run.
    """
    rows = []
    for arm in distinct(arms_of(results, SPLITS)):
        seeds = arm.by_seed
        spread = {"mean": seeds.mean(), "sd": seeds.std(), "lowest": seeds.min(), "highest": seeds.max()}
        rows.append({**identify(arm), "seeds": len(seeds), **spread})
    return pd.DataFrame(rows)


def identify(arm: Arm) -> dict[str, Any]:
    """Return the columns that tell one arm's row from another's."""
    s = arm.settings
    names = {"dataset": s["dataset"], "task": s["kind"], "method": arm.method, "model": s["model"]}
    return names | {
        "template": arm.template,
        "variant": arm.variant,
        "answer": s["answer"],
        "origin": arm.origin,
    }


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
