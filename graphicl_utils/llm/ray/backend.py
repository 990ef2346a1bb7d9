"""Replicas of a local or vLLM model on an existing Ray cluster."""

from __future__ import annotations

import math
import time
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, cast

from graphicl_utils.errors import GraphICLError, ModelError, SettingError, check_amount, check_count
from graphicl_utils.llm import connect
from graphicl_utils.llm.base import LLM, Failure, Messages, Outcome, Request

from . import replicas as cluster

ATTEMPTS = 3
"""How many replicas a batch may lose before it is taken to be what kills them."""


@dataclass
class Batch:
    requests: list[Request]
    attempts: int = 0


class RayLLM(LLM):
    """`replicas` copies of "local:MODEL" or "vllm:MODEL", each with `gpus` and `cpus` of its own.

    By default the replicas fill the cluster. A run waits `timeout` seconds for the first to start.
    Other options go to the model.
    """

    def __init__(
        self,
        model: str,
        *,
        address: str | None = None,
        replicas: int | None = None,
        gpus: float | None = None,
        cpus: int | None = None,
        timeout: float = 3600,
        **options: Any,
    ) -> None:
        backend = model.partition(":")[0].strip()
        if backend not in ("local", "vllm"):
            raise SettingError(f'Ray runs "ray:local:MODEL" or "ray:vllm:MODEL", not "ray:{model}".')
        for name, count in (("replicas", replicas), ("cpus", cpus)):
            if count is not None:
                check_count(name, count)
        check_amount("gpus", gpus or 0)
        # The driver's copy counts tokens and names the stored replies. It never loads weights.
        self.model = cast("Any", connect(model, **options))
        self.name, self.spec, self.answers = self.model.name, f"ray:{model}", self.model.answers
        self.thinking = self.model.thinking
        self.timeout = timeout if timeout == math.inf else check_amount("timeout", timeout)
        # What the driver settled for itself is pinned, so that every replica answers alike.
        if not self.model.chat.is_folder:
            options["revision"] = self.model.chat.revision
        if backend == "local":
            options["dtype"] = self.model.dtype
        ranks = math.prod(options.get(f"{kind}_parallel_size", 1) for kind in ("tensor", "pipeline"))
        self._order = cluster.Order(model, options, self.identity(), address, replicas, gpus, cpus, ranks)

    @property
    def context(self) -> int:
        return int(self.model.context)

    def identity(self) -> dict[str, Any]:
        return dict(self.model.identity())

    def scoring_identity(self) -> dict[str, Any]:
        return self.model.scoring_identity()

    def count_tokens(self, messages: Messages) -> int:
        return int(self.model.count_tokens(messages))

    def close(self) -> None:
        """Give the replicas' GPUs and CPUs back to the cluster. The next request claims them again."""
        cluster.stop()

    def run(self, requests: Iterable[Request]) -> Iterator[list[Outcome]]:
        fresh = _batches(requests, self.model.batch_size)
        # One batch is always held in hand, to tell the end of the work from a wait for a replica.
        if not (queued := deque(islice(fresh, 1))):
            return
        ray, replicas = cluster.library(), cluster.replicas_for(self._order)
        idle: list[Any] = []
        # A replica gets work once it has answered `ready`, so none waits for one that Ray cannot place.
        calls: dict[Any, tuple[Any, Batch | None]] = {_ready(one): (one, None) for one in replicas}
        trouble: BaseException | None = None
        fatal, last_busy = False, time.monotonic()
        while True:
            while idle and queued and not fatal:
                replica, work = idle.pop(), queued.popleft()
                calls[replica.answer.remote(work.requests)] = (replica, work)
                queued = queued or deque(islice(fresh, 1))
            if any(batch for _, batch in calls.values()):
                last_busy = time.monotonic()
            elif not queued and not fatal:
                return
            elif fatal or not calls or time.monotonic() - last_busy > self.timeout:
                cluster.stop()
                raise _stopped(trouble, self.timeout)
            for call in ray.wait(list(calls), timeout=0.5)[0]:
                replica, batch = calls.pop(call)
                try:
                    results = ray.get(call)
                except ray.exceptions.RayTaskError as error:
                    # The model itself failed. Work under way elsewhere is still worth having.
                    trouble, fatal = error.cause, True
                except ray.exceptions.RayError as error:
                    trouble = trouble if fatal else error
                    if batch is None:
                        continue  # Ray has given up restarting this replica.
                    calls[_ready(replica)] = (replica, None)
                    batch.attempts += 1
                    if batch.attempts < ATTEMPTS:
                        queued.append(batch)
                    else:
                        lost = Failure(f"{ATTEMPTS} replicas died on this prompt's batch. Lower batch_size=.")
                        yield [(request, lost) for request in batch.requests]
                else:
                    idle.append(replica)
                    if batch:
                        yield list(zip(batch.requests, results, strict=True))


def _ready(replica: Any) -> Any:
    """Return a call that ends once the replica is up, waiting through any restart."""
    return replica.ready.options(max_task_retries=-1).remote()


def _batches(requests: Iterable[Request], size: int) -> Iterator[Batch]:
    """Cut between items, so that an item's prompts meet one replica's prefix cache."""
    batch: list[Request] = []
    for request in requests:
        if len(batch) >= size and (request.group != batch[-1].group or len(batch) >= size + 256):
            yield Batch(batch)
            batch = []
        batch.append(request)
    if batch:
        yield Batch(batch)


def _stopped(trouble: BaseException | None, timeout: float) -> ModelError:
    if isinstance(trouble, GraphICLError):
        return ModelError(f"On a Ray replica: {trouble}")
    cause = f"The last error: {trouble}" if trouble else f"None started within {timeout} seconds."
    return ModelError(
        f"No Ray replica can answer. {cause}\n"
        "Check `ray status` for free GPUs and CPUs, and that every node has this kit installed. "
        "Then run again: the replies so far are stored."
    )
