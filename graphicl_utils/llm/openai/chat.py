"""Chat requests in each server's dialect, and the replies read from their answers."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Collection
from contextlib import suppress
from typing import Any

from graphicl_utils.llm.base import Failure, Messages, Reply, Request

from .errors import Declined, TooLong

CAPS = ("max_completion_tokens", "max_tokens")
JSON_ROOM = 16
"""Tokens allowed for the JSON around a constrained choice."""
# What a request can do without, and what results say when a model refused it.
OPTIONAL = {
    "temperature": "refused by the model, so sampling was not greedy",
    "response_format": "refused by the model, so the choice was not constrained",
    "reasoning_effort": "refused by the model, which used its default",
    "seed": "refused by the model",
    "system": "refused by the model, so the system message was joined to the user's",
    "prompt_cache_options": "",
}
# About the longest runs that tokenizers keep in one token: of Latin letters, digits, marks, Chinese
# characters, kana and hangul, the other scripts that have no spaces (Thai to Khmer), and all the rest.
PIECE = re.compile(
    r"[A-Za-z]{1,14}|[0-9]{1,3}|[!-/:-@\[-`{-~]{1,16}|[\u3400-\u9fff]{1,2}|[\u3040-\u30ff\uac00-\ud7af]{1,3}"
    r"|[\u0e00-\u109f\u1780-\u17ff]{1,5}|[^\s!-~\u3040-\u9fff]{1,8}"
)


def build_body(
    request: Request, kind: str, refused: Collection[str], extra: dict[str, Any], thinking: bool | None = None
) -> dict[str, Any]:
    """Return a chat request, less its model's name, for this kind of server and without what it `refused`."""
    messages = request.messages
    if "system" in refused and messages[0]["role"] == "system":
        system, user, *rest = messages
        messages = [{**user, "content": f"{system['content']}\n\n{user['content']}"}, *rest]
    # Ollama ignores max_completion_tokens without a word, and OpenAI's newer models refuse max_tokens.
    cap = next(name for name in (CAPS if kind == "openai" else CAPS[::-1]) if name not in refused)
    body: dict[str, Any] = {"messages": messages, cap: request.max_tokens, "temperature": 0, "seed": 0}
    if kind == "openai":
        # Automatic cache writes cost more than plain input, and these prompts share too little to repay it.
        body["prompt_cache_options"] = {"mode": "explicit"}
    if kind == "vllm":
        body["repetition_penalty"] = 1.0  # Otherwise the model's generation config decides.
    if request.answer == "choice" and kind == "vllm":
        body["structured_outputs"] = {"choice": list(request.choices)}
    elif request.answer == "choice":
        fields = {"answer": {"type": "string", "enum": list(request.choices)}}
        schema = {
            "type": "object",
            "properties": fields,
            "required": ["answer"],
            "additionalProperties": False,
        }
        named = {"name": "answer", "strict": True, "schema": schema}
        body["response_format"] = {"type": "json_schema", "json_schema": named}
        body[cap] += JSON_ROOM
    body |= extra
    if thinking is not None and kind in ("vllm", "llamacpp"):
        body["chat_template_kwargs"] = {"enable_thinking": thinking, **extra.get("chat_template_kwargs", {})}
    elif thinking is not None:
        body.setdefault("reasoning_effort", "medium" if thinking else "none")
    return {name: value for name, value in body.items() if name not in refused}


def cautious_count(messages: Messages) -> int:
    """Return more tokens than nearly any text takes: one for a digit, and one for three other bytes."""
    data = "".join(message["content"] for message in messages).encode(errors="replace")
    others = len(data.translate(None, b"0123456789"))
    return math.ceil(others / 3) + len(data) - others + 8 * (len(messages) + 1)


def least_count(messages: Messages) -> int:
    """Return fewer tokens than nearly any text takes."""
    return sum(len(PIECE.findall(message["content"])) for message in messages)


def read_reply(
    request: Request, answer: Any, refused: Collection[str], expected: int, window: int | None
) -> Reply | Failure:
    """Read a chat completion, given the prompt tokens `expected` at least. A malformed one raises."""
    choice, usage = answer["choices"][0], answer.get("usage") or {}
    content, finish = choice["message"].get("content"), str(choice.get("finish_reason")).lower()
    text, refusal = _blocks(content, "text"), choice["message"].get("refusal") or _blocks(content, "refusal")
    ran_out = finish in ("length", "max_tokens", "model_length")
    read, written = int(usage.get("prompt_tokens") or 0), int(usage.get("completion_tokens") or 0)
    if 0 < read < 0.75 * expected or read + written > (window or math.inf):
        return TooLong(
            f"The server cut the prompt: it kept {read} tokens. Widen its window "
            "(OLLAMA_CONTEXT_LENGTH for Ollama), and connect with context= no larger than that."
        )
    # Neither is stored, because the same prompt often gets an answer the next time.
    if refusal or finish == "content_filter":
        return Declined(f"The model refused ({str(refusal or finish)[:200]}).")
    if not text.strip() and not ran_out:
        return Declined("The reply was empty.")
    if finish in ("abort", "error"):
        return Failure("The server gave up in the middle of the reply.")
    notes = {name: note for name, note in OPTIONAL.items() if note and name in refused}
    if not read:
        read, written = cautious_count(request.messages), request.max_tokens
        notes["usage"] = "not reported, so tokens are estimates and a cut prompt would go unseen"
    if request.answer == "choice":
        with suppress(ValueError, TypeError, KeyError):
            text = str(json.loads(text)["answer"])
        if text.strip() not in request.choices and not ran_out:
            notes["choice"] = "the server did not keep to the choices"
    else:
        notes.pop("response_format", None)
    return Reply(text, None, "length" if ran_out else "stop", read, written, notes)


def _blocks(content: Any, kind: str) -> str:
    """Join a message's blocks of one kind, which leaves out its thinking. A plain string is a text block."""
    if isinstance(content, list):
        return "".join(_blocks(block, kind) for block in content)
    block = content if isinstance(content, dict) else {"text": content}
    wanted = block.get("type", kind) in (kind, f"output_{kind}") and not block.get("thought")
    return "".join(block.get(kind) or "") if wanted else ""
