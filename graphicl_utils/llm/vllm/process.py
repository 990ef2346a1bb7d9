"""The one vLLM engine of this process. An engine claims the GPU's free memory, so two cannot coexist."""

from __future__ import annotations

import gc
import os
from contextlib import suppress
from typing import Any

from graphicl_utils.errors import ModelError, SettingError, require
from graphicl_utils.llm.base import Failure

_running: list[tuple[dict[str, Any], Any]] = []


def library(module: str) -> Any:
    """Import one of vLLM's modules, with its usage statistics off."""
    os.environ.setdefault("VLLM_NO_USAGE_STATS", "1")
    return require(f"vllm.{module}", "The vllm backend", "vllm")


def is_running(settings: dict[str, Any]) -> bool:
    return bool(_running) and _running[0][0] == settings


def engine_for(settings: dict[str, Any]) -> Any:
    """Return the engine with these settings, starting it in place of any other."""
    if is_running(settings):
        return _running[0][1]
    stop()
    start = library("entrypoints.llm").LLM
    try:
        engine = start(**settings)
    except Exception as error:
        if isinstance(error, TypeError) and "keyword" in str(error):
            raise SettingError(f"vLLM has no such option: {error}. See `vllm serve --help=all`.") from None
        raise ModelError(
            f"vLLM could not start {settings['model']}: {error}\n"
            "Its log, above, has the cause. The usual remedies:\n"
            "- Out of memory: lower context=, raise tensor_parallel_size=, or use quantised weights.\n"
            "- tensor_parallel_size must divide the attention heads, and not exceed this machine's GPUs.\n"
            '- A script must run the sweep under `if __name__ == "__main__":`.\n'
            "- A GPU still held by an earlier model is freed by restarting the kernel."
        ) from error
    _running.append((settings, engine))
    return engine


def generate(settings: dict[str, Any], jobs: list[tuple[list[int], dict[str, Any]]]) -> list[Any]:
    """Return vLLM's completion, or a Failure, for each prompt and its sampling parameters."""
    if not jobs:
        return []
    engine, sampling = engine_for(settings), library("sampling_params").SamplingParams
    try:
        prompts = [{"prompt_token_ids": prompt} for prompt, _ in jobs]
        results = engine.generate(prompts, [sampling(**params) for _, params in jobs], use_tqdm=False)
    except (library("exceptions").VLLMValidationError, ValueError) as error:
        if len(jobs) == 1:
            return [Failure(f"vLLM rejected the prompt: {error}")]
        # One bad prompt aborts the whole call, so halve it until that prompt stands alone.
        return generate(settings, jobs[: len(jobs) // 2]) + generate(settings, jobs[len(jobs) // 2 :])
    except BaseException as error:
        stop()  # Unfinished requests would come back among the next call's results.
        if not isinstance(error, Exception):
            raise
        raise ModelError(
            f"The vLLM engine stopped: {error}\nIts log, above, has the cause; if memory ran out, lower "
            "gpu_memory_utilization= or max_num_seqs=. Run again to go on from the stored replies."
        ) from error
    return [
        done
        if done.finish_reason in ("stop", "length")
        else Failure(f"vLLM ended with {done.finish_reason}.")
        for done in (result.outputs[0] for result in results)
    ]


def stop() -> None:
    """End the engine's child process, which holds the GPU memory. `vllm.LLM` has no method for this."""
    if _running:
        with suppress(Exception):  # It may have died already.
            _running.pop()[1].llm_engine.engine_core.shutdown()
        gc.collect()
