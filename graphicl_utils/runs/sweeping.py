"""The sweep: every template on every item, with each reply stored as it arrives."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from graphicl_utils.errors import ModelError, warn
from graphicl_utils.files import PathLike
from graphicl_utils.llm.base import LLM, Failure, Outcome, Reply, Request
from graphicl_utils.prompts.selection import Item
from graphicl_utils.prompts.tasks import Task

from .budget import Budget
from .ledger import Ledger
from .lookup import look_up
from .plan import Plan
from .progress import Progress, make_display, warn_of_faults
from .results import Results
from .store import Store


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
    recorded: bool = True,
    second_turn: bool | str = False,
) -> Results:
    """Ask `llm` about items under each template. A stored reply is never requested again, so a rerun resumes.

    If you interrupt it, or `budget` runs out, you get the finished items and `results.stopped` says why.

    Args:
        templates: one code or several; by default the paper's.
        n, on, items: how many items (by default all) of the part "test", "valid" or "train", or which ones.
        answer: "score" every class, "generate" a reply and parse it, or generate a "choice" of class.
        cot: True appends a request for reasoning, and "inline" puts it in the instruction.
        max_tokens: the longest reply; by default 256, 512 with `cot`, and 2,048 for a thinking model.
        second_turn: True asks once more when no answer can be read from a reply. An answer mode says how.
        budget, progress: a `gi.Budget`; False for silence, or a display.
        store: a SQLite file of replies, in place of the one under GRAPHICL_HOME and the kit's recordings.
        recorded: False asks the model even where a recording, which has no reply text, holds the answer.

    >>> results = gi.sweep(task, llm, ["XXXX", "1'SXX"], n=4)
    >>> results.summary()[["template", "n"]].values.tolist()
    [['XXXX', 4], ["1'SXX", 4]]
    """
    how: dict[str, Any] = {"cot": cot, "answer": answer, "max_tokens": max_tokens, "second_turn": second_turn}
    plan = Plan(task, llm, templates, n, on=on, items=items, **how)
    display = make_display(progress, task.graph.name)
    with Store(store, recorded) as replies:
        running = _Sweep(plan, replies, budget, display)
        try:
            running.run()
        except KeyboardInterrupt:
            running.stopped = "interrupted"
        finally:
            results = running.ledger.results(running.stopped)
            display.close(results)
    warn_of_faults(results, len(plan.items))
    return results


class _Sweep:
    def __init__(self, plan: Plan, store: Store, budget: Budget | None, display: Progress) -> None:
        self.plan, self.store, self.budget, self.display = plan, store, budget, display
        self.ledger, self._answered = Ledger(plan), 0
        self.stopped: str | None = None
        self._later: dict[str, Request] = {}
        """Second turns, and requests that another sweep is sending."""

    def run(self) -> None:
        self._show()
        self._send(self._planned())
        told = False
        while self._later and not self.stopped:
            before = set(self._later)
            if requests := list(self._ours(self._take_later(len(before)))):
                self._send(iter(requests))
            elif waiting := len(before & self._later.keys()):
                if not told:
                    warn(f"Another sweep is asking {waiting:,} of these prompts. Waiting for its replies.")
                told = True
                time.sleep(0.2 + waiting / 5000)
        if not self.stopped and self.ledger.done < len(self.plan):
            raise ModelError(f"{self.plan.llm.spec} left some requests unanswered. Run again to send them.")

    def _planned(self) -> Iterator[Request]:
        for found in look_up(self.plan, self.store):
            self.ledger.enter(*found)
            yield from self._ours(self._take_later(100) | found.new)
            if self.stopped:
                return

    def _take_later(self, count: int) -> dict[str, Request]:
        return {key: self._later.pop(key) for key in list(islice(self._later, count))}

    def _ours(self, requests: dict[str, Request]) -> Iterator[Request]:
        """Yield the requests that nobody else has answered or is sending, while the budget lasts."""
        ours = self.store.claim(requests)
        arrived = self.store.get(requests.keys() - ours)
        self._later |= {key: r for key, r in requests.items() if key not in ours and key not in arrived}
        for key, reply in arrived.items():
            self._settle(key, requests[key], reply)
        self._show()
        for key in filter(ours.__contains__, requests):
            if self.budget is not None and not self.budget.admit(requests[key], self.plan.llm):
                self.stopped = "budget"
                return
            yield requests[key]

    def _send(self, requests: Iterator[Request]) -> None:
        batches = self.plan.llm.run(requests)
        try:
            for outcomes in batches:
                self._receive(outcomes)
        finally:
            getattr(batches, "close", lambda: None)()
        self.store.close()  # Two sweeps must not wait for each other's failed requests.

    def _receive(self, outcomes: list[Outcome]) -> None:
        keyed = [(request.key(self.plan.model_key), request, outcome) for request, outcome in outcomes]
        replies = [(key, outcome) for key, _, outcome in keyed if isinstance(outcome, Reply)]
        try:
            self.store.put(replies)
        except KeyboardInterrupt:  # These have been paid for: finish storing them first.
            self.store.put(replies)
            raise
        for key, request, outcome in keyed:
            self._answered += self._settle(key, request, outcome)
            if self.budget is not None:
                self.budget.settle(request, outcome)
        self._show()

    def _settle(self, key: str, request: Request, outcome: Reply | Failure) -> int:
        """Enter an outcome, and return how many rows it finished."""
        before = self.ledger.done
        if second := self.ledger.settle(key, outcome, request):
            self._later[second.key(self.plan.model_key)] = second
        return self.ledger.done - before

    def _show(self) -> None:
        done = self.ledger.done
        self.display.update(done, done - self._answered, len(self.plan), self.ledger.results)
