"""Many prompts at once, with each shared prefix computed once."""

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
from .tree import Choices, Places, Tree

CHUNK = 256
"""Tokens in one forward pass: more make matrix products efficient, fewer waste less on masked attention."""
_FIRST = np.zeros(1, np.int64)


class SharedEngine:
    """Runs a tree of tokens through the model under a tree-shaped attention mask."""

    def __init__(self, model: Any, stop: set[int]) -> None:
        self.model, self.stop = model, stop
        parameters = inspect.signature(model.forward).parameters
        self._cache_argument = "cache" if "cache" in parameters else "past_key_values"
        self._chunk = CHUNK if model.device.type == "cpu" else 6 * CHUNK
        self.tokens_computed = 0

    @torch.inference_mode()
    def score(self, questions: Sequence[Question]) -> list[list[float]]:
        """Return the total log-probability of each continuation of each prompt."""
        choices = Choices(questions)
        for read, logits, _, _ in self._walk(choices.tree, choices.wanted):
            entries, rows = choices.predicted_at(read)
            values = logits.float().log_softmax(-1)[
                self._tensor(rows), self._tensor(choices.targets[entries])
            ]
            choices.add(entries, values.cpu().numpy())
        return choices.totals()

    def generate(self, prompts: Sequence[Ids], limits: Sequence[int], rows: int) -> Iterator[tuple[int, Ids]]:
        """Yield each prompt's position and its greedy continuation, stop token included, `rows` at a time."""
        for first in range(0, len(prompts), rows):
            for number, ids in self._write(prompts[first : first + rows], limits[first : first + rows]):
                yield first + number, ids

    @torch.inference_mode()
    def _write(self, prompts: Sequence[Ids], limits: Sequence[int]) -> Iterator[tuple[int, Ids]]:
        cache, tokens = self._prefill(prompts, max(limits))
        lengths = np.array([len(prompt) for prompt in prompts])
        width, rows = lengths.max(), np.arange(len(prompts))
        outputs: dict[int, Ids] = {number: [] for number in range(len(prompts))}
        for step in range(max(limits)):
            for number, token in zip(rows.tolist(), tokens.tolist(), strict=True):
                if number in outputs:
                    outputs[number].append(token)
                    if token in self.stop or step + 1 == limits[number]:
                        yield number, outputs.pop(number)
            if not outputs:
                return
            if len(outputs) <= 0.75 * len(rows):  # Dropping finished rows copies the cache, so not each time.
                live = np.isin(rows, list(outputs))
                rows, tokens = rows[live], tokens[live]
                for layer in cache.layers:
                    layer.keep_rows(self._tensor(np.flatnonzero(live)))
            sees = np.arange(width + step + 1) >= (width - lengths[rows])[:, None]
            logits = self._forward(
                tokens[:, None], (lengths[rows] + step)[:, None], sees[:, None], cache, _FIRST
            )
            tokens = logits[:, -1].argmax(-1).cpu().numpy()

    def _prefill(self, prompts: Sequence[Ids], room: int) -> tuple[Any, Places]:
        """Return a cache with one right-aligned row for each prompt, and each prompt's first new token."""
        tree = Tree(prompts)
        lasts, width = np.array([path[-1] for path in tree.paths]), max(map(len, prompts))
        batch, tokens = DynamicCache(), np.zeros(len(prompts), np.int64)
        for read, logits, cache, held in self._walk(tree, np.unique(lasts)):
            if not batch.layers:
                batch.layers.extend(_RoomyLayer(layer, len(prompts), width, room) for layer in cache.layers)
            for row in np.flatnonzero(np.isin(lasts, read)):
                tokens[row] = int(logits[np.searchsorted(read, lasts[row])].argmax())
                columns = self._tensor(np.searchsorted(held, tree.paths[row]))
                for source, layer in zip(cache.layers, batch.layers, strict=True):
                    layer.keys[row, :, -len(columns) :] = source.keys[0, :, columns]
                    layer.values[row, :, -len(columns) :] = source.values[0, :, columns]
        return batch, tokens

    def _walk(self, tree: Tree, wanted: Places) -> Iterator[tuple[Places, Any, Any, Places]]:
        """Yield, chunk by chunk: the wanted places, their logits, the cache, and the places that it holds."""
        cache, held = DynamicCache(), np.empty(0, np.int64)
        for chunk in np.split(np.arange(len(tree)), range(self._chunk, len(tree), self._chunk)):
            # In depth-first order, only the ancestors of a chunk's first token are ever needed again.
            needed = tree.ends[held] > chunk[0]
            if not needed.all():
                columns = self._tensor(np.flatnonzero(needed))
                for layer in cache.layers:
                    layer.keys = layer.keys.index_select(2, columns)
                    layer.values = layer.values.index_select(2, columns)
            held = np.concatenate([held[needed], chunk])
            read = wanted[(wanted >= chunk[0]) & (wanted <= chunk[-1])]
            keep = read - chunk[0] if len(read) else _FIRST
            sees = tree.sees(chunk, held)
            logits = self._forward(
                tree.tokens[chunk][None], tree.depths[chunk][None], sees[None], cache, keep
            )
            if len(read):
                yield read, logits[0], cache, held

    def _forward(self, tokens: Places, positions: Places, sees: Any, cache: Any, keep: Any) -> Any:
        """Return the logits of the tokens at `keep` in each row, and add all the tokens to `cache`."""
        mask = torch.zeros(sees.shape, dtype=self.model.dtype, device=self.model.device)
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


class _RoomyLayer(DynamicLayer):
    """A cache layer with room for the replies, as the stock one copies itself whole for every new token."""

    def __init__(self, like: Any, rows: int, width: int, room: int) -> None:
        super().__init__()
        self.is_initialized, self.dtype, self.device = True, like.keys.dtype, like.keys.device
        self._stores = [
            x.new_zeros(rows, x.shape[1], width + room, x.shape[3]) for x in (like.keys, like.values)
        ]
        self._show(width)

    def _show(self, length: int) -> None:
        self.keys, self.values = (store[:, :, :length] for store in self._stores)

    def update(self, key_states: Any, value_states: Any, *args: Any, **kwargs: Any) -> tuple[Any, Any]:
        self._show(self.keys.shape[2] + 1)
        self.keys[:, :, -1:], self.values[:, :, -1:] = key_states, value_states
        return self.keys, self.values

    def keep_rows(self, rows: Any) -> None:
        self._stores = [store[rows] for store in self._stores]
        self._show(self.keys.shape[2])
