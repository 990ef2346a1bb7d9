"""GraphGPT (Tang and others, 2024): a graph encoder grounded in text, and a projector tuned in two stages."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch_geometric.nn import TransformerConv
from torch_geometric.nn.models.basic_gnn import BasicGNN

from graphicl_utils.datasets.graph import NodeIds

from .domain import Domain
from .system import TASK_STAGE, System, contrast

FANOUT = 10
"""The neighbours of each node that the encoder reads."""
MATCHED, TITLE_TOKENS = 3, 8
"""How many nodes one matching exercise has, and how much of each one's title."""


class GraphTransformer(BasicGNN):
    supports_edge_weight = supports_edge_attr = False

    def init_conv(self, in_channels: int, out_channels: int) -> TransformerConv:
        return TransformerConv(in_channels, out_channels)


class GraphGPT(System):
    """A node's tokens are its own and its `neighbors`' encodings, through one linear projector."""

    defaults: ClassVar[dict[str, Any]] = TASK_STAGE | {
        "learning_rate": 3e-3,
        "hidden": 128,
        "hops": 2,
        "neighbors": 4,
        "text_tokens": 12,
        "grounding_steps": 200,
        "matching_steps": 40,
    }

    def learn(self) -> None:
        s, everyone = self.settings, lambda domain: len(domain.texts)
        self.gnn = self.placed(GraphTransformer(self.inputs, s.hidden, s.hops, dropout=0.2))
        self.text_head = self.placed(nn.Linear(self.inputs, s.hidden))
        self.project = self.placed(nn.Linear(s.hidden, self.backbone.width))
        self.project.weight.div_(4)  # As quiet at the start as the other systems' two-layer projectors.
        grounding = self.schedule(steps=s.grounding_steps, batch_size=128, learning_rate=2e-3, patience=1)
        self.stage("GraphGPT: grounding", [self.gnn, self.text_head], self.grounding, everyone, grounding)
        matching = grounding._replace(steps=s.matching_steps, batch_size=4, learning_rate=5e-4)
        self.stage("GraphGPT: graph matching", [self.project], self.matching, everyone, matching)
        self.tune(self.project)

    def grounding(self, domain: Domain, nodes: NodeIds) -> Tensor:
        """Bring together a node's encoding, its own text and its neighbours' texts, and push other nodes' away."""
        encoded, marks = domain.encode(self.gnn, nodes, FANOUT), domain.marks(nodes)
        own, around = self.text_head(domain.mix(marks)), self.text_head(domain.mix(domain.step(marks)))
        return contrast(encoded, own) + contrast(encoded, around) + contrast(own, around)

    def matching(self, domain: Domain, nodes: NodeIds) -> Tensor:
        """Show a subgraph's tokens and its titles in a random order, and ask for the titles in the tokens' order."""
        backbone, turns, replies = self.backbone, [], []
        frame = backbone.frame(
            "Put the titles in the order of the graph tokens that they belong to.", "Titles:"
        )
        for members, tokens in zip(self.subgraphs(domain, nodes), self.soft(domain, nodes), strict=True):
            lines = (f"\n{domain.titles[node]}" for node in members[:MATCHED])
            titles = [backbone.ids(line, 1 + TITLE_TOKENS) for line in lines]
            mixed = [token for place in torch.randperm(len(titles)) for token in titles[place]]
            turns.append(torch.cat([tokens[:MATCHED], backbone.embed(mixed)]))
            replies.append([token for title in titles for token in title])
        return -backbone.likelihood(frame, turns, replies)

    def subgraphs(self, domain: Domain, nodes: NodeIds) -> list[NodeIds]:
        rows = np.column_stack([nodes, domain.sample(nodes, self.settings.neighbors)])
        return [row[row >= 0] for row in rows]

    def tokens(self, domain: Domain, nodes: NodeIds) -> list[Tensor]:
        subgraphs = self.subgraphs(domain, nodes)
        encoded = domain.encode(self.gnn, np.concatenate(subgraphs), FANOUT)
        tokens = self.project(nn.functional.layer_norm(encoded, encoded.shape[1:]))
        return list(tokens.split([len(members) for members in subgraphs]))
