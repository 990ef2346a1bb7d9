"""The paper's findings about a prompt's components, each put to a paired test."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from graphicl_utils.errors import SettingError
from graphicl_utils.evaluation.stats.arms import Arm, Given, arms_of, average
from graphicl_utils.evaluation.stats.caveats import Caveat
from graphicl_utils.evaluation.stats.pairing import on_shared_items
from graphicl_utils.evaluation.stats.scoring import identify
from graphicl_utils.evaluation.stats.testing import paired_interval
from graphicl_utils.prompts.templates import parse_template

from .analysis import Analysis
from .parts import dot_plot, model_runs, usual_notes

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

    >>> results = gi.recorded.load("cora-nodes").select(template=["XXXX", "1'SXX"])
    >>> gi.analyses.findings(results).table[["claim", "verdict"]].values.tolist()
    [['Labelled neighbours help', 'holds']]
    """
    arms, rows = arms_of(results), []
    for run in model_runs(arms):
        known = {parse_template(arm.template): arm for arm in run}
        for claim, (parts, change) in CLAIMS.items():
            # A template has the parts if giving them to it changes nothing.
            counterparts = {t: replace(t, **change) for t in known if replace(t, **parts) == t}
            pairs = [(known[ours], known[other]) for ours, other in counterparts.items() if other in known]
            if pairs:
                rows.append({"claim": claim, **_tested(pairs)})
    if not rows:
        raise SettingError("No two templates differ in one component. Run the paper's, or XXXX and 1SXX.")
    table = pd.DataFrame(rows)
    notes = [
        "Accuracy is the mean of a claim's templates, and the interval is of its difference from the mean of their "
        "counterparts. An item counts once.",
        Caveat("The intervals are not corrected for the number of claims."),
    ]
    return Analysis("The paper's findings", table, notes + usual_notes(table, arms), _draw)


def _tested(pairs: list[tuple[Arm, Arm]]) -> dict[str, Any]:
    ours, other = on_shared_items([average(side) for side in zip(*pairs, strict=True)])
    low, high = paired_interval(ours, other)
    row = {name: value for name, value in identify(ours).items() if name not in ("method", "template")}
    row |= {"n": len(ours.hits), "template_pairs": len(pairs), "accuracy": ours.accuracy}
    row |= {"difference": ours.accuracy - other.accuracy, "low": low, "high": high}
    return row | {"verdict": "holds" if low > 0 else "reversed" if high < 0 else "open"}


def _draw(analysis: Analysis) -> Figure:
    gains = dot_plot(["claim"], ["model", "variant"], lambda t: t.assign(accuracy=t["difference"], vote=None))
    figure = gains(analysis)
    for axes in figure.axes:
        axes.axvline(0, color="grey", linewidth=1)
        axes.set_xlabel("Points gained,\nwith paired 95% interval", fontsize=9)
    return figure
