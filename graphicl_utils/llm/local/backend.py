"""Any Hugging Face chat model, run in this process by transformers."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from graphicl_utils.errors import ModelError, check_choice, check_count, require
from graphicl_utils.llm.base import LLM, Failure, Messages, Outcome, Reply, Request
from graphicl_utils.llm.chat import ChatTokenizer

if TYPE_CHECKING:
    from .engines import Engines


class LocalLLM(LLM):
    """A model on this machine's CPU, CUDA or MPS device.

    `device` defaults to the best one present. `dtype` is "float32", "bfloat16", "float16", "int8" (CPU only) or
    "auto", the fastest that the device runs well; by default it is half precision on CUDA and float32 elsewhere.
    `thinking=True` lets a model that has a thinking mode use it. `context` lowers the window. Up to `batch_size`
    replies are written together. `share_prefixes=False` runs each sequence on its own, as a reference.
    """

    def __init__(
        self,
        model: str,
        *,
        revision: str | None = None,
        device: str | None = None,
        dtype: str | None = None,
        context: int | None = None,
        batch_size: int = 16,
        share_prefixes: bool = True,
        chat_template: str | None = None,
        chat_template_kwargs: dict[str, Any] | None = None,
        thinking: bool = False,
    ) -> None:
        self.name, self.spec, self.pinned = model, f"local:{model}", revision is not None
        self._source = str(Path(model).expanduser()) if model.startswith("~") else model
        check_choice("thinking", thinking, [True, False])
        self.thinking, self.answers = thinking, ("generate",) if thinking else ("score", "generate", "choice")
        self._context = None if context is None else check_count("context", context)
        self.batch_size, self._share_prefixes = check_count("batch_size", batch_size), share_prefixes
        require("torch", "A local model")
        require("transformers", "A local model")
        from .weights import choose

        self.device, self.dtype = choose(device, dtype)
        self.chat = ChatTokenizer(self._source, revision, chat_template, chat_template_kwargs, thinking)

    @cached_property
    def context(self) -> int:
        return self._context or self.chat.context

    def identity(self) -> dict[str, Any]:
        return {"backend": "local", "model": self.name, "dtype": self.dtype, **self.chat.identity()}

    def scoring_identity(self) -> dict[str, Any]:
        return self.chat.scoring_identity()

    def count_tokens(self, messages: Messages) -> int:
        return len(self.chat.encode(messages))

    @cached_property
    def engines(self) -> Engines:
        """The loaded model. A sweep whose replies are all stored never asks for it."""
        from . import weights
        from .engines import Engines

        weights.check_memory(self.name, self.chat.config, self.device, self.dtype)
        model = weights.load(self._source, self.chat, self.device, self.dtype, self._share_prefixes)
        return Engines(model, self.chat.terminator, self._share_prefixes, exact=self.dtype == "float32")

    def copy_for_training(self) -> Any:
        """Load the frozen model again, in a precision that passes gradients without scaling them."""
        from . import products, weights

        low = self.dtype in ("bfloat16", "int8") and (self.device != "cpu" or products.has_bfloat16())
        dtype = "bfloat16" if low else "float32"
        weights.check_memory(self.name, self.chat.config, self.device, dtype)
        return weights.load(self._source, self.chat, self.device, dtype, tuned=False)

    def run(self, requests: Iterable[Request]) -> Iterator[list[Outcome]]:
        for batch in self._batches(requests):
            try:
                yield from (self._generate if batch[0].answer == "generate" else self._score)(batch)
            except RuntimeError as error:  # Only CUDA has a class of its own for this.
                if not any(words in str(error) for words in ("out of memory", "allocate memory")):
                    raise
                raise ModelError(
                    f"{self.device} ran out of memory for {self.name} in {self.dtype}.\n"
                    'Try dtype="auto", a lower batch_size= or context=, or a smaller model.'
                ) from error

    def _batches(self, requests: Iterable[Request]) -> Iterator[list[Request]]:
        batch: list[Request] = []
        for request in requests:
            check_choice("A local model's answer mode", request.answer, self.answers)
            if batch:
                # Scoring needs no memory per prompt, so an item's prompts stay together and share their prefix.
                together = (
                    request.answer != "generate" and request.group == batch[-1].group and len(batch) < 256
                )
                # Replies end at different times, and the prompts that wait take their places.
                most = self.batch_size * (8 if request.answer == "generate" else 1)
                if request.answer != batch[-1].answer or (len(batch) >= most and not together):
                    yield batch
                    batch = []
            batch.append(request)
        if batch:
            yield batch

    def _score(self, batch: list[Request]) -> Iterator[list[Outcome]]:
        questions = [self.chat.scoring_ids(request) for request in batch]
        longest = max(len(prompt) + max(map(len, choices)) for prompt, choices in questions)
        outcomes: list[Outcome] = []
        scored = self.engines.for_length(longest).score(questions)
        for request, (prompt, _), scores in zip(batch, questions, scored, strict=True):
            if any(score != score for score in scores):
                outcomes.append(
                    (request, Failure(f'The model gave NaN in {self.dtype}. Try dtype="float32".'))
                )
            else:
                best = request.choices[scores.index(max(scores))]
                # A constrained reply is the likeliest of the replies allowed.
                kept = tuple(scores) if request.answer == "score" else None
                outcomes.append((request, Reply(best, kept, prompt_tokens=len(prompt))))
        yield outcomes

    def _generate(self, batch: list[Request]) -> Iterator[list[Outcome]]:
        prompts = [self.chat.encode(request.messages) for request in batch]
        limits = [request.max_tokens for request in batch]
        engine = self.engines.for_length(max(map(len, prompts)) + max(limits))
        for number, ids in engine.generate(prompts, limits, self.batch_size):
            stopped = ids[-1] in self.engines.stop
            text = self.chat.decode(ids[:-1] if stopped else ids)
            reply = Reply(text, None, "stop" if stopped else "length", len(prompts[number]), len(ids))
            yield [(batch[number], reply)]
