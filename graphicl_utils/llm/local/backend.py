"""Any Hugging Face chat model, run in this process by transformers."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from graphicl_utils.datasets.hub import load_cached_first
from graphicl_utils.errors import ModelError, SettingError, check_choice, check_count, require
from graphicl_utils.llm.base import LLM, Failure, Messages, Outcome, Reply, Request
from graphicl_utils.llm.chat import ChatTokenizer

if TYPE_CHECKING:
    from .engines import Engines


class LocalLLM(LLM):
    """A model on this machine's CPU, CUDA or MPS device.

    `device` defaults to the best one present, and `dtype` to half precision on CUDA and float32 elsewhere.
    `context` lowers the window. `batch_size` prompts are generated together. `share_prefixes=False` runs
    each sequence on its own.
    """

    answers = ("score", "generate")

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
    ) -> None:
        self.name, self.spec = model, f"local:{model}"
        self._source = str(Path(model).expanduser()) if model.startswith("~") else model
        check_choice("dtype", dtype, [None, "float32", "bfloat16", "float16"])
        self._context = None if context is None else check_count("context", context)
        self.batch_size, self._share_prefixes = check_count("batch_size", batch_size), share_prefixes
        torch = require("torch", "A local model")
        self.device = _device(torch, device)
        half = "bfloat16" if self.device.startswith("cuda") and torch.cuda.is_bf16_supported() else "float16"
        self.dtype = dtype or (half if self.device.startswith("cuda") else "float32")
        self.chat = ChatTokenizer(self._source, revision, chat_template, chat_template_kwargs)

    @cached_property
    def context(self) -> int:
        return self._context or self.chat.context

    def identity(self) -> dict[str, Any]:
        return {"backend": "local", "model": self.name, "dtype": self.dtype, **self.chat.identity()}

    def count_tokens(self, messages: Messages) -> int:
        return len(self.chat.encode(messages))

    @cached_property
    def engines(self) -> Engines:
        """The loaded model. A sweep whose replies are all stored never asks for it."""
        import torch
        import transformers

        from .engines import Engines

        options = {"dtype": getattr(torch, self.dtype)}
        if not self.chat.is_folder:
            options["revision"] = self.chat.revision
        open_model = partial(transformers.AutoModelForCausalLM.from_pretrained, self._source, **options)

        def load() -> Any:
            return load_cached_first(self.name, open_model).to(self.device).eval()

        try:
            return Engines(load, self.chat.terminator, self._share_prefixes)
        except torch.OutOfMemoryError as error:
            raise ModelError(
                f"{self.name} does not fit on {self.device}. Try a smaller model or dtype=."
            ) from error

    def run(self, requests: Iterable[Request]) -> Iterator[list[Outcome]]:
        import torch

        for batch in self._batches(requests):
            try:
                yield from (self._score if batch[0].answer == "score" else self._generate)(batch)
            except torch.OutOfMemoryError as error:
                raise ModelError(
                    f"{self.device} ran out of memory. Lower batch_size= or context=."
                ) from error

    def _batches(self, requests: Iterable[Request]) -> Iterator[list[Request]]:
        batch: list[Request] = []
        for request in requests:
            check_choice("A local model's answer mode", request.answer, self.answers)
            if batch:
                # Scoring needs no memory per prompt, so an item's prompts stay together and share their prefix.
                together = request.answer == "score" and request.group == batch[-1].group and len(batch) < 256
                # Replies end at different times, and the prompts that wait take their places.
                most = self.batch_size * (1 if request.answer == "score" else 8)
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
                outcomes.append((request, Reply(best, tuple(scores), prompt_tokens=len(prompt))))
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


def _device(torch: Any, chosen: str | None) -> str:
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    usable = [name for name, found in present.items() if found]
    if chosen is not None and str(chosen).partition(":")[0] not in usable:
        raise SettingError(f"PyTorch finds no device {chosen!r} here. Choose from {', '.join(usable)}.")
    return usable[0] if chosen is None else str(chosen)
