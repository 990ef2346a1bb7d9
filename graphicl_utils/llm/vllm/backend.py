"""A Hugging Face chat model on a vLLM engine that this process starts."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from graphicl_utils.errors import ModelError, SettingError, check_count
from graphicl_utils.llm.base import LLM, Failure, Messages, Outcome, Reply, Request
from graphicl_utils.llm.chat import ChatTokenizer, Ids

from . import process as vllm_process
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

    answers = ("score", "generate", "choice")

    def __init__(
        self,
        model: str,
        *,
        revision: str | None = None,
        context: int | None = None,
        batch_size: int = 256,
        chat_template: str | None = None,
        chat_template_kwargs: dict[str, Any] | None = None,
        **engine_options: Any,
    ) -> None:
        self.name, self.spec = model, f"vllm:{model}"
        self.batch_size = check_count("batch_size", batch_size)
        if reserved := RESERVED & set(engine_options):
            raise SettingError(f"The kit sets vLLM's {min(reserved)} itself. Leave that option out.")
        window = engine_options.get("max_model_len") if context is None else context
        self._context = None if window is None else check_count("context (max_model_len)", window)
        source = str(Path(model).expanduser()) if model.startswith("~") else model
        self.chat = ChatTokenizer(source, revision, chat_template, chat_template_kwargs)
        self._options = engine_options
        self._settings = {**engine_options, "model": source, "max_model_len": self.context}
        if not self.chat.is_folder:
            self._settings["revision"] = self.chat.revision

    @property
    def context(self) -> int:
        return self._context or self.chat.context

    def identity(self) -> dict[str, Any]:
        options = {name: value for name, value in self._options.items() if name not in PLUMBING}
        plain = json.loads(json.dumps(options, default=str))
        return {**plain, "backend": "vllm", "model": self.name, **self.chat.identity()}

    def count_tokens(self, messages: Messages) -> int:
        return len(self.chat.encode(messages))

    def close(self) -> None:
        """Stop the engine and free its GPUs. The next request starts it again."""
        if vllm_process.is_running(self._settings):
            vllm_process.stop()

    def run(self, requests: Iterable[Request]) -> Iterator[list[Outcome]]:
        waiting = iter(requests)
        # Jupyter's interrupt also reaches the engine's process, so an engine left running may be dead.
        inherited = vllm_process.is_running(self._settings)
        while chunk := list(islice(waiting, self.batch_size)):
            try:
                outcomes = self._answer(chunk)
            except ModelError:
                if not inherited:
                    raise
                outcomes = self._answer(chunk)
            inherited = False
            yield outcomes

    def _answer(self, chunk: list[Request]) -> list[Outcome]:
        outcomes: list[Outcome] = []
        fitting: list[tuple[Request, Ids, list[Ids]]] = []
        for request in chunk:
            scoring = request.answer == "score"
            prompt, choices = (
                self.chat.scoring_ids(request) if scoring else (self.chat.encode(request.messages), [])
            )
            needed = len(prompt) + max(map(len, choices), default=1)
            if needed > self.context:
                reason = (
                    f"The prompt needs {needed} tokens, and the window holds {self.context}. Raise context=."
                )
                outcomes.append((request, Failure(reason)))
            else:
                fitting.append((request, prompt, choices))
        # Sorting puts prompts with a common prefix side by side, while its cache is still there.
        fitting.sort(key=lambda entry: entry[1])
        outcomes += self._score([entry for entry in fitting if entry[2]])
        return outcomes + self._write(
            [(request, prompt) for request, prompt, choices in fitting if not choices]
        )

    def _score(self, entries: list[tuple[Request, Ids, list[Ids]]]) -> list[Outcome]:
        tallies = [[Tally(prompt, choice) for choice in choices] for _, prompt, choices in entries]
        while unfinished := [tally for row in tallies for tally in row if not tally.finished]:
            outputs = self._generate([tally.probe() for tally in unfinished])
            for tally, output in zip(unfinished, outputs, strict=True):
                if isinstance(output, Failure):
                    tally.failure = output
                else:
                    steps = [
                        {token: entry.logprob for token, entry in step.items()} for step in output.logprobs
                    ]
                    tally.advance(output.token_ids, steps)
        return [(entry[0], scored_reply(entry[0], row)) for entry, row in zip(entries, tallies, strict=True)]

    def _write(self, entries: list[tuple[Request, Ids]]) -> list[Outcome]:
        outputs = self._generate([(prompt, self._sampling(request)) for request, prompt in entries])
        outcomes: list[Outcome] = []
        for (request, prompt), output in zip(entries, outputs, strict=True):
            if not isinstance(output, Failure):
                output = Reply(output.text, None, output.finish_reason, len(prompt), len(output.token_ids))
            outcomes.append((request, output))
        return outcomes

    def _sampling(self, request: Request) -> dict[str, Any]:
        # vLLM's defaults are 16 tokens at temperature 1.
        params = {
            "temperature": 0.0,
            "max_tokens": request.max_tokens,
            "stop_token_ids": [self.chat.terminator],
        }
        if request.answer == "choice":
            constraint = vllm_process.library("sampling_params").StructuredOutputsParams
            params["structured_outputs"] = constraint(choice=list(request.choices))
        return params

    def _generate(self, jobs: list[tuple[Ids, dict[str, Any]]]) -> list[Any]:
        """Return vLLM's completion, or a Failure, for each prompt and its sampling parameters."""
        if not jobs:
            return []
        engine = vllm_process.engine_for(self._settings)
        sampling = vllm_process.library("sampling_params").SamplingParams
        try:
            prompts = [{"prompt_token_ids": prompt} for prompt, _ in jobs]
            results = engine.generate(prompts, [sampling(**params) for _, params in jobs], use_tqdm=False)
        except (vllm_process.library("exceptions").VLLMValidationError, ValueError) as error:
            if len(jobs) == 1:
                return [Failure(f"vLLM rejected the prompt: {error}")]
            # One bad prompt aborts the whole call, so halve it until that prompt stands alone.
            return self._generate(jobs[: len(jobs) // 2]) + self._generate(jobs[len(jobs) // 2 :])
        except BaseException as error:
            # Unfinished requests would come back among the next call's results.
            vllm_process.stop()
            if not isinstance(error, Exception):
                raise
            raise ModelError(
                f"The vLLM engine stopped: {error}\nIts log, above, has the cause; if memory ran out, lower "
                "gpu_memory_utilization= or max_num_seqs=. Run again to go on from the stored replies."
            ) from error
        completions = [result.outputs[0] for result in results]
        return [
            done
            if done.finish_reason in ("stop", "length")
            else Failure(f"vLLM ended with {done.finish_reason}.")
            for done in completions
        ]
