"""A limit on what a run may spend."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import Any

from graphicl_utils.errors import SettingError, check_amount, check_count
from graphicl_utils.llm.base import LLM, Failure, Reply, Request


@dataclass(frozen=True)
class Prices:
    """What a million tokens cost, in the user's currency and before any discount."""

    input: float
    output: float

    @classmethod
    def given(cls, input_price: float | None, output_price: float | None) -> Prices | None:
        if input_price is None and output_price is None:
            return None
        if input_price is None or output_price is None:
            raise SettingError("Give both input_price= and output_price=, each for a million tokens.")
        return cls(check_amount("input_price", input_price), check_amount("output_price", output_price))

    def cost(self, llm: LLM, read: float, written: float) -> float:
        return (read * self.input + written * self.output) / 1e6 * (0.5 if llm.batch else 1)


class Budget:
    """Stops a sweep before it passes a `cost`, or a number of `tokens` or `requests`.

    A cost needs `input_price` and `output_price`, each for a million tokens. Give the list prices: a model
    connected with `batch=True` is charged half. A request is charged its worst case when it is sent, and
    refunded the difference when its reply comes. One that fails or is interrupted stays charged, since it
    may have been billed. Stored replies are free. Sweeps that are given the same Budget share it.

    `spent` shows the total. An attempt that times out and is retried may be billed twice and is charged once,
    which `max_retries=0` prevents.

    >>> gi.sweep(task, llm, "XXXX", budget=gi.Budget(requests=5)).stopped
    'budget'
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
            raise SettingError("A cost limit needs input_price= and output_price=, for a million tokens.")
        self.limits: dict[str, float] = {} if cost is None else {"cost": check_amount("cost", cost)}
        for name, count in (("tokens", tokens), ("requests", requests)):
            if count is not None:
                self.limits[name] = check_count(name, count, 0)
        if not self.limits:
            raise SettingError("A Budget needs a limit: cost=, tokens= or requests=.")
        self._spent = Counter(dict.fromkeys(["cost"] * bool(self._prices) + ["tokens", "requests"], 0))
        # Holding the request keeps its id from being used again.
        self._open: dict[int, tuple[Request, LLM, dict[str, Any]]] = {}

    @property
    def spent(self) -> dict[str, float]:
        """The tokens, requests and (given prices) cost charged so far."""
        return dict(self._spent)

    def admit(self, request: Request, llm: LLM) -> bool:
        """Charge a request's worst case, unless that would pass a limit."""
        worst = self._charge(llm, *llm.most_tokens(request))
        if any(self._spent[name] + worst[name] > limit for name, limit in self.limits.items()):
            return False
        self._spent.update(worst)
        self._open[id(request)] = (request, llm, worst)
        return True

    def settle(self, request: Request, outcome: Reply | Failure) -> None:
        """Replace an admitted request's worst case with what it used."""
        _, llm, worst = self._open.pop(id(request))
        if isinstance(outcome, Reply):
            self._spent.subtract(worst)
            self._spent.update(self._charge(llm, outcome.prompt_tokens, outcome.completion_tokens))

    def _charge(self, llm: LLM, read: int, written: int) -> dict[str, Any]:
        cost = {"cost": self._prices.cost(llm, read, written)} if self._prices else {}
        return {**cost, "tokens": read + written, "requests": 1}

    def __repr__(self) -> str:
        parts = [f"{name} {self.spent[name]:,.10g} of {limit:,.10g}" for name, limit in self.limits.items()]
        return f"<Budget: {', '.join(parts)}>"
