"""Figures for the statistics that the paper lacks."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from graphicl_utils.evaluation import stats
from graphicl_utils.evaluation.figures.charts import lines, matrix
from graphicl_utils.evaluation.stats.arms import Arm, Given, arms_of, join_words
from graphicl_utils.evaluation.stats.caveats import caveats
from graphicl_utils.evaluation.stats.scoring import class_scores, only_arm
from graphicl_utils.prompts.tasks import Task
from graphicl_utils.runs.results import Results

from .analysis import Analysis, with_caveats
from .parts import dot_plot, labels, usual_notes

_NAMES = ("method", "model", "template", "variant")
_LINES = 6


def ranking(results: Given) -> Analysis:
    """Rank every template and method, and mark those that cannot be told from the best.

    >>> results = gi.recorded.load("cora-nodes").select(template=["XXXX", "XXGS"])
    >>> gi.analyses.ranking(results).table["template"].tolist()
    ['XXGS', 'XXXX']
    """
    table = stats.tied_with_best(results)
    notes = [
        "Tied marks the rows that cannot be told from the best, by paired tests with Holm's correction for "
        "all pairs. It does not mean that they are equal."
    ]
    verdicts = np.where(table["tied"], "cannot be told from the best", "worse than the best")
    draw = dot_plot(_NAMES, ["verdict"], lambda rows: rows.assign(verdict=verdicts))
    return Analysis("Ranking", table, notes + usual_notes(table, arms_of(results)), draw)


def confusion(results: Results, template: str | None = None) -> Analysis:
    """Count one template's or method's predictions for each true class.

    >>> gi.analyses.confusion(gi.recorded.load("cora-links"), "XXXX").table["count"].tolist()
    [45, 5, 40, 10]
    """
    arm, counts = only_arm(results, template), stats.confusion(results, template)
    notes, shares = _about(arm, "added up"), counts.div(counts.sum(axis=1).clip(lower=1), axis=0)
    table = counts.stack().rename("count").reset_index().assign(origin=arm.origin)
    shown = counts.astype(str).rename_axis(index="truth \\ predicted", columns=None).reset_index()
    draw = _matrix(shares, counts, "Share of the true class (%)")
    return Analysis("Confusion matrix", table, notes, draw, lambda _: shown)


def per_class(results: Results, template: str | None = None) -> Analysis:
    """Give one template's or method's precision, recall and F1 for each class.

    >>> gi.analyses.per_class(gi.recorded.load("cora-links"), "XXXX").table["recall"].tolist()
    [0.9, 0.2]
    """
    arm = only_arm(results, template)
    table = class_scores(arm).astype({"class": "str"}).rename(columns={"n": "items"})
    table["origin"] = arm.origin
    notes = [*_about(arm, "averaged"), "A class that was never predicted has no precision."]
    shares = table.set_index("class")[["precision", "recall", "f1"]].rename(columns={"f1": "F1"})
    return Analysis("Scores by class", table, notes, _matrix(shares, (100 * shares).round(1), "Per cent"))


def _matrix(shades: pd.DataFrame, texts: pd.DataFrame, key: str) -> Callable[[Analysis], Figure]:
    return lambda analysis: matrix(shades, texts, key, analysis.title, "\n".join(analysis.notes))


def _about(arm: Arm, pooling: str) -> list[str]:
    s, seeds = arm.settings, len(arm.by_seed)
    facts = [s["dataset"], arm.label, s["answer"] and f"answer={s['answer']}"]
    facts += [f"n = {len(arm.hits):,} {s['on']} items", arm.origin, f"{seeds} seeds {pooling}" * (seeds > 1)]
    return [f"{join_words(*facts)}.", *caveats([arm])]


def by_degree(results: Given, task: Task) -> Analysis:
    """Show accuracy by the number of neighbours that prompts could see.

    >>> gi.analyses.by_degree(gi.sweep(task, llm, "1'SXX"), task).table["n"].tolist()
    [1, 2, 9]
    """
    return _breakdown("Accuracy by degree", "degree", stats.by_degree(results, task), results)


def by_agreement(results: Given, task: Task) -> Analysis:
    """Show accuracy by the share of a node's neighbours that have its true class.

    >>> gi.analyses.by_agreement(gi.sweep(task, llm, "1'SXX"), task).table["n"].tolist()
    [1, 2, 9]
    """
    table = stats.by_agreement(results, task)
    return _breakdown("Accuracy by neighbour agreement", "agreement", table, results)


def _breakdown(title: str, column: str, table: pd.DataFrame, results: Given) -> Analysis:
    def draw(analysis: Analysis) -> Figure:
        rows = table.assign(series=labels(table, [*_NAMES, "origin"]), right=table["n"] * table["accuracy"])
        totals = rows.groupby("series", sort=False)[["right", "n"]].sum()
        best = (totals["right"] / totals["n"]).nlargest(_LINES).index
        caption = analysis.caption + f"; the best {_LINES} of {len(totals)}" * (len(totals) > _LINES)
        return lines(rows[rows["series"].isin(best)], column, title, with_caveats(caption, analysis))

    return Analysis(title, table, usual_notes(table, arms_of(results)), draw)
