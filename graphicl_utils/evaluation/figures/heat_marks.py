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
from graphicl_utils.evaluation.stats.comparing import Baseline, Opponent, contest, opponents, source
from graphicl_utils.evaluation.stats.pairing import contrast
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
    first = pairs[0][1]
    words = _describe(pairs, tests, len(arms) - len(pairs))
    if isinstance(baseline, str) and isinstance(first, Arm):
        alone = ", the anchor's text alone" * (first.template == "XXXX")
        words = f"{first.accuracy:.2%} ({first.template}{alone})"
    kind = "paired test" if isinstance(first, Arm) else "binomial test, taking the baseline as exact"
    significant = tests.index[tests["significant"]].tolist()
    test = f"of {len(tests)} cells ({kind}; {CORRECTIONS[correction]}; p < {alpha:g})"
    return Verdict(tests["difference"].to_dict(), significant, words, test)


def mark_cells(axes: Axes, verdict: Verdict, corner: Corner) -> list[Artist]:
    """Draw triangles as markers, so that the cells' texts stay plain numbers. Return the legend's entries."""
    marks: list[Artist] = []
    style: dict[str, Any] = {"linestyle": "", "markersize": 9, "color": "black", "markeredgecolor": "white"}
    for marker, way, sign in (("^", "Better", 1), ("v", "Worse", -1)) if verdict.test else ():
        codes = [code for code in verdict.significant if sign * verdict.gaps[code] > 0]
        x, y = np.reshape([corner(code) for code in codes], (-1, 2)).T
        label = f"{way} than the baseline: {len(codes)} {verdict.test}"
        marks += axes.plot(x + 0.83, y + 0.22, marker=marker, label=label, **style)
    return marks


def frame_published(axes: Axes, arms: list[Arm], corner: Corner) -> list[Artist]:
    """Frame the cells that the paper gives, and return legend entries that set each beside this run's."""
    if arms[0].settings["kind"] != "node":
        raise SettingError("The paper gives cells for node classification only. Leave out published=True.")
    ours = {arm.template: f"{arm.accuracy:.1%} here ({arm.origin})" for arm in arms}
    frames: list[Artist] = []
    for cell in published.figure3(arms[0].settings["dataset"]).itertuples():
        here = ours.get(cell.template, "not run here")
        label = f"{cell.template}: {cell.accuracy:.2%} published (Table {cell.table}, {cell.model}); {here}"
        left, top = corner(cell.template)
        frame = Rectangle((left + 0.03, top + 0.04), 0.94, 0.92, label=label)
        frame.set(fill=False, edgecolor="goldenrod", linewidth=2.5, zorder=3)
        frames.append(axes.add_patch(frame))
    return frames


def _describe(pairs: list[tuple[Arm, Opponent]], tests: pd.DataFrame, unmatched: int) -> str:
    arm, first = pairs[0]
    if not isinstance(first, Arm):
        return f"{float(first):.2%} ({source(first)})"
    shared = "; ".join(filter(None, [f"on {span(tests['n'], ',')} shared items", contrast(arm, first)]))
    if all(other is first for _, other in pairs):
        return f"{span(tests['baseline'], '.2%')} ({source(first)}; {shared})"
    rest = f"; {unmatched} cells have none and take the baseline's colour" if unmatched else ""
    name = first.settings["model"] if first.method == "llm" else first.method
    return f"each template's own {name} result, {span(tests['baseline'], '.1%')} ({first.origin}; {shared}{rest})"


def span(values: pd.Series, form: str) -> str:
    return " to ".join(dict.fromkeys(format(value, form) for value in (values.min(), values.max())))
