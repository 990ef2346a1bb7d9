"""One run against a server: its client, its requests, and the watch for a run that only fails."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from graphicl_utils.errors import ModelError, require
from graphicl_utils.llm.base import Failure, Outcome, Reply, Request
from graphicl_utils.llm.vllm.scoring import Tally, scored_reply

from .chat import CAPS, OPTIONAL, build_body, least_count, read_reply
from .errors import Declined, TooLong, judge, refused_parameter, spare_retries

if TYPE_CHECKING:
    from .backend import OpenAILLM


class Session:
    """`ask` and `close` run on the requests' event loop, and the rest in the caller's thread."""

    def __init__(self, llm: OpenAILLM) -> None:
        self.llm, self.endpoint = llm, llm.endpoint
        self.openai: Any = None
        self.client: Any = None
        self.reached = False
        self.streak: set[object] = set()

    def prepare(self, request: Request) -> Request:
        """Do what is slow or blocking before a request is sent, so that a run with none touches nothing."""
        if self.client is None:
            self.kind = self.endpoint.server.kind
            self.openai = require("openai", "An OpenAI-compatible model")
            self.client = self.endpoint.client(
                "AsyncOpenAI",
                timeout=self.openai.Timeout(self.llm.timeout, connect=min(self.llm.timeout, 10)),
                max_retries=self.llm.max_retries,
                http_client=self.openai.DefaultAsyncHttpxClient(event_hooks={"response": [spare_retries]}),
            )
        if request.answer == "score":
            self.scorer = self.llm.scorer
        return request

    async def close(self) -> None:
        if self.client is not None:
            await self.client.close()

    async def ask(self, request: Request) -> Reply | Failure:
        """Return one request's outcome. The SDK does the retrying."""
        try:
            outcome = await (self._score if request.answer == "score" else self._chat)(request)
        except self.openai.APIStatusError as error:
            try:
                outcome = judge(error, self.endpoint)
            except ModelError as fatal:
                raise fatal from None  # The SDK's error may quote the key.
        except self.openai.APITimeoutError:
            return Failure(
                f"No answer came within {self.llm.timeout} seconds. Raise timeout=, or lower concurrency=."
            )
        except self.openai.APIConnectionError as error:
            lost = self.endpoint.unreachable(error.__cause__ or error)
            if not self.reached:
                raise lost from None
            return Failure(str(lost))
        except (ValueError, TypeError, LookupError, AttributeError) as error:
            outcome = Failure(f"The server's answer could not be read ({type(error).__name__}).")
        self.reached = True
        return outcome

    def watch(self, outcomes: list[Outcome]) -> None:
        """Stop a run in which `patience` requests in a row have brought nothing."""
        for request, outcome in outcomes:
            if isinstance(outcome, TooLong):
                continue
            if isinstance(outcome, Failure):
                # A text that the model declines comes up once for each template, and counts once.
                self.streak.add(request.group if isinstance(outcome, Declined) else object())
                reason = outcome.reason
            elif outcome.finish == "length" and not outcome.text.strip():
                self.streak.add(object())
                reason = (
                    f"The model spent all {request.max_tokens} tokens on hidden reasoning. Give gi.sweep a "
                    'larger max_tokens=, or connect with reasoning_effort="none".'
                )
            else:
                self.streak.clear()
                continue
            if len(self.streak) >= self.llm.patience:
                raise ModelError(
                    f"{self.llm.patience} requests in a row got no answer. The last: {reason}\n"
                    "The replies so far are stored. Run again to go on, with a larger patience= if need be."
                )

    async def _chat(self, request: Request) -> Reply | Failure:
        llm = self.llm
        while True:
            wanted = build_body(request, self.kind, llm.refused, llm.extra)
            body = {name: value for name, value in wanted.items() if name not in llm.refused}
            try:
                raw = await self.client.chat.completions.with_raw_response.create(
                    model=llm.name, messages=request.messages, extra_body=body
                )
                break
            except self.openai.APIStatusError as error:
                name = refused_parameter(error, [name for name in body if name in OPTIONAL or name in CAPS])
                # A request never goes without a cap on its reply.
                if name is None or llm.refused | {name} >= set(CAPS):
                    raise
                llm.refused.add(name)
        notes = {name: OPTIONAL[name] for name in wanted if name not in body and OPTIONAL[name]}
        expected = llm.count_tokens(request.messages) if llm.chat else least_count(request.messages)
        return read_reply(request, raw.http_response.json(), expected, notes)

    async def _score(self, request: Request) -> Reply | Failure:
        prompt, choices = self.scorer.scoring_ids(request)
        tallies = [Tally(prompt, choice) for choice in choices]
        # One probe at a time keeps to the bound on requests in flight, and finds the prompt in the cache.
        for tally in tallies:
            while not tally.finished:
                tokens, params = tally.probe()
                params |= {"logprobs": len(params["logprob_token_ids"]), "return_tokens_as_token_ids": True}
                # The SDK's own method for this path is deprecated, but only this path takes token ids.
                body = {"model": self.llm.name, "prompt": tokens, **params}
                found = (await self.client.post("/completions", body=body, cast_to=object))["choices"][0][
                    "logprobs"
                ]
                steps = [
                    {_id(token): score for token, score in step.items()} for step in found["top_logprobs"]
                ]
                tally.advance([_id(token) for token in found["tokens"]], steps)
        return scored_reply(request, tallies)


def _id(token: str) -> int:
    return int(token.removeprefix("token_id:"))
