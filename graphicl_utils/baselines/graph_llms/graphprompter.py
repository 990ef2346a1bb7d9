"""GraphPrompter (Liu and others, 2024): a GNN's view of a node, as one soft token before the node's text."""

from __future__ import annotations

from typing import Any, ClassVar

from torch import Tensor
from torch_geometric.nn import GAT

from graphicl_utils.datasets.graph import NodeIds

from .domain import Domain
from .system import TASK_STAGE, System


class GraphPrompter(System):
    """The GNN and its projector are trained together. `lora` is the rank of adapters in the LLM, or 0 for none."""

    defaults: ClassVar[dict[str, Any]] = TASK_STAGE | {
        "hidden": 256,
        "dropout": 0.2,
        "hops": 2,
        "neighbors": 10,
        "text_tokens": 16,
        "lora": 0,
    }

    def learn(self) -> None:
        s = self.settings
        self.gnn = self.placed(GAT(self.inputs, s.hidden, s.hops, dropout=s.dropout, heads=4))
        self.project = self.projector(s.hidden)
        self.tune(self.gnn, self.project, *([self.backbone.add_lora(s.lora)] if s.lora else []))

    def tokens(self, domain: Domain, nodes: NodeIds) -> Tensor:
        return self.project(domain.encode(self.gnn, nodes, self.settings.neighbors))[:, None]
