"""Figures for the statistics that the paper lacks."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from graphicl_utils.evaluation import stats
from graphicl_utils.evaluation.stats.arms import Given, arms_of, join_words
from graphicl_utils.evaluation.stats.breakdowns import only_arm
from graphicl_utils.prompts.tasks import Task
from graphicl_utils.runs.results import Results

from .analysis import Analysis
from .parts import dot_plot, labels, usual_notes

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_NAMES = ("method", "model", "template", "variant")
_LINES = 6


def ranking(results: Given) -> Analysis:
    """Rank every template and method, and mark those that cannot be told from the best."""
    table = stats.tied_with_best(results)
    notes = [
        "Tied marks the rows that cannot be told from the best, by paired tests with Holm's correction for "
        "all pairs. It does not mean that they are equal."
    ]

    def named(rows: pd.DataFrame) -> pd.DataFrame:
        return rows.assign(
            verdict=np.where(rows["tied"], "cannot be told from the best", "worse than the best")
        )

    return Analysis(
        "Ranking", table, notes + usual_notes(table, arms_of(results)), dot_plot(_NAMES, ["verdict"], named)
    )


def confusion(results: Results, template: str | None = None) -> Analysis:
    """Count one template's or method's predictions for each true class."""
    arm, counts = only_arm(results, template), stats.confusion(results, template)
    s = arm.settings
    facts = [
        s["dataset"],
        arm.label,
        s["answer"] and f"answer={s['answer']}",
        f"n = {len(arm.hits):,} {s['on']} items",
    ]
    notes = [
        join_words("", *facts, arm.origin, f"{len(arm.by_seed)} seeds added up" * (len(arm.by_seed) > 1))
        + "."
    ]

    def draw(analysis: Analysis) -> Figure:
        from graphicl_utils.evaluation.figures.charts import matrix

        return matrix(counts, analysis.title, notes[0])

    table = counts.stack().rename("count").reset_index().assign(origin=arm.origin)
    shown = counts.astype(str).rename_axis(index="truth \\ predicted", columns=None).reset_index()
    return Analysis("Confusion matrix", table, notes, draw, lambda _: shown)


def by_degree(results: Given, task: Task) -> Analysis:
    """Show accuracy by the number of neighbours that prompts could see."""
    return _breakdown("Accuracy by degree", "degree", stats.by_degree(results, task), results)


def by_agreement(results: Given, task: Task) -> Analysis:
    """Show accuracy by the share of a node's neighbours that have its true class."""
    return _breakdown(
        "Accuracy by neighbour agreement", "agreement", stats.by_agreement(results, task), results
    )


def _breakdown(title: str, column: str, table: pd.DataFrame, results: Given) -> Analysis:
    def draw(analysis: Analysis) -> Figure:
        from graphicl_utils.evaluation.figures.charts import lines

        rows = table.assign(series=labels(table, [*_NAMES, "origin"]), right=table["n"] * table["accuracy"])
        totals = rows.groupby("series", sort=False)[["right", "n"]].sum()
        best = (totals["right"] / totals["n"]).nlargest(_LINES).index
        caption = analysis.caption + f"; the best {_LINES} of {len(totals)}" * (len(totals) > _LINES)
        return lines(rows[rows["series"].isin(best)], column, title, caption)

    return Analysis(title, table, usual_notes(table, arms_of(results)), draw)
