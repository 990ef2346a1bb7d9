"""The selectors: each gives every candidate a score, and the highest scores are shown."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Mapping
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from graphicl_utils.datasets.embeddings import Matrix
from graphicl_utils.datasets.graph import NodeIds, TextGraph, pair_keys
from graphicl_utils.datasets.hashing import digest, uniform
from graphicl_utils.errors import SettingError
from graphicl_utils.prompts.templates import SELECTORS

from .similarity import Cosine
from .structure import pagerank

Scores = NDArray[np.float64]
Selector = Callable[[TextGraph, int, NodeIds], ArrayLike]
"""A user's selector: `selector(graph, anchor, candidates)` returns one score for each candidate node."""


def top(scores: Scores, limit: int) -> NodeIds:
    """Return the positions of the `limit` highest scores, best first. Ties go to the lower position."""
    if 0 < limit < len(scores):
        contenders = np.flatnonzero(scores >= np.partition(scores, -limit)[-limit])
    else:
        contenders = np.arange(len(scores))
    return contenders[np.argsort(-scores[contenders], kind="stable")[:limit]]


class Selectors:
    """Scores by letter, on a graph that holds only what prompts may see."""

    def __init__(
        self,
        graph: TextGraph,
        embeddings: Callable[[], Matrix],
        seed: int,
        own: Mapping[str, Selector] | None,
    ) -> None:
        self.graph, self.seed = graph, seed
        self.adjacency = graph.adjacency()
        self._embeddings = embeddings
        self.own = _checked(own or {})
        self.letters = [*SELECTORS, *self.own]

    @cached_property
    def pagerank(self) -> Scores:
        return pagerank(self.adjacency)

    @cached_property
    def cosine(self) -> Cosine:
        return Cosine(self._embeddings())

    def score(self, letter: str, anchor: list[int], candidates: NodeIds, role: str) -> Scores:
        """Score candidate nodes, shape (n,), or pairs, shape (n, 2), for an anchor of one node or two."""
        pairs = candidates.ndim == 2
        if not len(candidates):
            return np.empty(0)
        if letter == "R":
            ids = pair_keys(candidates, len(self.graph)) if pairs else candidates
            return uniform(ids, self.seed, anchor, role)
        # Rounding lets scores that differ only by floating-point noise tie, on every platform alike.
        if letter == "S":
            return self.cosine.to(anchor if pairs else anchor[:1], candidates).round(6)
        if letter == "P":
            ranks = self.pagerank[candidates]
            return (ranks.mean(axis=1) if pairs else ranks).round(12)
        if not pairs:
            return self._call(letter, anchor[0], candidates)
        nodes, places = np.unique(candidates.ravel(), return_inverse=True)
        return self._call(letter, anchor[0], nodes)[places].reshape(-1, 2).mean(axis=1)

    def describe(self) -> dict[str, str]:
        """Name each of the user's selectors, so that runs with different code can be told apart."""
        return {letter: _signature(function) for letter, function in self.own.items()}

    def _call(self, letter: str, anchor: int, candidates: NodeIds) -> Scores:
        graph = self.graph
        if isinstance(graph.nodes.at[anchor, "label"], str):
            labels = graph.nodes["label"].mask(graph.nodes.index == anchor)
            graph = graph.replace(nodes=graph.nodes.assign(label=labels))
        returned = self.own[letter](graph, anchor, candidates.copy())
        try:
            scores = np.asarray(returned, np.float64)
        except (TypeError, ValueError):
            scores = np.empty(0)
        if scores.shape != candidates.shape or np.isnan(scores).any():
            raise SettingError(
                f"Selector {letter} must return one number, not NaN, for each of its {len(candidates)} "
                f"candidates, but it returned {returned!r:.80}."
            )
        return scores


def _checked(own: Mapping[str, Selector]) -> dict[str, Selector]:
    usage = 'Write selectors={"D": function}, where function(graph, anchor, candidates) returns scores.'
    if not isinstance(own, Mapping):
        raise SettingError(f"selectors= must map letters to functions. {usage}")
    for letter, function in own.items():
        if not re.fullmatch("[A-WYZ]", str(letter).upper()) or letter.upper() in SELECTORS:
            raise SettingError(f"A selector's name is one letter other than R, P, S or X, not {letter!r}.")
        try:
            inspect.signature(function).bind(None, None, None)
        except TypeError:
            raise SettingError(f"Selector {letter} is not a function of three arguments. {usage}") from None
    return {letter.upper(): function for letter, function in own.items()}


def _signature(function: Selector) -> str:
    name = getattr(function, "__name__", type(function).__name__)
    try:
        return f"{name}:{digest(inspect.getsource(function))[:8]}"
    except (OSError, TypeError):
        return name
