"""The log-probability of a choice, from an engine that can only generate.

vLLM's prompt log-probabilities bypass its prefix cache, so each class would cost a whole prompt. Instead the
engine generates from the cached prompt, held to the choice's own tokens, and reports what each of them scored
before that restriction. One probe usually spells the whole choice. Where it strays, the next resumes there.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from graphicl_utils.llm.base import Failure, Reply, Request


@dataclass
class Tally:
    """The score of one choice after one prompt, as far as it is known."""

    prompt: Sequence[int]
    choice: Sequence[int]
    scored: int = 0
    total: float = 0.0
    failure: Failure | None = None

    @property
    def finished(self) -> bool:
        return self.scored == len(self.choice) or self.failure is not None

    def probe(self) -> tuple[list[int], dict[str, Any]]:
        """Return the tokens to send next, and the sampling parameters, which the server names alike."""
        rest = self.choice[self.scored :]
        return [*self.prompt, *self.choice[: self.scored]], {
            "temperature": 0.0,
            "max_tokens": len(rest),
            "ignore_eos": True,
            # The terminator is only scored. If it could be generated, it would often come too early.
            "allowed_token_ids": sorted(set(rest[:-1] or rest)),
            "logprob_token_ids": sorted(set(rest)),
        }

    def advance(self, generated: Sequence[int], logprobs: Sequence[Mapping[int, float]]) -> None:
        """Add the probe's steps, up to the first that left the choice."""
        if not generated:
            self.failure = Failure("vLLM returned no log-probabilities.")
        for token, step in zip(generated, logprobs, strict=True):
            wanted = self.choice[self.scored]
            self.total += step[wanted]
            self.scored += 1
            if token != wanted:
                break


def scored_reply(request: Request, tallies: Sequence[Tally]) -> Reply | Failure:
    """Return the reply that the finished tallies of a request's choices amount to."""
    if failure := next((tally.failure for tally in tallies if tally.failure), None):
        return failure
    scores = tuple(tally.total for tally in tallies)
    if any(map(math.isnan, scores)):
        return Failure('The model gave NaN. Try dtype="bfloat16" or "float32".')
    return Reply(request.choices[scores.index(max(scores))], scores, prompt_tokens=len(tallies[0].prompt))
