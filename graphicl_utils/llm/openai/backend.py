"""OpenAI's models, and any server that speaks its chat protocol, through the official SDK."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

from graphicl_utils.errors import ModelError, SettingError, check_count
from graphicl_utils.llm.base import LLM, Messages, Outcome, Request
from graphicl_utils.llm.chat import ChatTokenizer

from .chat import CAPS, JSON_ROOM, cautious_count
from .endpoint import Endpoint
from .pool import in_flight
from .session import Session

# These would change how many replies are billed, or how they are read.
RESERVED = frozenset({"model", "messages", "n", "stream", *CAPS})


class OpenAILLM(LLM):
    """A model behind OpenAI's API or, with `base_url`, a compatible server. See docs/models.md."""

    def __init__(
        self,
        model: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        api_key_env: str | None = None,
        context: int | None = None,
        tokenizer: str | None = None,
        revision: str | None = None,
        reasoning_effort: str | None = None,
        extra_body: dict[str, Any] | None = None,
        concurrency: int = 8,
        timeout: float = 600,
        max_retries: int = 4,
        patience: int = 20,
    ) -> None:
        self.name, self.spec = model, f"openai:{model}"
        self.endpoint = Endpoint.choose(model, base_url, api_key, api_key_env)
        self.answers = ("generate", "choice") if self.endpoint.official else ("generate", "choice", "score")
        self.concurrency = check_count("concurrency", concurrency)
        self.max_retries = check_count("max_retries", max_retries, 0)
        self.patience = check_count("patience", patience)
        if isinstance(timeout, bool) or not isinstance(timeout, int | float) or not timeout > 0:
            raise SettingError(f"timeout must be a positive number of seconds, not {timeout!r}.")
        self.timeout = timeout
        self.extra: dict[str, Any] = _check_extra(extra_body) | (
            {"reasoning_effort": reasoning_effort} if reasoning_effort else {}
        )
        self.refused: set[str] = set()
        """The parameters that the model turned down, which later requests leave out."""
        self._context = None if context is None else check_count("context", context)
        self._revision = revision
        self.chat = self._load_tokenizer(tokenizer) if tokenizer else None

    @property
    def context(self) -> int:
        return self._context or self.endpoint.server.context

    def identity(self) -> dict[str, Any]:
        # Two servers may hold different weights under one name, so the address counts unless the user
        # has said, with `revision`, what is being served.
        source = {"revision": str(self._revision)} if self._revision else {"url": self.endpoint.url}
        return {"backend": "openai", "model": self.name, **source, "parameters": self.extra}

    def count_tokens(self, messages: Messages) -> int:
        return len(self.chat.encode(messages)) if self.chat else cautious_count(messages)

    def most_tokens(self, request: Request) -> tuple[int, int]:
        """Return the most input and output tokens that a request can be billed. Budgets reserve these."""
        # A token covers at least one byte. The rest allows for chat markup, and for a choice's schema.
        texts = [*(message["content"] for message in request.messages), request.prefix, *request.choices]
        most = sum(len(text.encode(errors="replace")) + 4 for text in texts) + 128
        return most, request.max_tokens + JSON_ROOM * (request.answer == "choice")

    @cached_property
    def scorer(self) -> ChatTokenizer:
        """The tokenizer for scoring, which only a vLLM server can do."""
        server = self.endpoint.server
        if server.kind != "vllm":
            raise ModelError(
                f'{self.endpoint.url} is not vLLM, so it cannot score. Use answer="generate" or "choice".'
            )
        try:
            return self.chat or self._load_tokenizer(server.weights or self.name)
        except ModelError as error:
            raise ModelError(
                f"{error}\nScoring needs the served model's tokenizer: pass tokenizer=."
            ) from error

    def run(self, requests: Iterable[Request]) -> Iterator[list[Outcome]]:
        session = Session(self)
        yield from in_flight(
            map(session.prepare, requests), session.ask, self.concurrency, session.watch, session.close
        )

    def _load_tokenizer(self, name: str) -> ChatTokenizer:
        return ChatTokenizer(name, chat_template_kwargs=self.extra.get("chat_template_kwargs"))


def _check_extra(extra_body: dict[str, Any] | None) -> dict[str, Any]:
    try:
        extra: dict[str, Any] = json.loads(json.dumps({**(extra_body or {})}))
    except (TypeError, ValueError) as error:
        raise SettingError(f"extra_body must be a dict of JSON values ({error}).") from None
    if reserved := RESERVED & set(extra):
        raise SettingError(
            f"extra_body cannot set {min(reserved)}. To cap replies, give gi.sweep max_tokens=."
        )
    if any(name.startswith("guided_") for name in extra):
        raise SettingError(
            'vLLM ignores its old guided_* fields without a word. Use answer="choice" instead.'
        )
    return extra
