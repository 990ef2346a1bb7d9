"""LLaGA (Chen and others, 2024): a node's surroundings as a sequence with no trained encoder, and a projector."""

from __future__ import annotations

from typing import Any, ClassVar

import networkx as nx
import numpy as np
import torch
from torch import Tensor

from graphicl_utils.datasets.graph import NodeIds

from .domain import Domain
from .system import TASK_STAGE, System

_DEFAULTS = {**TASK_STAGE, "hidden": 512, "dropout": 0.2, "text_tokens": 0}


class HopOverview(System):
    """One token for each hop: the node's features, their mean over its neighbours, the mean of those, and so on."""

    defaults: ClassVar[dict[str, Any]] = {**_DEFAULTS, "hops": 4}

    def learn(self) -> None:
        self.project = self.projector(self.inputs)
        self.tune(self.project)

    def tokens(self, domain: Domain, nodes: NodeIds) -> Tensor:
        hops = [domain.marks(nodes)]
        for _ in range(self.settings.hops):
            hops.append(domain.step(hops[-1]))
        return self.project(torch.stack([domain.mix(weights) for weights in hops], 1))


class NeighborhoodDetail(System):
    """One token for each place in a tree of fixed shape, in level order. Places with no neighbour stay empty."""

    defaults: ClassVar[dict[str, Any]] = {**_DEFAULTS, "hops": 2, "neighbors": 3}

    def learn(self) -> None:
        shape = nx.balanced_tree(self.settings.neighbors, self.settings.hops)
        # A place is known by its row of the eigenvectors of the tree's Laplacian. Repeated eigenvalues leave
        # those open, and machines choose differently, so they are saved with the weights.
        _, positions = np.linalg.eigh(nx.normalized_laplacian_matrix(shape).toarray())
        self.project = self.projector(self.inputs + len(shape))
        scaled = torch.tensor(positions * len(shape) ** 0.5, dtype=torch.float32, device=self.backbone.device)
        self.project.register_buffer("positions", scaled)
        self.tune(self.project)

    def tokens(self, domain: Domain, nodes: NodeIds) -> Tensor:
        levels = [nodes[:, None]]
        for _ in range(self.settings.hops):
            levels.append(domain.sample(levels[-1].ravel(), self.settings.neighbors).reshape(len(nodes), -1))
        tree = np.hstack(levels)
        features = domain.features(tree.ravel()).unflatten(0, tree.shape)
        return self.project(torch.cat([features, self.project.positions.expand(len(nodes), -1, -1)], -1))
