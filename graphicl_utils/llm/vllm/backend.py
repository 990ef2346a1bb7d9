"""A Hugging Face chat model on a vLLM engine that this process starts."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from graphicl_utils.errors import ModelError, SettingError, check_choice, check_count
from graphicl_utils.llm.base import LLM, Failure, Messages, Outcome, Reply, Request
from graphicl_utils.llm.chat import ChatTokenizer, Ids

from . import process
from .scoring import Tally, scored_reply

# Engine options that decide where and how fast a model runs. Any other is taken to change its replies.
PLUMBING = frozenset(
    """async_scheduling block_size compilation_config cpu_offload_gb disable_custom_all_reduce
    disable_log_stats distributed_executor_backend download_dir enable_chunked_prefill enable_prefix_caching
    enforce_eager gpu_memory_utilization hf_token kv_cache_memory_bytes max_logprobs max_model_len
    max_num_batched_tokens max_num_seqs pipeline_parallel_size seed tensor_parallel_size""".split()  # noqa: SIM905
)
# The kit tokenizes prompts itself, and needs raw log-probabilities.
RESERVED = frozenset({"tokenizer", "tokenizer_revision", "skip_tokenizer_init", "logprobs_mode"})


class VllmLLM(LLM):
    """A model on vLLM. `batch_size` prompts go to the engine at once, and other options go to `vllm.LLM`."""

    def __init__(
        self,
        model: str,
        *,
        revision: str | None = None,
        context: int | None = None,
        batch_size: int = 256,
        chat_template: str | None = None,
        chat_template_kwargs: dict[str, Any] | None = None,
        thinking: bool = False,
        **engine_options: Any,
    ) -> None:
        check_choice("thinking", thinking, [True, False])
        self.name, self.spec, self.thinking = model, f"vllm:{model}", thinking
        self.answers = ("generate",) if thinking else ("score", "generate", "choice")
        self.batch_size = check_count("batch_size", batch_size)
        if reserved := RESERVED & set(engine_options):
            raise SettingError(f"The kit sets vLLM's {min(reserved)} itself. Leave that option out.")
        source = str(Path(model).expanduser()) if model.startswith("~") else model
        self.chat = ChatTokenizer(source, revision, chat_template, chat_template_kwargs, thinking)
        short = _short_window(self.chat.config.get_text_config())
        usual = engine_options.get("max_model_len") or short or self.chat.context
        window = check_count("context (max_model_len)", usual if context is None else context)
        self._settings = {**engine_options, "model": source, "max_model_len": window}
        if not self.chat.is_folder:
            self._settings["revision"] = self.chat.revision
        self._options = {name: value for name, value in engine_options.items() if name not in PLUMBING}
        if window <= short:
            self._options["rope"] = "short"

    @property
    def context(self) -> int:
        return int(self._settings["max_model_len"])

    def identity(self) -> dict[str, Any]:
        plain = json.loads(json.dumps(self._options, default=str))
        return {**plain, "backend": "vllm", "model": self.name, **self.chat.identity()}

    def scoring_identity(self) -> dict[str, Any]:
        return self.chat.scoring_identity()

    def count_tokens(self, messages: Messages) -> int:
        return len(self.chat.encode(messages))

    def close(self) -> None:
        """Stop the engine and free its GPUs. The next request starts it again."""
        if process.is_running(self._settings):
            process.stop()

    def run(self, requests: Iterable[Request]) -> Iterator[list[Outcome]]:
        waiting = iter(requests)
        # Jupyter's interrupt also reaches the engine's process, so an engine left running may be dead.
        inherited = process.is_running(self._settings)
        while chunk := list(islice(waiting, self.batch_size)):
            try:
                outcomes = list(self._answer(chunk))
            except ModelError:
                if not inherited:
                    raise
                outcomes = list(self._answer(chunk))
            inherited = False
            yield outcomes

    def _answer(self, chunk: list[Request]) -> Iterator[Outcome]:
        scored: list[tuple[Request, list[Tally]]] = []
        written: list[tuple[Request, Ids]] = []
        encoded = [
            (*self.chat.scoring_ids(r), r) if r.answer == "score" else (self.chat.encode(r.messages), [], r)
            for r in chunk
        ]
        # Sorting puts prompts with a common prefix side by side, while its cache is still there.
        for prompt, choices, request in sorted(encoded, key=lambda entry: entry[0]):
            if (needed := len(prompt) + max(map(len, choices), default=1)) > self.context:
                yield request, Failure(f"The prompt needs {needed} tokens of {self.context}. Raise context=.")
            elif choices:
                scored.append((request, [Tally(prompt, choice) for choice in choices]))
            else:
                written.append((request, prompt))
        self._score([tally for _, tallies in scored for tally in tallies])
        yield from ((request, scored_reply(request, tallies)) for request, tallies in scored)
        yield from self._write(written)

    def _score(self, tallies: list[Tally]) -> None:
        """Probe until every tally is finished."""
        while unfinished := [tally for tally in tallies if not tally.finished]:
            outputs = process.generate(self._settings, [tally.probe() for tally in unfinished])
            for tally, output in zip(unfinished, outputs, strict=True):
                if isinstance(output, Failure):
                    tally.failure = output
                    continue
                steps = [{token: odds.logprob for token, odds in step.items()} for step in output.logprobs]
                tally.advance(output.token_ids, steps)

    def _write(self, written: list[tuple[Request, Ids]]) -> Iterator[Outcome]:
        jobs = [(prompt, self._sampling(request)) for request, prompt in written]
        for (request, prompt), output in zip(written, process.generate(self._settings, jobs), strict=True):
            if not isinstance(output, Failure):
                output = Reply(output.text, None, output.finish_reason, len(prompt), len(output.token_ids))
            yield request, output

    def _sampling(self, request: Request) -> dict[str, Any]:
        # vLLM's defaults are 16 tokens at temperature 1.
        params = {
            "temperature": 0.0,
            "max_tokens": request.max_tokens,
            "stop_token_ids": [self.chat.terminator],
        }
        if self.thinking:  # A control token may be what ends the thought, and the parser must see it.
            params |= {"skip_special_tokens": False, "spaces_between_special_tokens": False}
        if request.answer == "choice":
            constraint = process.library("sampling_params").StructuredOutputsParams
            params["structured_outputs"] = constraint(choice=list(request.choices))
        return params


def _short_window(config: Any) -> int:
    """Return the window above which vLLM gives even short prompts a LongRoPE model's long factors, or 0."""
    rope = getattr(config, "rope_parameters", None) or {}
    name = "original_max_position_embeddings"
    return int(getattr(config, name, rope.get(name, 0))) if rope.get("rope_type") == "longrope" else 0
