"""What every notebook does first: make the best of the data, the model and the time at hand, and say how."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from graphicl_utils.datasets import load
from graphicl_utils.datasets.embeddings import DEFAULT_EMBEDDINGS, is_ready, load_encoder
from graphicl_utils.datasets.graph import TextGraph
from graphicl_utils.datasets.reading import read_graph
from graphicl_utils.errors import DataError, MissingDependencyError, ModelError, check_choice
from graphicl_utils.files import PathLike
from graphicl_utils.llm import DEFAULT_MODEL, connect
from graphicl_utils.llm.base import LLM
from graphicl_utils.prompts.tasks import TASKS, Task
from graphicl_utils.runs import sweep
from graphicl_utils.runs.results import Results
from graphicl_utils.studies import recorded as recordings

BUILT_IN = "scipy-docs"


def open_graph(dataset: PathLike, edges: PathLike | None = None) -> TextGraph:
    """Load a dataset by name, or read your files. If Cora cannot be had, take the built-in graph."""
    if edges or Path(dataset).suffix:
        return read_graph(dataset, edges or None)
    try:
        return load(str(dataset))
    except DataError:
        if dataset != "cora":
            raise
    print(
        f"Cora is not on this computer and could not be downloaded, so this notebook uses the built-in graph, "
        f'{BUILT_IN}.\ngi.load("cora") says which files it needs and where to put them.'
    )
    return load(BUILT_IN)


def open_model(model: str | None = DEFAULT_MODEL, base_url: str | None = None, **options: Any) -> LLM | None:
    """Connect to a model. Return None if none is named, or if the default one cannot run here."""
    try:
        if model:
            return connect(model, **options, **({"base_url": base_url} if base_url else {}))
    except (MissingDependencyError, ModelError) as error:
        if model != DEFAULT_MODEL:
            raise
        print(f"The default model cannot run here. {str(error).splitlines()[0]}")
    print("No model: this notebook shows recorded results, and leaves out the steps that need one.")
    return None


def open_task(graph: TextGraph, kind: str = "node", **settings: Any) -> Task:
    """Make a task, with TF-IDF for similarity if the default embeddings can be neither read nor computed."""
    check_choice("kind", kind, TASKS)
    try:
        if "embeddings" not in settings and not is_ready(graph):
            load_encoder(DEFAULT_EMBEDDINGS)
    except (MissingDependencyError, ModelError):
        print("Similarity uses TF-IDF, as the embedding model cannot run here.")
        settings["embeddings"] = "tfidf"
    return TASKS[kind](graph, **settings)


def results(
    task: Task,
    llm: LLM | None,
    templates: Sequence[str] | None = None,
    n: int | None = None,
    *,
    recorded: bool = True,
    live_n: int = 10,
    recorded_model: str = DEFAULT_MODEL,
    **options: Any,
) -> Results:
    """Return a recorded run of this very sweep if there is one, and otherwise call `gi.sweep`.

    With `n` None that is every recorded item, or `live_n` items computed now. `options` are `gi.sweep`'s.
    A recording of `recorded_model` also stands in for the default model.
    """
    part = "validation" if options.get("on") == "valid" else options.get("on", "test")
    found = _recorded(task, llm, templates, options, recorded_model) if recorded or llm is None else None
    if found and (llm is None or (n or 0) <= len(found.items)):
        found = found.select(n=n)
        (run,) = found.runs.values()
        print(f"Recorded results: {run['model']} on {len(found.items)} {part} items of {run['dataset']}.")
        return found
    if llm is None:
        raise ModelError(
            f"Nothing is recorded for this sweep on {task.graph.name}, and there is no model to run it.\n"
            'Name a server, as in MODEL = "openai:NAME" with its BASE_URL, or use DATASET = "cora".'
        )
    print(f"Live results: {llm.name} on up to {n or live_n} {part} items of {task.graph.name}.")
    return sweep(task, llm, templates, n or live_n, recorded=recorded, **options)


def _recorded(
    task: Task, llm: LLM | None, templates: Sequence[str] | None, options: dict[str, Any], model: str
) -> Results | None:
    other_model = llm is not None and llm.spec not in (DEFAULT_MODEL, model)
    if other_model or set(options) - {"cot", "answer", "max_tokens", "on"}:
        return None
    options = {"answer": "generate" if options.get("cot") else "score", **options}
    if llm is None and isinstance(task.settings.embeddings, str) and task.settings.embeddings == "tfidf":
        print(f"The recording chose similar nodes with {DEFAULT_EMBEDDINGS}, and not with TF-IDF.")
        task = task.replace(embeddings=DEFAULT_EMBEDDINGS)
    return recordings.find(task, model.partition(":")[2], templates, **options)
