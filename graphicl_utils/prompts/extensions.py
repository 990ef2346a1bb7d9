"""Calling a user's selectors, components and transform. None of them is shown the answer to its question."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping
from string import ascii_uppercase
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from graphicl_utils.datasets.graph import NodeIds, TextGraph, pair_keys
from graphicl_utils.errors import SettingError

Selector = Callable[[TextGraph, int, NodeIds], ArrayLike]
"""`selector(graph, anchor, candidates)` returns one score for each candidate node."""
Component = Callable[[TextGraph, Any], str | None]
"""`component(graph, item)` returns a passage to show after the anchor."""
Transform = Callable[[TextGraph], TextGraph]
"""`transform(graph)` returns the graph with other texts or class names."""


def check_function(name: str, function: Any, *arguments: str) -> None:
    """Refuse anything that cannot be called with these arguments."""
    try:
        inspect.signature(function).bind(*arguments)
    except TypeError:
        count = ("one argument", "two arguments", "three arguments")[len(arguments) - 1]
        raise SettingError(f"{name} must be a function of {count}: ({', '.join(arguments)}).") from None


def by_letter(kind: str, given: Any, taken: Iterable[str], *arguments: str) -> dict[str, Any]:
    """Check a user's selectors or components, and return them under capital letters."""
    if not isinstance(given or {}, Mapping):
        raise SettingError(f'{kind}s= maps letters to functions, as in {{"H": function}}.')
    functions: dict[str, Any] = {}
    free = set(ascii_uppercase) - set(taken)
    for name, function in (given or {}).items():
        if (letter := str(name).upper()) not in free or letter in functions:
            raise SettingError(
                f"A {kind} needs one letter other than {', '.join([*taken, *functions])}, not {name!r}."
            )
        check_function(f"{kind.title()} {letter}", function, *arguments)
        functions[letter] = function
    return functions


def hidden(graph: TextGraph, anchor: list[int]) -> TextGraph:
    """Return the graph without the anchor's own label or edge, which a training item would find there."""
    if len(anchor) == 2:
        own = pair_keys(graph.edges, len(graph)) == pair_keys(anchor, len(graph))
        return graph.replace(edges=graph.edges[~own]) if own.any() else graph
    if pd.isna(graph.nodes.at[anchor[0], "label"]):
        return graph
    labels = graph.nodes["label"].mask(graph.nodes.index == anchor[0])
    return graph.replace(nodes=graph.nodes.assign(label=labels))


def own_scores(
    letter: str, selector: Selector, graph: TextGraph, anchor: list[int], candidates: NodeIds
) -> NDArray[np.float64]:
    """Score nodes by a user's selector, or pairs by the mean of their ends."""
    nodes, places = np.unique(candidates, return_inverse=True)
    returned = selector(hidden(graph, anchor), anchor[0], nodes)
    try:
        scores = np.asarray(returned, np.float64)
    except (TypeError, ValueError):
        scores = np.empty(0)
    if scores.shape != nodes.shape or np.isnan(scores).any():
        raise SettingError(
            f"Selector {letter} must return one number, not NaN, for each of its {len(nodes)} "
            f"candidates, but it returned {returned!r:.80}. To leave one out, score it minus infinity."
        )
    # Capped, so that one end's minus infinity leaves a pair out whatever the other's score.
    return np.minimum(scores, 1e300)[places].reshape(len(candidates), -1).mean(axis=1)


def passages(
    components: Mapping[str, Component], letters: str, graph: TextGraph, item: Any
) -> dict[str, str]:
    """Return what each of a template's components says about an item."""
    texts = {}
    for letter in filter(components.__contains__, letters):
        text = components[letter](hidden(graph, np.ravel(item).tolist()), item)
        if not isinstance(text, str | None):
            raise SettingError(f"Component {letter} must return text or None, but it returned {text!r:.80}.")
        texts[letter] = text or ""
    return texts


def transformed(graph: TextGraph, transform: Transform | None) -> TextGraph:
    """Return the graph as prompts quote it. A transform gets no label, as it could copy one into a text."""
    if transform is None:
        return graph
    changed = transform(graph.replace(nodes=graph.nodes.assign(label=None)))
    if not (
        isinstance(changed, TextGraph)
        and changed.nodes["id"].equals(graph.nodes["id"])
        and np.array_equal(changed.edges, graph.edges)
        and len(changed.classes) == len(graph.classes)
    ):
        raise SettingError(
            "transform= must return graph.replace(...) with the same nodes, edges and number of classes, in the "
            f"same order, but it returned {changed!r:.120}. To change those, use task.replace(graph=...)."
        )
    return changed


def labelled(graph: TextGraph, codes: NodeIds) -> TextGraph:
    """Return the graph with these labels, given as positions in its classes, or -1 for none."""
    names = np.array([*graph.classes, None], object)
    return graph.replace(nodes=graph.nodes.assign(label=names[codes]))
