"""Asking one server one question, and learning on the way what it refuses."""

from __future__ import annotations

from collections.abc import Collection
from functools import cached_property
from typing import Any

import openai

from graphicl_utils.errors import ModelError
from graphicl_utils.llm.base import Failure, Reply, Request
from graphicl_utils.llm.chat import ChatTokenizer
from graphicl_utils.llm.vllm.scoring import Tally, scored_reply

from .chat import CAPS, OPTIONAL, build_body, least_count, read_reply
from .endpoint import Endpoint
from .errors import judge, suspect

MALFORMED = (ValueError, TypeError, LookupError, AttributeError)


class Session:
    """A conversation with an endpoint, which several threads may share."""

    def __init__(
        self, endpoint: Endpoint, extra: dict[str, Any], thinking: bool | None, tokenizer: str | None
    ) -> None:
        self.endpoint, self.extra, self.thinking = endpoint, extra, thinking
        self.chat = self._load_tokenizer(tokenizer) if tokenizer else None
        self.refused: frozenset[str] = frozenset()
        """What the model turned down, which later requests leave out."""
        self.reached = False
        """Whether the server has answered in this run. Until then, a lost connection stops the run."""

    def ask(self, request: Request) -> Reply | Failure:
        """Return one request's outcome, or raise ModelError if no request can succeed."""
        try:
            outcome = self._score(request) if request.answer == "score" else self._chat(request)
        except openai.APIError as error:
            return self.failure(error)
        except MALFORMED:
            outcome = Failure("The server's answer could not be read.")
        self.reached = True
        return outcome

    def failure(self, error: Any) -> Failure:
        """Return what one of the SDK's errors means for a request, or raise ModelError."""
        error.args = ()  # A traceback would show them, and they may quote the key.
        if isinstance(error, openai.APIStatusError):
            self.reached = True
            return judge(error.status_code, error.body, self.endpoint)
        if isinstance(error, openai.APITimeoutError):
            seconds = self.endpoint.timeout
            return Failure(f"No answer came within {seconds} seconds. Raise timeout=, or lower concurrency=.")
        if not self.reached:
            raise self.endpoint.unreachable(error) from None
        return Failure(str(self.endpoint.unreachable(error)))

    def body(self, request: Request, refused: Collection[str]) -> dict[str, Any]:
        """Return the JSON of a chat request."""
        fields = build_body(request, self.endpoint.server.kind, refused, self.extra, self.thinking)
        return {"model": self.endpoint.model, **fields}

    def read(self, request: Request, status: int, answer: Any, refused: Collection[str]) -> Reply | Failure:
        """Return the outcome that the JSON of an answer amounts to. A malformed one raises."""
        # Gateways that have already sent 200 put the provider's error in the body.
        if status != 200 or answer.get("error"):
            return judge(status, answer.get("error"), self.endpoint)
        expected = 0  # OpenAI and vLLM refuse a long prompt and never cut it, which spares the counting.
        if self.endpoint.server.kind not in ("openai", "vllm"):
            expected = len(self.chat.encode(request.messages)) if self.chat else least_count(request.messages)
        window = self.endpoint.ollama_window if answer.get("system_fingerprint") == "fp_ollama" else None
        return read_reply(request, answer, refused, expected, window)

    @cached_property
    def scorer(self) -> ChatTokenizer:
        """The tokenizer for scoring, which only a vLLM server can do."""
        url, server = self.endpoint.url, self.endpoint.server
        if server.kind != "vllm":
            raise ModelError(f'{url} is not vLLM, so it cannot score. Use answer="generate" or "choice".')
        try:
            return self.chat or self._load_tokenizer(server.weights or self.endpoint.model)
        except ModelError as error:
            raise ModelError(f"{error}\nScoring needs the model's tokenizer: pass tokenizer=.") from error

    def _load_tokenizer(self, name: str) -> ChatTokenizer:
        return ChatTokenizer(name, chat_template_kwargs=self.extra.get("chat_template_kwargs"))

    def _chat(self, request: Request) -> Reply | Failure:
        refused = self.refused
        while True:
            body = self.body(request, refused)
            try:
                answer = self.endpoint.post("/chat/completions", body)
            except openai.APIStatusError as error:
                sent = {*body, body["messages"][0]["role"]} & {*OPTIONAL, *CAPS}
                name = suspect(error.status_code, error.body, sent)
                # A request never goes without a cap on its reply.
                if name is None or refused | {name} >= set(CAPS):
                    raise
                refused |= {name}
            else:
                # Only an answer proves the suspicion: an error may have quoted a prompt about temperature.
                self.refused |= refused
                return self.read(request, 200, answer, refused)

    def _score(self, request: Request) -> Reply | Failure:
        prompt, choices = self.scorer.scoring_ids(request)
        tallies = [Tally(prompt, choice) for choice in choices]
        # One probe at a time keeps to the bound on requests in flight, and finds the prompt in the cache.
        while tally := next((tally for tally in tallies if not tally.finished), None):
            tokens, params = tally.probe()
            params |= {"logprobs": len(params["logprob_token_ids"]), "return_tokens_as_token_ids": True}
            answer = self.endpoint.post(
                "/completions", {"model": self.endpoint.model, "prompt": tokens, **params}
            )
            found = answer["choices"][0]["logprobs"]
            steps = [{_id(token): score for token, score in step.items()} for step in found["top_logprobs"]]
            tally.advance([_id(token) for token in found["tokens"]], steps)
        return scored_reply(request, tallies)


def _id(token: str) -> int:
    return int(token.removeprefix("token_id:"))
