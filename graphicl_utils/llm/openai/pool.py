"""A bounded number of requests in flight."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from itertools import islice
from queue import SimpleQueue
from threading import Thread
from typing import Any

from graphicl_utils.llm.base import Failure, Outcome, Reply, Request

GRACE = 20.0
"""The most seconds that a failing run waits for the replies in flight, which may be paid for already."""
GATHER = 0.005
"""Seconds that a reply waits for others, because storing one takes longer than a fast server does."""


def in_flight(
    requests: Iterable[Request],
    ask: Callable[[Request], Reply | Failure],
    limit: int,
    watch: Callable[[list[Outcome]], None],
) -> Iterator[list[Outcome]]:
    """Yield outcomes as they arrive. An error from `ask`, `watch` or `requests` ends the run."""
    waiting, queue = iter(requests), SimpleQueue[Any]()
    flying: dict[Future[Reply | Failure], Request] = {}

    def work() -> None:
        for future, request in iter(queue.get, None):
            try:
                future.set_result(ask(request))
            except Exception as error:
                future.set_exception(error)

    def landed() -> list[Outcome]:
        done = [future for future in flying if future.done() and not future.exception()]
        return [(flying.pop(future), future.result()) for future in done]

    try:
        # An executor's threads would keep an interrupted program from ending until the server answered.
        for _ in range(limit):
            Thread(target=work, name="graphicl-requests", daemon=True).start()
        # The first request goes alone, so that a bad key or a refused parameter costs one request.
        width = 1
        while True:
            for request in islice(waiting, width - len(flying)):
                future: Future[Reply | Failure] = Future()
                flying[future] = request
                queue.put((future, request))
            if not flying:
                return
            # Windows delivers no interrupt during a wait without a timeout.
            wait(flying, timeout=0.2, return_when=FIRST_COMPLETED)
            for future in wait(flying, timeout=GATHER).done:
                future.result()
            if outcomes := landed():
                width = limit
                yield outcomes
                watch(outcomes)
    except (Exception, KeyboardInterrupt) as error:
        wait(flying, timeout=GRACE if isinstance(error, Exception) else 0)
        if outcomes := landed():
            yield outcomes
        raise
    finally:
        for _ in range(limit):
            queue.put(None)
