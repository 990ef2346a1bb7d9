"""Trained models, and controls with no LLM, on a task's own split and items."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from graphicl_utils.datasets.embeddings import Source
from graphicl_utils.errors import SettingError, check_choice, require
from graphicl_utils.llm.base import LLM
from graphicl_utils.prompts.selection import Item
from graphicl_utils.prompts.tasks import Task, check_task
from graphicl_utils.runs.plan import check_items
from graphicl_utils.runs.results import Results

from . import controls, linear, voting
from .problem import Job

__all__ = ["baseline"]


class Method(NamedTuple):
    """A baseline. `run` takes a Job, and its other parameters are the method's options."""

    run: Callable[..., Results]
    kinds: tuple[str, ...] = ("node", "link")

    @property
    def options(self) -> list[str]:
        """The options' names. A method that takes `**settings` checks any others itself."""
        return list(inspect.signature(self.run).parameters)[1:]


def _network(job: Job, seeds: int | Iterable[int], features: Source = "bow", **settings: Any) -> Results:
    require("torch_geometric", f'{job.method} ("logistic-neighbors" does not)', "gnn")
    from .training import train

    return train(job, seeds, features, settings)


METHODS = {
    "vote": Method(voting.vote),
    "majority": Method(lambda job: job.solve(controls.majority, learns=False)),
    "label-propagation": Method(lambda job: job.solve(controls.label_propagation), ("node",)),
    "common-neighbors": Method(lambda job: job.solve(controls.common_neighbors), ("link",)),
    "text-similarity": Method(lambda job, features="tfidf": job.solve(controls.cosine, features), ("link",)),
    "logistic": Method(lambda job, features="bow": job.solve(linear.logistic, features)),
    "logistic-neighbors": Method(lambda job, features="bow": job.solve(linear.logistic_neighbors, features)),
    **dict.fromkeys(["mlp", "gcn", "sage", "revgat"], Method(_network)),
}


def baseline(
    task: Task,
    method: str,
    *,
    features: Source | None = None,
    template: str | Iterable[str] | None = None,
    n: int | None = None,
    on: str = "test",
    items: Iterable[Item] | None = None,
    seeds: int | Iterable[int] = 3,
    llm: LLM | None = None,
    **settings: Any,
) -> Results:
    """Predict the items that `gi.sweep` would, given the same `n`, `on` or `items`, with no LLM.

    Controls: "vote" (of the labels that `template` shows, once fitted to `llm` if given), "majority",
    "label-propagation" for nodes, and "common-neighbors" and "text-similarity" for links.
    Trained: "logistic", "logistic-neighbors", and the networks "mlp", "gcn", "sage" and "revgat".
    `features` is "bow", "tfidf", "sbert", "bert", a model's name, a .npy file or a matrix.
    A network gives one run for each of `seeds` (a count or a list), and takes `settings` such as `hidden`.
    """
    check_task(task)
    suited = [name for name, known in METHODS.items() if task.kind in known.kinds]
    check_choice(f"The method of a {task.kind} task", method, suited)
    given = {"features": features, "template": template, "llm": llm, **settings}
    options, taken = (
        {name: value for name, value in given.items() if value is not None},
        METHODS[method].options,
    )
    if "settings" not in taken and (unused := [name for name in options if name not in taken]):
        raise SettingError(f"The baseline {method} takes no {unused[0]}=. Leave it out.")
    if "seeds" in taken:  # It has a default, so a method with no randomness cannot refuse it.
        options["seeds"] = seeds
    if not (asked := task.sample(n, on) if items is None else check_items(task, items, n, on)):
        raise SettingError("There is nothing to predict. Give at least one item.")
    return METHODS[method].run(Job(task, method, asked, on), **options)
