"""What is recorded, and where."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

from graphicl_utils.errors import DataError, check_choice
from graphicl_utils.files import checkout
from graphicl_utils.llm import DEFAULT_MODEL
from graphicl_utils.prompts.render import cot_form
from graphicl_utils.prompts.tasks import Task
from graphicl_utils.runs.results import Results, load_results


class Setup(NamedTuple):
    """A model, the options that `gi.connect` takes for it, and the task's settings that go with it."""

    model: str
    options: Mapping[str, Any]
    settings: Mapping[str, Any]


CAPABLE = Setup("local:HuggingFaceTB/SmolLM3-3B", {"dtype": "auto"}, {"wording": "v2"})


class Recording(NamedTuple):
    """The sweeps behind one file."""

    dataset: str
    kind: str
    n: int
    """The items that `graphicl recorded extend` goes up to by default."""
    templates: tuple[str, ...] | None = None
    arms: tuple[dict[str, Any], ...] = ({},)
    """Further arguments of each sweep."""
    settings: Mapping[str, Any] = MappingProxyType({})
    """The task's."""
    on: str = "test"
    model: str = DEFAULT_MODEL


_WRITTEN = {"answer": "generate", "max_tokens": 256}
# Templates beyond the paper's: those compared on Cora's validation nodes, and those then run on test nodes.
FURTHER_SETTINGS = {"max_demonstrations": 3}
CANDIDATES = (
    "1'SXX",
    "1'SGS",
    "1'SXX+LT",
    "1'SGS+LT",
    "XXGS+LT",
    "W'SXX+LT",
    "W'SGS+LT",
    "W'SGS+L",
    "W'SGS+LTD",
)
FINALISTS = ("W'SGS+LT", "W'SXX+LT")
FINAL_MODEL = "local:HuggingFaceTB/SmolLM2-360M-Instruct"
_FURTHER = Recording("cora", "node", 542, FINALISTS, settings=FURTHER_SETTINGS, model=FINAL_MODEL)
RECORDINGS = {
    "cora-nodes": Recording("cora", "node", 200),
    "cora-links": Recording("cora", "link", 100),
    "cora-cot": Recording("cora", "node", 100, ("1RGR", "1SCR"), (_WRITTEN, {**_WRITTEN, "cot": True})),
    "scipy-docs-nodes": Recording("scipy-docs", "node", 100),
    "cora-candidates": _FURTHER._replace(n=200, templates=CANDIDATES, on="valid", model=DEFAULT_MODEL),
    "cora-further-valid": _FURTHER._replace(n=200, on="valid"),
    "cora-further": _FURTHER,
    "cora-further-split-1": _FURTHER._replace(settings={**FURTHER_SETTINGS, "split_seed": 1}),
    "scipy-docs-further": _FURTHER._replace(dataset="scipy-docs", n=300, templates=FINALISTS[:1]),
    "arxiv-2023-further": _FURTHER._replace(dataset="arxiv-2023", n=300, templates=FINALISTS[:1]),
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
    on: str = "test",
) -> Results | None:
    """Return the recorded results of this model on exactly this task and these templates, if any."""
    wanted = {**task.describe(), "model": model, "cot_form": cot_form(cot), "answer": answer, "on": on}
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
