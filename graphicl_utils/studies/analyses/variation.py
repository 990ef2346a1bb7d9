"""One setting's effect, as a mean over splits: the table and the curve for the results of `gi.vary`."""

from __future__ import annotations

from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from graphicl_utils.errors import check_choice
from graphicl_utils.evaluation.figures.charts import lines
from graphicl_utils.evaluation.stats.arms import SPLITS, Arm, Given, arms_of, grouped, renamed
from graphicl_utils.evaluation.stats.pairing import on_shared_items
from graphicl_utils.evaluation.stats.scoring import by_run, identify, interval
from graphicl_utils.evaluation.stats.testing import across_splits, adjust, paired
from graphicl_utils.runs.results.record import telling

from . import layout
from .analysis import Analysis, with_caveats
from .parts import labels, usual_notes

_METRICS = {"accuracy": "Accuracy", "macro_f1": "Macro-F1"}
_SERIES = ("dataset", "task", "method", "model", "template", "variant")


def varied(
    results: Given, by: str | None = None, *, metric: str = "accuracy", against: Any = None
) -> Analysis:
    """Give the mean and standard deviation over splits for each value of a setting, with a paired test.

    Args:
        by: the setting, or "template". By default it is the first in which the runs differ.
        metric: "accuracy" or "macro_f1".
        against: the value that the others are tested against; by default the first.
    """
    check_choice("metric", metric, _METRICS)
    arms = arms_of(results, SPLITS)
    runs = [arm.settings for arm in arms if arm.method == "llm"] or [arm.settings for arm in arms]
    names = [*runs[0].get("varied", ()), *telling(runs, SPLITS)]
    by = by or next(
        (name for name in names if len({str(run.get(name)) for run in runs}) > 1 and name not in SPLITS),
        "template",
    )
    check_choice("by", by, sorted({"template", *(name for run in runs for name in run)} - set(SPLITS)))
    levels = {_level(group[0], by): group for group in grouped(arms, lambda arm: _level(arm, by))}
    against = next(iter(levels)) if against is None else against
    check_choice(f"Among the values of {by}, against", against, levels)
    # Named within its level, an arm's variant holds nothing that merely follows from `by`.
    lines_of = grouped(
        (arm for group in levels.values() for arm in renamed(group, SPLITS)),
        lambda arm: tuple(identify(arm)[name] for name in _SERIES if name != by),
    )
    rows = []
    for line in lines_of:
        reference = next((arm for arm in line if _level(arm, by) == against), None)
        for arm in line:
            test = _test(arm, reference, metric) if reference and arm is not reference else (np.nan, np.nan)
            rows.append(
                {
                    **identify(arm),
                    by: _level(arm, by),
                    **_spread(arm, metric),
                    "difference": test[0],
                    "p": test[1],
                }
            )
    table = pd.DataFrame(rows)
    tested = table.pop("p").dropna()
    table["p_adjusted"] = pd.Series(adjust(tested), tested.index, float)
    if table["splits"].max() > 1:
        how = "Mean and sd are over splits, of n items each. The test is a paired t-test across splits"
    else:
        how = "There is one split, so sd is over seeds, if any. Only accuracy is tested, item by item"
    notes = [f"Difference is from {by}={against}. {how}, with Holm's correction.", *usual_notes(table, arms)]
    title = f"{_METRICS[metric]} by {by}"

    def draw(analysis: Analysis) -> Figure:
        shown = table.assign(accuracy=table["mean"], vote=np.nan)
        shown["series"] = [
            name or title for name in labels(table, [n for n in (*_SERIES, "origin") if n != by])
        ]
        bars = ", with 95% interval" * (metric == "accuracy")
        if table["sd"].notna().any():
            shown["low"], shown["high"] = table["mean"] - table["sd"], table["mean"] + table["sd"]
            bars = f", mean and sd over {'splits' if table['splits'].max() > 1 else 'seeds'}"
        numeric = all(isinstance(level, Real) for level in levels)
        shown[by] = pd.Categorical(table[by], sorted(levels) if numeric else list(levels))
        caption = with_caveats(analysis.caption, analysis)
        return lines(shown, by, title, caption, f"{_METRICS[metric]} (%){bars}", joined=numeric)

    return Analysis(title, table, notes, draw, lambda rows: layout.readable(rows.astype({by: "str"})))


def _level(arm: Arm, by: str) -> Any:
    value = arm.template if by == "template" else arm.settings.label(by)
    return "default" if value in (None, "", {}) else str(value) if isinstance(value, list | dict) else value


def _splits(arm: Arm) -> dict[Any, Arm]:
    """Part an arm by split. Its seed names a split, which `shots` may thin, unless splits were given by hand."""
    column = "split_seed" if arm.rows["split_seed"].nunique() == arm.rows["split"].nunique() else "split"
    return {name: replace(arm, rows=rows) for name, rows in arm.rows.groupby(column)}


def _spread(arm: Arm, metric: str) -> dict[str, Any]:
    parts = list(_splits(arm).values())
    scores = pd.Series([by_run(part, metric).mean() for part in parts]) if parts[1:] else by_run(arm, metric)
    ends = interval(arm.hits) if metric == "accuracy" and len(scores) == 1 else {}
    sizes = {"splits": len(parts), "n": min(len(part.hits) for part in parts)}
    return (
        sizes
        | {"mean": scores.mean(), "sd": scores.std()}
        | {end: ends.get(end, np.nan) for end in ("low", "high")}
    )


def _test(arm: Arm, reference: Arm, metric: str) -> tuple[float, float]:
    """Return the difference and its p, on the splits that both have and, in each, on the items that both have."""
    ours, theirs = _splits(arm), _splits(reference)
    pairs = [on_shared_items([ours[name], theirs[name]]) for name in ours if name in theirs]
    scores = pd.DataFrame([[by_run(one, metric).mean() for one in pair] for pair in pairs], columns=[0, 1])
    difference = (scores[0] - scores[1]).mean()
    if (
        arm.method == "llm"
        and all(prompt for _, prompt, _ in arm.answers)
        and arm.answers == reference.answers
    ):
        return (
            difference,
            np.nan,
        )  # The same prompts are no test, and would only weaken the others' correction.
    if len(pairs) > 1:
        return difference, across_splits(scores[0], scores[1])
    return difference, paired(*pairs[0]).p if pairs and metric == "accuracy" else np.nan
