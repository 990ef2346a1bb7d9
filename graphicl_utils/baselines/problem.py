"""What a baseline is asked, and all that it may know."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from graphicl_utils.datasets.embeddings import Matrix, Source
from graphicl_utils.datasets.graph import NodeIds, TextGraph
from graphicl_utils.errors import SettingError
from graphicl_utils.prompts.tasks import LinkPrediction, Task
from graphicl_utils.runs.results import Results

from .features import node_features


class Examples(NamedTuple):
    """Nodes, or pairs of shape (n, 2), and each one's position in the task's classes."""

    items: NodeIds
    labels: NodeIds


class Fit(NamedTuple):
    """A method's predictions, as positions in the task's classes, and what it chose while fitting."""

    predicted: NodeIds
    chosen: dict[str, Any]


@dataclass(frozen=True)
class Problem:
    """The visible graph, the labelled examples, and the items to predict. No test label or edge can leak."""

    graph: TextGraph
    links: bool
    classes: int
    train: Examples
    valid: Examples
    asked: NodeIds
    features: Matrix = None
    seed: int = 0

    @classmethod
    def of(cls, task: Task, asked: list[Any]) -> Problem:
        known = _examples(task, "train"), _examples(task, "valid")
        return cls(task.visible, task.kind == "link", len(task.classes), *known, np.array(asked))

    @property
    def majority(self) -> int:
        """The commonest training class; the first of them in a tie."""
        return int(np.bincount(self.train.labels, minlength=self.classes).argmax())


class Job(NamedTuple):
    """What `gi.baseline` hands to a method."""

    task: Task
    method: str
    items: list[Any]
    on: str

    def solve(
        self,
        fit: Callable[[Problem], Fit],
        features: Source | None = None,
        seeds: Sequence[int] = (),
        learns: bool = True,
        **facts: Any,
    ) -> Results:
        """Run `fit` once for each seed (by default, the task's). `facts` join each run's record."""
        task, problem, runs = self.task, Problem.of(self.task, self.items), []
        if learns and not len(problem.train.items):
            raise SettingError(f"{self.method} learns from training items, and there are none. Raise shots=.")
        if features is not None:
            matrix, facts["model"] = node_features(task, features)
            problem = replace(problem, features=matrix)
        for seed in seeds or [task.settings.seed]:
            codes, chosen = fit(replace(problem, seed=seed))
            predicted = [task.classes[code] for code in codes]
            facts |= {"on": self.on, "seed": seed, "chosen": chosen}
            runs.append(Results.from_predictions(task, self.items, predicted, self.method, **facts))
        return Results.merge(runs)


def _examples(task: Any, part: str) -> Examples:
    if isinstance(task, LinkPrediction):
        return Examples(task.split[part].ends, task.split[part].linked.astype(np.int64))
    return Examples(task.split[part], task.graph.label_codes()[task.split[part]])


def best_threshold(scores: NDArray[Any], labels: NodeIds) -> float:
    """Return the cut for which `scores > cut` is right most often, halfway between two scores."""
    values, places = np.unique(scores.astype(np.float64), return_inverse=True)
    # Raising the cut past a value gains its non-links and loses its links.
    gains = np.concatenate([[0], np.bincount(places, weights=1 - 2 * labels).cumsum()])
    cuts = np.concatenate([[values[0] - 1], (values[:-1] + values[1:]) / 2, [values[-1] + 1]])
    return float(cuts[gains.argmax()])
