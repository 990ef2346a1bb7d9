"""The columns of `Results.predictions`, and how a run is described."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from graphicl_utils import __version__
from graphicl_utils.datasets.hashing import digest

RUN_COLUMNS = ("method", "model", "cot", "answer", "seed", "on", "dataset", "origin")
"""Facts about a run that each of its rows repeats."""

DETAILS: dict[str, Any] = {
    "reply": "",
    "scores": None,
    "error": "",
    "prompt": "",
    "neighbors": 0,
    "demonstrations": 0,
    "missing": False,
    "cuts": 0,
    "yes_share": float("nan"),
    "prompt_tokens": 0,
    "completion_tokens": 0,
}
"""The columns that only a prompted model fills, and their values otherwise."""

STATUSES = ("ok", "unparsed", "cut_off", "refused", "failed")


def item_columns(kind: str) -> list[str]:
    return ["node"] if kind == "node" else ["source", "target"]


def describe_run(task: Mapping[str, Any], **facts: Any) -> dict[str, Any]:
    """Return a run's record. Its id covers all that affects a prediction, and not the sample or templates."""
    run = {**task, "model": "", "cot": False, "answer": "", "on": "test", **facts}
    return {"id": digest(run)[:12], **run, "origin": "live", "kit_version": __version__}


def make_table(run: Mapping[str, Any], items: Sequence[Any], columns: Mapping[str, Any]) -> pd.DataFrame:
    """Lay out one run's rows. `columns` holds template, truth, predicted, status and any of DETAILS."""
    names = item_columns(run["kind"])
    table = pd.DataFrame(list(items), columns=names, dtype="int64")
    table.insert(0, "template", pd.Series(columns["template"], index=table.index, dtype="str"))
    for name in ("truth", "predicted"):
        table[name] = pd.array(columns[name], dtype="str" if run["kind"] == "node" else "boolean")
    table["correct"] = is_correct(table)
    table["status"] = pd.array(columns["status"], dtype="str")
    for name in RUN_COLUMNS:
        table[name] = run[name]
    table["run"] = run["id"]
    for name, default in DETAILS.items():
        kind = object if default is None else type(default)
        table[name] = pd.Series(columns.get(name, [default] * len(table)), dtype=kind)
    return table


def is_correct(table: pd.DataFrame) -> pd.Series:
    return (table["predicted"] == table["truth"]).fillna(False).astype(bool)
