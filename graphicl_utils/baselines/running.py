"""`gi.baseline`: the methods by name, and their predictions as Results."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import asdict, replace
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple

from graphicl_utils.datasets.embeddings import Source
from graphicl_utils.errors import SettingError, check_choice, check_count, require
from graphicl_utils.llm.base import LLM
from graphicl_utils.prompts.selection import Item
from graphicl_utils.prompts.tasks import Task
from graphicl_utils.runs.plan import check_items
from graphicl_utils.runs.results import Results

from . import controls, linear
from .features import node_features
from .problem import Fit, Problem
from .recipes import RECIPES, Recipe, make_recipe
from .voting import vote


class Method(NamedTuple):
    fit: Callable[..., Fit]
    kinds: tuple[str, ...] = ("node", "link")
    features: str | None = None
    """The default features, if it reads any."""


def _train(problem: Problem, method: str, recipe: Recipe) -> Fit:
    from .training import train

    return train(problem, method, recipe)


METHODS = {
    "majority": Method(controls.majority),
    "label-propagation": Method(controls.label_propagation, ("node",)),
    "common-neighbors": Method(controls.common_neighbors, ("link",)),
    "text-similarity": Method(controls.text_similarity, ("link",), "tfidf"),
    "logistic": Method(linear.logistic, features="bow"),
    "logistic-neighbors": Method(linear.logistic_neighbors, features="bow"),
    **{name: Method(_train, features="bow") for name in RECIPES},
}


def baseline(
    task: Task,
    method: str,
    *,
    features: Source | None = None,
    template: str | Iterable[str] | None = None,
    n: int | None = None,
    on: str = "test",
    items: Iterable[Item] | None = None,
    seeds: int | Iterable[int] = 3,
    llm: LLM | None = None,
    **settings: Any,
) -> Results:
    """Predict the items that `gi.sweep` would, with no LLM.

    Controls: "vote" (of the labels that `template` shows, once fitted to `llm` if given), "majority",
    "label-propagation" for nodes, and "common-neighbors" and "text-similarity" for links.
    Trained: "logistic", "logistic-neighbors", and the networks "mlp", "gcn", "sage" and "revgat".
    `features` is "bow", "tfidf", "sbert", "bert", a model's name, a .npy file or a matrix.
    A network gives one run for each of `seeds` (a count or a list), and takes `settings` such as `hidden`.
    """
    if not isinstance(task, Task):
        raise SettingError(
            f"Expected a task, such as gi.NodeClassification(graph), not {type(task).__name__}."
        )
    suited = [name for name, known in METHODS.items() if task.kind in known.kinds]
    check_choice(f"The method of a {task.kind} task", method, ["vote", *suited])
    _refuse_unused(method, {"features": features, "template": template, "llm": llm, **settings})
    asked = task.sample(n, on) if items is None else check_items(task, items, n, on)
    if not asked:
        raise SettingError("There is nothing to predict. Give at least one item.")
    if method == "vote":
        return vote(task, template, asked, llm, on)
    fit, _, default = METHODS[method]
    problem = Problem.of(task, asked)
    if method != "majority" and not len(problem.train.items):
        raise SettingError(f"{method} learns from training items, and this task has none. Raise shots=.")
    facts: dict[str, Any] = {"on": on}
    chosen_seeds = [task.settings.seed]
    if method in RECIPES:
        require("torch_geometric", f'{method} ("logistic-neighbors" does not)', "gnn")
        recipe, chosen_seeds = make_recipe(method, problem.links, settings), _check_seeds(seeds)
        fit = partial(fit, method=method, recipe=recipe)
        facts |= {"recipe": asdict(recipe), "selection_seed": task.settings.seed}
    if default:
        matrix, facts["model"] = node_features(task, default if features is None else features)
        problem = replace(problem, features=matrix)
    runs = []
    for seed in chosen_seeds:
        codes, chosen = fit(replace(problem, seed=seed))
        predicted = [task.classes[code] for code in codes]
        runs.append(Results.from_predictions(task, asked, predicted, method, seed=seed, **facts))
        for run in runs[-1].runs.values():  # Added afterwards, so that rounding cannot change the run's id.
            run["chosen"] = chosen
    return Results.merge(runs)


def _refuse_unused(method: str, arguments: dict[str, Any]) -> None:
    """Refuse an argument that the method would ignore. A network's settings are left to its recipe."""
    for name, value in arguments.items():
        if name in ("template", "llm"):
            used = method == "vote"
        elif name == "features":
            used = method != "vote" and METHODS[method].features is not None
        else:
            used = method in RECIPES
        if value is not None and not used:
            raise SettingError(f"The baseline {method} takes no {name}=. Leave it out.")


def _check_seeds(seeds: int | Iterable[int]) -> list[int]:
    if isinstance(seeds, Integral | str) or not isinstance(seeds, Iterable):
        return list(range(check_count("seeds (if not a list)", seeds)))
    if not (listed := [check_count("A seed", seed, minimum=0) for seed in seeds]):
        raise SettingError("seeds= is empty. Give a count, or a list of seeds.")
    return list(dict.fromkeys(listed))
