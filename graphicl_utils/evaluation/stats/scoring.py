"""How well each arm did."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from graphicl_utils.runs.results.summary import wilson

from .arms import Arm, Given, arms_of
from .baselines import vote_for


def scores(results: Given) -> pd.DataFrame:
    """Return accuracy with its 95% Wilson interval, macro-F1 and the vote, with seeds averaged."""
    arms = arms_of(results)
    rows = [{**score(arm, arms), "macro_f1": macro_f1(arm), "seeds": len(arm.by_seed)} for arm in arms]
    return pd.DataFrame(rows)


def seed_spread(results: Given) -> pd.DataFrame:
    """Return the mean, standard deviation and range of accuracy over runs with other `seed` or `split_seed`."""
    rows = []
    for arm in arms_of(results, pooled=("seed", "split_seed", "split", "selection_seed")):
        seeds = arm.by_seed
        spread = {"mean": seeds.mean(), "sd": seeds.std(), "lowest": seeds.min(), "highest": seeds.max()}
        rows.append({**identify(arm), "seeds": len(seeds), **spread})
    return pd.DataFrame(rows)


def identify(arm: Arm) -> dict[str, Any]:
    """Return the columns that tell one arm's row from another's."""
    s = arm.settings
    names = {"dataset": s["dataset"], "task": s["kind"], "method": arm.method, "model": s["model"]}
    return {
        **names,
        "template": arm.template,
        "variant": arm.variant,
        "answer": s["answer"],
        "origin": arm.origin,
    }


def interval(hits: pd.Series) -> dict[str, Any]:
    """Return n, accuracy, low and high. Means over seeds vary less than single answers, so it errs wide."""
    low, high = wilson(hits.sum(), len(hits))
    return {"n": len(hits), "accuracy": float(hits.mean()), "low": float(low), "high": float(high)}


def score(arm: Arm, arms: Sequence[Arm] = ()) -> dict[str, Any]:
    """Return an arm's row, with its vote if that is among `arms`."""
    vote = vote_for(arm, arms)
    return {**identify(arm), **interval(arm.hits), "vote": vote.accuracy if vote else np.nan}


def macro_f1(arm: Arm) -> float:
    """Average F1 over the classes that are true or predicted somewhere. No answer is a miss, and no class."""
    means = []
    for _, rows in arm.rows.groupby("run"):
        both = pd.concat([rows["truth"], rows["predicted"]]).value_counts()
        right = rows.loc[rows["correct"], "truth"].value_counts().reindex(both.index, fill_value=0)
        means.append((2 * right / both).mean())
    return float(np.mean(means))
