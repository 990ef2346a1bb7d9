"""Finding the task behind a run, so that the text and prompts shown are the ones that it saw."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from graphicl_utils import datasets
from graphicl_utils.errors import SettingError
from graphicl_utils.prompts.tasks import Task
from graphicl_utils.runs.results import Results

from .catalog import TASKS, wait_for

Run = Mapping[str, Any]
_DIGESTS = {"kind", "fingerprint", "classes", "choices", "split", "selectors", "wording"}
"""What a run's record can check but not rebuild."""


def differences(task: Task, run: Run) -> dict[str, Any]:
    """Return the run's value of each setting in which the task differs."""
    described = task.describe()
    run = {**run, "seed": run.get("selection_seed", run["seed"])}  # A network's seed is its training's.
    ignored = {"dataset"} if run["method"] == "llm" else {"dataset", "wording"}  # A baseline reads no prompt.
    return {key: run[key] for key in described if key in run.keys() - ignored and run[key] != described[key]}


def check_own(task: Task, results: Results) -> None:
    """Refuse a task that made none of the runs. Embeddings may differ, since not every laptop can run them."""
    gaps = [
        ([key for key in differences(task, run) if key != "embeddings"], run) for run in results.runs.values()
    ]
    keys, run = min(gaps, key=lambda gap: len(gap[0]))
    if keys:
        raise SettingError(f"{_mismatch(task, run, keys)}\nPass the task that was swept, or leave task= out.")


def task_of(run: Run, given: Task | None) -> Task:
    """Return the run's task: the given one or a named dataset's, with the run's own settings."""
    task = given or TASKS[run["kind"]](_named_graph(run["dataset"]))
    changes = {key: value for key, value in differences(task, run).items() if key not in _DIGESTS}
    if str(changes.get("embeddings")).startswith("given:"):
        del changes["embeddings"]
    if changes and task.kind == run["kind"]:
        task = task.replace(**changes)
    if keys := list(differences(task, run)):
        raise SettingError(f"{_mismatch(task, run, keys)}\nTo read its items, pass the task that was swept.")
    return task


def _named_graph(name: str) -> Any:
    remedy = "To read the items and open them in the explorer, pass their task: gi.browse(results, task)."
    if reason := wait_for(name) if name in datasets.names() else f"{name} is not one of the kit's datasets.":
        raise SettingError(f"{reason} {remedy}")
    return datasets.load(name)


def _mismatch(task: Task, run: Run, keys: list[str]) -> str:
    described = task.describe()
    # Another kind of task or another graph explains every other difference.
    keys = [key for key in keys if key == "kind"] or [key for key in keys if key == "fingerprint"] or keys
    details = "; ".join(f"{key} is {described[key]!r} here and {run[key]!r} there" for key in keys)
    return f"This task on {task.graph.name} is not the one behind the run on {run['dataset']}: {details}."
