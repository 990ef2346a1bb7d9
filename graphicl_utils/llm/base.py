"""The small interface that every backend implements."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from graphicl_utils.hashing import digest

Messages = list[dict[str, str]]

TINY = 1e9
"""A model with fewer parameters than this is tiny."""
MOST_TOGETHER = 256
"""The most prompts that a full batch still takes because they are about its last item."""
# The first size in a name, as in SmolLM2-135M or qwen3:0.6b. In Qwen2.5-7B-Instruct-1M the second is a window.
_SIZE = re.compile(r"(?<![a-z\d.])(\d+(?:\.\d+)?)([mb])(?![a-z])", re.I)


@dataclass(frozen=True)
class Request:
    """One question for a model."""

    messages: Messages
    answer: str
    """"score" every choice, "generate" freely, or generate one "choice" under a constraint."""
    choices: tuple[str, ...] = ()
    """The possible answers. Empty when generating freely."""
    prefix: str = ""
    """What the assistant has already said when choices are scored."""
    max_tokens: int = 0
    """The longest reply allowed. Zero when scoring."""
    group: int = 0
    """Requests of one group are about one item, so they share a prefix. They arrive together."""
    temperature: float = 0.0
    """Above zero, the reply is sampled."""
    draw: int = 0
    """Which of a prompt's sampled replies this is. Each draw is stored on its own."""

    @property
    def size(self) -> int:
        """The characters in its messages."""
        return sum(len(message["content"]) for message in self.messages)

    def key(self, model: str) -> str:
        """Return the stored reply's key, given the digest of the model's identity."""
        parts = [model, self.messages, self.answer, self.choices, self.prefix, self.max_tokens]
        if self.temperature or self.draw:  # Only then, so that the keys of stored greedy replies hold.
            parts += [self.temperature, self.draw]
        return digest(*parts)[:32]


@dataclass(frozen=True)
class Reply:
    """What a model answered. It is stored, and never requested again."""

    text: str = ""
    scores: tuple[float, ...] | None = None
    """The log-probability of each choice, when they were scored."""
    finish: str = "stop"
    """"stop", "length" (cut off) or "refused"."""
    prompt_tokens: int = 0
    completion_tokens: int = 0
    notes: dict[str, Any] = field(default_factory=dict)
    """Departures from the request, such as a parameter that the model refused. Results list them."""


class BatchedReply(Reply):
    """A reply that came through a Batch API. It cost half, and its batch is forgotten once the caller has it."""


@dataclass(frozen=True)
class Failure:
    """A request that got no answer. It is not stored, so the next run sends it again."""

    reason: str


Outcome = tuple[Request, Reply | Failure]


class LLM(ABC):
    """A model behind some backend. `gi.connect` makes one."""

    name: str
    """The model's name, as results and figures show it."""
    spec: str
    """The string that `gi.connect` took, such as "local:MODEL"."""
    answers: tuple[str, ...] = ("generate",)
    """The answer modes that the backend supports; the first is its default."""
    thinking: bool = False
    """Whether the model reasons on its own before each answer, and so needs room for a long reply."""
    batch: bool = False
    """Whether requests go through a provider's Batch API, at half the price."""
    agreed: bool = True
    """False in a lesson or a widget, until its user has agreed to costly work. See `expect`."""
    sampled: bool = False
    """Whether the backend's own options make it sample, so that each seed is a draw of its own."""

    @property
    @abstractmethod
    def context(self) -> int:
        """The most tokens that a prompt and its reply may hold together."""

    @abstractmethod
    def identity(self) -> dict[str, Any]:
        """Return, as JSON values, everything on the model's side that affects a reply, and no secret."""

    def known_identity(self) -> dict[str, Any]:
        """Return the part of `identity` that is settled with no download and no heavy import.

        A recording answers for this model if its own identity agrees with every entry.
        """
        return self.identity()

    @property
    def parameters(self) -> float:
        """How many parameters the model has, as its name says, or 0 if that is unknown."""
        size = _SIZE.search(self.name)
        if size is None:
            return 0
        return float(size[1]) * (1e6 if size[2] in "mM" else 1e9)

    @property
    def tiny(self) -> bool:
        """Whether the model is too small to follow a wording written for capable ones."""
        return 0 < self.parameters < TINY

    @property
    def is_at_hand(self) -> bool:
        """Whether the model can answer with no download."""
        return True

    def expect(self, prompts: int) -> None:  # noqa: B027
        """Hear that up to this many prompts have no recording, before anything is downloaded or loaded for them.

        Unless `agreed`, a model raises CostError here if they would take a large download or a long wait.
        """

    def close(self) -> None:  # noqa: B027
        """Free the weights, processes or connections that the model holds. The next request opens them again."""

    def scoring_identity(self) -> dict[str, Any]:
        """Return what affects scores alone, so that a change in it leaves generated replies valid."""
        return {}

    @abstractmethod
    def count_tokens(self, messages: Messages) -> int:
        """Return the tokens that these messages take, or a cautious estimate."""

    @abstractmethod
    def run(self, requests: Iterable[Request]) -> Iterator[list[Outcome]]:
        """Answer every request, in any order, yielding outcomes (with the same Request objects) at once.

        `requests` is lazy and may hold millions: take only as many as are about to be worked on, and
        only from the calling thread. Raise ModelError when no request can succeed, after yielding what
        has already arrived. The caller stores outcomes before it asks for more, and closes the iterator
        on an interrupt.
        """

    def fits(self, messages: Messages, reserve: int) -> bool:
        """Say whether the window holds these messages and `reserve` more tokens."""
        room = self.context - reserve
        # A token covers at least one byte, so most prompts need no tokenizer; 512 allows for the chat markup.
        if sum(len(message["content"].encode(errors="replace")) for message in messages) + 512 <= room:
            return True
        return self.count_tokens(messages) <= room

    def most_tokens(self, request: Request) -> tuple[int, int]:
        """Return the most input and output tokens that a request can be billed. Budgets reserve these."""
        return self.count_tokens(request.messages) + len(request.prefix.encode()), request.max_tokens

    def __repr__(self) -> str:
        return f"<LLM {self.spec}>"


def batches(requests: Iterable[Request], size: int) -> Iterator[list[Request]]:
    """Yield about `size` requests at a time. An item's prompts stay together, so that they share their prefix."""
    batch: list[Request] = []
    for request in requests:
        if len(batch) >= size and (request.group != batch[-1].group or len(batch) >= size + MOST_TOGETHER):
            yield batch
            batch = []
        batch.append(request)
    if batch:
        yield batch
