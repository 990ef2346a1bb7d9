"""The frozen LLM of a graph LLM. It reads vectors where a user's words would stand."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from transformers import DynamicCache

from graphicl_utils.errors import ModelError
from graphicl_utils.llm.base import Request
from graphicl_utils.llm.chat import Ids
from graphicl_utils.llm.local.backend import LocalLLM
from graphicl_utils.llm.local.engines import uniform_length
from graphicl_utils.llm.local.shared import cache_argument
from graphicl_utils.llm.local.tree import Choices, Tree, shared_length


class Frame(NamedTuple):
    """The tokens before and after the user's turn, and those of each possible answer."""

    opening: tuple[int, ...]
    closing: Ids
    answers: list[Ids]


class Backbone:
    """A private copy of a local model, so that nothing done here reaches the one that answers prompts."""

    def __init__(self, llm: LocalLLM) -> None:
        self.llm, self.model = llm, llm.copy_for_training()
        self.device, self.adapters = self.model.device, nn.ParameterList()
        table = self.model.get_input_embeddings()
        sample = table(torch.arange(min(2000, table.num_embeddings), device=self.device)).float()
        self.width, self.scale = sample.shape[1], float(sample.std())
        self._openings: dict[tuple[int, ...], list[tuple[Tensor, Tensor]]] = {}

    def add_lora(self, rank: int) -> nn.Module:
        """Put low-rank adapters on the linear layers, and return their weights."""
        from peft import LoraConfig, inject_adapter_in_model

        inject_adapter_in_model(
            LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear"), self.model
        )
        self.adapters.extend(weight for name, weight in self.model.named_parameters() if "lora_" in name)
        return self.adapters.float()

    def frame(self, instruction: str, prefix: str, choices: Sequence[str] = ("",)) -> Frame:
        """Lay a conversation out in the model's own chat template. The answer begins with `prefix`."""

        def ids(turn: str) -> tuple[Ids, list[Ids]]:
            messages = [{"role": "system", "content": instruction}, {"role": "user", "content": turn}]
            return self.llm.chat.scoring_ids(Request(messages, "score", tuple(choices), prefix))

        (first, answers), (second, _) = ids("A"), ids("Z")
        after = shared_length(first[::-1], second[::-1])
        return Frame(tuple(first[: shared_length(first, second)]), first[len(first) - after :], answers)

    def ids(self, text: str, limit: int | None = None) -> Ids:
        return self.llm.chat.text_ids(text)[:limit]

    def embed(self, ids: Any) -> Tensor:
        """Return the vectors of these tokens, in units of an embedding's typical value, as graph tokens are."""
        tokens = torch.as_tensor(ids, dtype=torch.int64, device=self.device)
        return self.model.get_input_embeddings()(tokens).float() / self.scale

    def choose(self, frame: Frame, turns: Sequence[Tensor]) -> Tensor:
        """Return each turn's log-probability of each answer, given that the model gives one of them."""
        # The tokens that tell an answer from the others settle it, so the rest need not be read.
        marks = [
            ids[: 1 + max(shared_length(ids, other) for other in frame.answers if other is not ids)]
            for ids in frame.answers
        ]
        choices = Choices([(frame.closing, marks)])
        tail = self.embed(choices.tree.tokens)
        logits = self._read(
            frame, [torch.cat([turn, tail]) for turn in turns], choices.wanted - len(tail), choices.tree
        )
        values = logits.log_softmax(-1)[:, np.searchsorted(choices.wanted, choices.places), choices.targets]
        owners = torch.as_tensor(choices.owners, device=self.device)
        return values.new_zeros(len(turns), len(marks)).index_add(1, owners, values).log_softmax(-1)

    def likelihood(self, frame: Frame, turns: Sequence[Tensor], replies: Sequence[Ids]) -> Tensor:
        """Return the mean log-probability of a token of these replies."""
        rows = [
            torch.cat([turn, self.embed(frame.closing + ids[:-1])])
            for turn, ids in zip(turns, replies, strict=True)
        ]
        longest = max(map(len, replies))
        targets = torch.tensor([[-100] * (longest - len(ids)) + ids for ids in replies], device=self.device)
        logits = self._read(frame, rows, np.arange(-longest, 0))
        return -nn.functional.cross_entropy(logits.flatten(0, 1), targets.flatten())

    def _read(self, frame: Frame, rows: list[Tensor], wanted: Any, tail: Tree | None = None) -> Tensor:
        """Return the logits at places counted from each row's end. Rows may end in a tree of tokens."""
        inputs = nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_side="left") * self.scale
        width, before = inputs.shape[1], len(frame.opening)
        if before + width > (limit := min(self.llm.context, uniform_length(self.model.config))):
            raise ModelError(
                f"{self.llm.name} can read {limit} tokens here, and this prompt has {before + width}.\n"
                "Lower text_tokens=, neighbors= or hops=."
            )
        places = np.arange(-width, 0) + np.array([len(row) for row in rows])[:, None]
        sees = np.tri(width, dtype=bool) & (places >= 0)[:, None]
        if tail is not None:
            own = np.arange(len(tail))
            sees[:, own[:, None] - len(own), own - len(own)] = tail.sees(own, own)
            places[:, -len(own) :] += tail.depths - own
        hidden = torch.as_tensor(~np.pad(sees, [(0, 0), (0, 0), (before, 0)], constant_values=True))
        mask = (hidden * torch.finfo(self.model.dtype).min).to(self.device, self.model.dtype)
        cache = DynamicCache()
        for number, pair in enumerate(self._opening(frame.opening)):
            cache.update(*(part.expand(len(rows), -1, -1, -1) for part in pair), number)
        return self.model(
            inputs_embeds=inputs.to(self.model.dtype),
            position_ids=torch.as_tensor(before + places.clip(0), device=self.device),
            attention_mask=mask[:, None],
            logits_to_keep=torch.as_tensor(width + wanted, device=self.device),
            **{cache_argument(self.model): cache},
        ).logits.float()

    def _opening(self, ids: tuple[int, ...]) -> list[tuple[Tensor, Tensor]]:
        """Return the instruction's keys and values. They are computed once, unless adapters change them."""
        if ids not in self._openings or len(self.adapters):
            cache, tokens = DynamicCache(), torch.tensor([ids], device=self.device)
            self.model(
                input_ids=tokens, use_cache=True, logits_to_keep=1, **{cache_argument(self.model): cache}
            )
            self._openings[ids] = [(layer.keys, layer.values) for layer in cache.layers]
        return self._openings[ids]
