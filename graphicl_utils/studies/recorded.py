"""Real runs that come with the kit, so that figures open at once with no model."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from graphicl_utils import datasets
from graphicl_utils.errors import DataError, check_choice
from graphicl_utils.files import recorded_folder
from graphicl_utils.llm import DEFAULT_MODEL, connect
from graphicl_utils.llm.base import LLM
from graphicl_utils.prompts.selection import Item
from graphicl_utils.prompts.tasks import TASKS, Task
from graphicl_utils.runs.results import Results, load_results
from graphicl_utils.runs.sweeping import Plan, recorded_runs, recording_files, sweep

__all__ = ["find", "load", "names"]


class Setup(NamedTuple):
    """A model, the options that `gi.connect` takes for it, and the task's settings that go with it."""

    model: str
    options: Mapping[str, Any]
    settings: Mapping[str, Any]


CAPABLE = Setup(
    "local:HuggingFaceTB/SmolLM3-3B",
    {"dtype": "int8", "revision": "fcdab600285a1a9288ed2b08a38e2499bb9cca79"},
    {"wording": "v3"},
)
"""The capable model in the precision and revision of its recordings, so that they answer on every computer."""
SMALL_OPTIONS = {"dtype": "float32", "revision": "12fd25f77366fa6b3b4b768ec3050bf629380bac"}
"""The same for the default model. A hub makes a new revision for any edit, even of a README."""


class Recording(NamedTuple):
    """The sweeps behind one file."""

    dataset: str
    n: int
    """The items that `graphicl recorded extend` goes up to by default."""
    templates: list[str] | None = None
    model: str = DEFAULT_MODEL
    options: Mapping[str, Any] = SMALL_OPTIONS
    """The model's."""
    settings: Mapping[str, Any] = {}
    """The task's."""
    kind: str = "node"
    on: str = "test"
    sweeps: tuple[dict[str, Any], ...] = ({},)
    """Further arguments of each sweep."""


SEVEN = ["XXXX", "1RXX", "1SXX", "2RXX", "XXGR", "XXGS", "1'RXX"]
"""The plain prompt, and six that each add one part to it."""
# Templates beyond the paper's: those compared on Cora's validation nodes, and those then run on test nodes.
FINALISTS = ["W'SGS+LT", "W'SXX+LT"]
CANDIDATES = [
    "1'SXX",
    "1'SGS",
    "1'SXX+LT",
    "1'SGS+LT",
    "XXGS+LT",
    "W'SXX+LT",
    "W'SGS+LT",
    "W'SGS+L",
    "W'SGS+LTD",
]
_FURTHER = Recording(
    "cora",
    542,
    FINALISTS,
    "local:HuggingFaceTB/SmolLM2-360M-Instruct",
    {"dtype": "float32"},
    settings={"max_demonstrations": 3},
)
_WITH_AND_WITHOUT_COT = ({"answer": "generate", "max_tokens": 192}, {"cot": True, "max_tokens": 192})
RECORDINGS = {
    "cora-nodes": Recording("cora", 200),
    "cora-links": Recording("cora", 100, kind="link"),
    "cora-cot": Recording(
        "cora", 100, ["1RGR", "1SCR"], sweeps=({"answer": "generate"}, {"cot": True, "max_tokens": 256})
    ),
    "scipy-docs-nodes": Recording("scipy-docs", 100),
    "cora-candidates": Recording("cora", 200, CANDIDATES, settings=_FURTHER.settings, on="valid"),
    "cora-further-valid": _FURTHER._replace(n=200, on="valid"),
    "cora-further": _FURTHER,
    "cora-further-split-1": _FURTHER._replace(settings={**_FURTHER.settings, "split_seed": 1}),
    "scipy-docs-further": _FURTHER._replace(dataset="scipy-docs", n=300, templates=FINALISTS[:1]),
    "arxiv-2023-further": _FURTHER._replace(dataset="arxiv-2023", n=300, templates=FINALISTS[:1]),
    "cora-nodes-3b": Recording("cora", 100, None, *CAPABLE),
    "cora-links-3b": Recording("cora", 40, None, *CAPABLE, kind="link", on="valid"),
    # The first three templates on those validation pairs.
    "cora-links-best-3b": Recording("cora", 200, ["XXXX", "1SCP", "1RGS"], *CAPABLE, kind="link"),
    "cora-cot-3b": Recording("cora", 60, ["1RGR", "1SCR"], *CAPABLE, sweeps=_WITH_AND_WITHOUT_COT),
    "toy-cot-3b": Recording("toy", 5, ["1'RXX"], *CAPABLE, sweeps=_WITH_AND_WITHOUT_COT),
    "pubmed-words-3b": Recording("pubmed-words", 150, None, *CAPABLE),
    "facebook-pages-seven-3b": Recording("facebook-pages", 500, SEVEN, *CAPABLE),
    "facebook-pages-pagerank-3b": Recording("facebook-pages", 500, ["1PXX"], *CAPABLE),
    "facebook-pages-3b": Recording("facebook-pages", 100, None, *CAPABLE),
    "wikispeedia-seven-3b": Recording("wikispeedia", 200, SEVEN, *CAPABLE),
    "facebook-pages-granite": Recording(
        "facebook-pages",
        200,
        ["XXXX", "1RXX", "XXGS", "1'RXX"],
        "local:ibm-granite/granite-3.3-2b-instruct",
        {"dtype": "int8", "revision": "707f574c62054322f6b5b04b6d075f0a8f05e0f0"},
        CAPABLE.settings,
    ),
}
"""What `graphicl recorded extend` can make. `names` lists those that have been made."""
SAVE_EVERY = 5
"""The items that `extend` computes between saves."""


def names() -> list[str]:
    """Return the names that `load` takes.

    >>> "cora-nodes" in gi.recorded.names()
    True
    """
    return sorted(path.stem for path in recording_files())


def load(name: str) -> Results:
    """Return a recording, such as "cora-nodes". It holds no prompts, and replies only on the toy graph.

    >>> gi.recorded.load("cora-links")
    <Results: cora, HuggingFaceTB/SmolLM2-135M-Instruct, wording v1, recorded, 100 items, 49 templates>
    """
    if not names():
        raise DataError(f"{recorded_folder()} holds no recordings. Restore it from the kit's repository.")
    check_choice("The recording", name, names())
    return load_results(recorded_folder() / f"{name}.parquet")


def find(task: Task, model: str, templates: Iterable[str] | None = None, **options: Any) -> Results | None:
    """Return the recorded results of this model on exactly this task and these templates, if any.

    `options` are `gi.sweep`'s `cot`, `answer`, `max_tokens` and `on`. Any precision or revision of the model
    will do, and any `max_tokens` unless you name one.

    >>> gi.recorded.find(task, "HuggingFaceTB/SmolLM2-135M-Instruct") is None  # The toy graph has none.
    True
    """
    plan = Plan(task, connect(f"local:{model}"), templates, **options)
    if options.get("max_tokens") and plan.settings.answer != "score":
        plan.settings["max_tokens"] = options["max_tokens"]
    for results in recorded_runs(plan):
        rows = results.predictions.query("template in @plan.codes")
        whole = rows.groupby(results.item_columns)["template"].transform("size") == len(plan.codes)
        if whole.any():
            return Results(rows[whole], results.runs)
    return None


def make_task(name: str) -> Task:
    recording = RECORDINGS[name]
    return TASKS[recording.kind](datasets.load(recording.dataset), **recording.settings)


def recorded_items(name: str, task: Task) -> list[Item]:
    """Return the items that a recording takes, in order."""
    items = task.sample(on=RECORDINGS[name].on)
    if RECORDINGS[name].on == "test" or task.kind == "link":
        return items
    # What is chosen on these is confirmed on split 1, so none may be a test item there.
    later = set(task.replace(split_seed=1).test)
    return [item for item in items if item not in later]


def extend(name: str, n: int | None = None, llm: LLM | None = None) -> Results:
    """Bring a recording up to `n` items, saving it as it grows. What any recording holds is not computed again."""
    task, llm = _open(name, llm)
    items = recorded_items(name, task)[: n or RECORDINGS[name].n]
    held = len(load(name).items) if name in names() else 0
    for count in range(held, len(items), SAVE_EVERY):
        results = _sweep(name, task, llm, items=items[: count + SAVE_EVERY])
        made = {"origin": "recorded", "command": f"graphicl recorded extend {name} --n {len(results.items)}"}
        runs = {key: {**run, **made} for key, run in results.runs.items()}
        saved = Results(results.predictions.assign(origin="recorded"), runs)
        # A reply can quote its prompt, and only the toy graph's text is the kit's own to give away.
        saved.save(recorded_folder() / f"{name}.parquet", replies=task.graph.name == "toy")
    return load(name)


def check(name: str, n: int = 2, llm: LLM | None = None) -> pd.DataFrame:
    """Run a recording's first `n` items again, with no stored reply, and compare row by row."""
    recorded = load(name)
    with TemporaryDirectory() as scratch:
        live = _sweep(
            name, *_open(name, llm), items=recorded.items[:n], store=Path(scratch, "replies.sqlite")
        )
    keys = ["run", "template", *recorded.item_columns]
    rows = live.predictions.merge(recorded.predictions, on=keys, suffixes=("", "_recorded"))

    def same(column: str) -> pd.Series:
        return rows[column].map(str) == rows[f"{column}_recorded"].map(str)

    pairs = zip(rows["scores"], rows["scores_recorded"], strict=True)
    return rows[keys].assign(
        same_prompt=same("prompt"),
        same_prediction=same("predicted") & same("status"),
        score_difference=[np.abs(np.subtract(a, b)).max() if a and b else np.nan for a, b in pairs],
    )


def _sweep(name: str, task: Task, llm: LLM, **options: Any) -> Results:
    recording = RECORDINGS[name]
    return Results.merge(
        sweep(task, llm, recording.templates, on=recording.on, **options, **own) for own in recording.sweeps
    )


def _open(name: str, llm: LLM | None) -> tuple[Task, LLM]:
    """Return a recording's task and model, refusing if today's settings would not give the same runs."""
    recording = RECORDINGS[name]
    task = make_task(name)
    runs = list(load(name).runs.values()) if name in names() else []
    revision = {"revision": runs[0]["identity"].get("revision")} if runs else {}
    llm = llm or connect(recording.model, **{**recording.options, **revision})
    now = [Plan(task, llm, on=recording.on, **own).describe() for own in recording.sweeps]
    for run in runs:
        differing = min((new.differences(run) for new in now), key=len)
        if differing:
            raise DataError(
                f"{name} was recorded with another {', '.join(differing)}, so new replies cannot be set beside it.\n"
                f"Install the versions in requirements.txt, or delete {name}.parquet to record afresh."
            )
    return task, llm
