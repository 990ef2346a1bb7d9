"""Asking about one view, and what is shown of an answer."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
from scipy.special import softmax

from graphicl_utils.baselines import baseline
from graphicl_utils.errors import ModelError, SettingError
from graphicl_utils.llm.base import LLM
from graphicl_utils.runs import sweep

from .parts import html
from .view import View, class_name

Row = Mapping[str, Any]
"""One row of `Results.predictions`."""
FAULTS = {"unparsed": "no answer found", "failed": "request failed"}


def ask(view: View, llm: LLM | None) -> str:
    """Return, as HTML, the model's answer, if there is a model, and the vote. The model's reply is stored.

    The kit's recordings are passed over, as they hold no reply's text.
    """
    task, part, code = view.task, view.part, view.template.code
    if part is None:
        if task.kind == "link":
            raise SettingError(
                f"The pair {view.item} is in no part of the split, so it cannot be asked about. "
                "Choose another, or add it with the task's pairs=."
            )
        nodes = task.graph.nodes.index  # Masks, as a list of numbers could be read as ids.
        split = {"train": nodes.isin(task.train), "test": nodes == view.item}
        task, part = task.replace(split=split, split_seed=0), "test"
    fitted = llm if view.prompt.cuts else None
    where: dict[str, Any] = {"items": [view.item], "on": part}
    asked = {}
    if llm:
        asked["Model"] = sweep(task, llm, code, cot=view.cot, progress=False, recorded=False, **where)
    asked["No-LLM vote"] = baseline(task, "vote", template=code, llm=fitted, **where)
    if not all(map(len, asked.values())):
        raise ModelError("Interrupted before the model answered. Ask again.")
    return answer_html(task.classes, {who: results.predictions.iloc[0] for who, results in asked.items()})


def answer_html(classes: Sequence[Any], rows: Mapping[str, Row], kept_replies: bool = True) -> str:
    """Show what each of `rows` predicted, the truth, and the first one's probabilities or reply."""
    first = next(iter(rows.values()))
    truth = None if pd.isna(first["truth"]) else class_name(first["truth"])
    shares = first["scores"] and dict(zip(map(class_name, classes), softmax(first["scores"]), strict=True))
    verdicts = [(who, predicted(row), row) for who, row in rows.items()]
    return html("answer.answer", verdicts, truth, shares, first["error"] or first["reply"], kept_replies)


def predicted(row: Row) -> str:
    """Name a row's answer, or why it has none."""
    if pd.notna(row["predicted"]):
        return class_name(row["predicted"])
    fault = FAULTS.get(row["status"], row["status"].replace("_", " "))
    return fault if row["method"] == "llm" else "no answer"
