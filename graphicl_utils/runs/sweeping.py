"""The sweep: every template on every item, with each reply stored as it arrives."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from graphicl_utils.errors import ModelError, warn
from graphicl_utils.files import PathLike
from graphicl_utils.llm.base import LLM, Outcome, Reply, Request
from graphicl_utils.prompts.selection import Item
from graphicl_utils.prompts.tasks import Task

from .ledger import Ledger
from .plan import Plan
from .progress import Progress, make_display
from .results import Results
from .store import Store

if TYPE_CHECKING:
    from .budget import Budget


def sweep(
    task: Task,
    llm: LLM,
    templates: str | Iterable[str] | None = None,
    n: int | None = None,
    *,
    cot: bool | str = False,
    answer: str | None = None,
    on: str = "test",
    max_tokens: int | None = None,
    items: Iterable[Item] | None = None,
    budget: Budget | None = None,
    progress: bool | Progress = True,
    store: PathLike | None = None,
) -> Results:
    """Ask `llm` about `n` items (default: all) under each template (default: the paper's).

    A reply that is already stored is never requested again, so running a sweep again resumes it. If you
    interrupt it, or `budget` runs out, you get the items finished so far and `results.stopped` says why.
    `store` names a SQLite file of replies to use in place of the one under GRAPHICL_HOME.
    """
    plan = Plan(task, llm, templates, n, cot=cot, answer=answer, on=on, max_tokens=max_tokens, items=items)
    display = make_display(progress, task.graph.name)
    with Store(store) as replies:
        running = _Sweep(plan, replies, budget, display)
        try:
            running.run()
        except KeyboardInterrupt:
            running.stopped = "interrupted"
        finally:
            results = running.ledger.results(running.stopped)
            display.close(results)
    _warn(results, len(plan.items))
    return results


class _Sweep:
    def __init__(self, plan: Plan, store: Store, budget: Budget | None, display: Progress) -> None:
        self.plan, self.store, self.budget, self.display = plan, store, budget, display
        self.ledger = Ledger(plan)
        self.stopped: str | None = None
        self._reused = 0

    def run(self) -> None:
        self._show()
        batches = self.plan.llm.run(self._new_requests())
        try:
            for outcomes in batches:
                self._receive(outcomes)
        finally:
            getattr(batches, "close", lambda: None)()
        if not self.stopped and self.ledger.done < len(self.plan):
            raise ModelError(f"{self.plan.llm.spec} left some requests unanswered. Run again to send them.")

    def _new_requests(self) -> Iterator[Request]:
        for steps in self.plan:
            wanted = {step.key: step.request for step in steps if self.ledger.add(step) and step.request}
            before = self.ledger.done
            for key, reply in self.store.get(wanted).items():
                self.ledger.settle(key, reply)
                del wanted[key]
            self._reused += self.ledger.done - before
            self._show()
            for request in wanted.values():
                if self.budget is not None and not self.budget.admit(request, self.plan.llm):
                    self.stopped = "budget"
                    return
                yield request

    def _receive(self, outcomes: list[Outcome]) -> None:
        keyed = [(request.key(self.plan.model_key), outcome) for request, outcome in outcomes]
        replies = [(key, outcome) for key, outcome in keyed if isinstance(outcome, Reply)]
        try:
            self.store.put(replies)
        except KeyboardInterrupt:  # These have been paid for: finish storing them first.
            self.store.put(replies)
            raise
        for key, outcome in keyed:
            self.ledger.settle(key, outcome)
        if self.budget is not None:
            for request, outcome in outcomes:
                self.budget.settle(request, outcome)
        self._show()

    def _show(self) -> None:
        self.display.update(self.ledger.done, self._reused, len(self.plan), self.ledger.results)


def _warn(results: Results, asked: int) -> None:
    messages = []
    if results.stopped:
        cause = "The budget ran out" if results.stopped == "budget" else "Interrupted"
        messages.append(
            f"{cause}: these results cover {len(results.items)} of {asked} items. Run again to go on."
        )
    errors = results.predictions.loc[results.predictions["status"] == "failed", "error"]
    if len(errors):
        messages.append(
            f"{len(errors)} of {len(results)} prompts got no answer and count as wrong; "
            f"running again retries them. The first: {errors.iloc[0]}"
        )
    for message in messages:
        warn(message)
