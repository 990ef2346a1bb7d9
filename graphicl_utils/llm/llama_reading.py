"""A tree of tokens through a Llama model, a layer at a time.

Only one layer's keys and values exist at once, its weights stay in the processor's cache, and the blocks of a
layer do not wait for one another.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from . import workers
from .llama_attention import Attention
from .llama_layers import BLOCK, Layer, Llama
from .tree import Places, Tree


class Memory:
    """The keys and values of one sequence, as (layer, head, position, width), with room for more."""

    def __init__(self, llama: Llama, tokens: list[int], room: int = 0) -> None:
        self.tokens = tokens
        self.store = torch.empty(len(llama.layers), llama.memory_heads, len(tokens) + room, llama.width)


def read(
    llama: Llama, tree: Tree, wanted: Places, known: Any, keep: Sequence[tuple[Places, Memory]]
) -> list[tuple[Places, Any]]:
    """Return the wanted places in blocks, with their last states, and fill each memory from its path.

    `known` is the store of the tree's first tokens, which are not computed again.
    """
    start = known.shape[2]
    blocks = [_Block(llama, tree, places) for places in _split(np.arange(start, len(tree)), BLOCK)]
    current, coming = (torch.empty(llama.memory_heads, len(tree), llama.width) for _ in range(2))

    # The calling thread runs no operation between layers, or its own helpers would spin beside the workers.
    def begin(number: int, block: _Block) -> None:
        if block is blocks[0]:
            coming[:, :start] = known[number]
        if number == 0:
            block.states, block.turn = llama.enter(tree.tokens[block.places], tree.depths[block.places])
        block.begin(llama.layers[number], coming)

    def advance(number: int, block: _Block) -> None:
        if block is blocks[0]:
            for path, memory in keep:
                memory.store[number, :, : len(path)] = current.index_select(1, torch.as_tensor(path))
        block.finish(llama.layers[number], current)
        if number + 1 < len(llama.layers):
            begin(number + 1, block)

    workers.each(partial(begin, 0), blocks)
    for number in range(len(llama.layers)):
        current, coming = coming, current
        if number + 1 == len(llama.layers):
            # Nothing reads the last layer's output but the head, so only the wanted tokens go through it.
            states, queries = (
                torch.cat([getattr(b, name) for b in blocks]) for name in ("states", "queries")
            )
            blocks = [_Block(llama, tree, places) for places in _split(wanted, BLOCK // 4)]
            for block in blocks:
                block.states, block.queries = states[block.places - start], queries[block.places - start]
        workers.each(partial(advance, number), blocks)
    return [(block.places, block.states) for block in blocks]


def _split(places: Places, size: int) -> list[Places]:
    """Cut into blocks of about `size`, as many for each worker unless that would make them tiny."""
    cores = workers.count()
    if len(places) < cores * size // 8:
        return np.array_split(places, -(-len(places) // size))
    return np.array_split(places, -(-len(places) // (size * cores)) * cores)


class _Block:
    """Tokens that one worker takes through a layer."""

    states: Any
    queries: Any
    turn: Any

    def __init__(self, llama: Llama, tree: Tree, places: Places) -> None:
        self.places, self._attend = places, Attention(tree, places, llama.group)

    def begin(self, layer: Layer, memory: Any) -> None:
        self.queries, new = layer.begin(self.states, self.turn)
        memory[:, self.places[0] : self.places[-1] + 1] = new.transpose(0, 1)

    def finish(self, layer: Layer, memory: Any) -> None:
        self.states = layer.finish(self.states, self._attend(self.queries, memory))
