"""Modules that have moved since a release. Importing an old path gives the module at its new one."""

from __future__ import annotations

import importlib
import sys
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType

MOVED = {
    "analyses": "studies.analyses",
    "combining": "studies.combining",
    "dataset_report": "evaluation.dataset_report",
    "embeddings": "datasets.embeddings",
    "figures": "evaluation.figures",
    "graph": "datasets.graph",
    "hashing": "datasets.hashing",
    "launcher": "cli.launcher",
    "lessons": "notebook.lessons",
    "parsing": "runs.parsing",
    "published": "evaluation.published",
    "racing": "studies.search",
    "reading": "datasets.reading",
    "recorded": "studies.recorded",
    "reproducing": "studies.reproducing",
    "results": "runs.results",
    "results.foreign": "evaluation.foreign",
    "selection": "prompts.selection",
    "stats": "evaluation.stats",
    "store": "runs.store",
    "tasks": "prompts.tasks",
    "templates": "prompts.templates",
    "widgets": "notebook.widgets",
    "workshop": "notebook.workshop",
}
"""A package takes its modules with it."""


class OldPaths(MetaPathFinder, Loader):
    """An import finder, because a module's `__getattr__` does not serve `from a.b import c`."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        package, _, old = name.partition(".")
        head, dot, rest = (old, "", "") if old in MOVED else old.partition(".")
        if package != __package__ or head not in MOVED:
            return None
        new = f"{package}.{MOVED[head]}{dot}{rest}"
        return ModuleSpec(name, self, origin=new) if find_spec(new) else None

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ and module.__spec__.origin
        sys.modules[module.__name__] = importlib.import_module(module.__spec__.origin)
