"""Attention within a tree of tokens, on a CPU."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from .tree import Places, Tree

SPAN = 64
"""Tokens under one mask: more make attention efficient, fewer compute less of what the mask hides."""


class Attention:
    """Attention of some tokens to their own ancestors, and to no other part of the tree.

    The ancestors that all of them share need no mask, which is faster. The rest are attended to a span at a
    time, and the two results are weighted by their softmax denominators.
    """

    def __init__(self, tree: Tree, places: Places, group: int) -> None:
        shared = np.flatnonzero(tree.ends[: places[0]] > places[-1])
        self._shared, self._spans = torch.as_tensor(shared), []
        for span in np.array_split(places, max(1, round(len(places) / SPAN))):
            keys = tree.ancestors(span)[len(shared) :]
            mask = np.where(tree.sees(span, keys), np.float32(0), np.float32(-np.inf)).repeat(group, axis=0)
            self._spans.append((torch.as_tensor(keys), torch.as_tensor(mask)))

    def __call__(self, queries: Any, memory: Any) -> Any:
        """Take and return (token, key head, its query heads, width). `memory` is (head, place, width)."""
        # The query heads that share a key head attend as one long sequence.
        grouped = queries.transpose(0, 1).flatten(1, 2)[None]
        spans = zip(grouped.split([len(mask) for _, mask in self._spans], 2), self._spans, strict=True)
        parts = [_attend(some, memory, keys, mask) for some, (keys, mask) in spans]
        seen, weight = (torch.cat(column, 2) for column in zip(*parts, strict=True))
        if len(self._shared):
            more, its_weight = _attend(grouped, memory, self._shared, None)
            seen.lerp_(more, (its_weight - weight).sigmoid_()[..., None])
        return seen[0].unflatten(1, (len(queries), -1)).transpose(0, 1)


def _attend(queries: Any, memory: Any, places: Any, mask: Any) -> tuple[Any, Any]:
    """Return attention and the logarithm of its denominator, which PyTorch's public function leaves out."""
    keys, values = memory.index_select(1, places)[None].chunk(2, 1)
    return torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(queries, keys, values, attn_mask=mask)
