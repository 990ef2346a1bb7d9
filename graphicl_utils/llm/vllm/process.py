"""The one vLLM engine of this process. An engine claims the GPU's free memory, so two cannot coexist."""

from __future__ import annotations

import gc
import os
from contextlib import suppress
from typing import Any

from graphicl_utils.errors import ModelError, SettingError, require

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
            raise SettingError(
                f"vLLM does not know an option: {error}. See `vllm serve --help=all`."
            ) from None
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


def stop() -> None:
    """End the engine's child process, which holds the GPU memory. `vllm.LLM` has no method for this."""
    if _running:
        with suppress(Exception):  # It may have died already.
            _running.pop()[1].llm_engine.engine_core.shutdown()
        gc.collect()
