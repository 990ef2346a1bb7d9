"""Which arms can be compared item by item, on which items, and which vote belongs to which prompts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import pandas as pd

from graphicl_utils import datasets
from graphicl_utils.errors import SettingError, warn
from graphicl_utils.runs.results.record import Run, variants
from graphicl_utils.runs.results.schema import ID_COLUMNS

from .arms import SEEDS, Arm, called, clustered

_SELECTION = (
    *("kind", "fingerprint", "split", "on", "max_neighbors", "max_demonstrations", "exclude_neighbors"),
    *("embeddings", "ablation", "order"),
)
"""The settings that decide which labels a prompt shows, and in what order."""


def on_shared_items(arms: Sequence[Arm]) -> list[Arm]:
    """Keep the items that every arm predicted, refusing arms whose items only share their numbers."""
    first = arms[0]
    if other := next((arm for arm in arms if not _same_items(first, arm)), None):
        about = "{kind} task on {dataset} ({fingerprint})".format_map
        raise SettingError(
            f"A {about(first.settings)} cannot be paired with a {about(other.settings)}: their items or truths are "
            "not the same.\nRun both on one graph, or on copies that keep its nodes in order and its labels."
        )
    if all(arm.hits.index.equals(first.hits.index) for arm in arms):
        return list(arms)
    items = reduce(pd.Index.intersection, (arm.hits.index for arm in arms))
    if items.empty:
        raise SettingError(
            f"{first.label} and {arms[-1].label} share no item, so they cannot be compared.\n"
            "Run them on the same task, with the same seed= and on=, or choose some with results.select()."
        )
    if not all(same_split(first, arm) for arm in arms):
        warn(f"These runs are of different splits, and are compared on their {len(items):,} shared items.")
    return [arm if len(arm.hits) == len(items) else arm.on(items) for arm in arms]


def same_ground(arm: Arm, other: Arm) -> bool:
    """Return whether two arms belong in one ranking: they are of one dataset, split and part of it."""
    alike = all(arm.settings[name] == other.settings[name] for name in ("dataset", "on"))
    return alike and same_split(arm, other) and _same_items(arm, other)


def grounds(arms: Sequence[Arm]) -> list[list[Arm]]:
    return clustered(arms, same_ground)


def contrast(arm: Arm, other: Arm) -> str:
    """Say in which settings two arms of one method differ."""
    runs = [Run(one.settings, arm=None, dataset="") for one in (arm, other)]
    if arm.key() == other.key() or not runs[0].differences(runs[1]):
        return ""
    words = variants(runs, SEEDS).values()
    return " against ".join(said or "default" for said in words) if any(words) else ""


def same_split(arm: Arm, other: Arm) -> bool:
    """Return whether two arms drew their items from one set."""
    if arm.settings["split"] == other.settings["split"]:
        return True
    # Fewer training labels make another split with the same test items, and a sample begins every larger one.
    fewer, more = sorted((arm.hits.index, other.hits.index), key=len)
    return bool(fewer.isin(more).all())


def vote_for(arm: Arm, arms: Sequence[Arm]) -> Arm | None:
    """Find the vote of the very labels that this arm's prompts showed, on all of its items."""
    if arm.method != "llm":
        return None
    votes = [other for other in arms if other.method == "vote" and other.template == arm.template]
    # A vote that was fitted to this model's window saw the same cuts, so it comes first.
    windows = (arm.settings["model"], None)
    for vote in (vote for name in windows for vote in votes if vote.settings.get("fitted_to") == name):
        if _selection(vote) == _selection(arm):
            same_seeds = vote.rows[vote.rows["seed"].isin(arm.rows["seed"].unique())]
            if arm.hits.index.isin(same_seeds.index).all():
                return replace(vote, rows=same_seeds).on(arm.hits.index)
    return None


def without_votes(arms: Sequence[Arm]) -> list[Arm]:
    """Leave out the votes that have a template's row to stand beside."""
    prompted = [arm for arm in arms if arm.method == "llm"]

    def accompanies(vote: Arm) -> bool:
        return any(arm.template == vote.template and same_ground(arm, vote) for arm in prompted)

    return [arm for arm in arms if arm.method != "vote" or not accompanies(arm)]


def _selection(arm: Arm) -> list[object]:
    return [*map(arm.settings.get, _SELECTION), called(arm.settings, "selectors", [arm.template])]


def _same_items(arm: Arm, other: Arm) -> bool:
    """Return whether an item's number means the same in both: in one graph, or in a changed copy of it."""
    a, b = arm.settings, other.settings
    if a["kind"] != b["kind"] or a["fingerprint"] == b["fingerprint"]:
        return a["kind"] == b["kind"]
    if "graph" in a and "graph" in b:
        related = bool(a["graph"].items() & b["graph"].items())
    else:  # The first release kept no marks of a graph.
        related = a["dataset"] == b["dataset"] and a["dataset"] in datasets.names()
    columns = ["truth", *(name for name in ID_COLUMNS.values() if name in arm.rows and name in other.rows)]
    ours, theirs = (one.rows[columns].groupby(level=0).first() for one in (arm, other))
    ours, theirs = ours.align(theirs, "inner")
    if set(a["classes"]) != set(b["classes"]):  # Renamed classes must still part the items in the same way.
        ours, theirs = (rows.assign(truth=rows["truth"].factorize()[0]) for rows in (ours, theirs))
    return related and bool(((ours == theirs) | ours.isna() | theirs.isna()).all(axis=None))
