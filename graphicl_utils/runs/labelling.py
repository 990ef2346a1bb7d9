"""Labelling the nodes that have no label."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from graphicl_utils.datasets.graph import TextGraph
from graphicl_utils.errors import DataError, SettingError
from graphicl_utils.files import PathLike
from graphicl_utils.llm.base import LLM
from graphicl_utils.prompts.tasks import NodeClassification

from .results.spreadsheets import table_format, write_table
from .sweeping import sweep

if TYPE_CHECKING:
    from .budget import Budget


def predict(
    graph: TextGraph,
    llm: LLM,
    template: str = "1'SXX",
    *,
    path: PathLike | None = None,
    cot: bool | str = False,
    answer: str | None = None,
    max_tokens: int | None = None,
    budget: Budget | None = None,
    progress: bool = True,
    **settings: Any,
) -> pd.DataFrame:
    """Label the unlabelled nodes, using every known label. `settings` are a task's.

    Returns id, prediction and status, and, where classes were scored, confidence: the prediction's share
    of the probability that the model gave to all class names. `path` also writes that table to a file.
    """
    if not isinstance(graph, TextGraph):
        raise SettingError(f"gi.predict takes a graph from gi.read_graph, not {type(graph).__name__}.")
    if path is not None:
        table_format(path)
    known = graph.label_codes() >= 0
    if known.all():
        raise DataError(f"Every node of {graph.name} has a label. To measure accuracy, use gi.sweep.")
    split = {"train": np.flatnonzero(known), "test": np.flatnonzero(~known)}
    task = NodeClassification(graph, split=split, **settings)
    options: dict[str, Any] = {"cot": cot, "answer": answer, "max_tokens": max_tokens, "budget": budget}
    rows = sweep(task, llm, template, items=task.test, progress=progress, **options).predictions.set_index(
        "node"
    )
    table = pd.DataFrame({"id": graph.nodes["id"][rows.index], "prediction": rows["predicted"]})
    if rows["scores"].notna().any():
        table["confidence"] = [
            1 / np.exp(np.subtract(s, max(s))).sum() if s else np.nan for s in rows["scores"]
        ]
    table["status"] = rows["status"]
    if path is not None:
        write_table(table, path)
    return table
