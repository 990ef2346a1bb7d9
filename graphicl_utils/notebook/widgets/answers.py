"""Asking about one view, and showing the answer beside the truth and the no-LLM vote."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from html import escape
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from graphicl_utils.baselines import baseline
from graphicl_utils.errors import ModelError, SettingError
from graphicl_utils.llm.base import LLM
from graphicl_utils.prompts import Prompt
from graphicl_utils.prompts.templates import parse_template
from graphicl_utils.runs import sweep
from graphicl_utils.runs.results import Results

from .view import View, class_name

Row = Mapping[str, Any]
"""One row of `Results.predictions`."""
FAULTS = {
    "unparsed": "no answer found",
    "cut_off": "cut off",
    "refused": "refused",
    "failed": "request failed",
}
BARS = 7


class Answer(NamedTuple):
    model: Row | None
    vote: Row


def ask(view: View, prompt: Prompt, llm: LLM | None) -> Answer:
    """Return the model's answer, if there is a model, and the vote. Like any reply, the model's is stored."""
    task, part, code = view.task, view.part, view.template.code
    if part is None:
        if task.kind == "link":
            raise SettingError(
                f"The pair {view.item} is in no part of the split, so it cannot be asked about. "
                "Choose another, or add it with the task's pairs=."
            )
        task, part = task.replace(split={"train": task.train, "test": [view.item]}), "test"
    fitted = llm if prompt.cuts else None
    vote = _only_row(baseline(task, "vote", template=code, items=[view.item], on=part, llm=fitted))
    if llm is None:
        return Answer(None, vote)
    results = sweep(task, llm, code, cot=view.cot, items=[view.item], on=part, progress=False)
    return Answer(_only_row(results), vote)


def _only_row(results: Results) -> Row:
    if not len(results):
        raise ModelError("Interrupted before the model answered. Ask again.")
    return dict(results.predictions.iloc[0])


def answer_html(classes: Sequence[Any], rows: Mapping[str, Row], kept_replies: bool = True) -> str:
    """Show what each of `rows` predicted, the truth, and the first one's probabilities or reply."""
    first = next(iter(rows.values()))
    truth = "not known" if pd.isna(first["truth"]) else class_name(first["truth"])
    verdicts = [_verdict(name, row) for name, row in rows.items()]
    verdicts.append(f"<span>Truth</span><div><b>{escape(truth)}</b></div>")
    if first["scores"]:
        detail = _probabilities(classes, first["scores"], truth)
    elif text := first["error"] or first["reply"]:
        detail = f'<div class="gi-reply">{escape(text)}</div>'
    else:
        detail = (
            "" if kept_replies else '<div class="gi-faint">These results were saved without replies.</div>'
        )
    return f'<div class="gi-answer"><div class="gi-verdicts">{"".join(verdicts)}</div>{detail}</div>'


def predicted(row: Row) -> str:
    """Name a row's answer, or why it has none."""
    if pd.notna(row["predicted"]):
        return class_name(row["predicted"])
    return FAULTS[row["status"]] if row["method"] == "llm" else "no answer"


def _verdict(name: str, row: Row) -> str:
    mark = (
        '<span class="gi-right">✓ right</span>' if row["correct"] else '<span class="gi-wrong">✗ wrong</span>'
    )
    mark = mark if pd.notna(row["truth"]) else ""
    if row["method"] == "vote":
        mark += f'<div class="gi-faint">{_basis(row)}</div>'
    return f"<span>{escape(name)}</span><div><b>{escape(predicted(row))}</b> {mark}</div>"


def _basis(vote: Row) -> str:
    if not vote["demonstrations"]:
        return "no labels shown, so the commonest training class"
    template = parse_template(vote["template"])
    if template.scope == "C" and not template.labelled:
        return "a tie, so the commonest training class"
    return f"the commonest of the labels shown ({vote['demonstrations']})"


def _probabilities(classes: Sequence[Any], scores: Sequence[float], truth: str) -> str:
    shares = np.exp(np.array(scores) - np.logaddexp.reduce(scores))
    lines = []
    for rank, place in enumerate(np.argsort(-shares, kind="stable")):
        name, share = class_name(classes[place]), shares[place]
        if rank < BARS or name == truth:
            lines.append(
                f'<div class="gi-line{" gi-true" * (name == truth)}"><span class="gi-name">{escape(name)}</span>'
                f'<span class="gi-meter"><span style="width: {share:.1%}"></span></span><tt>{share:.1%}</tt></div>'
            )
    about = f"The model's probabilities among the {len(classes)} classes"
    return f'<div class="gi-shares" title="{about}">{"".join(lines)}</div>'
