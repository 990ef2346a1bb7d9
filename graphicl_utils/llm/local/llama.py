"""A leaner engine for Llama models, such as SmolLM2, on a CPU.

On a small model transformers spends a third of its time outside the matrix products. This engine is used only
after it has matched the plain pass on the loaded weights.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from graphicl_utils.llm.chat import Ids

from . import workers
from .llama_layers import Llama
from .llama_reading import Memory, read
from .plain import Question
from .tree import Choices, Places, Tree, shared_length

TREE = 16_000
"""Prompts whose tree has more tokens than this are scored in halves, which bounds the memory."""


def suits(model: Any) -> bool:
    config = model.config
    return (
        config.model_type == "llama"
        and config.hidden_act == "silu"
        and not (config.attention_bias or config.mlp_bias)
        and (model.device.type, model.dtype) == ("cpu", torch.float32)
    )


@dataclass
class _Reply:
    """A reply being written. `memory` lacks its last token."""

    number: int
    memory: Memory
    ids: Ids


class LlamaEngine:
    """Computes each distinct token once, and remembers its last prompt for the next call to begin from.

    It takes the layers out of `model`, which is of no further use.
    """

    @torch.inference_mode()
    def __init__(self, model: Any, stop: set[int]) -> None:
        self.stop, self._llama = stop, Llama(model)
        self._last = Memory(self._llama, [])
        self.tokens_computed = 0

    @torch.inference_mode()
    def score(self, questions: Sequence[Question]) -> list[list[float]]:
        """Return the total log-probability of each continuation of each prompt."""
        choices = Choices(questions)
        if len(choices.tree) > TREE and len(questions) > 1:
            half = len(questions) // 2
            return self.score(questions[:half]) + self.score(questions[half:])
        prompt = questions[-1][0]
        last = choices.tree.paths[-1][: len(prompt)], Memory(self._llama, prompt)

        def look_up(block: tuple[Places, Any]) -> tuple[Places, Any]:
            entries, rows = choices.predicted_at(block[0])
            return entries, self._llama.logits(block[1]).log_softmax(-1)[rows, choices.targets[entries]]

        for entries, values in workers.each(look_up, self._read(choices.tree, choices.wanted, [last])):
            choices.add(entries, values.numpy())
        return choices.totals()

    @torch.inference_mode()
    def generate(self, prompts: Sequence[Ids], limits: Sequence[int], rows: int) -> Iterator[tuple[int, Ids]]:
        """Yield each prompt's position and its greedy continuation, stop token included, as it finishes.

        Up to `rows` replies are written together, and waiting prompts take the places of those that end.
        """
        writing: list[_Reply] = []
        waiting = list(range(len(prompts)))
        while writing or waiting:
            if waiting and len(writing) <= 0.8 * rows:  # Prompts are read faster a few at a time.
                free = rows - len(writing)
                writing += self._begin(waiting[:free], prompts, limits)
                del waiting[:free]
            else:
                self._step(writing)
            ended = [r.number for r in writing if r.ids[-1] in self.stop or len(r.ids) == limits[r.number]]
            yield from [(reply.number, reply.ids) for reply in writing if reply.number in ended]
            writing = [reply for reply in writing if reply.number not in ended]

    def _read(
        self, tree: Tree, wanted: Places, keep: list[tuple[Places, Memory]]
    ) -> list[tuple[Places, Any]]:
        last, trunk = self._last, tree.tokens[: min(tree.trunk, wanted[0])].tolist()
        start = shared_length(last.tokens, trunk)
        blocks = read(self._llama, tree, wanted, last.store[:, :, :start], keep)
        self._last = keep[-1][1]
        self.tokens_computed += len(tree) - start
        return blocks

    def _begin(self, numbers: list[int], prompts: Sequence[Ids], limits: Sequence[int]) -> list[_Reply]:
        """Read some prompts, and write the first token of each one's reply."""
        tree = Tree([prompts[number] for number in numbers])
        memories = [Memory(self._llama, prompts[number], limits[number]) for number in numbers]
        ends = np.array([path[-1] for path in tree.paths])
        wanted, places = np.unique(ends, return_inverse=True)
        blocks = self._read(tree, wanted, list(zip(tree.paths, memories, strict=True)))
        tokens = self._llama.logits(torch.cat([states for _, states in blocks])).argmax(-1)[places].tolist()
        return [
            _Reply(n, memory, [token]) for n, memory, token in zip(numbers, memories, tokens, strict=True)
        ]

    def _step(self, replies: list[_Reply]) -> None:
        """Add one token to each reply."""
        positions = [len(reply.memory.tokens) + len(reply.ids) - 1 for reply in replies]
        states, turn = self._llama.enter([reply.ids[-1] for reply in replies], positions)
        stores = [
            reply.memory.store[:, None, :, : at + 1] for reply, at in zip(replies, positions, strict=True)
        ]
        # Unbinding takes every layer's view in one call.
        views = [[part.unbind() for part in (store[:, 0, :, -1], *store.chunk(2, 2))] for store in stores]
        for number, layer in enumerate(self._llama.layers):
            queries, memory = layer.begin(states, turn)
            seen = []
            for query, new, (slots, keys, values) in zip(queries.split(1), memory, views, strict=True):
                slots[number].copy_(new)
                seen.append(functional.scaled_dot_product_attention(query, keys[number], values[number]))
            states = layer.finish(states, torch.cat(seen))
        for reply, token in zip(replies, self._llama.logits(states).argmax(-1).tolist(), strict=True):
            reply.ids.append(token)
