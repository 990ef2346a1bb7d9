"""A limit on what a run may spend."""

from __future__ import annotations

import math
from dataclasses import dataclass
from numbers import Real

from graphicl_utils.errors import SettingError, check_count
from graphicl_utils.llm.base import LLM, Failure, Reply, Request


def check_amount(name: str, value: object) -> float:
    """Return `value` as a float, refusing anything but a finite number of at least 0."""
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) < math.inf:
        raise SettingError(f"{name} must be a number of at least 0, not {value!r}.")
    return float(value)


@dataclass(frozen=True)
class Prices:
    """What a million tokens cost, in the user's currency."""

    input: float
    output: float

    @classmethod
    def given(cls, input_price: float | None, output_price: float | None) -> Prices | None:
        if input_price is None and output_price is None:
            return None
        if input_price is None or output_price is None:
            raise SettingError("Give both input_price= and output_price=, each for a million tokens.")
        return cls(check_amount("input_price", input_price), check_amount("output_price", output_price))

    def cost(self, input_tokens: float, output_tokens: float) -> float:
        return (input_tokens * self.input + output_tokens * self.output) / 1e6


def most_tokens(request: Request, llm: LLM) -> tuple[int, int]:
    """Return the most input and output tokens that a request can take."""
    # A backend that can only estimate its counts says how high they may go.
    if own := getattr(llm, "most_tokens", None):
        return own(request)  # type: ignore[no-any-return]
    return llm.count_tokens(request.messages) + len(request.prefix.encode()), request.max_tokens


class Budget:
    """Stops a sweep before it passes a `cost` (at prices per million tokens), `tokens` or `requests`.

    A request is charged its worst case when it is sent, and refunded the difference when its reply comes.
    One that fails or is interrupted stays charged, since it may have been billed. Stored replies are free.
    Sweeps that are given the same Budget share it.
    """

    def __init__(
        self,
        cost: float | None = None,
        *,
        input_price: float | None = None,
        output_price: float | None = None,
        tokens: int | None = None,
        requests: int | None = None,
    ) -> None:
        self._prices = Prices.given(input_price, output_price)
        if cost is not None and self._prices is None:
            raise SettingError(
                "A cost limit needs input_price= and output_price=, each for a million tokens."
            )
        self.limits: dict[str, float] = {} if cost is None else {"cost": check_amount("cost", cost)}
        for name, count in (("tokens", tokens), ("requests", requests)):
            if count is not None:
                self.limits[name] = check_count(name, count, 0)
        if not self.limits:
            raise SettingError("A Budget needs a limit: cost=, tokens= or requests=.")
        self._input = self._output = self._requests = 0
        # Holding the request keeps its id from being used again.
        self._open: dict[int, tuple[Request, int, int]] = {}

    @property
    def spent(self) -> dict[str, float]:
        """The tokens, requests and (given prices) cost charged so far."""
        return self._spent_with(0, 0, 0)

    def admit(self, request: Request, llm: LLM) -> bool:
        """Charge a request's worst case, unless that would pass a limit."""
        read, written = most_tokens(request, llm)
        after = self._spent_with(read, written, 1)
        if any(after[name] > limit for name, limit in self.limits.items()):
            return False
        self._input, self._output, self._requests = (
            self._input + read,
            self._output + written,
            self._requests + 1,
        )
        self._open[id(request)] = (request, read, written)
        return True

    def settle(self, request: Request, outcome: Reply | Failure) -> None:
        """Replace an admitted request's worst case with what it used."""
        _, read, written = self._open.pop(id(request))
        if isinstance(outcome, Reply):
            self._input += outcome.prompt_tokens - read
            self._output += outcome.completion_tokens - written

    def _spent_with(self, read: int, written: int, requests: int) -> dict[str, float]:
        read, written = self._input + read, self._output + written
        cost = {"cost": self._prices.cost(read, written)} if self._prices else {}
        return {**cost, "tokens": read + written, "requests": self._requests + requests}

    def __repr__(self) -> str:
        parts = [f"{name} {self.spent[name]:,.10g} of {limit:,.10g}" for name, limit in self.limits.items()]
        return f"<Budget: {', '.join(parts)}>"
