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
from graphicl_utils.evaluation.stats.pairing import on_shared_items, same_split
from graphicl_utils.evaluation.stats.scoring import by_run, identify, interval
from graphicl_utils.evaluation.stats.testing import across_splits, adjust, paired
from graphicl_utils.runs.results.record import telling
from graphicl_utils.runs.results.schema import origin_of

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

    Several splits get a paired t-test, which speaks of this graph and not of others like it. One split gets
    McNemar's test, of accuracy alone. A value that changed no prompt is not tested.

    >>> gi.analyses.varied(gi.vary(task, llm, "1'SXX", max_neighbors=[1, 6])).title
    'Accuracy by max_neighbors'
    """
    check_choice("metric", metric, _METRICS)
    arms = arms_of(results, SPLITS)
    runs = [arm.settings for arm in arms if arm.method == "llm"] or [arm.settings for arm in arms]
    differing = {name for run in runs for name in run.differences(runs[0], SPLITS)}
    asked = [name for name in runs[0].get("varied", ()) if name in differing]
    by = by or [*asked, *telling(runs, SPLITS), "template"][0]
    check_choice("by", by, sorted({"template", *(name for run in runs for name in run)} - set(SPLITS)))
    levels = {_level(group[0], by): group for group in grouped(arms, lambda arm: _level(arm, by))}
    against = next(iter(levels)) if against is None else against
    check_choice(f"Among the values of {by}, against", against, levels)
    series = [name for name in _SERIES if name != by]
    # Named within its level, an arm's variant holds nothing that merely follows from `by`.
    lines_of = grouped(
        (arm for group in levels.values() for arm in renamed(group, [*SPLITS, by])),
        lambda arm: tuple(identify(arm)[name] for name in series),
    )
    rows = []
    for line in lines_of:
        # A method with no templates, such as a GCN, is held against the model's.
        others = levels[against] if by == "template" and line[0].method != "llm" else []
        others = [arm for arm in others if arm.settings["fingerprint"] == line[0].settings["fingerprint"]]
        reference = next((arm for arm in [*line, *others] if _level(arm, by) == against), None)
        for arm in line:
            row = identify(arm) | {by: _level(arm, by)} | _spread(arm, metric)
            rows.append(row | _test(arm, reference, metric))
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
        # One line may join recorded and live points, and its name then says both.
        shown["origin"] = shown.groupby(series)["origin"].transform(origin_of)
        caption = with_caveats(layout.caption(shown), analysis)
        shown["series"] = [name or title for name in labels(shown, [*series, "origin"])]
        bars = ", with 95% interval" * (metric == "accuracy")
        if table["sd"].notna().any():
            shown["low"], shown["high"] = table["mean"] - table["sd"], table["mean"] + table["sd"]
            bars = f", mean and sd over {'splits' if table['splits'].max() > 1 else 'seeds'}"
        numeric = all(isinstance(level, Real) for level in levels)
        shown[by] = pd.Categorical(table[by], sorted(levels) if numeric else list(levels))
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
    row = {"splits": len(parts), "n": min(len(part.hits) for part in parts), "mean": scores.mean()}
    return row | {"sd": scores.std(), "low": ends.get("low", np.nan), "high": ends.get("high", np.nan)}


def _test(arm: Arm, reference: Arm | None, metric: str) -> dict[str, float]:
    """Return the difference and its p, on the splits that both have."""
    ours, theirs = _splits(arm), _splits(reference) if reference and reference is not arm else {}
    pairs = [[ours[name], theirs[name]] for name in ours if name in theirs]
    # A setting such as `negatives` draws other items, and the few that stay would hide its effect.
    if alike := all(same_split(*pair) for pair in pairs):
        pairs = list(map(on_shared_items, pairs))
    gaps = pd.Series([by_run(a, metric).mean() - by_run(b, metric).mean() for a, b in pairs], dtype=float)
    # The same prompts are no test, and would only weaken the others' correction.
    if not pairs or all(a.answers and a.answers == b.answers for a, b in pairs):
        p = np.nan
    elif len(pairs) > 1:
        p = across_splits(gaps)
    else:
        p = paired(*pairs[0]).p if alike and metric == "accuracy" else np.nan
    return {"difference": gaps.mean(), "p": p}
