"""What is recorded, and where."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import DataError, check_choice
from ..files import checkout
from ..prompts.render import cot_form
from ..results import Results, load_results
from ..tasks import Task


class Recording(NamedTuple):
    """The sweeps behind one file. All use the task's default settings and its test items."""

    dataset: str
    kind: str
    n: int
    """The items that `graphicl recorded extend` goes up to by default."""
    templates: tuple[str, ...] | None = None
    arms: tuple[dict[str, Any], ...] = ({},)
    """Further arguments of each sweep."""


_WRITTEN = {"answer": "generate", "max_tokens": 256}
RECORDINGS = {
    "cora-nodes": Recording("cora", "node", 200),
    "cora-links": Recording("cora", "link", 100),
    "cora-cot": Recording("cora", "node", 100, ("1RGR", "1SCR"), (_WRITTEN, {**_WRITTEN, "cot": True})),
    "scipy-docs-nodes": Recording("scipy-docs", "node", 100),
}


def folder() -> Path:
    """Return the folder of recorded results: in the checkout, or inside the installed package."""
    root = checkout()
    return root / "data" / "recorded" if root else Path(__file__).with_name("data")


def names() -> list[str]:
    """Return the names that `load` takes."""
    return sorted(path.stem for path in folder().glob("[!.]*.parquet"))


def load(name: str) -> Results:
    """Return a recording, such as "cora-nodes". It holds no text: neither prompts nor replies."""
    if not names():
        raise DataError(f"{folder()} holds no recorded results. Restore it from the kit's repository.")
    check_choice("The recording", name, names())
    return load_results(folder() / f"{name}.parquet")


def find(
    task: Task,
    model: str,
    templates: Iterable[str] | None = None,
    *,
    cot: bool | str = False,
    answer: str = "score",
    max_tokens: int | None = None,
) -> Results | None:
    """Return the recorded test results of this model on exactly this task and these templates, if any."""
    wanted = {**task.describe(), "model": model, "cot_form": cot_form(cot), "answer": answer, "on": "test"}
    wanted |= {"max_tokens": max_tokens} if max_tokens and answer != "score" else {}
    codes = [task.template(code).code for code in templates or task.templates]
    for name, recording in RECORDINGS.items():
        if (recording.dataset, recording.kind) != (task.graph.name, task.kind) or name not in names():
            continue
        results = load(name)
        for key, run in results.runs.items():
            same = all(run.get(fact) == value for fact, value in wanted.items())
            if same and set(codes) <= set(results.select(run=key).predictions["template"]):
                return results.select(run=key, template=codes)
    return None
