"""The paper's findings about a prompt's components, each put to a paired test."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from graphicl_utils.errors import SettingError
from graphicl_utils.evaluation.figures.charts import dots
from graphicl_utils.evaluation.stats.arms import Arm, Given, arms_of, average, join_words
from graphicl_utils.evaluation.stats.pairing import on_shared_items
from graphicl_utils.evaluation.stats.scoring import score
from graphicl_utils.evaluation.stats.testing import paired_interval
from graphicl_utils.prompts.templates import parse_template

from .analysis import Analysis, with_caveats
from .parts import model_runs, usual_notes

_ALONE = {"hop": 0, "neighbor_selector": "", "labelled": False}
# For each claim: the parts that its templates have, and what is changed in each to give its counterpart.
CLAIMS: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
    "1-hop neighbours help": ({"hop": 1, "labelled": False}, _ALONE),
    "2-hop neighbours help": ({"hop": 2, "labelled": False}, _ALONE),
    "Similar neighbours beat random ones": ({"neighbor_selector": "S"}, {"neighbor_selector": "R"}),
    "Similar neighbours beat PageRank's": ({"neighbor_selector": "S"}, {"neighbor_selector": "P"}),
    "Global demonstrations help": ({"scope": "G"}, {"scope": "", "demonstration_selector": ""}),
    "Class-aware demonstrations help": ({"scope": "C"}, {"scope": "", "demonstration_selector": ""}),
    "Labelled neighbours help": ({"labelled": True}, _ALONE),
}


def findings(results: Given) -> Analysis:
    """Say which of the paper's findings hold in these results, each with its paired 95% interval.

    A claim is tested on every two templates that differ only in what it is about, such as 1SGP and XXGP for
    neighbours. It "holds" if the interval lies above zero, is "reversed" if below, and is otherwise "open".
    """
    arms, rows = arms_of(results), []
    for run in model_runs(arms):
        known = {parse_template(arm.template): arm for arm in run}
        for claim, (parts, change) in CLAIMS.items():
            pairs = [
                (arm, known[replace(template, **change)])
                for template, arm in known.items()
                if replace(template, **parts) == template and replace(template, **change) in known
            ]
            rows += [{"claim": claim, **_tested(pairs, arms)}] if pairs else []
    if not rows:
        raise SettingError("No two templates differ in one component. Run the paper's, or XXXX and 1SXX.")
    table = pd.DataFrame(rows)
    notes = [
        "The interval is of the difference, in points, between the means of the two sets of templates. An item "
        "counts once, and the intervals are not corrected for the number of claims."
    ]
    return Analysis("The paper's findings", table, notes + usual_notes(table, arms), _draw)


def _tested(pairs: list[tuple[Arm, Arm]], arms: list[Arm]) -> dict[str, Any]:
    ours, other = on_shared_items([average(side) for side in zip(*pairs, strict=True)])
    low, high = paired_interval(ours, other)
    facts = {k: v for k, v in score(ours, arms).items() if k not in ("method", "template", "vote", "low", "high")}
    verdict = "holds" if low > 0 else "reversed" if high < 0 else "open"
    difference = {"difference": ours.accuracy - other.accuracy, "low": low, "high": high}
    return {**facts, "template_pairs": len(pairs), **difference, "verdict": verdict}


def _draw(analysis: Analysis) -> Figure:
    table = analysis.table
    series = [join_words(*row) for row in table[["model", "variant", "origin"]].to_numpy()]
    panel = table["dataset"] + table["task"].map({"node": "", "link": ", links"})
    table = table.assign(row=table["claim"], series=series, panel=panel, accuracy=table["difference"], vote=None)
    figure = dots(table, analysis.title, with_caveats(analysis.caption, analysis))
    for axes in figure.axes:
        axes.axvline(0, color="grey", linewidth=1)
        axes.set_xlabel("Points gained, with paired 95% interval", fontsize=9)
    return figure
