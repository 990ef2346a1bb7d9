"""`gi.combine`: a few weights, fitted on validation items by maximum likelihood."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import log_softmax

from graphicl_utils.datasets.graph import NodeIds
from graphicl_utils.errors import SettingError
from graphicl_utils.prompts.selection import Item, ends
from graphicl_utils.prompts.tasks import Task
from graphicl_utils.runs.results import Results

from .combination import Combination
from .evidence import VOTES, Evidence, choose_items, gather

FOLDS = 5
WEIGHT_SPREAD, BIAS_SPREAD = 2.0, 0.5
"""The standard deviations of normal priors. The narrow one keeps a class with few items from a wild bias."""


def combine(
    task: Task,
    results: Results | None = None,
    templates: str | Iterable[str] | None = None,
    *,
    vote: bool = False,
    items: Iterable[Item] | None = None,
) -> Combination:
    """Fit a weight for each source and a bias for each class, on a sweep of validation items with answer="score".

    The sources are `templates` (default: all in `results`) and, with `vote`, log(1 + count) of each class among
    the training nodes at hop 1, those at hop 2 and the six most similar. One template alone is calibrated. The
    vote alone, which needs no `results`, is the control for a combination: give it the same `items`.

    The Combination has `weights`, `biases`, a cross-validated `accuracy`, `apply(task, results)` and `save(path)`.
    It belongs to one graph and one model, and `gi.predict` takes it in place of a code.

    >>> frozen = gi.combine(task, gi.sweep(task, llm, "1'SGS", on="valid"), vote=True)
    >>> frozen.method, len(frozen.apply(task, gi.sweep(task, llm, frozen.templates)))
    ('combined-with-vote', 12)
    """
    chosen, run = choose_items(task, results, items, "valid")
    if run["on"] != "valid":
        raise SettingError(
            f'These results are of {run["on"]} items. Weights are fitted on a sweep with on="valid".'
        )
    if vote and task.kind != "node":
        raise SettingError(
            "The graph's vote counts the labels of nodes, so links have none. Leave vote= out."
        )
    if templates is None:
        templates = [] if results is None else results.predictions["template"].unique().tolist()
    listed = [templates] if isinstance(templates, str) else templates
    codes = list(dict.fromkeys(task.template(code).code for code in listed))
    if (codes and results is None) or not (codes or vote):
        raise SettingError('Give the results of gi.sweep(..., on="valid"), or vote=True alone.')
    chosen = [item for item in chosen if task.truth(item) is not None]
    if len(chosen) < 2:
        raise SettingError(
            "There are too few labelled validation items. Give at least two, and better a hundred."
        )
    evidence = gather(task, results, codes, vote, chosen)
    labels = np.array([task.classes.index(task.truth(item)) for item in chosen])
    weights, biases = _fit(evidence, labels)
    return Combination(
        weights=dict(zip([*codes, *(VOTES if vote else [])], weights.round(4).tolist(), strict=True)),
        biases=biases.round(4).tolist(),
        classes=list(task.classes),
        model=run["model"] if codes else "",
        fingerprint=task.graph.fingerprint(),
        items=[ends(item) for item in chosen],
        accuracy=_cross_validate(evidence, labels),
    )


def _fit(evidence: Evidence, labels: NodeIds) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return the weights, none negative, and the biases. The loss is convex, so there is one answer."""
    _, classes, sources = evidence.shape
    truth = np.eye(classes)[labels]
    precision = np.repeat([WEIGHT_SPREAD**-2, BIAS_SPREAD**-2], [sources, classes])

    def loss(values: NDArray[np.float64]) -> tuple[float, Any]:
        scores = log_softmax(evidence @ values[:sources] + values[sources:], axis=1)
        errors = np.exp(scores) - truth
        slope = np.concatenate([np.einsum("ic,ics->s", errors, evidence), errors.sum(axis=0)])
        return precision @ values**2 / 2 - (truth * scores).sum(), slope + precision * values

    bounds = [(0, None)] * sources + [(None, None)] * classes
    best = minimize(loss, np.zeros(len(bounds)), jac=True, bounds=bounds, tol=1e-12).x
    return best[:sources], best[sources:]


def _cross_validate(evidence: Evidence, labels: NodeIds) -> float:
    folds, right = np.arange(len(labels)) % FOLDS, 0
    for held in (folds == fold for fold in range(FOLDS)):
        weights, biases = _fit(evidence[~held], labels[~held])
        right += int(((evidence[held] @ weights + biases).argmax(axis=1) == labels[held]).sum())
    return right / len(labels)
