"""Whether the selector matters: Table 6, and the same on the prompts that the selector changes."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from graphicl_utils.errors import SettingError, check_choice
from graphicl_utils.evaluation.stats.arms import Arm, Given, arms_of, average
from graphicl_utils.evaluation.stats.opponents import vote_for
from graphicl_utils.evaluation.stats.pairing import on_shared_items
from graphicl_utils.prompts.templates import SELECTORS, Template, parse_template

from . import layout
from .analysis import Analysis
from .parts import PAIRED, against, beside, dot_plot, model_runs, paper_rows, usual_notes

_FIELDS = {"neighbors": "neighbor_selector", "demonstrations": "demonstration_selector"}


def selectors(results: Given, role: str = "neighbors", *, published: bool = True) -> Analysis:
    """Average each selector of "neighbors" or "demonstrations" over templates that differ in nothing else.

    A node with few neighbours gets one prompt from every selector. `differing` is the share of prompts
    that the selector changed, and `accuracy_differing` the accuracy on those.
    """
    check_choice("role", role, _FIELDS)
    arms = arms_of(results)
    pairs: list[tuple[Arm, Arm | None]] = []
    rows = []
    for by_letter in filter(None, (_matched(run, _FIELDS[role]) for run in model_runs(arms))):
        changed, first = _changed(by_letter), len(pairs)
        for letter, members in by_letter.items():
            arm = average(members, SELECTORS.get(letter, letter))
            pairs.append((arm, pairs[first][0] if len(pairs) > first else None))
            votes = [vote.accuracy if (vote := vote_for(member, arms)) else np.nan for member in members]
            right = changed.loc[(changed["letter"] == letter) & changed["differs"], "correct"].astype(float)
            row = {"vote": np.mean(votes), "templates": len(members), "differing": len(right) / len(arm.rows)}
            rows.append(row | {"prompts_differing": len(right), "accuracy_differing": right.mean()})
    if not rows:
        example = "1RXX and 1SXX" if role == "neighbors" else "XXGR and XXGS"
        raise SettingError(f"No two templates differ only in their selector of {role}. Run, say, {example}.")
    table = against(pairs, arms).rename(columns={"template": "selector"}).assign(**pd.DataFrame(rows))
    theirs = paper_rows(arms if published and role == "neighbors" else [], 6)
    table = beside(table, theirs.assign(selector=theirs["method"]))
    notes = [
        "Differing is the share of prompts on which the selectors did not all agree; only there can accuracy differ.",
        f"Difference is from each run's first selector. {PAIRED} An item counts once, over all its templates.",
    ]
    draw = dot_plot(["selector", "model", "variant"], ["prompts"], _both_accuracies)
    title = f"Selectors of {'neighbours' if role == 'neighbors' else role}"
    return Analysis(title, table, notes + usual_notes(table, arms), draw)


def _matched(run: list[Arm], field: str) -> dict[str, list[Arm]]:
    """Return each selector's arms, in the surroundings where every selector was run, on the same items."""
    surroundings: dict[Template, dict[str, Arm]] = defaultdict(dict)
    blank: dict[str, Any] = {field: ""}
    for arm in run:
        template = parse_template(arm.template)
        if letter := getattr(template, field):
            surroundings[replace(template, **blank)][letter] = arm
    fullest: dict[str, Arm] = max(surroundings.values(), key=len, default={})
    letters = sorted(fullest, key=lambda letter: ("RPS" + letter).index(letter))
    if len(letters) < 2:
        return {}
    complete = [found for found in surroundings.values() if found.keys() >= set(letters)]
    arms = on_shared_items([found[letter] for found in complete for letter in letters])
    return {letter: arms[place :: len(letters)] for place, letter in enumerate(letters)}


def _changed(by_letter: dict[str, list[Arm]]) -> pd.DataFrame:
    """Return every prediction, marked by whether any selector gave its item another prompt."""
    rows = pd.concat(
        arm.rows[["run", "prompt", "correct"]].assign(letter=letter, place=place).reset_index(names="item")
        for letter, members in by_letter.items()
        for place, arm in enumerate(members)
    ).reset_index(drop=True)
    return rows.assign(differs=rows.groupby(["run", "place", "item"])["prompt"].transform("nunique") > 1)


def _both_accuracies(table: pd.DataFrame) -> pd.DataFrame:
    own = table[layout.measured(table)]
    shares = own["differing"].map("{:.0%}".format).unique()
    name = f"the {shares[0]} of prompts that differ" if len(shares) == 1 else "prompts that differ"
    changed = own.assign(
        accuracy=own["accuracy_differing"], prompts=name, low=np.nan, high=np.nan, vote=np.nan
    )
    return pd.concat([table.assign(prompts="all prompts"), changed], ignore_index=True)
