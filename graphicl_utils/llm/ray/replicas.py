"""The model replicas that this process holds on a Ray cluster. Ray places them, and restarts them."""

from __future__ import annotations

import os
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from graphicl_utils.errors import ModelError, require
from graphicl_utils.llm import connect
from graphicl_utils.llm.base import LLM, Failure, Reply, Request


@dataclass(frozen=True)
class Order:
    """Which replicas are wanted. None leaves a number to what the cluster has."""

    spec: str
    options: dict[str, Any]
    identity: dict[str, Any]
    address: str | None
    replicas: int | None
    gpus: float | None
    cpus: int | None
    ranks: int
    """The GPUs that one engine spreads over."""


class Replica:
    """One copy of the model, in a Ray actor."""

    def __init__(self, order: Order) -> None:
        self.order = order
        self.llm: LLM | None = None

    def ready(self) -> None:
        self._model()

    def answer(self, requests: list[Request]) -> list[Reply | Failure]:
        """Return the outcomes in the order of the requests."""
        found = {id(request): result for batch in self._model().run(requests) for request, result in batch}
        return [found[id(request)] for request in requests]

    def _model(self) -> LLM:
        if self.llm is None:
            llm = connect(self.order.spec, **self.order.options)
            if llm.identity() != self.order.identity:
                raise ModelError(
                    f"This node's model is {llm.identity()}, but the driver's is {self.order.identity}.\n"
                    "Give every node the same version of the kit, and keep model folders on shared storage."
                )
            self.llm = llm
        return self.llm


# They outlive a run, so that re-running a cell loads no weights. The driver's id shows a new connection.
_held: list[tuple[Order, str, list[Any]]] = []


def library() -> Any:
    """Import Ray, with its usage statistics off."""
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    return require("ray", "The ray backend", "ray")


def replicas_for(order: Order) -> list[Any]:
    """Return the actors for this order, starting them in place of any others."""
    ray = library()
    if not ray.is_initialized():
        _held.clear()
        try:
            ray.init(address=order.address or os.environ.get("RAY_ADDRESS") or "auto")
        except (ConnectionError, ValueError, RuntimeError) as error:
            raise ModelError(
                f"Cannot join a Ray cluster: {error}\nStart one with `ray start --head`, or pass address=."
            ) from error
    driver = ray.get_runtime_context().get_worker_id()
    if not (_held and _held[0][:2] == (order, driver)):
        stop()
        count, gpus, cpus = allot(order, [node["Resources"] for node in ray.nodes() if node["Alive"]])
        actor = ray.remote(num_gpus=gpus, num_cpus=cpus, max_restarts=3)(Replica)
        _held.append((order, driver, [actor.remote(order) for _ in range(count)]))
    return _held[0][2]


def allot(order: Order, nodes: list[dict[str, float]]) -> tuple[int, float, int]:
    """Return how many replicas to start, and the GPUs and CPUs of each."""
    gpus = order.ranks * any(node.get("GPU") for node in nodes) if order.gpus is None else order.gpus
    # Without a GPU, a few threads for each copy of the weights spare memory and lose little speed.
    cores = [int(node.get("CPU", 0)) for node in nodes]
    cpus = order.cpus or (1 if gpus else max(1, min(4, max(cores), sum(cores) // (order.replicas or 1))))
    room = sum(
        int(min(node.get("CPU", 0) // cpus, node.get("GPU", 0) / gpus if gpus else float("inf")))
        for node in nodes
    )
    if not (order.replicas or room):
        raise ModelError(
            f"No node of the Ray cluster has {gpus} GPUs and {cpus} CPUs for a replica. Change gpus= or "
            "cpus=, or pass replicas= to wait for an autoscaler."
        )
    return order.replicas or room, gpus, cpus


def stop() -> None:
    """End the replicas."""
    while _held:
        ray = library()
        for actor in _held.pop()[2]:
            # Killing an actor would start Ray if it had been shut down, and fails if its cluster is gone.
            if ray.is_initialized():
                with suppress(Exception):
                    ray.kill(actor)
