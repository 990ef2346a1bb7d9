"""What the heat map says beyond its numbers: the baseline, the significant cells and the published ones."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from graphicl_utils.errors import SettingError
from graphicl_utils.evaluation import published
from graphicl_utils.evaluation.stats.arms import Arm
from graphicl_utils.evaluation.stats.baselines import Baseline, Opponent, contest, opponents, source
from graphicl_utils.evaluation.stats.testing import CORRECTIONS, judge

Corner = Callable[[str], tuple[int, int]]
"""Gives the top left corner of a template's cell."""


class Verdict(NamedTuple):
    """Each template's distance from the baseline, those that differ from it, and both in words."""

    gaps: dict[str, float]
    significant: list[str]
    baseline: str
    test: str = ""


def judge_cells(arms: list[Arm], baseline: Baseline | None, alpha: float, correction: str | None) -> Verdict:
    if baseline is None and all(arm.template != "XXXX" for arm in arms):
        mean = float(np.mean([arm.accuracy for arm in arms]))
        gaps = {arm.template: arm.accuracy - mean for arm in arms}
        return Verdict(gaps, [], f"{mean:.2%} (the mean of these templates)")
    baseline = "XXXX" if baseline is None else baseline
    pairs = opponents(arms, baseline)
    tests = judge([contest(*pair) for pair in pairs], alpha, correction)
    if not pairs:
        return Verdict({}, [], f"{arms[0].accuracy:.2%} ({arms[0].template})")
    tests.index = pd.Index([arm.template for arm, _ in pairs])
    others = [other for _, other in pairs]
    words = _describe(others, tests, len(arms) - len(pairs))
    if isinstance(baseline, str) and isinstance(others[0], Arm):
        code = others[0].template
        words = f"{others[0].accuracy:.2%} ({code}" + (
            ", the anchor's text alone)" if code == "XXXX" else ")"
        )
    kind = "paired test" if isinstance(others[0], Arm) else "binomial test, taking the baseline as exact"
    significant = tests.index[tests["significant"]].tolist()
    test = f"{len(significant)} of {len(tests)} cells ({kind}; {CORRECTIONS[correction]}; p < {alpha:g})"
    return Verdict(tests["difference"].to_dict(), significant, words, test)


def star_cells(axes: Axes, verdict: Verdict, corner: Corner) -> list[Artist]:
    """Draw the stars as markers, so that the cells' texts stay plain numbers. Return the legend's entry."""
    if not verdict.test:
        return []
    x, y = np.reshape([corner(code) for code in verdict.significant], (-1, 2)).T
    style: dict[str, Any] = {
        "marker": "*",
        "markersize": 11,
        "markeredgecolor": "white",
        "markeredgewidth": 0.7,
    }
    label = f"Differs from the baseline: {verdict.test}"
    return list(axes.plot(x + 0.8, y + 0.22, color="black", linestyle="", label=label, **style))


def frame_published(axes: Axes, run: dict[str, Any], summary: pd.DataFrame, corner: Corner) -> list[Artist]:
    """Frame the cells that the paper gives, and return legend entries that set each beside this run's."""
    if run["kind"] != "node":
        raise SettingError("The paper gives cells for node classification only. Leave out published=True.")
    ours = summary.set_index("template")
    frames: list[Artist] = []
    for cell in published.figure3(run["dataset"]).itertuples():
        here = "not run here"
        if cell.template in ours.index:
            here = f"{ours['accuracy'][cell.template]:.1%} here ({ours['origin'][cell.template]})"
        label = f"{cell.template}: {cell.accuracy:.2%} published (Table {cell.table}, {cell.model}); {here}"
        left, top = corner(cell.template)
        frame = Rectangle((left + 0.03, top + 0.04), 0.94, 0.92, label=label)
        frame.set(fill=False, edgecolor="goldenrod", linewidth=2.5, zorder=3)
        frames.append(axes.add_patch(frame))
    return frames


def _describe(others: list[Opponent], tests: pd.DataFrame, unmatched: int) -> str:
    first = others[0]
    if not isinstance(first, Arm):
        return f"{float(first):.2%} ({source(first)})"
    shared = f"on {_span(tests['n'], ',')} shared items"
    if all(other is first for other in others):
        return f"{_span(tests['baseline'], '.2%')} ({source(first)}; {shared})"
    rest = f"; {unmatched} cells have none and are left uncoloured" if unmatched else ""
    name = first.settings["model"] if first.method == "llm" else first.method
    return f"each template's own {name} result, {_span(tests['baseline'], '.1%')} ({first.origin}; {shared}{rest})"


def _span(values: pd.Series, form: str) -> str:
    return " to ".join(dict.fromkeys(format(value, form) for value in (values.min(), values.max())))
