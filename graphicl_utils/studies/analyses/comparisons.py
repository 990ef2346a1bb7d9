"""Prompting against other methods, and one model against another: Tables 1 to 4."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from graphicl_utils.errors import SettingError, check_choice
from graphicl_utils.evaluation.stats.arms import SEEDS, Arm, Given, arms_of, distinct, grouped, renamed
from graphicl_utils.evaluation.stats.caveats import Caveat
from graphicl_utils.evaluation.stats.comparing import rank
from graphicl_utils.evaluation.stats.pairing import grounds, on_shared_items, without_votes
from graphicl_utils.evaluation.stats.scoring import score
from graphicl_utils.evaluation.stats.testing import judge, paired

from . import layout
from .analysis import Analysis
from .parts import PAIRED, beside, dot_plot, gain, labels, model_runs, paper_rows, usual_notes

_NAMES = ("method", "model", "setting", "variant")


def in_domain(results: Given, *, published: bool | int = True) -> Analysis:
    """Set each model's two best templates against zero-shot prompts and methods trained on the dataset.

    `published` adds the paper's rows: True for Tables 1 and 11, or 10 for its stronger GNNs. `gain` is your best
    template's accuracy relative to the row's. As in the paper, the best are chosen on the items that score them.

    >>> results = gi.recorded.load("cora-nodes").select(template=["XXXX", "XXGS"])
    >>> gi.analyses.in_domain(results, published=False).table[["method", "accuracy"]].values.tolist()
    [['zero-shot', 0.42], ['GraphICL-S1', 0.675]]
    """
    check_choice("published", published, [True, False, 10, 11])
    title, tables = "In-domain node classification", [1, 11] if published is True else [published]
    return _comparison(title, results, "node", tables, lambda arm: not _foreign(arm))


def cross_domain(results: Given, *, published: bool = True) -> Analysis:
    """Set prompting against systems trained elsewhere: Tables 2 and 12, and predictions with `trained_on=`.

    >>> results = gi.recorded.load("cora-nodes").select(template="XXGS")
    >>> gi.analyses.cross_domain(results).table["origin"].unique().tolist()
    ['recorded', 'published (Table 2)']
    """
    title, tables = "Cross-domain node classification", [2, 12] if published else []
    return _comparison(title, results, "node", tables, lambda arm: arm.method == "llm" or _foreign(arm))


def links(results: Given, *, published: bool = True) -> Analysis:
    """Set prompting against other methods of link prediction, as Table 3 does.

    >>> results = gi.recorded.load("cora-links").select(template=["XXXX", "1SXX"])
    >>> gi.analyses.links(results, published=False).table["accuracy"].tolist()
    [0.55, 0.48]
    """
    return _comparison("Link prediction", results, "link", [3] if published else [], lambda arm: True)


def models(results: Given, *, published: bool = True) -> Analysis:
    """Compare models under the same template on the same items, as Table 4 does.

    >>> both = [gi.recorded.load(f"cora-links-valid-{size}") for size in ("3b", "1.7b")]
    >>> gi.analyses.models(both).table["accuracy"].tolist()
    [0.7, 0.5]
    """
    arms = arms_of(results)
    prompted = distinct([arm for run in model_runs(arms) for arm in run])
    groups = [group for ground in grounds(prompted) for group in grouped(ground, lambda arm: arm.template)]
    table = rank([group for group in groups if len(group) > 1] or groups, arms).drop(columns="method")
    table = beside(table, paper_rows(arms if published else [], 4))
    notes = [f"Tied marks the models that cannot be told from their template's best. {PAIRED}"]
    draw = dot_plot(["template", "model", "variant"])
    return Analysis("Models", table, notes + usual_notes(table, arms), draw)


def _foreign(arm: Arm) -> bool:
    return arm.settings.get("trained_on") not in (None, arm.settings["dataset"])


def _comparison(
    title: str, results: Given, kind: str, tables: list[int], wanted: Callable[[Arm], bool]
) -> Analysis:
    everything = arms_of(results)
    arms = [arm for arm in without_votes(everything) if arm.settings["kind"] == kind and wanted(arm)]
    if not arms:
        raise SettingError(f"These results hold nothing for this comparison. Give a sweep of a {kind} task.")
    # The setting has a column of its own, so variants leave it out.
    settings = grouped(arms, lambda arm: arm.settings["setting"])
    arms = [arm for alike in settings for arm in renamed(alike, SEEDS)]
    groups = [on_shared_items(distinct(group)) for group in grounds(arms)]
    ours = pd.concat([_measured(group, everything) for group in groups], keys=range(len(groups)))
    theirs = paper_rows(arms if any(tables) else [], *filter(None, tables))
    theirs["model"] = theirs["model"].where(theirs["model"] != "", theirs["features"])
    # Table 3 repeats its prompted rows under each setting of the trained ones.
    theirs["setting"] = theirs["setting"].mask(theirs["template"] != "", "in-context")
    theirs = theirs.drop_duplicates(["dataset", "method", "model", "setting"])
    firsts = ours[ours["method"] == "GraphICL-S1"].rename_axis(["group", None])
    best = firsts.groupby(["dataset", "group"])["accuracy"].max().groupby("dataset").mean()
    gains = best.reindex(theirs["dataset"]).to_numpy() / theirs["accuracy"] - 1
    theirs = theirs.assign(published_gain=theirs["gain"], gain=gains)
    table = beside(ours.assign(published_gain=np.nan), theirs)
    candidates = [arm for arm in arms if arm.method == "llm" and arm.template != "XXXX"]
    tried, datasets = max(map(len, grouped(candidates, Arm.key)), default=0), ours["dataset"].nunique()
    sizes = ", ".join(f"{group[0].settings['dataset']} {len(group[0].hits):,}" for group in groups)
    gained = "Gain is the best measured template's accuracy relative to the row's; published gain is the paper's own."
    lucky = f"S1 and S2 are the best of up to {tried} templates tried on these same items, so they are optimistic."
    notes = {
        gained: tried,
        Caveat(lucky): tried > 1,
        "Each split has its own rows. gi.analyses.varied gives the mean over splits.": len(groups) > datasets,
        f"Items that all measured rows share: {sizes}. {PAIRED}": True,
    }
    said = [*(note for note, holds in notes.items() if holds), *usual_notes(table, everything)]
    return Analysis(title, table, said, dot_plot(_NAMES), _by_dataset if datasets > 1 else layout.readable)


def _measured(group: list[Arm], everything: list[Arm]) -> pd.DataFrame:
    """Return the rows of one dataset and split."""
    prompted = [arm for arm in group if arm.method == "llm"]
    names = {arm: arm.method for arm in group if arm.method != "llm"}
    names |= {arm: f"vote of {arm.template}" for arm in names if arm.method == "vote"}
    names |= {arm: "zero-shot" for arm in prompted if arm.template == "XXXX"}
    candidates = sorted((arm for arm in prompted if arm not in names), key=lambda arm: -arm.accuracy)
    # Any candidate might have come first, so each one's tests count in the correction.
    pairs = [(arm, other) for arm in candidates for other in names]
    p = dict(zip(pairs, judge([paired(*pair) for pair in pairs])["p_adjusted"], strict=True))
    for run in grouped(candidates, Arm.key):
        names |= dict(zip(run, ["GraphICL-S1", "GraphICL-S2"], strict=False))
    names |= {arm: "GraphICL-searched" for arm in candidates if arm.searched and arm not in names}
    best = candidates[0] if candidates else None
    rows: list[dict[str, Any]] = []
    for arm, name in names.items():
        row = {**score(arm, everything), "method": name}
        row["template"] = "" if arm.template == arm.method else arm.template
        row["setting"] = "cross-domain" if _foreign(arm) else arm.settings["setting"]
        rows.append(
            {**row, "gain": gain(best, arm), "p_adjusted": p.get((best, arm), np.nan) if best else np.nan}
        )
    table = pd.DataFrame(rows)
    table.insert(4, "setting", table.pop("setting"))
    return table


def _by_dataset(table: pd.DataFrame) -> pd.DataFrame:
    """Lay the table out as the paper does, a column for each dataset."""
    lines: dict[tuple[str, str], dict[str, str]] = {}
    for name, row in zip(labels(table, _NAMES), table.itertuples(), strict=True):
        vote, lead = layout.cell("vote", row.vote), layout.cell("gain", row.gain)
        extras = [row.template, vote and f"vote {vote}"] if row.method.startswith("GraphICL") else [lead]
        remark = ", ".join(filter(None, extras))
        line = lines.setdefault((name, row.origin), {"method": name, "origin": row.origin})
        text = layout.cell("accuracy", row.accuracy) + (remark and f" ({remark})")
        line[row.dataset] = f"{line[row.dataset]}; {text}" if row.dataset in line else text
    measured_first = sorted(lines.values(), key=lambda line: line["origin"].startswith("published"))
    return pd.DataFrame(measured_first).fillna("")
