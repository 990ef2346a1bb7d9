"""`gi.reproduce`: the sweeps, votes and networks behind one table."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from graphicl_utils import __version__
from graphicl_utils.baselines import baseline
from graphicl_utils.baselines.graph_llms import local_source
from graphicl_utils.datasets import load
from graphicl_utils.datasets.graph import TextGraph
from graphicl_utils.datasets.hashing import digest
from graphicl_utils.errors import DataError, MissingDependencyError, ModelError, SettingError, warn
from graphicl_utils.files import PathLike, home
from graphicl_utils.llm.base import LLM
from graphicl_utils.prompts.tasks import TASKS, Task
from graphicl_utils.runs import sweep
from graphicl_utils.runs.budget import Budget
from graphicl_utils.runs.results import Results, load_results
from graphicl_utils.studies.analyses.parts import shows_labels

from .recipes import NETWORKS, RECIPES, SOURCES, Datasets, given_graphs, plan, recipe_name, targets
from .side_by_side import Reproduction, accuracies, sizes


def reproduce(
    name: str,
    llm: LLM | Sequence[LLM] | None = None,
    n: int | None = None,
    *,
    datasets: Datasets = None,
    trained: bool | None = None,
    graph_llms: str | LLM | None = None,
    train_on: Datasets = SOURCES,
    gia: PathLike | None = None,
    answer: str | None = None,
    max_tokens: int | None = None,
    budget: Budget | None = None,
    progress: bool = True,
    **settings: Any,
) -> Reproduction:
    """Run "table1" to "table12" or "figure3" with the paper's preset, on `n` items (default: as the paper).

    Running it again resumes it. A dataset that cannot be had is left out, with a warning and a note.

    Args:
        llm: a model from `gi.connect`, or several.
        datasets: some of the table's datasets, by name or as loaded graphs.
        trained: whether to train the table's networks too. By default only Tables 10 and 11 do.
        graph_llms: a local model, or its name, on which to train the table's graph LLMs. The cross-domain
            networks of Table 3 come with them.
        train_on: the datasets that cross-domain rows learn from, less the one being tested.
        gia: GIA's vectors for similarity and for trained rows: "gia" to tune them here, or a path such
            as "gia/{dataset}.npy".
        answer, max_tokens, budget, progress: as for `gi.sweep`.
        settings: a task's, such as `seed` or `embeddings`.

    >>> gi.reproduce("table9", datasets=gi.load("toy").replace(name="cora")).table["nodes"].tolist()
    [32]
    """
    name = recipe_name(name)
    backbone = None if graph_llms is None else local_source(graph_llms, "A graph LLM")
    steps = plan(name, n, datasets=datasets, trained=trained, graph_llms=bool(backbone))
    rows = targets(name, datasets, trained, bool(backbone))
    models = list(llm) if isinstance(llm, list | tuple) else [llm]
    if steps["prompts"].any() and not (models and all(isinstance(model, LLM) for model in models)):
        raise SettingError(f"{name} needs a model from gi.connect(...), not {llm!r}.")
    if gia is not None and "embeddings" in settings:
        raise SettingError("gia= and embeddings= both choose the vectors behind similarity. Give one.")
    # All datasets first, so that a missing one shows at once and not after hours.
    graphs, missing = _load(list(steps["dataset"].unique()), given_graphs(datasets))
    if name == "table9":
        return sizes(rows, graphs, missing)
    sources: dict[str, TextGraph] = {}
    if (rows["setting"] == "cross-domain").any():
        sources, absent = _load(list(given_graphs(train_on)), given_graphs(train_on))
        missing |= absent
    n = RECIPES[name].sample if n is None else n
    options = {"answer": answer, "max_tokens": max_tokens, "budget": budget, "progress": progress}
    results: list[Results] = []
    stopped = None

    def runs() -> Iterator[Results]:
        for (dataset, kind), group in steps[steps["dataset"].isin(graphs)].groupby(
            ["dataset", "task"], sort=False
        ):
            vectors = {} if gia is None else {"embeddings": str(gia).replace("{dataset}", dataset)}
            task = TASKS[kind](graphs[dataset], **{"preset": "paper", **settings, **vectors})
            yield from _sweeps(task, group, models, n, options)  # type: ignore[arg-type]
            others = [TASKS[kind](graph) for source, graph in sources.items() if source != dataset]
            own = rows[(rows["dataset"] == dataset) & ~rows["codes"].map(bool)]
            yield from _rivals(task, own, n, vectors.get("embeddings"), backbone, others, missing)

    try:
        for part in runs():
            results += [part] if len(part) else []
            if stopped := part.stopped:
                break
    except KeyboardInterrupt:
        stopped = "interrupted"
    return accuracies(name, rows, results, missing, stopped)


def _load(
    names: list[str], given: dict[str, TextGraph | None]
) -> tuple[dict[str, TextGraph], dict[str, str]]:
    graphs, missing = {}, {}
    for name in names:
        try:
            graphs[name] = given.get(name) or load(name)
        except (DataError, MissingDependencyError) as error:
            missing[name] = str(error)
    causes = "".join(f"\n\n{name}: {cause}" for name, cause in missing.items())
    if not graphs:
        raise DataError(f"Nothing was run, since no dataset could be had ({', '.join(missing)}).{causes}")
    if missing:
        message = f"Going on without {', '.join(missing)}, which could not be had.{causes}"
        warn(message)
    return graphs, missing


def _sweeps(
    task: Task, steps: pd.DataFrame, models: Sequence[LLM], n: int | None, options: dict[str, Any]
) -> Iterator[Results]:
    if steps["cot"].any() and options["answer"] not in (None, "generate"):
        raise SettingError("A comparison of chains of thought generates in both arms. Leave out answer=.")
    for model in models:
        for step in steps.itertuples():
            results = sweep(task, model, step.templates, n, cot=step.cot, **options)
            yield results
            if not step.cot and (few_shot := [code for code in step.templates if shows_labels(code)]):
                yield _votes(task, results, few_shot, n, model)


def _votes(task: Task, results: Results, codes: list[str], n: int | None, model: LLM) -> Results:
    """Return the vote of the labels that the model saw. Fitting is slow, so it waits for a dropped label."""
    votes, keys = baseline(task, "vote", template=codes, n=n), ["template", *results.item_columns]
    both = votes.predictions.merge(results.predictions[[*keys, "demonstrations"]], on=keys)
    if both["demonstrations_x"].equals(both["demonstrations_y"]):
        return votes
    return baseline(task, "vote", template=codes, n=n, llm=model)


def _rivals(
    task: Task,
    rows: pd.DataFrame,
    n: int | None,
    gia: str | None,
    backbone: str | LLM | None,
    others: Sequence[Task],
    missing: dict[str, str],
) -> Iterator[Results]:
    """Yield the run of each trained row, or say in `missing` why there is none."""
    for setting, group in rows.groupby("setting", sort=False):
        train_on = others if setting == "cross-domain" else []
        if setting == "cross-domain" and not others:
            missing[f"cross-domain rows of {task.graph.name}"] = "Give train_on= another dataset."
            continue
        tested = task.replace(setting="supervised" if train_on else setting, preset=None)
        for row in group.itertuples():
            features, method = gia if row.features == "gia" else row.features, row.method.lower()
            try:
                if row.method not in NETWORKS:
                    features = None if train_on else features or None
                    yield baseline(tested, method, n=n, features=features, model=backbone, train_on=train_on)
                elif features is None:
                    missing["networks on GIA features"] = 'Give gia="gia" to tune them, or their path.'
                else:
                    yield _trained(tested, method, features, train_on).select(n=n)
            except (MissingDependencyError, ModelError) as error:
                what = f"networks on {row.features} features" if row.method in NETWORKS else row.method
                missing[what] = str(error)


def _trained(task: Task, method: str, features: str, train_on: Sequence[Task]) -> Results:
    """Train once and keep the predictions, so that a reproduction resumes without training again."""
    name = digest(task.describe(), method, features, __version__, *(other.describe() for other in train_on))
    path = home() / "runs" / "networks" / f"{name[:24]}.parquet"
    if not path.is_file():
        baseline(task, method, features=features, train_on=train_on).save(path)
    return load_results(path)
