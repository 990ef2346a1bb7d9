"""What an error from the server means: drop a parameter, fail one request, or stop the run."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import Any

from graphicl_utils.errors import ModelError
from graphicl_utils.llm.base import Failure, Outcome

from .endpoint import NO_CREDIT, Endpoint

TOO_LONG = re.compile(
    "context_length_exceeded|exceed_context_size_error|maximum (context|model) length"
    "|(exceeds|longer than) the.* context|(prompt|input) is too long"
)
NO_SYSTEM = re.compile(r"(system|developer) (role|message|prompt|instruction)|roles must alternate", re.I)
UNSUPPORTED = re.compile(
    "unsupported|not support|unknown|unrecogni|not permitted|not allowed|deprecated", re.I
)


class TooLong(Failure):
    """The prompt exceeds the server's window, which says nothing about other prompts."""


class Declined(Failure):
    """The server works, but gave no answer to this prompt."""


def suspect(status: int, error: Any, sent: Collection[str]) -> str | None:
    """Return the parameter among those `sent`, or "system", that an error names first, in whatever words."""
    text = str(error)
    if TOO_LONG.search(text):
        return None
    # llama.cpp passes on a chat template's complaint as a server error.
    if status in (400, 422, 500) and "system" in sent and NO_SYSTEM.search(text):
        return "system"
    text = str(_field(error, "param") or text).lower().replace("json_schema", "response_format")
    for word in re.findall(r"\w+", text) if status in (400, 422) else ():
        # A cap that is merely too high is the user's to lower.
        if word in sent and word != "system" and (word[:4] != "max_" or UNSUPPORTED.search(str(error))):
            return word
    return None


def judge(status: int, error: Any, endpoint: Endpoint) -> Failure:
    """Return the failure of one request, or raise ModelError if no other could succeed either."""
    said = endpoint.redact(_field(error, "message") or error)
    code, param = _field(error, "code"), _field(error, "param")
    if status == 401:
        raise endpoint.refused_key()
    if status == 402 or NO_CREDIT.search(str(error)):
        raise ModelError(
            f"The account's credit or spending limit is used up ({said}).\n"
            "Add credit or raise the limit, then run again: the replies so far are stored."
        )
    if status in (403, 404, 405, 501) or code == "model_not_found":
        raise ModelError(
            f"{endpoint.url} does not offer the model {endpoint.model!r} to this key ({said}).\n"
            "Check the model's name, that it has not been retired, and that base_url ends in /v1."
        )
    if status == 413 or TOO_LONG.search(str(error)):
        return TooLong(f"The prompt is too long ({said}). Connect with a smaller context=.")
    if code in ("invalid_prompt", "content_filter", "content_policy_violation"):
        return Declined(f"The model refused ({said}).")
    if status in (400, 422) and param and not str(param).startswith(("messages", "prompt[")):
        raise ModelError(f"{endpoint.url} rejects the parameter {param} ({said}). Change that setting.")
    return (Declined if status in (400, 422) else Failure)(f"HTTP {status}: {said}")


def watch(streak: set[object], patience: int, outcomes: list[Outcome]) -> None:
    """Add to the `streak` of requests that have brought nothing, and stop the run at `patience` of them."""
    for request, outcome in outcomes:
        if isinstance(outcome, TooLong):
            continue
        if isinstance(outcome, Failure):
            reason = outcome.reason
        elif outcome.finish == "length" and not outcome.text.strip():
            reason = (
                f"The model spent all {request.max_tokens} tokens on hidden reasoning. "
                "Give gi.sweep a larger max_tokens=, or connect with thinking=False."
            )
        else:
            streak.clear()
            continue
        # A text that the model declines comes up once for each template, and counts once.
        streak.add(request.group if isinstance(outcome, Declined) else object())
        if len(streak) >= patience:
            raise ModelError(
                f"{patience} requests in a row got no answer. The last: {reason}\n"
                "The replies so far are stored. Run again to go on, with a larger patience= if need be."
            )


def _field(error: Any, name: str) -> Any:
    return error.get(name) if isinstance(error, dict) else None
