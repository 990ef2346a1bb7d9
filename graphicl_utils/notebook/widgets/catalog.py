"""The tasks that the explorer can switch between, all made from the one that it was given."""

from __future__ import annotations

from dataclasses import fields
from functools import lru_cache

from graphicl_utils import datasets
from graphicl_utils.datasets.embeddings import is_name, is_ready
from graphicl_utils.datasets.graph import TextGraph
from graphicl_utils.prompts.tasks import TASKS, Task
from graphicl_utils.prompts.templates import Template

LARGE = 25_000
"""With more nodes than this, loading a dataset takes long enough to be announced."""


def wait_for(name: str) -> str:
    """Say why loading a named dataset would take long or fail, or return "" if it would not."""
    if name not in datasets.names():
        return f"{name} is not one of the kit's datasets."
    if not datasets.available(name):
        return f"{name} is not on this machine yet, so it has to be downloaded, which can take minutes."
    if (nodes := datasets.DATASETS[name].counts.get("nodes", 0)) > LARGE:
        return f"{name} has {nodes:,} nodes, so loading it can take minutes."
    return ""


def is_named(graph: TextGraph) -> bool:
    """Say whether `gi.load(graph.name)` quickly gives this very graph. A changed copy keeps the name."""
    if wait_for(graph.name) or graph.arcs is not None:
        return False
    original = datasets.load(graph.name)
    return original.info == graph.info and original.fingerprint() == graph.fingerprint()


def uses_similarity(template: Template) -> bool:
    return "S" in (template.neighbor_selector, template.demonstration_selector)


class Catalog:
    """Makes tasks on demand, and keeps them so that going back is instant."""

    def __init__(self, given: Task) -> None:
        self.given = given
        self.names = list(dict.fromkeys([given.graph.name, *datasets.names()]))
        self.graphs = {given.graph.name: given.graph}
        self._tasks = {(given.graph.name, given.kind): given}
        self._on_disk = lru_cache(maxsize=None)(lambda task: is_ready(task.visible, task.settings.embeddings))
        self._changed = lru_cache(maxsize=8)(lambda task, **changes: task.replace(**changes))
        self._tfidf = lru_cache(maxsize=None)(lambda task: task.replace(embeddings="tfidf"))
        self.is_named = lru_cache(maxsize=None)(
            lambda graph: graph is not given.graph or is_named(graph)  # The others came from gi.load.
        )

    def task(self, name: str, kind: str) -> Task:
        """Return a task with as many of the given task's settings as carry over."""
        if name not in self.graphs:
            self.graphs[name] = datasets.load(name)
        if (name, kind) not in self._tasks:
            graph, settings = self.graphs[name], self.given.settings
            shared = {field.name for field in fields(settings)}
            if graph is not self.given.graph and not is_name(settings.embeddings):
                shared.remove("embeddings")
            if isinstance(settings.class_order, list):  # Another graph or task has other classes.
                shared.remove("class_order")
            arguments = {key: value for key, value in self.given.arguments.items() if key in shared}
            self._tasks[name, kind] = TASKS[kind](graph, **arguments)
        return self._tasks[name, kind]

    def is_embedded(self, task: Task) -> bool:
        """Say whether similarity can be had without running a model."""
        return "embeddings" in vars(task) or self._on_disk(task)

    def variant(self, task: Task, template: Template, **counts: int) -> Task:
        """Return the task with other counts, and with TF-IDF if its embeddings are needed but not computed."""
        if uses_similarity(template) and not self.is_embedded(task):
            task = self._tfidf(task)
        changes = {name: count for name, count in counts.items() if count != getattr(task.settings, name)}
        varied = self._changed(task, **changes) if changes else task
        if uses_similarity(template):
            varied.embeddings = task.embeddings
        return varied
