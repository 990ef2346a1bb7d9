"""A bounded number of requests in flight, on an event loop that is not the notebook's."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Awaitable, Callable, Coroutine, Generator, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from itertools import islice
from typing import Any

from graphicl_utils.llm.base import Failure, Outcome, Reply, Request

GRACE = 2.0
"""Seconds that a stopping run waits for replies that may be paid for already."""


def in_flight(
    requests: Iterable[Request],
    ask: Callable[[Request], Coroutine[Any, Any, Reply | Failure]],
    limit: int,
    watch: Callable[[list[Outcome]], None],
    close: Callable[[], Awaitable[None]],
) -> Generator[list[Outcome], None, None]:
    """Yield outcomes as they arrive. An error from `ask`, `watch` or `requests` ends the run."""
    loop, stop = asyncio.new_event_loop(), asyncio.Event()
    thread = threading.Thread(target=_serve, args=(loop, stop, close), name="graphicl-requests", daemon=True)
    thread.start()
    waiting = iter(requests)
    flying: dict[Future[Reply | Failure], Request] = {}

    def landed() -> list[Outcome]:
        done = [future for future in flying if future.done() and not future.exception()]
        return [(flying.pop(future), future.result()) for future in done]

    try:
        # The first request goes alone, so that a bad key or a refused parameter costs one request.
        width = 1
        while True:
            for request in islice(waiting, width - len(flying)):
                flying[asyncio.run_coroutine_threadsafe(ask(request), loop)] = request
            if not flying:
                return
            # Windows delivers no interrupt during a wait without a timeout.
            for future in wait(flying, timeout=0.2, return_when=FIRST_COMPLETED).done:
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
        loop.call_soon_threadsafe(stop.set)
        thread.join(GRACE)


def _serve(
    loop: asyncio.AbstractEventLoop, stop: asyncio.Event, close: Callable[[], Awaitable[None]]
) -> None:
    async def until_stopped() -> None:
        await stop.wait()
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)
        await close()

    with asyncio.Runner(loop_factory=lambda: loop) as runner:
        runner.run(until_stopped())
