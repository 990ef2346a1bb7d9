"""The four networks. Each turns node features into one vector for each node."""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Real
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch_geometric.nn import GATConv, GCNConv, GroupAddRev, SAGEConv

from graphicl_utils.errors import SettingError, check_count

GROUPS, HEADS = 2, 4
"""RevGAT splits its channels into groups that update each other, each with several attention heads."""


@dataclass(frozen=True)
class Recipe:
    """What `gi.baseline` takes as a network's settings. docs/baselines.md describes each."""

    hidden: int = 64
    layers: int = 2
    dropout: float = 0.5
    learning_rate: float = 0.01
    weight_decay: float = 5e-4
    epochs: int = 300
    patience: int = 40

    def __post_init__(self) -> None:
        for name in ("hidden", "layers", "epochs", "patience"):
            object.__setattr__(self, name, check_count(name, getattr(self, name)))
        for name in ("dropout", "learning_rate", "weight_decay"):
            value = getattr(self, name)
            if not isinstance(value, Real) or not 0 <= float(value) < 1:
                raise SettingError(f"{name} must be at least 0 and below 1, not {value!r}.")
            object.__setattr__(self, name, float(value))


class SparseRows(NamedTuple):
    """A matrix in compressed sparse rows."""

    columns: Tensor
    starts: Tensor
    values: Tensor


class Projection(nn.Module):
    """A linear map down to the hidden size. Done first, it lets bag-of-words stay sparse."""

    def __init__(self, inputs: int, recipe: Recipe) -> None:
        super().__init__()
        self.weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(inputs, recipe.hidden)))
        self.dropout = nn.Dropout(recipe.dropout)

    def forward(self, features: Tensor | SparseRows) -> Tensor:
        if not isinstance(features, SparseRows):
            return self.dropout(features) @ self.weight
        columns, starts, values = features
        return functional.embedding_bag(
            columns, self.weight, starts, mode="sum", per_sample_weights=self.dropout(values)
        )


class Dense(nn.Linear):
    """A layer that ignores the edges."""

    def forward(self, hidden: Tensor, edges: Tensor) -> Tensor:
        return super().forward(hidden)


class Stack(nn.Module):
    """An MLP, a GCN or GraphSAGE, depending on the layer."""

    def __init__(self, layer: type[nn.Module], inputs: int, outputs: int, recipe: Recipe) -> None:
        super().__init__()
        self.project, self.dropout = Projection(inputs, recipe), nn.Dropout(recipe.dropout)
        sizes = [recipe.hidden] * (recipe.layers - 1) + [outputs]
        self.layers = nn.ModuleList(layer(recipe.hidden, size) for size in sizes)

    def forward(self, features: Tensor | SparseRows, edges: Tensor) -> Tensor:
        hidden = self.layers[0](self.project(features), edges)
        for layer in self.layers[1:]:
            hidden = layer(self.dropout(hidden.relu()), edges)
        return hidden


class Attend(nn.Module):
    """What a reversible block adds to one group of channels. It must be repeatable, so it draws no dropout."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.norm, self.attention = nn.LayerNorm(size), GATConv(size, size // HEADS, heads=HEADS)

    def forward(self, hidden: Tensor, edges: Tensor, mask: Tensor) -> Tensor:
        return self.attention(self.norm(hidden).relu() * mask, edges)


class RevGAT(nn.Module):
    """Li and others (2021): each block frees its input, and the backward pass rebuilds it from the output."""

    def __init__(self, inputs: int, outputs: int, recipe: Recipe) -> None:
        super().__init__()
        if recipe.hidden % (GROUPS * HEADS):
            raise SettingError(
                f"revgat needs hidden= to be a multiple of {GROUPS * HEADS}, not {recipe.hidden}."
            )
        self.project, self.dropout = Projection(inputs, recipe), nn.Dropout(recipe.dropout)
        self.blocks = nn.ModuleList(
            GroupAddRev(nn.ModuleList(Attend(recipe.hidden // GROUPS) for _ in range(GROUPS)))
            for _ in range(recipe.layers)
        )
        self.norm, self.out = nn.LayerNorm(recipe.hidden), nn.Linear(recipe.hidden, outputs)

    def forward(self, features: Tensor | SparseRows, edges: Tensor) -> Tensor:
        hidden = self.project(features)
        # One mask serves every block, so that memory does not grow with depth.
        mask = self.dropout(torch.ones_like(hidden))
        for block in self.blocks:
            hidden = block(hidden, edges, mask)
        return self.out(self.dropout(self.norm(hidden).relu()))


def make_network(method: str, inputs: int, outputs: int, recipe: Recipe) -> nn.Module:
    if method == "revgat":
        return RevGAT(inputs, outputs, recipe)
    return Stack({"mlp": Dense, "gcn": GCNConv, "sage": SAGEConv}[method], inputs, outputs, recipe)
