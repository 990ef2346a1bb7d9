"""The baselines that need no PyTorch: votes, thresholds and logistic regression."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pandas as pd
from scipy import optimize, sparse, special
from threadpoolctl import threadpool_limits

from graphicl_utils.datasets.embeddings import Matrix
from graphicl_utils.datasets.graph import NodeIds, pair_keys
from graphicl_utils.errors import PromptTooLongError, SettingError
from graphicl_utils.hashing import shuffled
from graphicl_utils.llm.base import LLM
from graphicl_utils.prompts.templates import Template
from graphicl_utils.runs.results import Results, Run, make_results

from .problem import (
    Fit,
    Job,
    Problem,
    best_threshold,
    link_scores,
    log_shares,
    scale_rows,
    smoothing,
    unit_rows,
)

STRENGTHS = (1.0, 10.0, 100.0)
"""The values of scikit-learn's C that are tried on the validation items."""
MOST_PAIRS = 100_000
"""A large graph has millions of training pairs, whose features would not fit in memory."""

Describe = Callable[[NodeIds], Matrix]
"""Gives a row for each of some nodes or pairs."""


def majority(problem: Problem) -> Fit:
    """Give every item the classes' shares of the training labels."""
    return np.tile(log_shares(problem.class_sizes() + 1), (len(problem.asked), 1)), {}


def vote(job: Job, template: str | Iterable[str] = (), llm: LLM | None = None) -> Results:
    """Count the labels that a prompt shows, which is what a model gets by copying and not reading."""
    if not isinstance(llm, LLM | None):
        raise SettingError(f"llm= takes a model from gi.connect(...), not {llm!r}.")
    task = job.task.for_model(llm)
    codes = [template] if isinstance(template, str | Template) else template
    templates = dict.fromkeys(map(task.template, codes))
    if not templates:
        raise SettingError('A vote counts the labels that a template shows. Name it, as in template="XXGS".')
    commonest = task.classes[Problem.of(task, []).class_sizes().argmax()]
    rows = []
    for item in job.items:  # The task keeps one item's rankings, so templates go in the inner loop.
        for one in templates:
            row = {"item": item, "template": one.code, "truth": task.truth(item)}
            try:
                labels = _labels_shown(task, item, one, llm)
            except PromptTooLongError as error:
                row.update(predicted=None, scores=None, status="failed", error=str(error))
                row.update(demonstrations=0, missing=False)
            else:
                winner = _winner(labels, one, commonest)
                # Each class starts with one vote, and the winner of a tie gets a hair more.
                votes = np.array([1 + labels.count(name) + (name == winner) / 100 for name in task.classes])
                row.update(predicted=winner, scores=tuple(log_shares(votes).tolist()), status="ok", error="")
                row.update(demonstrations=len(labels), missing=not labels)
            rows.append(row)
    columns = pd.DataFrame(rows, dtype=object).to_dict("list")
    fitted = {"fitted_to": llm.name, "context": llm.context} if llm else {}
    run = Run.of(task.describe(), method="vote", on=job.on, **fitted)
    return make_results(task, run, columns.pop("item"), columns)


def _labels_shown(task: Any, item: Any, template: Template, llm: LLM | None) -> list[Any]:
    if llm:
        return task.prompt(item, template, llm=llm).labels
    # With no window to fit, no prompt is built, so a component that calls a model is not paid for.
    return [
        task.classes[pick.label]
        for pick in task.select(item, template).demonstrations
        if pick.label is not None
    ]


def _winner(labels: list[Any], template: Template, commonest: Any) -> Any:
    """Return the label shown most often, and in a tie the one shown first."""
    counts = Counter(labels)
    # Class-aware demonstrations come one to a class and in class order, so their order says nothing.
    unordered = template.scope == "C" and not (template.labelled and len(labels) > len(counts))
    if not labels or (unordered and counts[commonest] == max(counts.values())):
        return commonest
    return counts.most_common(1)[0][0]


def label_propagation(problem: Problem) -> Fit:
    """Spread the training labels along the edges, as Zhou and others (2004) do, with alpha 0.9."""
    known = np.zeros((len(problem.graph), problem.classes), np.float32)
    known[problem.train] = 1
    average = smoothing(problem.graph, loops=0)
    beliefs = known
    for _ in range(50):
        beliefs = 0.9 * (average @ beliefs) + 0.1 * known
    beliefs[~beliefs.any(axis=1)] = problem.class_sizes()  # No label reaches these nodes.
    return log_shares(beliefs[problem.asked]), {}


def common_neighbors(problem: Problem) -> Fit:
    return similarity(problem._replace(features=problem.graph.adjacency()))


def similarity(problem: Problem) -> Fit:
    """Call a pair linked if its ends' dot product passes the threshold that suits the known pairs."""

    def dot(pairs: NodeIds) -> Matrix:
        first, second = pairs.T
        return (problem.features[first] * problem.features[second]).sum(axis=1)[:, None]

    pairs = np.r_[problem.train.items, problem.valid.items]
    labels = np.r_[problem.train.labels, problem.valid.labels]
    known = _in_chunks(dot, pairs).ravel()
    threshold = best_threshold(known, labels)
    # The log-odds grow with the distance from the threshold, at the slope that best fits the known pairs.
    margins = (known - threshold) * (2 * labels - 1)
    slope = optimize.fminbound(lambda slope: -special.log_expit(slope * margins).sum(), 0.01, 100)
    return link_scores(slope * (_in_chunks(dot, problem.asked) - threshold)), {"threshold": threshold}


def logistic(problem: Problem) -> Fit:
    features = problem.features
    if problem.links:
        return _regress(problem, lambda pairs: _products(features[pairs[:, 0]], features[pairs[:, 1]]))
    return _regress(problem, lambda nodes: features[nodes])


def logistic_neighbors(problem: Problem) -> Fit:
    graph = problem.graph
    features = problem.features
    if not problem.links:
        average = smoothing(graph)
        once = average @ features
        return _regress(problem, lambda nodes: unit_rows(average[nodes] @ once))
    sums = graph.adjacency() @ features + features
    edges = pair_keys(graph.edges, len(graph))

    def describe(pairs: NodeIds) -> Matrix:
        # A training edge is in the graph and a test edge is not, so each end must forget the other.
        joined = np.isin(pair_keys(pairs, len(graph)), edges)
        first, second = pairs.T
        return _products(
            unit_rows(sums[first] - scale_rows(features[second], joined)),
            unit_rows(sums[second] - scale_rows(features[first], joined)),
        )

    return _regress(problem, describe)


def _products(first: Matrix, second: Matrix) -> Matrix:
    """Describe pairs, the same either way round: their ends' products, and the cosine that these sum to."""
    products = first * second
    stack = sparse.hstack if sparse.issparse(products) else np.hstack
    return stack([products, products.sum(axis=1)[:, None]])


def _regress(problem: Problem, describe: Describe) -> Fit:
    from sklearn.linear_model import LogisticRegression
    from sklearn.utils.parallel import Parallel, delayed

    train = problem.train
    valid = problem.valid
    if problem.links:
        train = train.at(np.sort(shuffled(len(train.items), "logistic")[:MOST_PAIRS]))
        valid = valid.at(shuffled(len(valid.items), "logistic")[:MOST_PAIRS])
    if len(set(train.labels)) < 2:
        return majority(problem)
    rows = _in_chunks(describe, train.items)
    strengths = STRENGTHS if len(valid.items) else [10.0]
    fits = [delayed(LogisticRegression(C=strength, max_iter=1000).fit) for strength in strengths]
    # These narrow products gain nothing from a second core, so the fits run side by side with one each.
    with threadpool_limits(1):
        models = Parallel(len(fits), prefer="threads")(fit(rows, train.labels) for fit in fits)
    best = models[0]
    chosen = {}
    if len(valid.items):
        held_out = _in_chunks(describe, valid.items)
        best = max(models, key=lambda model: model.score(held_out, valid.labels))
        chosen["valid_accuracy"] = best.score(held_out, valid.labels)
    chances = np.zeros((len(problem.asked), problem.classes))
    chances[:, best.classes_] = _in_chunks(lambda items: best.predict_proba(describe(items)), problem.asked)
    return log_shares(chances), {"C": best.C} | chosen


def _in_chunks(describe: Describe, items: NodeIds) -> Matrix:
    """Describe a few items at a time, since the steps on the way take many times the result's memory."""
    parts = [describe(chunk) for chunk in np.array_split(items, len(items) // 2000 + 1)]
    if not sparse.issparse(parts[0]):
        return np.vstack(parts)
    rows = sparse.vstack(parts, format="csr")
    # Averaging fills sparse rows in, and past a point a dense array is the faster.
    return rows.toarray() if rows.nnz > 0.15 * np.prod(rows.shape) else rows
