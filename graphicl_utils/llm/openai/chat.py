"""Chat requests in each server's dialect, and the replies read from their answers."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Collection
from typing import Any

from graphicl_utils.llm.base import Failure, Messages, Reply, Request

from .errors import Declined, TooLong

CAPS = ("max_completion_tokens", "max_tokens")
JSON_ROOM = 16
"""Tokens allowed for the JSON around a constrained choice."""

# The parameters that a request can do without, and what results say when a model refused one.
OPTIONAL = {
    "temperature": "refused by the model, so sampling was not greedy",
    "response_format": "refused by the model, so the choice was not constrained",
    "reasoning_effort": "refused by the model, which used its default",
    "seed": "refused by the model",
    "prompt_cache_options": "",
}
# Runs of letters, digits or marks, about as long as the longest that tokenizers keep in one token.
PIECE = re.compile(r"[A-Za-z]{1,14}|[^\W\d_]{1,8}|\d{1,3}|[^\w\s]{1,16}")


def build_body(
    request: Request, kind: str, refused: Collection[str], extra: dict[str, Any]
) -> dict[str, Any]:
    """Return the parameters of a chat request, less its model and messages, for this kind of server."""
    # Ollama ignores max_completion_tokens without a word, and OpenAI's newer models refuse max_tokens.
    caps = [name for name in (CAPS if kind == "openai" else CAPS[::-1]) if name not in refused]
    body: dict[str, Any] = {caps[0]: request.max_tokens, "temperature": 0, "seed": 0}
    if kind == "openai":
        # Automatic cache writes cost more than plain input, and these prompts share too little to repay it.
        body["prompt_cache_options"] = {"mode": "explicit"}
    if kind == "vllm":
        body["repetition_penalty"] = 1.0  # Otherwise the model's generation config decides.
    if request.answer == "choice" and kind == "vllm":
        body["structured_outputs"] = {"choice": list(request.choices)}
    elif request.answer == "choice":
        answer = {"type": "string", "enum": list(request.choices)}
        schema = {
            "type": "object",
            "properties": {"answer": answer},
            "required": ["answer"],
            "additionalProperties": False,
        }
        body["response_format"] = {
            "type": "json_schema",
            "json_schema": {"name": "answer", "strict": True, "schema": schema},
        }
        body[caps[0]] += JSON_ROOM
    return body | extra


def cautious_count(messages: Messages) -> int:
    """Return more tokens than nearly any text takes: one for a digit, and one for three other bytes."""
    text = "".join(message["content"] for message in messages)
    digits = sum(map(text.count, "0123456789"))
    return math.ceil((len(text.encode(errors="replace")) - digits) / 3) + digits + 8 * (len(messages) + 1)


def least_count(messages: Messages) -> int:
    """Return fewer tokens than nearly any text takes."""
    return sum(len(PIECE.findall(message["content"])) for message in messages)


def read_reply(request: Request, answer: Any, expected: int, notes: dict[str, Any]) -> Reply | Failure:
    """Read a chat completion, given the prompt tokens `expected` at least. A malformed one raises."""
    choice, usage = answer["choices"][0], answer.get("usage") or {}
    text, refusal = choice["message"].get("content") or "", choice["message"].get("refusal")
    finish = choice.get("finish_reason")
    read, written = int(usage.get("prompt_tokens") or 0), int(usage.get("completion_tokens") or 0)
    if 0 < read < 0.75 * expected:
        return TooLong(
            f"The server cut the prompt: it read {read} tokens of about {expected} or more. Widen its window "
            "(OLLAMA_CONTEXT_LENGTH for Ollama), and connect with context= no larger than that."
        )
    # Neither is stored, because the same prompt often gets an answer the next time.
    if refusal or finish == "content_filter":
        return Declined(f"The model refused ({str(refusal or finish)[:200]}).")
    if not text.strip() and finish != "length":
        return Declined("The reply was empty.")
    if finish in ("abort", "error"):
        return Failure("The server gave up in the middle of the reply.")
    if not read:
        read, written = cautious_count(request.messages), request.max_tokens
        notes = notes | {"usage": "not reported, so tokens are estimates and a cut prompt would go unseen"}
    if request.answer == "choice":
        text = _unwrap(text)
        if text.strip() not in request.choices and finish != "length":
            notes = notes | {"choice": "the server did not keep to the choices"}
    return Reply(text, None, "length" if finish == "length" else "stop", read, written, notes)


def _unwrap(text: str) -> str:
    try:
        return str(json.loads(text)["answer"])
    except (ValueError, TypeError, KeyError):
        return text
