"""Fitted weights, frozen: applying, showing, saving and opening them."""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from jinja2 import Template

from graphicl_utils.errors import DataError, SettingError
from graphicl_utils.files import PathLike, atomic
from graphicl_utils.prompts.selection import Item, ends
from graphicl_utils.prompts.tasks import Task
from graphicl_utils.runs.results import Results, Run, make_results

from .evidence import VOTES, choose_items, gather

VERSION = 1
_PAGE = Template(
    '<div class="tex2jax_ignore mathjax_ignore">{{ words }}{{ table | safe }}</div>', autoescape=True
)


@dataclass(frozen=True)
class Combination:
    """A class's score is its bias plus the weighted sum of what each source says. `gi.combine` fits one."""

    weights: dict[str, float]
    """By source: the templates, and then the votes."""
    biases: list[float]
    classes: list[Any]
    model: str
    fingerprint: str
    """The graph's."""
    items: list[list[int]]
    """The nodes of each validation item that it was fitted on."""
    accuracy: float
    """On those items, by five-fold cross-validation."""

    @property
    def templates(self) -> list[str]:
        """The codes to sweep before `apply`."""
        return [source for source in self.weights if source not in VOTES]

    @property
    def name(self) -> str:
        """The sources, as the `template` column of its results shows them."""
        return " & ".join(self.templates + ["vote"] * self._votes)

    @property
    def method(self) -> str:
        if self._votes:
            return "combined-with-vote" if self.templates else "tuned-vote"
        return "calibrated" if len(self.templates) == 1 else "combined"

    @property
    def _votes(self) -> bool:
        return len(self.weights) > len(self.templates)

    def check(self, task: Task, model: str | None) -> None:
        """Refuse a task, or a model's name, that these weights were not fitted for."""
        if self.templates and model != self.model:
            raise SettingError(
                f"These weights need the results of a sweep of {self.model} with {self.templates}."
            )
        if (task.graph.fingerprint(), task.classes) != (self.fingerprint, self.classes):
            raise SettingError("These weights were fitted on another graph or task. Call gi.combine again.")

    def apply(
        self, task: Task, results: Results | None = None, *, items: Iterable[Item] | None = None
    ) -> Results:
        """Predict the items of `results`, a sweep of `templates`. A tuned vote can take test `items`, or all."""
        asked, run = choose_items(task, results, items, "test")
        self.check(task, run.get("model"))
        seen = {frozenset(nodes) for nodes in self.items}
        if run["on"] == "test" and (leaked := sum(frozenset(ends(item)) in seen for item in asked)):
            raise SettingError(
                f"{leaked} of these test items were validation items when the weights were fitted, under another "
                "split. Fit again on this task, or leave them out with items=."
            )
        evidence = gather(task, results, self.templates, self._votes, asked)
        scores = evidence @ np.array(list(self.weights.values())) + self.biases
        scores -= np.logaddexp.reduce(scores, axis=1, keepdims=True)
        facts = {"model": self.model, "answer": "score", "sweep": {"id": run["id"]}} if self.templates else {}
        record = Run.of(task.describe(), method=self.method, on=run["on"], **facts)
        origin = run["origin"] if self.templates else "live"
        record = record.fork(asdict(self), weights=self.weights, biases=self.biases, origin=origin)
        columns = {
            "template": self.name if self.templates else self.method,
            "truth": [task.truth(item) for item in asked],
            "predicted": [self.classes[place] for place in scores.argmax(axis=1)],
            "status": ["ok"] * len(asked),
            "scores": list(map(tuple, scores.tolist())),
        }
        return make_results(task, record, asked, columns)

    def save(self, path: PathLike) -> Path:
        """Write a JSON file for `gi.load_combination`."""
        with atomic(path) as scratch:
            scratch.write_text(json.dumps({"version": VERSION, **asdict(self)}) + "\n", encoding="utf-8")
        return Path(path).expanduser()

    def __repr__(self) -> str:
        fitted = f"{self.accuracy:.1%} cross-validated on {len(self.items)} validation items"
        return f"<Combination of {self.name}: {fitted}>"

    def _repr_html_(self) -> str:
        rows = [("weight", *entry) for entry in self.weights.items()]
        rows += [("bias", *entry) for entry in zip(self.classes, self.biases, strict=True)]
        table = pd.DataFrame(rows, columns=["", "of", "value"]).round(2)
        return _PAGE.render(words=repr(self)[1:-1], table=table.to_html(index=False))


def load_combination(path: PathLike) -> Combination:
    """Open weights that `Combination.save` wrote.

    >>> gi.load_combination(gi.combine(task, vote=True).save("weights.json")).method
    'tuned-vote'
    """
    try:
        content = json.loads(Path(path).expanduser().read_text(encoding="utf-8-sig"))
        if (version := content.pop("version")) > VERSION:
            raise DataError(f"{path} has format {version}, from a newer release. Upgrade the kit to open it.")
        return Combination(**content)
    except (OSError, UnicodeDecodeError, json.JSONDecodeError, AttributeError, KeyError, TypeError) as error:
        raise DataError(
            f"Cannot read a combination from {path}: {error}\nGive a file written by combination.save()."
        ) from error
