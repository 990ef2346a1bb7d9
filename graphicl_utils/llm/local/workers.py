"""One task for each core at a time. On small matrices that beats sharing every operation among the cores."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache
from itertools import product
from threading import Barrier
from typing import TypeVar

import torch

T = TypeVar("T")
R = TypeVar("R")


def count() -> int:
    """Return how many tasks run at once. Only under OpenMP can a thread keep its operations to itself."""
    return torch.get_num_threads() if torch.backends.openmp.is_available() else 1


def each(function: Callable[[T], R], tasks: Sequence[T]) -> list[R]:
    """Apply `function` to every task. With too few to go round, the cores share each operation after all."""
    work = torch.inference_mode()(function)
    if count() == 1 or len(tasks) < count():
        return [work(task) for task in tasks]
    return list(_pool(count(), os.getpid()).map(work, tasks))


def in_rounds(function: Callable[[int, int], None], rounds: int, tasks: int) -> None:
    """Call `function(round, task)` for each pair, letting a round begin while the last is still ending.

    A call waits for the previous round's tasks up to its own, and for the whole of the round before that.
    """
    work = torch.inference_mode()(function)
    if count() == 1 or tasks < count():
        for pair in product(range(rounds), range(tasks)):
            work(*pair)
        return
    pool, calls = _pool(count(), os.getpid()), list[Future[None]]()

    def after(number: int, task: int) -> None:
        for earlier in calls[max(0, number - 2) * tasks : max(0, (number - 1) * tasks + task + 1)]:
            earlier.result()
        work(number, task)

    try:
        for pair in product(range(rounds), range(tasks)):
            calls.append(pool.submit(after, *pair))
        for call in calls:
            call.result()
    finally:
        for call in calls:  # After an error or an interrupt, the rest must not keep the workers busy.
            call.cancel()


@lru_cache(maxsize=1)
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    """Return the workers. `process` is in the cache's key, since threads do not survive a fork."""
    pool, started = ThreadPoolExecutor(threads, "graphicl-worker"), Barrier(threads)

    def start(_: int) -> None:
        torch.get_num_threads()  # A thread's first call sets its count, and would undo the next line.
        torch.set_num_threads(1)
        started.wait(60)

    try:
        list(pool.map(start, range(threads)))
    finally:
        torch.set_num_threads(threads)  # The last count set is also what threads started later get.
    return pool
