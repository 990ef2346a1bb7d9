"""Extending a recording, and checking one against the model."""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from graphicl_utils.datasets import load as load_graph
from graphicl_utils.errors import DataError
from graphicl_utils.files import recorded_folder
from graphicl_utils.llm import connect
from graphicl_utils.llm.base import LLM
from graphicl_utils.prompts.selection import Item
from graphicl_utils.prompts.tasks import LinkPrediction, NodeClassification, Task
from graphicl_utils.runs import sweep
from graphicl_utils.runs.plan import Plan
from graphicl_utils.runs.results import Results

from .catalog import RECORDINGS, load, names


def make_task(name: str) -> Task:
    recording = RECORDINGS[name]
    make = NodeClassification if recording.kind == "node" else LinkPrediction
    return make(load_graph(recording.dataset), **recording.settings)


def recorded_items(name: str, task: Task) -> list[Item]:
    """Return the items that a recording takes, in order."""
    items = task.sample(on=RECORDINGS[name].on)
    if RECORDINGS[name].on == "test" or task.kind == "link":
        return items
    # What is chosen on these is confirmed on split 1, so none may be a test item there.
    later = set(task.replace(split_seed=1).test)
    return [item for item in items if item not in later]


def extend(name: str, n: int | None = None, llm: LLM | None = None) -> Results:
    """Bring a recording up to `n` items and save it. What it holds already is not computed again."""
    recording = RECORDINGS[name]
    old, task, llm = _open(name, llm)
    parts, items = [old] if old else [], recorded_items(name, task)[: n or recording.n]
    for arm in recording.arms:
        parts.append(sweep(task, llm, recording.templates, items=items, on=recording.on, **arm))
        if parts[-1].stopped:
            break
    merged = Results.merge(parts)
    made = {"origin": "recorded", "command": f"graphicl recorded extend {name} --n {len(merged.items)}"}
    runs = {key: {**run, **made, "notes": {}} for key, run in merged.runs.items()}
    saved = Results(merged.predictions.assign(origin="recorded"), runs)
    saved.save(recorded_folder() / f"{name}.parquet", replies=False)
    return merged


def check(name: str, n: int = 2, llm: LLM | None = None) -> pd.DataFrame:
    """Run a recording's first `n` items again, with no stored reply, and compare row by row."""
    recording, recorded = RECORDINGS[name], load(name)
    _, task, llm = _open(name, llm)
    with tempfile.TemporaryDirectory() as scratch:
        options: dict[str, Any] = {"items": recorded.items[:n], "store": Path(scratch) / "replies.sqlite"}
        live = Results.merge(
            sweep(task, llm, recording.templates, on=recording.on, **options, **arm) for arm in recording.arms
        )
    if live.stopped:
        raise KeyboardInterrupt
    keys = ["run", "template", *recorded.item_columns]
    rows = live.predictions.merge(recorded.predictions, on=keys, suffixes=("", "_recorded"))
    pairs = zip(rows["scores"], rows["scores_recorded"], strict=True)
    answers = [rows[column].astype("str").fillna("") for column in ("predicted", "predicted_recorded")]
    return rows[keys].assign(
        same_prompt=rows["prompt"] == rows["prompt_recorded"],
        same_prediction=(answers[0] == answers[1]) & (rows["status"] == rows["status_recorded"]),
        score_difference=[np.abs(np.subtract(a, b)).max() if a and b else np.nan for a, b in pairs],
    )


def _open(name: str, llm: LLM | None) -> tuple[Results | None, Task, LLM]:
    """Return a recording with its task and model, refusing if today's settings would not give the same run."""
    old, task, recording = load(name) if name in names() else None, make_task(name), RECORDINGS[name]
    revision = next(iter(old.runs.values()))["identity"].get("revision") if old else None
    llm = llm or connect(recording.model, revision=revision, **recording.options)
    now = [Plan(task, llm, recording.templates, on=recording.on, **arm).describe() for arm in recording.arms]
    for run in old.runs.values() if old else ():
        if differing := min((new.differences(run) for new in now), key=len):
            raise DataError(
                f"{name} was recorded with another {', '.join(differing)}, so new replies cannot be set beside it.\n"
                f"Install the versions in requirements.txt, or delete {name}.parquet to record afresh."
            )
    return old, task, llm
