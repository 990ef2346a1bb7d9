"""`gi.search`: a race on validation items, with a fraction of a sweep's prompts, then one look at the test items."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphicl_utils.errors import SettingError, check_count
from graphicl_utils.files import PathLike
from graphicl_utils.llm.base import LLM
from graphicl_utils.prompts.tasks import Task
from graphicl_utils.runs import sweep
from graphicl_utils.runs.budget import Budget
from graphicl_utils.runs.lookup import stored_results
from graphicl_utils.runs.plan import Plan
from graphicl_utils.runs.progress import Bar
from graphicl_utils.runs.results import Results

from .halving import Round, race
from .outcome import Search, round_table


class _StoppedError(Exception):
    """A sweep ended early, so its round cannot be judged."""


def search(
    task: Task,
    llm: LLM,
    templates: str | Iterable[str] | None = None,
    budget: float = 0.2,
    n: int | None = None,
    *,
    n_test: int | None = None,
    cot: bool | str = False,
    answer: str | None = None,
    max_tokens: int | None = None,
    known: Results | None = None,
    limit: Budget | None = None,
    progress: bool = True,
    store: PathLike | None = None,
) -> Search:
    """Race `templates` (default: the paper's) on `n` validation items, and report the winner on test items.

    Each round gives the remaining templates the same new items and keeps the better half, and any that tie. The
    outcome has the `winner`, a `summary()`, the `rounds`, and Results in `test` and `valid`. Templates in `valid`
    have different numbers of items, so do not rank them by it. A failed request counts as wrong.

    Args:
        budget: the race's share of an exhaustive sweep or, above 1, its number of prompts.
        n, n_test: how many validation items (by default all), and test items (by default `n`).
        known: a sweep of the test items, so that the best template there is shown too. Stored replies also serve.
        limit: a `gi.Budget` for the whole search.
        cot, answer, max_tokens, progress, store: as for `gi.sweep`.

    >>> found = gi.search(task, llm, ["XXXX", "XXGS", "1'SXX"], budget=1)
    >>> found.prompts, len(found.test)
    (12, 12)
    """
    mode: dict[str, Any] = {"cot": cot, "answer": answer, "max_tokens": max_tokens}
    # Everything is checked before the first request is paid for.
    valid = Plan(task, llm, templates, n, on="valid", **mode)
    codes = [template.code for template in valid.templates]
    test = Plan(task, llm, codes, n if n_test is None else check_count("n_test", n_test), **mode)
    prompts = _count_prompts(budget, len(codes), len(valid.items))
    on_test = None if known is None else _known(test, known)
    if limit is not None and not isinstance(limit, Budget):
        raise SettingError(f"limit= takes a gi.Budget, such as gi.Budget(requests=1000), not {limit!r}.")
    ask: Callable[..., Results] = partial(sweep, task, llm, budget=limit, store=store, **mode)
    parts: list[Results] = []

    def oracle(alive: list[int], batch: range) -> NDArray[np.bool_]:
        # A plain bar, since a notebook would otherwise draw a heat map of every round.
        bar, items = Bar(f"Round {len(parts) + 1}", progress), valid.items[batch.start : batch.stop]
        parts.append(ask([codes[place] for place in alive], on="valid", items=items, progress=bar))
        if parts[-1].stopped:
            raise _StoppedError
        # A sweep's rows go item by item, each with its templates in the order given.
        return parts[-1].predictions["correct"].to_numpy().reshape(len(batch), len(alive))

    rounds: list[Round] = []
    with suppress(_StoppedError):
        for finished in race(oracle, len(codes), len(valid.items), prompts):
            rounds.append(finished)
    raced = Results.merge(parts) if parts else None
    outcome = partial(Search, rounds=round_table(rounds, codes), valid=raced, exhaustive=len(valid))
    if raced is not None and raced.stopped:
        return outcome(winner=None, test=None, best_on_test=None, stopped=raced.stopped)
    winner = codes[rounds[-1].kept[0] if rounds else 0]
    tested, best = ask(winner, items=test.items, progress=Bar(f"{winner} on test", progress)), None
    for run in tested.runs.values():
        run["chosen_on"] = "valid"
    if not tested.stopped:
        on_test = stored_results(test, store) if on_test is None else on_test
        best = None if on_test is None else next((row for _, row in on_test.best(1).iterrows()), None)
    return outcome(winner=winner, test=tested, best_on_test=best, stopped=tested.stopped)


def _known(plan: Plan, known: Results) -> Results:
    """Return the rows of `known` that answer the plan, refusing results of anything else."""
    if not isinstance(known, Results):
        raise SettingError(f"known= takes the Results of a sweep on test items, not {type(known).__name__}.")
    # The same model served from another machine should still match.
    ours, served = plan.describe(), ["identity", "context", "max_tokens", "arm"]
    run = min(known.runs.values(), key=lambda run: len(run.differences(ours, served)))
    if differing := run.differences(ours, served):
        raise SettingError(
            f"known= differs from this search in {', '.join(differing)}. "
            "Give a sweep of the same task and model on test items, or leave it out."
        )
    rows, codes = known.select(run=run["id"]).predictions, [template.code for template in plan.templates]
    rows = rows[rows.set_index(known.item_columns).index.isin(plan.items) & rows["template"].isin(codes)]
    if len(rows) < len(plan):
        raise SettingError(
            f"known= holds {len(rows):,} of the {len(plan):,} answers of these templates on these test items. "
            f"Search only its templates, with n_test={len(known.items)} at most."
        )
    return Results(rows, {run["id"]: run})


def _count_prompts(budget: float, templates: int, items: int) -> int:
    if isinstance(budget, bool) or not isinstance(budget, Real) or not 0 < budget < math.inf:
        raise SettingError(
            f"budget must be a share of the exhaustive sweep, such as 0.2, or a number of prompts, not {budget!r}. "
            "A gi.Budget goes in limit=."
        )
    if budget <= 1:
        return max(int(round(budget * templates * items, 6)), templates)
    if budget < templates:
        raise SettingError(
            f"A budget of {budget} prompts cannot try each of {templates} templates once. "
            "Raise budget=, or search fewer templates."
        )
    return int(budget)
