"""A tree of tokens through a Llama model, a layer at a time.

Only a few layers' keys and values exist at once, a layer's weights stay in the processor's cache, and its
blocks do not wait for one another.
"""

from __future__ import annotations

from collections.abc import Sequence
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
    # Three layers can be under way at once: one still being read, one being read, and one being written.
    memories = torch.empty(3, llama.memory_heads, len(tree), llama.width)
    last = len(llama.layers) - 1

    def advance(number: int, place: int) -> None:
        """Take a block through the second half of the previous layer, and the first half of this one."""
        block = blocks[place]
        if number == 0:
            block.states, block.turn = llama.enter(tree.tokens[block.places], tree.depths[block.places])
        else:
            if block is blocks[-1]:
                remember(number - 1)
            block.finish(llama.layers[number - 1], memories[(number - 1) % 3])
        if place == 0:
            memories[number % 3, :, :start] = known[number]
        block.begin(llama.layers[number], memories[number % 3])

    def remember(number: int) -> None:
        for path, memory in keep:
            memory.store[number, :, : len(path)] = memories[number % 3].index_select(1, torch.as_tensor(path))

    def conclude(places: Places) -> tuple[Places, Any]:
        block = _Block(llama, tree, places)
        block.states, block.queries = states[places - start], queries[places - start]
        block.finish(llama.layers[last], memories[last % 3])
        return places, block.states

    workers.in_rounds(advance, len(llama.layers), len(blocks))
    remember(last)
    # Nothing reads the last layer's output but the head, so only the wanted tokens go through it.
    states, queries = (
        torch.cat([getattr(block, name) for block in blocks]) for name in ("states", "queries")
    )
    return workers.each(conclude, _split(wanted, BLOCK // 2))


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
