"""Any Hugging Face chat model, run in this process by transformers.

PyTorch is imported only when it is first needed, so a recording can answer on a computer that lacks it.
"""

import gc
import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import groupby
from typing import Any

from graphicl_utils.errors import CostError, ModelError, SettingError, check_choice, check_count, require
from graphicl_utils.llm.base import Outcome, Reply, Request, batches
from graphicl_utils.llm.chat import ChatTokenizer, HuggingFaceLLM, cached_folder, revision_of

SECONDS = 1.5e-9
"""Roughly what each parameter adds to a prompt's time on two cores."""
FEWEST_FOR_INT8 = 2e9
"""With fewer parameters, rounding changes over 3% of a model's answers, so "auto" does not choose it."""


class LocalLLM(HuggingFaceLLM):
    """A model on this machine's CPU, CUDA or MPS device. `gi.connect` describes the options."""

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
        check_choice("dtype", dtype, [None, "auto", "float32", "bfloat16", "float16", "int8"])
        if dtype == "int8" and device not in (None, "cpu"):
            raise SettingError(f'int8 runs on a CPU only. On {device}, use dtype="auto".')
        super().__init__("local", model, thinking, batch_size)
        self._revision = revision
        self._device = "cpu" if dtype == "int8" else device
        self._dtype = dtype
        self._context = None if context is None else check_count("context", context)
        self._share_prefixes = share_prefixes
        self._chat_options = (chat_template, chat_template_kwargs, thinking)

    @cached_property
    def chat(self) -> ChatTokenizer:  # type: ignore[override]
        return ChatTokenizer(self._source, self._revision, *self._chat_options)

    @cached_property
    def device(self) -> str:
        return _weights().choose_device(self._device)

    @cached_property
    def dtype(self) -> str:
        return _weights().choose_dtype(
            self._dtype, self.device, self.chat.config, small=self.parameters < FEWEST_FOR_INT8
        )

    @property
    def context(self) -> int:
        return self._context or self.chat.context

    def identity(self) -> dict[str, Any]:
        identity = {"backend": "local", "model": self.name, "dtype": self.dtype, **self.chat.identity()}
        if getattr(self.chat.config, "quantization_config", None):
            # Stored replies of such a model that lack this entry were computed without its weights' scales.
            identity["quantized"] = True
        return identity

    def known_identity(self) -> dict[str, Any]:
        known: dict[str, Any] = {"backend": "local", "model": self.name}
        if self._dtype != "auto":
            known["dtype"] = self._dtype or "float32"
        folder = cached_folder(self._source, self._revision)
        revision = revision_of(self._source, folder) if folder else self._revision
        if revision:
            known["revision"] = revision
        if self._context or any(self._chat_options):
            # The model then reads other tokens than in any recording, whose identity has no such entry.
            known["own_options"] = True
        return known

    @property
    def is_at_hand(self) -> bool:
        folder = cached_folder(self._source, self._revision)
        return folder is not None and any(folder.glob("*.safetensors"))

    def expect(self, prompts: int) -> None:
        if self.agreed:
            return
        gigabytes = 0 if self.is_at_hand else 2 * self.parameters / 1e9
        minutes = prompts * self.parameters * SECONDS / 60
        if gigabytes > 1 or minutes > 2:
            download = f", after a download of {gigabytes:.1f} GB" if gigabytes else ""
            raise CostError(
                f"The kit has no recorded answer for {prompts:,} of these prompts. Asking {self.name} takes "
                f"roughly {max(1, minutes):,.0f} min on two cores{download}."
            )

    @cached_property
    def engines(self) -> Any:
        """The loaded model. A sweep whose replies are all stored never asks for it."""
        model = _weights().load(self._source, self.chat, self.device, self.dtype, self._share_prefixes)
        from .engines import Engines

        return Engines(model, self.chat.terminator, self._share_prefixes, exact=self.dtype == "float32")

    def close(self) -> None:
        if vars(self).pop("engines", None):
            gc.collect()
            _weights().release_memory()

    def copy_for_training(self) -> Any:
        """Load the frozen model again, in a precision that passes gradients without scaling them."""
        weights = _weights()
        native = self.device != "cpu" or weights.products.has_bfloat16()
        # A model that is too small for int8 still trains well in bfloat16. Stored weights are named for the precision.
        chosen = weights.choose_dtype(self._dtype, self.device, self.chat.config, small=False)
        dtype = "bfloat16" if native and chosen in ("bfloat16", "int8") else "float32"
        return weights.load(self._source, self.chat, self.device, dtype, tuned=False)

    def run(self, requests: Iterable[Request]) -> Iterator[list[Outcome]]:
        try:
            for answer, alike in groupby(requests, lambda request: request.answer):
                if answer == "generate":
                    # Replies end at different times, and the prompts that wait take their places.
                    for batch in batches(alike, 8 * self.batch_size):
                        yield from self._generate(batch)
                else:
                    yield from map(self._score, batches(alike, self.batch_size))
        except RuntimeError as error:  # Only CUDA has a class of its own for this.
            if not re.search("out of memory|allocate memory", str(error)):
                raise
            raise ModelError(
                f"{self.device} ran out of memory for {self.name} in {self.dtype}.\n"
                'Try dtype="auto", a lower batch_size= or context=, or a smaller model.'
            ) from error

    def _score(self, batch: list[Request]) -> list[Outcome]:
        questions = [self.chat.scoring_ids(request) for request in batch]
        longest = max(len(prompt) + max(map(len, choices)) for prompt, choices in questions)
        scored = self.engines.for_length(longest).score(questions)
        outcomes: list[Outcome] = []
        for request, (prompt, _), scores in zip(batch, questions, scored, strict=True):
            # A constrained reply is the likeliest of the replies allowed.
            best = request.choices[scores.index(max(scores))]
            kept = tuple(scores) if request.answer == "score" else None
            outcomes.append((request, Reply(best, kept, prompt_tokens=len(prompt))))
        return outcomes

    def _generate(self, batch: list[Request]) -> Iterator[list[Outcome]]:
        prompts = [self.chat.encode(request.messages) for request in batch]
        limits = [request.max_tokens for request in batch]
        engine = self.engines.for_length(max(map(len, prompts)) + max(limits))
        for number, ids in engine.generate(prompts, limits, self.batch_size, self.engines.sampler(batch)):
            stopped = ids[-1] in self.engines.stop
            text = self.chat.decode(ids[:-1] if stopped else ids)
            reply = Reply(text, None, "stop" if stopped else "length", len(prompts[number]), len(ids))
            yield [(batch[number], reply)]


def _weights() -> Any:
    require("torch", "A local model")
    require("transformers", "A local model")
    from . import weights

    return weights
