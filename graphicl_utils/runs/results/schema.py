"""The columns of `Results.predictions`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

RUN_COLUMNS = ("method", "model", "cot", "answer", "seed", "on", "dataset")
"""Settings of a run that each of its rows repeats."""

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
    "second_turn": False,
}
"""The columns that only a prompted model fills, and their values otherwise."""

STATUSES = ("ok", "unparsed", "ambiguous", "cut_off", "refused", "failed")
ITEM_COLUMNS = {"node": ["node"], "link": ["source", "target"]}
ID_COLUMNS = {"node": "node_id", "source": "source_id", "target": "target_id"}
"""Where the graph's own ids stand, for each column of node indices."""


def make_table(run: Mapping[str, Any], items: Sequence[Any], columns: Mapping[str, Any]) -> pd.DataFrame:
    """Lay out one run's rows. `columns` holds template, truth, predicted, status, and perhaps origin and DETAILS."""
    table = pd.DataFrame(list(items), columns=ITEM_COLUMNS[run["kind"]], dtype="int64")
    table.insert(0, "template", pd.Series(columns["template"], index=table.index, dtype="str"))
    for name in ("truth", "predicted"):
        table[name] = pd.array(columns[name], dtype="str" if run["kind"] == "node" else "boolean")
    table["correct"] = is_correct(table)
    table["status"] = pd.array(columns["status"], dtype="str")
    for name in RUN_COLUMNS:
        table[name] = run[name]
    table["origin"] = pd.Series(columns.get("origin", run["origin"]), index=table.index, dtype="str")
    table["run"] = run["id"]
    for name, default in DETAILS.items():
        kind = object if default is None else type(default)
        table[name] = pd.Series(columns.get(name, [default] * len(table)), dtype=kind)
    return table


def is_correct(table: pd.DataFrame) -> pd.Series:
    return (table["predicted"] == table["truth"]).fillna(False).astype(bool)


def origin_of(origins: pd.Series) -> str:
    """Say where some rows come from, as in "live and recorded"."""
    return " and ".join(sorted({word for origin in origins.unique() for word in origin.split(" and ")}))
