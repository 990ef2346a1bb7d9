"""Which of a plan's prompts already have a reply. Everything that asks this question asks it here."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from graphicl_utils.files import PathLike
from graphicl_utils.llm.base import Reply, Request

from .ledger import Ledger
from .plan import Plan, Step
from .recordings import recorded_replies
from .results import Results
from .second_turn import follow_up
from .store import Store


class Lookup(NamedTuple):
    """What is known about one item. A key comes up once in a plan, with the first item that needs it."""

    steps: list[Step]
    requests: dict[str, Request]
    """The item's distinct requests by key, and the second turns that its stored replies call for."""
    stored: dict[str, Reply]
    """The replies to those that have one. A reply from a recording is a `Recorded`, which has no text."""

    @property
    def new(self) -> dict[str, Request]:
        """The requests that a sweep would send."""
        return {key: request for key, request in self.requests.items() if key not in self.stored}


def look_up(plan: Plan, store: Store) -> Iterator[Lookup]:
    """Go through a plan item by item, finding its replies in the store or else in the recordings."""
    recorded = recorded_replies(plan.describe(), plan.llm.pinned) if store.recorded else {}
    models = sorted({reply.model for reply in recorded.values()})
    seen: set[str] = set()
    for steps in plan:
        requests = {step.key: step.request for step in steps if step.request and step.key not in seen}
        seen.update(requests)
        stored = store.get(requests)
        turns = [follow_up(plan, requests[key], reply) for key, reply in stored.items()]
        second = {turn.key(plan.model_key): turn for turn in turns if turn}
        for key, model in product(requests, models):
            if key not in stored and (reply := recorded.get(requests[key].key(model)[:16])):
                stored[key] = reply
        yield Lookup(steps, requests | second, stored | store.get(second))


def stored_results(plan: Plan, store: PathLike | None = None) -> Results | None:
    """Return a plan's results if every reply is stored or recorded, and otherwise None. Nothing is sent."""
    ledger = Ledger(plan)
    for found in look_up(plan, Store(store)):
        if found.new:
            return None
        ledger.enter(*found)
    return ledger.results()
