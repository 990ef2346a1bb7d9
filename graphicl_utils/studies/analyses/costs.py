"""Accuracy against the cost of training."""

from __future__ import annotations

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from graphicl_utils.baselines.graph_llms import SYSTEMS
from graphicl_utils.errors import SettingError
from graphicl_utils.evaluation.figures.costs import costs
from graphicl_utils.evaluation.stats.arms import Arm, Given, arms_of, grouped, join_words
from graphicl_utils.evaluation.stats.caveats import Caveat
from graphicl_utils.evaluation.stats.pairing import on_shared_items
from graphicl_utils.evaluation.stats.scoring import identify, interval
from graphicl_utils.runs.results import Results

from .analysis import Analysis, with_caveats
from .parts import usual_notes


def cost(results: Given) -> Analysis:
    """Set accuracy against the processor seconds that training took, for prompts, votes and trained models.

    Of a sweep it keeps `XXXX` and the best template. Controls with `shuffled=True` are left out.

    >>> gi.analyses.cost(gi.recorded.load("cora-graph-llms")).table["family"].unique().tolist()
    ['graph LLM', 'vote', 'no LLM']
    """
    arms = [arm for arm in arms_of(results) if not arm.settings.get("shuffled")]
    if not arms:
        raise SettingError("These results hold only shuffled controls. Add the runs that they control.")
    runs = Results.merge(results).runs if isinstance(results, list | tuple) else results.runs  # type: ignore[union-attr]
    arms, notes = on_shared_items(arms), list[str]()
    for run in grouped((arm for arm in arms if arm.method == "llm"), Arm.key):
        best = max(run, key=lambda arm: arm.accuracy)
        arms = [arm for arm in arms if arm not in run or arm is best or arm.template == "XXXX"]
        if len(run) > 2:
            notes = [Caveat("A model's best template was picked on these same items, so it is optimistic.")]
    rows = []
    for arm in arms:
        family = {"llm": "prompt", "vote": "vote"}.get(
            arm.method, "graph LLM" if arm.method in SYSTEMS else "no LLM"
        )
        spent = [runs[key].get("chosen", {}).get("seconds", np.nan) for key in arm.by_seed.index]
        setting = "cross-domain" if "trained_on" in arm.settings else arm.settings["setting"]
        row = identify(arm) | {"variant": arm.settings.get("arm", ""), "family": family, "setting": setting}
        rows.append(
            row | interval(arm.hits) | {"seconds": 0.0 if family in ("prompt", "vote") else np.mean(spent)}
        )
    table = pd.DataFrame(rows)
    notes.append(Caveat("The cost is one seed's training. It leaves out making features and answering."))
    if table["seconds"].isna().any():
        notes.append(Caveat("Runs that did not record their time are in the table and not in the figure."))
    return Analysis("Accuracy against training cost", table, notes + usual_notes(table, arms), _draw)


def _draw(analysis: Analysis) -> Figure:
    table = analysis.table.dropna(subset="seconds")
    if table.empty:
        raise SettingError("None of these runs recorded its time. Run gi.baseline again.")
    names = []
    for row in table.itertuples():
        alike = table[table["family"] == row.family]
        model = row.model.rpartition("/")[2] if alike["model"].nunique() > 1 else ""
        names.append(join_words(row.template, model, row.variant))
    backbones = table.loc[table["family"].isin(["prompt", "graph LLM"]), "model"].unique()
    caption = join_words(analysis.caption, *(name.rpartition("/")[2] for name in backbones))
    return costs(table.assign(name=names), analysis.title, with_caveats(caption, analysis))
