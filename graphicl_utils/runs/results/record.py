"""The record of a run, and the one answer to "is this the same run?"."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from graphicl_utils import __version__
from graphicl_utils.datasets.hashing import digest
from graphicl_utils.prompts.tasks import Task

PROVENANCE = frozenset(
    {"id", "origin", "kit_version", "date", "command", "notes", "data", "graph", "replies", "parser"}
    | {"chosen", "chosen_on", "weights", "biases"}
)
"""What a record says about how and when its run was made. Every other entry is a setting."""

# These follow from other settings, so a name gives them only when nothing else tells two runs apart.
_DERIVED = ("fingerprint", "split", "shots", "classes", "choices", "identity", "context", "max_tokens", "cot")


class Run(dict[str, Any]):
    """A run's record, of JSON values in any order. A setting that is absent equals one that is None."""

    @classmethod
    def of(cls, task: Mapping[str, Any], **settings: Any) -> Run:
        """Describe a run, given `task.describe()`. The id covers its settings, and not its items or templates."""
        run = {**task, "model": "", "cot": False, "answer": "", "on": "test", **settings}
        identifying = {name: run[name] for name in run.keys() - {"origin", "parser", "chosen", "chosen_on"}}
        return cls({"id": digest(identifying)[:12], "origin": "live", "kit_version": __version__, **run})

    def settings(self, ignoring: Collection[str] = ()) -> dict[str, Any]:
        """Return what affects a prediction."""
        kept = sorted(self.keys() - PROVENANCE - set(ignoring))
        return {name: self[name] for name in kept if self[name] is not None}

    def key(self, ignoring: Collection[str] = ()) -> str:
        """Return text that is equal for runs with no `differences`."""
        return _text(self.settings(ignoring))

    def differences(self, other: Mapping[str, Any], ignoring: Collection[str] = ()) -> list[str]:
        """Name the settings in which another run differs. With none, it is the same run."""
        ours, theirs = self.settings(ignoring), Run(other).settings(ignoring)
        return [name for name in ours | theirs if _text(ours.get(name)) != _text(theirs.get(name))]

    def task_differences(self, task: Task, ignoring: Collection[str] = ()) -> dict[str, Any]:
        """Return this run's value of each setting in which `task` is not the one that it ran on."""
        described = task.describe()
        # A network's seed is its training's, and a baseline reads no prompt.
        own = Run(self, seed=self.get("selection_seed", self["seed"]))
        unread = () if self["method"] == "llm" else ("wording",)
        # A task describes some settings only when they are used.
        names = {*described, *vars(task.settings), "descriptions"}
        differing = own.differences(described, [*ignoring, *unread])
        return {name: own.get(name) for name in differing if name in names}

    def fork(self, *content: object, **entries: Any) -> Run:
        """Return the record of another run, which `content` and these entries tell from this one."""
        return Run(self, **entries, id=digest(self["id"], *content)[:12])


def variants(runs: Iterable[Run], ignoring: Collection[str] = ()) -> dict[str, str]:
    """Say, by id, what sets each run apart from those of its dataset, method and model, or give its own name."""
    peers: dict[str, list[Run]] = {}
    for run in runs:
        peers.setdefault(_text([run["dataset"], run["kind"], run["method"], run["model"]]), []).append(run)
    named = {}
    for group in peers.values():
        differing = {name for run in group for name in run.differences(group[0], [*ignoring, "arm"])}
        said = [run.get("arm") or _say(run, group, differing - set(_DERIVED)) for run in group]
        for name in (name for name in _DERIVED if name in differing):
            if len(set(said)) < len(set(zip(said, (_text(run.get(name)) for run in group), strict=True))):
                said = [
                    _join(words, _say(run, group, {name})) for run, words in zip(group, said, strict=True)
                ]
        for run, words in zip(group, said, strict=True):
            twins = [other for other, same in zip(group, said, strict=True) if same == words]
            rivals = any(other is not run and not run.differences(other) for other in twins)
            named[run["id"]] = _join(words, f"run {run['id']}" * rivals)
    return named


def _say(run: Run, group: list[Run], names: set[str]) -> str:
    words = []
    for name in sorted(names):
        value, others = run.get(name), [other.get(name) for other in group]
        if isinstance(
            value, dict
        ):  # Of a model's identity or a user's selectors, only the entries that differ.
            tables = [other if isinstance(other, dict) else {} for other in others]
            odd = [key for key in sorted(value) if any(table.get(key) != value[key] for table in tables)]
            words += [
                f"{key}={value[key]}" if name == "identity" else f"{name}[{key}]={value[key]}" for key in odd
            ]
        elif name in ("classes", "choices"):
            words.append(f"{name}={'/'.join(map(str, run[name]))[:30]}... #{digest(value)[:4]}")
        elif value not in (None, ""):
            words.append(f"{name.removesuffix('_form').replace('fingerprint', 'graph')}={value}")
    return _join(*words)


def _join(*words: str) -> str:
    return ", ".join(filter(None, words))


def _text(value: object) -> str:
    return json.dumps(value, sort_keys=True, default=str)
