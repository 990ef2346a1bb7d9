"""The tuned engine: many prompts at once, with each shared prefix computed once."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from transformers import DynamicCache
from transformers.cache_utils import DynamicLayer

from graphicl_utils.llm.chat import Ids

from .plain import Question
from .tree import Choices, Places, Tree, shared_length
from .weights import free_memory

CHUNK = 256
"""Tokens in one forward pass: more make matrix products efficient, fewer waste less on masked attention."""
_FIRST = np.zeros(1, np.int64)


def cache_argument(model: Any) -> str:
    """Return the name under which this version of transformers takes keys and values."""
    return "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"


class SharedEngine:
    """Runs a tree of tokens through the model under a tree-shaped attention mask."""

    @torch.inference_mode()
    def __init__(self, model: Any, stop: set[int]) -> None:
        self.model, self.stop = model, stop
        self._cache_argument = cache_argument(model)
        self._chunk = CHUNK if model.device.type == "cpu" else 6 * CHUNK
        self._dtype = model.get_input_embeddings()(self._tensor(_FIRST)).dtype
        # The last sequence read, with its keys and values: the next call begins from what it shares with it.
        self._last: tuple[Ids, Any] = [], DynamicCache()
        self.tokens_computed = 0

    @torch.inference_mode()
    def score(self, questions: Sequence[Question]) -> list[list[float]]:
        """Return the total log-probability of each continuation of each prompt."""
        choices = Choices(questions)
        for read, logits, _, _ in self._walk(choices.tree, choices.wanted):
            entries, rows = choices.predicted_at(read)
            logits, rows = logits.float(), self._tensor(rows)
            values = logits[rows, self._tensor(choices.targets[entries])] - logits.logsumexp(-1)[rows]
            choices.add(entries, values.cpu().numpy())
        return choices.totals()

    @torch.inference_mode()
    def generate(self, prompts: Sequence[Ids], limits: Sequence[int], rows: int) -> Iterator[tuple[int, Ids]]:
        """Yield each prompt's position and its greedy continuation, stop token included, as it finishes.

        Up to `rows` replies are written together, and waiting prompts take the places of those that end.
        """
        if not self._last[0]:  # The batch takes its shape from a cache that has been used.
            self.score([([0], [[0]])])
        room = max(len(prompt) + limit for prompt, limit in zip(prompts, limits, strict=True))
        batch = _Batch(self._last[1], min(rows, len(prompts)), room)
        waiting, replies = list(range(len(prompts))), dict[int, Ids]()
        while waiting or batch.numbers:
            if waiting and (free := batch.size - len(batch.numbers)):
                replies |= self._begin({number: prompts[number] for number in waiting[:free]}, batch)
                del waiting[:free]
            else:
                tokens, positions = np.array([replies[n][-1:] for n in batch.numbers]), batch.advance()
                sees = np.arange(positions.max() + 1) <= positions[:, None, None]
                logits = self._forward(tokens, positions[:, None], sees, batch.cache, _FIRST)
                for number, token in zip(batch.numbers, logits[:, 0].argmax(-1).tolist(), strict=True):
                    replies[number].append(token)
            for number in [n for n, ids in replies.items() if ids[-1] in self.stop or len(ids) == limits[n]]:
                batch.remove(number)
                yield number, replies.pop(number)

    def _begin(self, prompts: dict[int, Ids], batch: _Batch) -> dict[int, Ids]:
        """Read some prompts into the batch, and return the first token of each one's reply."""
        tree, replies = Tree(list(prompts.values())), {}
        for read, logits, cache, held in self._walk(tree, np.unique([path[-1] for path in tree.paths])):
            for number, path in zip(prompts, tree.paths, strict=True):
                if path[-1] in read:
                    replies[number] = [int(logits[np.searchsorted(read, path[-1])].argmax())]
                    batch.add(number, cache, self._tensor(np.searchsorted(held, path)))
        return replies

    def _walk(self, tree: Tree, wanted: Places) -> Iterator[tuple[Places, Any, Any, Places]]:
        """Yield, chunk by chunk: the wanted places, their logits, the cache, and the places that it holds."""
        (known, cache), self._last = (
            self._last,
            ([], DynamicCache()),
        )  # An interrupt leaves nothing half done.
        held = np.arange(shared_length(known, tree.tokens[: min(tree.trunk, wanted[0])].tolist()))
        self._keep(cache, held)
        places = np.arange(len(held), len(tree))
        for chunk in np.array_split(places, -(-len(places) // self._chunk)):
            held = np.concatenate([held, chunk])
            read = wanted[(wanted >= chunk[0]) & (wanted <= chunk[-1])]
            tokens, positions, sees = tree.tokens[chunk], tree.depths[chunk], tree.sees(chunk, held)
            keep = read - chunk[0] if len(read) else _FIRST
            logits = self._forward(tokens[None], positions[None], sees[None], cache, keep)
            if len(read):
                yield read, logits[0], cache, held
            # In depth-first order, only the ancestors of a chunk's last token are ever needed again.
            self._keep(cache, np.flatnonzero(sees[-1]))
            held = held[sees[-1]]
        self._last = tree.tokens[held].tolist(), cache

    def _keep(self, cache: Any, columns: Places) -> None:
        index = self._tensor(columns)
        for layer in cache.layers:
            layer.keys, layer.values = layer.keys.index_select(2, index), layer.values.index_select(2, index)

    def _forward(self, tokens: Places, positions: Places, sees: Any, cache: Any, keep: Places) -> Any:
        """Return the logits of the tokens at `keep` in each row, and add all the tokens to `cache`."""
        mask = torch.zeros(sees.shape, dtype=self._dtype, device=self.model.device)
        mask.masked_fill_(self._tensor(~sees), torch.finfo(mask.dtype).min)
        self.tokens_computed += tokens.size
        return self.model(
            input_ids=self._tensor(tokens),
            position_ids=self._tensor(positions),
            attention_mask=mask[:, None],
            use_cache=True,
            logits_to_keep=self._tensor(keep),
            **{self._cache_argument: cache},
        ).logits

    def _tensor(self, array: Any) -> Any:
        return torch.as_tensor(array, device=self.model.device)


class _Batch:
    """The keys and values of the replies being written, a row each, in at most half of the free memory."""

    def __init__(self, like: Any, rows: int, room: int) -> None:
        samples = [(layer.keys[0, :, 0], layer.values[0, :, 0]) for layer in like.layers]
        row_bytes = room * sum(part.nbytes for pair in samples for part in pair)
        self.size = max(1, min(rows, free_memory(str(samples[0][0].device)) // (2 * row_bytes)))
        self.numbers: list[int] = []
        self.lengths = np.zeros(self.size, np.int64)
        self.cache = DynamicCache()
        self.cache.layers.extend(_Rows(pair, self.size, room) for pair in samples)

    def add(self, number: int, cache: Any, columns: Any) -> None:
        row = len(self.numbers)
        for source, layer in zip(cache.layers, self.cache.layers, strict=True):
            for store, part in zip(layer.stores, (source.keys, source.values), strict=True):
                store[row, :, : len(columns)] = part[0, :, columns]
        self.numbers.append(number)
        self.lengths[row] = len(columns)

    def remove(self, number: int) -> None:
        """Move the last row into this one's place, so that the rows in use are always the first."""
        row, last = self.numbers.index(number), len(self.numbers) - 1
        for layer in self.cache.layers:
            for store in layer.stores:
                store[row] = store[last]
        self.numbers[row], self.lengths[row] = self.numbers[last], self.lengths[last]
        self.numbers.pop()

    def advance(self) -> Places:
        """Return the position of each row's next token, where the layers will write it."""
        positions = self.lengths[: len(self.numbers)].copy()
        self.lengths += 1
        for layer in self.cache.layers:
            layer.positions = positions
        return positions


class _Rows(DynamicLayer):
    """One layer of a batch. The stock one copies itself whole for every token, and its rows are equally long."""

    positions: Places

    def __init__(self, samples: tuple[Any, Any], rows: int, room: int) -> None:
        super().__init__()
        self.stores = [part.new_zeros(rows, len(part), room, part.shape[1]) for part in samples]

    def update(self, key_states: Any, value_states: Any, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        rows, width = len(self.positions), self.positions.max() + 1
        for store, new in zip(self.stores, (key_states, value_states), strict=True):
            store[np.arange(rows), :, self.positions] = new[:, :, 0]
        return tuple(store[:rows, :, :width] for store in self.stores)
