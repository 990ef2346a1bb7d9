"""One sequence at a time, with no shortcut. Slow, and right for every architecture."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from transformers import GenerationConfig

from graphicl_utils.llm.chat import Ids

Question = tuple[Ids, list[Ids]]
"""A prompt, and the continuations to score after it."""


class PlainEngine:
    """Scores and generates with ordinary transformers calls."""

    def __init__(self, model: Any, stop: set[int]) -> None:
        self.model, self.stop = model, stop
        self._trims_logits = "logits_to_keep" in inspect.signature(model.forward).parameters

    @torch.inference_mode()
    def score(self, questions: Sequence[Question]) -> list[list[float]]:
        """Return the total log-probability of each continuation of each prompt."""
        return [[self._score(prompt, ids) for ids in continuations] for prompt, continuations in questions]

    def generate(self, prompts: Sequence[Ids], limits: Sequence[int], rows: int) -> Iterator[tuple[int, Ids]]:
        """Yield each prompt's position and its greedy continuation, stop token included. It ignores `rows`."""
        # A fresh configuration, or the model's own sampling and repetition penalty would apply.
        self.model.generation_config = GenerationConfig(
            do_sample=False, eos_token_id=sorted(self.stop), pad_token_id=min(self.stop)
        )
        for number, (prompt, limit) in enumerate(zip(prompts, limits, strict=True)):
            ids = torch.tensor([prompt], device=self.model.device)
            output = self.model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=limit)
            yield number, output[0, len(prompt) :].tolist()

    def _score(self, prompt: Ids, continuation: Ids) -> float:
        ids = torch.tensor([prompt + continuation[:-1]], device=self.model.device)
        trim = {"logits_to_keep": len(continuation)} if self._trims_logits else {}
        logits = self.model(input_ids=ids, use_cache=False, **trim).logits[0, -len(continuation) :]
        return float(logits.float().log_softmax(-1)[range(len(continuation)), continuation].sum())
