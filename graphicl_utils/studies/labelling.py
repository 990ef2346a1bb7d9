"""Labelling the nodes that have no label, and scoring pairs whose truth is unknown."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import wraps
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from graphicl_utils.baselines import METHODS, baseline
from graphicl_utils.datasets.embeddings import Matrix, Source
from graphicl_utils.datasets.graph import NodeIds, TextGraph
from graphicl_utils.errors import DataError, MissingDependencyError, SettingError, require
from graphicl_utils.files import PathLike
from graphicl_utils.hashing import uniform
from graphicl_utils.llm.base import LLM
from graphicl_utils.prompts.tasks import LinkPrediction, NodeClassification, Task
from graphicl_utils.runs import estimates, sweep
from graphicl_utils.runs.budget import Budget
from graphicl_utils.runs.results import Results, wilson
from graphicl_utils.runs.spreadsheets import TableKind

from .combining import FOLDS, Combination, fit_weights

LABELS = TableKind(["id", "prediction"], ["confidence", "model_confidence", "status"])
LINKS = TableKind(["source", "target", "prediction"], ["score", "status"])
GRAPH_METHODS = ("label-propagation", "logistic-neighbors")
MOST_FOR_GCN = 10_000
"""On more nodes than this, cross-validating a GCN would take a laptop minutes."""
EPOCHS = 60
"""A network trains for a fixed time here, since every label is needed for learning and none is left to stop it."""
TEMPLATES = ["1RXX", "XXXX"]
"""They show no label, so their answers can be tested on any labelled node and can teach any fold."""
PROMPTS = 500
"""What is asked when no budget is given."""
ENOUGH = 50
"""The fewest tested labels that calibrate a confidence."""
CHEAP_TRUST = 1.5
"""The weight that the cheap methods share before any label is seen. The labels then move it."""
MODEL_TRUST = 2.0
"""The same for a template that is always right, and for the methods that it teaches."""
ANSWERING = ("cot", "answer", "max_tokens", "second_turn")
"""The arguments that go to the sweep, and not to the task."""


def predict(
    graph: TextGraph,
    llm: LLM | None = None,
    template: str | Combination | None = None,
    *,
    method: str | None = None,
    features: Source = None,
    pairs: Any = None,
    path: PathLike | None = None,
    budget: Budget | None = None,
    progress: bool = True,
    **settings: Any,
) -> pd.DataFrame:
    """Label the unlabelled nodes as well as the kit can, and say what was chosen and how accurate it should be.

    Cross-validation on the known labels weighs a vote along the edges, logistic regression and a GCN. Given `llm`,
    it also weighs the model's answers about some nodes, and what the cheap methods learn from those answers.

    Returns id, prediction, confidence and status. `confidence` is the chance that the prediction is right. With
    under 50 labels to test on, the column is `model_confidence`, which only ranks the rows. The table's `attrs`
    hold the `weights`, and the `accuracy` to expect with its interval from `low` to `high`.

    Args:
        template: ask `llm` about every unlabelled node under this code, or this combination from `gi.combine`.
            `confidence` is then the prediction's share of the probability given to all class names.
        method: use this one of `gi.baseline`'s methods alone.
        features: what the methods learn from, as in `gi.baseline`. By default they are the task's `embeddings`.
        pairs: pairs of nodes to judge in place of labels, as a list, a DataFrame or a file. The table then has
            source, target, prediction, status and `score`, which is higher for a likelier link.
        path: also write the table to this file, which may replace only an earlier table of this kind.
        budget: a `gi.Budget`, spent on the least sure nodes first. By default the model gets 500 prompts.
            `gi.estimate(graph, llm, ...)` tells the cost beforehand.
        settings: a task's, and `gi.sweep`'s `cot`, `answer`, `max_tokens` and `second_turn`.

    >>> graph = task.graph.replace(nodes=task.graph.nodes.assign(label=task.graph.nodes["label"][:30]))
    >>> gi.predict(graph, llm, embeddings="tfidf", progress=False)["id"].tolist()
    ['30', '31']
    """
    kind = LABELS if pairs is None else LINKS
    if path is not None:
        kind.check(path)
    questions, finish = _plan(graph, llm, template, method, features, pairs, budget, **settings)
    results = sweep(**questions, budget=budget, progress=progress) if questions else None
    table = finish(results)
    if progress and table.attrs:
        print(table.attrs["summary"])
    if path is not None:
        kind.write(table, path, results.stopped if results is not None else None)
    return table


@wraps(estimates.estimate)
def estimate(task: Any, *arguments: Any, **options: Any) -> Any:
    if not isinstance(task, TextGraph):
        return estimates.estimate(task, *arguments, **options)
    own = _take(options, ["input_price", "output_price", "pilot", "progress"])
    options.pop("path", None)
    questions, _ = _plan(task, *arguments, **options)
    if not questions:
        raise SettingError("gi.predict would ask no model with these arguments, so it costs nothing.")
    return estimates.estimate(**questions, **own)


def _take(options: dict[str, Any], names: Sequence[str]) -> dict[str, Any]:
    return {name: options.pop(name) for name in names if name in options}


def _plan(
    graph: TextGraph,
    llm: Any = None,
    template: Any = None,
    method: str | None = None,
    features: Source = None,
    pairs: Any = None,
    budget: Budget | None = None,
    **settings: Any,
) -> tuple[dict[str, Any], Callable[[Any], pd.DataFrame]]:
    """Return the arguments of the one sweep that `gi.predict` needs, if any, and what makes a table of its results."""
    if not isinstance(graph, TextGraph) or not isinstance(llm, LLM | None):
        raise SettingError(
            "gi.predict takes a graph from gi.read_graph, and then a model from gi.connect or none. "
            "Name a baseline with method=."
        )
    answering = _take(settings, ANSWERING)
    known = graph.label_codes() >= 0
    task: Task
    if pairs is not None:
        task = LinkPrediction(graph, pairs=pairs, **settings)
    elif known.all():
        raise DataError(f"Every node of {graph.name} has a label. To measure accuracy, use gi.sweep.")
    else:
        task = NodeClassification(graph, split={"train": known, "test": ~known}, **settings)
    questions = {"task": task, "llm": llm, "templates": template or "XXXX", "items": task.test, **answering}

    if pairs is not None and (method or not (llm or template)):
        results = _run(task, method or "logistic-neighbors", features, template=template, llm=llm)
        return {}, lambda _: _as_table(results)
    if method:
        return {}, Ensemble(task, features, method, template=template, llm=llm).table
    if isinstance(template, Combination):
        if answering.get("cot") or answering.get("answer") not in (None, "score"):
            raise SettingError("A combination weighs class scores. Leave out cot= and answer=.")
        template.check(task.for_model(llm), {"model": llm and llm.name})  # Before any reply is paid for.
        questions.update(templates=template.templates, answer="score")
        return questions if template.templates else {}, lambda swept: _as_table(template.apply(task, swept))
    if template or pairs is not None:
        return questions, _as_table
    ensemble = Ensemble(task, features)
    return questions | ensemble.questions(budget) if llm else {}, ensemble.table


def _run(task: Task, method: str, features: Source, **options: Any) -> Results:
    if features is None and method in METHODS and "features" in METHODS[method].options:
        features = task.settings.embeddings
    if method in ("mlp", "gcn", "sage", "revgat"):
        options["epochs"] = EPOCHS
    return baseline(task, method, features=features, items=task.test, seeds=1, **options)


def _as_table(results: Results) -> pd.DataFrame:
    rows = results.predictions
    names = {"node_id": "id", "source_id": "source", "target_id": "target", "predicted": "prediction"}
    table = rows.filter(names).rename(columns=names)
    chances = rows["scores"].dropna().map(softmax)
    if len(chances) and "id" in table:
        table["confidence"] = chances.map(max)
    elif len(chances):
        table["score"] = chances.str[1]
    table["status"] = rows["status"]
    return table.set_index(rows["node"]) if "id" in table else table


class Ensemble:
    """Sources of evidence about each class of each node: cheap methods, a model's answers, and what those teach.

    At a labelled node the evidence never comes from its own label, so the labels can weigh the sources.
    """

    def __init__(
        self, task: Task, features: Source = None, method: str | None = None, **options: Any
    ) -> None:
        self.task = task
        self.features = features
        self.options = options
        self.labels = task.graph.label_codes()
        self.known = self.labels >= 0
        self.tested = int(np.sum(_folds(self.labels) >= 0))
        self.evidence: dict[str, Matrix] = {}
        self.usual: dict[str, float] = {}
        """Each source's weight, until the labels say otherwise."""
        methods = [*GRAPH_METHODS, "logistic"]
        if not method and len(self.labels) <= MOST_FOR_GCN:
            with suppress(MissingDependencyError):  # On some laptops PyTorch installs but cannot run.
                require("torch_geometric", "A GCN")
                methods.append("gcn")
        self._learn([method] if method else methods, self.labels, CHEAP_TRUST)

    def questions(self, budget: Budget | None) -> dict[str, Any]:
        """Choose what to ask the model: the least sure nodes first, and up to 100 labelled ones to test it on."""
        order = uniform(np.arange(len(self.labels)), self.task.settings.seed, "sample").argsort()
        known = order[self.known[order]][:100]
        unknown = order[~self.known[order]]
        # With few labels, nothing tells which nodes are unsure or which template is the better.
        templates = TEMPLATES[:1]
        if self.tested >= ENOUGH:
            templates = TEMPLATES
            chances, _ = self._weigh()
            unknown = unknown[chances[unknown].max(axis=1).argsort(kind="stable")]
        # Every third node is a labelled one, wherever a budget may run out.
        turns = np.r_[np.arange(len(unknown)), 2 * np.arange(len(known))]
        nodes = np.r_[unknown, known][turns.argsort(kind="stable")]
        prompts = budget.limits.get("requests", np.inf) if budget else PROMPTS
        count = np.clip(prompts / len(templates), 1, len(nodes))
        unlabelled = self.task.replace(split={"test": np.ones_like(self.known)})
        return {"task": unlabelled, "templates": templates, "items": nodes[: int(count)].tolist()}

    def table(self, answers: Results | None = None) -> pd.DataFrame:
        """Label the unlabelled nodes, given the model's `answers` to the `questions`, if it was asked."""
        if answers:
            self._listen(answers)
        if not self.evidence:
            raise DataError("No node has a label, and no model answered. Label a few nodes, or give a model.")
        chances, weights = self._weigh()
        chances = chances[~self.known]
        confidence = chances.max(axis=1)
        table = self.task.graph.nodes.loc[~self.known, ["id"]].rename_axis("node")
        table["prediction"] = np.take(self.task.classes, chances.argmax(axis=1))
        table["confidence" if self.tested >= ENOUGH else "model_confidence"] = confidence
        table["status"] = "ok"
        chosen = ", ".join(f"{name} (weight {weight})" for name, weight in weights.items() if weight)
        expected = "To tell the accuracy, label at least two nodes of each class."
        if self.tested:
            accuracy = confidence.mean().item()
            low, high = wilson(accuracy * self.tested, self.tested)
            table.attrs.update(accuracy=accuracy, low=low, high=high)
            expected = (
                f"Expect {accuracy:.0%} right ({low:.0%} to {high:.0%}), going by {self.tested:,} labels."
            )
        table.attrs.update(weights=weights, summary=f"Labelled {len(table):,} nodes by {chosen}. {expected}")
        return table

    def _listen(self, answers: Results) -> None:
        """Add each template as a source, and what the cheap methods learn from the first one's answers."""
        classes = self.task.classes
        for code, rows in answers.predictions.query("status == 'ok'").groupby("template"):
            chances = np.zeros((len(self.labels), len(classes)))
            for row in rows.itertuples():
                # A model that writes its answer gives no scores, so its answer gets all of the probability.
                chances[row.node] = softmax(row.scores) if row.scores else np.equal(classes, row.predicted)
            # A model starts with one right answer to its credit, and gets no trust if it does no better than chance.
            tests = rows["node"][self.known[rows["node"]]]
            skill = np.r_[True, chances[tests].argmax(axis=1) == self.labels[tests]].mean()
            trust = np.interp(skill, [1 / len(classes), 1], [0, MODEL_TRUST])
            self._add(code, chances, trust)
            if code == TEMPLATES[0]:
                taught = np.where(chances.any(axis=1) & ~self.known, chances.argmax(axis=1), -1)
                self._learn(GRAPH_METHODS, taught, trust, from_model=True)

    def _learn(self, methods: Sequence[str], labels: NodeIds, trust: float, from_model: bool = False) -> None:
        """Add each method as a source. It learns from all of `labels`, less a labelled node's own fold."""
        known = labels >= 0
        if not known.any():
            return
        graph = self.task.graph
        graph = graph.replace(
            nodes=graph.nodes.assign(label=pd.Categorical.from_codes(labels, graph.classes))
        )
        folds = _folds(labels)
        chances = np.zeros((len(methods), len(labels), len(graph.classes)))
        for held in filter(np.any, [~known, *(folds == fold for fold in range(FOLDS))]):
            task = self.task.replace(graph=graph, split={"train": known & ~held, "test": held})
            for method, said in zip(methods, chances, strict=True):
                features = None if method == "label-propagation" else self.features
                said[held] = np.exp(list(_run(task, method, features, **self.options).predictions["scores"]))
        if from_model:
            # A model that is unsure falls back on a favourite class, and its pupils exaggerate that. Dividing by
            # the classes' whole counts would also undo a real imbalance, so we go halfway.
            chances /= np.sqrt(np.bincount(labels[known], minlength=len(graph.classes)).clip(1))
            chances /= chances.sum(axis=-1, keepdims=True).clip(1e-12)
        for method, said in zip(methods, chances, strict=True):
            self._add(f"{method} taught by the model" if from_model else method, said, trust / len(methods))

    def _add(self, name: str, chances: Matrix, usual: float) -> None:
        """Add a source from each node's probabilities, which are all zero where it has nothing to say."""
        evidence = np.log(chances + 0.01)  # No source can veto a class.
        evidence -= evidence.mean(axis=1, keepdims=True)
        # On one scale, a timid source and a bold one have an equal say, and their weights can be compared.
        self.evidence[name] = evidence / (evidence[chances.any(axis=1)].std() + 1e-6)
        self.usual[name] = usual

    def _weigh(self) -> tuple[Matrix, dict[str, float]]:
        """Return each node's probability of each class, and each source's weight."""
        evidence = np.stack(list(self.evidence.values()), axis=-1)
        usual = np.array(list(self.usual.values()))
        # A source with little trust needs many labels to earn a large weight.
        spread = 1.5 * usual + 0.01
        weights, biases = fit_weights(evidence[self.known], self.labels[self.known], usual, spread)
        chances = softmax(evidence @ weights + biases, axis=1)
        return chances, dict(zip(self.evidence, weights.round(2).tolist(), strict=True))


def _folds(labels: NodeIds) -> NodeIds:
    """Deal each class's nodes out to the folds. A class's only label is always needed, and gets -1 like no label."""
    sizes = np.bincount(labels + 1)[labels + 1]
    nodes = np.flatnonzero((labels >= 0) & (sizes > 1))
    folds = np.full(len(labels), -1)
    folds[nodes[np.lexsort([uniform(nodes, "folds"), labels[nodes]])]] = np.arange(len(nodes)) % FOLDS
    return folds
