"""What an error from the server means: drop a parameter, fail one request, or stop the run."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from graphicl_utils.errors import ModelError
from graphicl_utils.llm.base import Failure

from .endpoint import Endpoint

NO_CREDIT = re.compile(
    "insufficient_quota|credit_balance_exhausted|organization_usage_limit_exceeded"
    "|(organization|project)_spend_limit_exceeded"
)
TOO_LONG = re.compile(
    "context_length_exceeded|exceed_context_size_error|maximum (context|model) length|exceeds the.* context"
)
UNSUPPORTED = re.compile("unsupported|not support|unknown|unrecognized|not permitted|not allowed", re.I)


@dataclass(frozen=True)
class TooLong(Failure):
    """The prompt exceeds the server's window, which says nothing about other prompts."""


@dataclass(frozen=True)
class Declined(Failure):
    """The server works, but gave no answer to this prompt."""


async def spare_retries(response: Any) -> None:
    """Tell the SDK not to retry when credit is spent, which it would take for a rate limit."""
    if response.status_code == 429 and NO_CREDIT.search((await response.aread()).decode(errors="replace")):
        response.headers["x-should-retry"] = "false"


def refused_parameter(error: Any, sent: Iterable[str]) -> str | None:
    """Return which of the parameters `sent` the server refuses, if that is what the error says."""
    text = str(error.body)
    if error.status_code not in (400, 422) or TOO_LONG.search(text):
        return None
    named = str(error.param or "").partition(".")[0]
    if named in sent:
        # A cap that is merely too high is the user's to lower.
        return named if not named.startswith("max_") or UNSUPPORTED.search(text) else None
    if named or not UNSUPPORTED.search(text):
        return None
    return next((name for name in sent if re.search(rf"\b{name}\b", text)), None)


def judge(error: Any, endpoint: Endpoint) -> Failure:
    """Return the failure of one request, or raise ModelError if no other could succeed either."""
    status, text = error.status_code, str(error.body or error)
    said = endpoint.redact(error.body.get("message", text) if isinstance(error.body, dict) else text)
    if status == 401:
        raise endpoint.refused_key()
    if status == 402 or NO_CREDIT.search(text):
        raise ModelError(
            f"The account's credit or spending limit is used up ({said}).\n"
            "Add credit or raise the limit, then run again: the replies so far are stored."
        )
    if status in (403, 404, 405) or error.code == "model_not_found":
        raise ModelError(
            f"{endpoint.url} does not offer the model {endpoint.model!r} to this key ({said}).\n"
            "Check the model's name, that it has not been retired, and that base_url ends in /v1."
        )
    if status == 413 or TOO_LONG.search(text):
        return TooLong(f"The prompt is too long ({said}). Connect with a smaller context=.")
    if error.code in ("invalid_prompt", "content_filter", "content_policy_violation"):
        return Declined(f"The model refused ({said}).")
    if status in (400, 422) and error.param and not str(error.param).startswith(("messages", "prompt[")):
        raise ModelError(f"{endpoint.url} rejects the parameter {error.param} ({said}). Change that setting.")
    return (Declined if status in (400, 422) else Failure)(f"HTTP {status}: {said}")
