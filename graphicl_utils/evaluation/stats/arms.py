"""Arms: the things that statistics compare, each one method under one template, with its seeds pooled."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from graphicl_utils.errors import SettingError
from graphicl_utils.runs.results import Results
from graphicl_utils.runs.results.record import PROVENANCE

T = TypeVar("T")
Given = Results | Iterable[Results]
"""Results, or several: those of nodes and of links do not merge."""

# These follow from other settings, so a label names them only when nothing else tells two runs apart.
_DERIVED = ("fingerprint", "classes", "choices", "split", "identity", "context", "max_tokens", "cot", "shots")


@dataclass(frozen=True, eq=False)
class Arm:
    """`rows` are predictions with a known truth, indexed by item."""

    template: str
    settings: dict[str, Any]
    variant: str
    """The settings in which this run differs from the same method's others, in words."""
    rows: pd.DataFrame

    @cached_property
    def hits(self) -> pd.Series:
        """For each item, the share of its predictions that are right."""
        right = self.rows["correct"].astype(float)
        return right.sort_index() if right.index.is_unique else right.groupby(level=0).mean()

    @cached_property
    def by_seed(self) -> pd.Series:
        return self.rows.groupby("run", sort=False)["correct"].mean()

    @property
    def accuracy(self) -> float:
        return float(self.hits.mean())

    @property
    def method(self) -> str:
        return self.settings["method"]

    @property
    def origin(self) -> str:
        return " and ".join(sorted(self.rows["origin"].unique()))

    @property
    def label(self) -> str:
        s = self.settings
        return join_words(self.method, s["model"], self.template, self.variant)

    @property
    def graph(self) -> tuple[str, ...]:
        """What two arms must share for an item's number to mean the same in both."""
        return self.settings["kind"], self.settings["dataset"], self.settings["fingerprint"]

    @property
    def ground(self) -> tuple[str, ...]:
        """What arms share if they are to meet in one ranking: the graph, and the part of its split."""
        return *self.graph, self.settings["on"]

    def key(self, *ignored: str) -> str:
        """Return text that is equal for arms whose runs agree in all but the `ignored` settings."""
        return _key(self.settings, ignored)

    def on(self, items: pd.Index) -> Arm:
        return replace(self, rows=self.rows[self.rows.index.isin(items)])


def arms_of(results: Given, pooled: Sequence[str] = ("seed",)) -> list[Arm]:
    """Split results into arms. Runs that differ only in the `pooled` settings are repeats of one arm."""
    listed = list(results) if isinstance(results, list | tuple) else [results]
    if not listed or not all(isinstance(part, Results) for part in listed):
        raise SettingError(
            f"Expected the results of gi.sweep or gi.baseline, or a list of them, not {type(results).__name__}."
        )
    kinds = grouped(listed, lambda part: tuple(part.item_columns))  # type: ignore[union-attr]
    arms = [arm for parts in kinds for arm in _split(parts, pooled)]  # type: ignore[arg-type]
    if not arms:
        raise SettingError("These results hold no finished item with a known label. Run some test items.")
    return arms


def average(arms: Sequence[Arm], name: str = "mean") -> Arm:
    """Pool one run's templates on the items that all have, so that an item still counts once."""
    return replace(arms[0], template=name, rows=pd.concat([arm.rows for arm in on_shared_items(arms)]))


def on_shared_items(arms: Sequence[Arm]) -> list[Arm]:
    """Keep the items that every arm predicted."""
    items = shared_items(arms)
    return [arm if len(arm.hits) == len(items) else arm.on(items) for arm in arms]


def shared_items(arms: Sequence[Arm]) -> pd.Index:
    if other := next((arm for arm in arms if arm.graph != arms[0].graph), None):
        first, second = ("{} task on {} ({})".format(*arm.graph) for arm in (arms[0], other))
        raise SettingError(f"A {first} cannot be paired with a {second}. Run both on one task.")
    items = reduce(pd.Index.intersection, (arm.hits.index for arm in arms))
    if items.empty:
        raise SettingError(
            f"{arms[0].label} and {arms[-1].label} share no item, so they cannot be compared.\n"
            "Run them on the same task, with the same seed= and on=, or choose some with results.select()."
        )
    return items


def grouped(things: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    """Gather things of equal key, in order of first appearance."""
    groups = defaultdict(list)
    for thing in things:
        groups[key(thing)].append(thing)
    return list(groups.values())


def join_words(method: str, *others: str) -> str:
    """Name a method. A baseline's template repeats its method, and a model's name says "llm" already."""
    return ", ".join(word for word in dict.fromkeys([method, *others]) if word not in ("", "llm"))


def _split(parts: list[Results], pooled: Sequence[str]) -> list[Arm]:
    results = parts[0] if len(parts) == 1 else Results.merge(parts)
    rows = results.predictions[results.predictions["truth"].notna()]
    ends = np.sort(rows[results.item_columns].to_numpy(np.int64), axis=1)
    rows = rows.set_axis(ends[:, 0] if ends.shape[1] == 1 else ends[:, 0] << 32 | ends[:, 1])
    settings = {
        run: {
            name: value
            for name, value in sorted(results.runs[run].items())
            if name not in PROVENANCE - {"id"}
        }
        for run in rows["run"].unique()
    }
    # Imported files can agree in every setting, seed included. They are then rivals and not repeats.
    twins = grouped(settings, lambda run: _key(settings[run], ()))
    turn = {run: place for runs in twins for place, run in enumerate(runs)}
    groups = grouped(settings, lambda run: (_key(settings[run], pooled), turn[run]))
    leaders = {runs[0]: settings[runs[0]] for runs in groups}
    variants = _variants(leaders, pooled)
    leader = rows["run"].map({run: runs[0] for runs in groups for run in runs})
    return [
        Arm(template, leaders[run], variants[run], part)
        for (run, template), part in rows.groupby([leader.to_numpy(), "template"], sort=False)
    ]


def _key(settings: dict[str, Any], ignored: Sequence[str]) -> str:
    kept = {name: value for name, value in settings.items() if name not in ("id", *ignored)}
    return json.dumps(kept, sort_keys=True, default=str)


def _variants(runs: dict[str, dict[str, Any]], pooled: Sequence[str]) -> dict[str, str]:
    variants = {}
    for group in grouped(runs.values(), lambda run: (run["dataset"], run["method"], run["model"])):
        names = dict.fromkeys(name for run in group for name in run if name not in ("id", *pooled, *_DERIVED))
        differing = [name for name in names if any(run.get(name) != group[0].get(name) for run in group)]
        words = [", ".join(filter(None, (_say(name, run.get(name)) for name in differing))) for run in group]
        for run, said in zip(group, words, strict=True):
            own = f"shots={run['shots']}, " if run.get("shots") is not None else ""
            variants[run["id"]] = said if words.count(said) == 1 else f"{said} ({own}run {run['id']})".strip()
    return variants


def _say(name: str, value: object) -> str:
    if value is None or value == "" or isinstance(value, dict | list):
        return ""
    return f"{name.removesuffix('_form')}={value}"
