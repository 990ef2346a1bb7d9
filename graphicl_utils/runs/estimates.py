"""What a sweep would take, worked out before anything is spent."""

from __future__ import annotations

import time
from collections.abc import Iterable
from dataclasses import dataclass
from html import escape

from tqdm.auto import tqdm

from graphicl_utils.errors import ModelError, check_count
from graphicl_utils.files import PathLike
from graphicl_utils.llm.base import LLM, Failure, Reply, Request
from graphicl_utils.prompts.selection import Item
from graphicl_utils.prompts.tasks import Task

from .budget import Prices
from .plan import Plan
from .store import Store

COUNTED = 2000
"""How many prompts are tokenized. The rest are scaled by their length, since millions would take hours."""


@dataclass(frozen=True)
class Estimate:
    """What is left of a sweep. `cost` is None without prices, and `hours` without a pilot of two or more."""

    model: str
    prompts: int
    """Items times templates."""
    too_long: int
    distinct: int
    stored: int
    input_tokens: int
    output_tokens: int
    """From the mean length of the replies seen, or with none, the same as `most_output_tokens`."""
    most_output_tokens: int
    cost: float | None
    most_cost: float | None
    """The cost if every reply runs to `max_tokens`."""
    hours: float | None
    pilot: int
    """The replies that the pilot obtained, which count as stored."""

    @property
    def new(self) -> int:
        """The requests that the sweep would send."""
        return self.distinct - self.stored

    def _rows(self) -> list[tuple[str, str]]:
        capped = self.most_output_tokens > 0
        rows = [("Prompts", f"{self.prompts:,}")]
        if self.too_long:
            rows.append(("Too long for the window", f"{self.too_long:,}"))
        cost, time_left = "needs input and output prices", "needs a pilot of at least 2 prompts"
        if self.cost is not None and self.most_cost is not None:
            cost = _expected(_money(self.cost), _money(self.most_cost), capped)
        if self.hours is not None:
            amount, unit = (self.hours, "hours") if self.hours >= 1 else (self.hours * 60, "minutes")
            time_left = f"about {amount:,.1f} {unit}" if self.new else "none"
        return [
            *rows,
            ("Distinct", f"{self.distinct:,}"),
            ("Already stored", f"{self.stored:,}" + f" ({self.pilot:,} from the pilot)" * bool(self.pilot)),
            ("To send", f"{self.new:,}"),
            ("Input tokens", f"about {self.input_tokens:,}"),
            ("Output tokens", _expected(f"{self.output_tokens:,}", f"{self.most_output_tokens:,}", capped)),
            ("Cost", cost),
            ("Time", time_left),
        ]

    def __repr__(self) -> str:
        return "\n".join(
            [f"Estimate for {self.model}", *(f"  {name:<25}{value}" for name, value in self._rows())]
        )

    def _repr_html_(self) -> str:
        rows = "".join(
            f'<tr><th style="text-align:left">{name}</th><td style="text-align:left">{value}</td></tr>'
            for name, value in self._rows()
        )
        title = f"<b>Estimate for {escape(self.model)}</b>"
        return f'<div class="tex2jax_ignore mathjax_ignore">{title}<table>{rows}</table></div>'


def estimate(
    task: Task,
    llm: LLM,
    templates: str | Iterable[str] | None = None,
    n: int | None = None,
    *,
    cot: bool | str = False,
    answer: str | None = None,
    on: str = "test",
    max_tokens: int | None = None,
    items: Iterable[Item] | None = None,
    input_price: float | None = None,
    output_price: float | None = None,
    pilot: int = 0,
    progress: bool = True,
    store: PathLike | None = None,
) -> Estimate:
    """Count what `gi.sweep` would send with these arguments, at your prices per million tokens.

    No prompt is sent unless you ask for a `pilot` of that many, whose replies are stored for the sweep.
    They measure the speed and the length of a reply. No discount for cached prefixes is assumed.
    """
    prices, pilot = Prices.given(input_price, output_price), check_count("pilot", pilot, 0)
    plan = Plan(task, llm, templates, n, cot=cot, answer=answer, on=on, max_tokens=max_tokens, items=items)
    with Store(store) as stored:
        replies, seconds = _run_pilot(plan, stored, pilot) if pilot else (0, None)
        census = _Census(plan, stored, progress)
    new = len(census.keys) - census.stored
    read, most_written = census.input_tokens(), new * plan.max_tokens
    written = round(new * census.written / census.stored) if census.stored else most_written
    return Estimate(
        model=llm.spec,
        prompts=len(plan),
        too_long=census.too_long,
        distinct=len(census.keys),
        stored=census.stored,
        input_tokens=read,
        output_tokens=written,
        most_output_tokens=most_written,
        cost=prices.cost(read, written) if prices else None,
        most_cost=prices.cost(read, most_written) if prices else None,
        hours=0.0 if not new else None if seconds is None else new * seconds / 3600,
        pilot=replies,
    )


class _Census:
    """Builds every prompt, and keeps only sums."""

    def __init__(self, plan: Plan, store: Store, progress: bool) -> None:
        self.keys: set[str] = set()
        self.too_long = self.stored = self.written = 0
        self._new_size = self._counted = self._counted_size = self._counted_tokens = 0
        self._billed = self._guessed = 0
        for steps in tqdm(plan, "Counting", len(plan.items), leave=False, disable=not progress, delay=1):
            self.too_long += sum(step.request is None for step in steps)
            unseen = {step.key: step.request for step in steps if step.request and step.key not in self.keys}
            self.keys.update(unseen)
            replies = store.get(unseen)
            for key, request in unseen.items():
                if key in replies:
                    self._add_stored(request, replies[key], plan.llm)
                else:
                    self._add_new(request, plan.llm)

    def input_tokens(self) -> int:
        """Return the new prompts' tokens, corrected by what the model reported for the stored ones."""
        counted = self._new_size * self._counted_tokens / max(self._counted_size, 1)
        return round(counted * (self._billed / self._guessed if self._billed else 1))

    def _add_stored(self, request: Request, reply: Reply, llm: LLM) -> None:
        self.stored += 1
        self.written += reply.completion_tokens
        if self.stored <= COUNTED:
            self._billed += reply.prompt_tokens
            self._guessed += llm.count_tokens(request.messages)

    def _add_new(self, request: Request, llm: LLM) -> None:
        size = sum(len(message["content"]) for message in request.messages)
        self._new_size += size
        if self._counted < COUNTED:
            self._counted += 1
            self._counted_size += size
            self._counted_tokens += llm.count_tokens(request.messages)


def _run_pilot(plan: Plan, store: Store, size: int) -> tuple[int, float | None]:
    """Send and store `size` new prompts. Return how many were answered, and the seconds that one takes."""
    new: dict[str, Request] = {}
    for steps in plan:
        wanted = {step.key: step.request for step in steps if step.request}
        stored = store.get(wanted)
        new |= {key: request for key, request in wanted.items() if key not in stored}
        if len(new) >= size:
            break
    # Whole items keep the sweep's shared prefixes, and even spacing its mix of short and long templates.
    pool, size = list(new.values()), min(size, len(new))
    chosen = [pool[place * len(pool) // size] for place in range(size)]
    answered, reason, started = 0, "", 0.0
    # The first goes alone and is not timed, because it waits for the weights to load.
    for part in (chosen[:1], chosen[1:]):
        started, timed = time.perf_counter(), 0
        for outcomes in plan.llm.run(part):
            replies = [(r.key(plan.model_key), found) for r, found in outcomes if isinstance(found, Reply)]
            store.put(replies)
            timed += len(replies)
            reason = next((found.reason for _, found in outcomes if isinstance(found, Failure)), reason)
        answered += timed
    if chosen and not answered:
        raise ModelError(f"No prompt of the pilot got an answer. {reason}")
    return answered, (time.perf_counter() - started) / timed if timed else None


def _money(amount: float) -> str:
    return f"{amount:,.2f}" if amount >= 0.1 or not amount else f"{amount:.4f}"


def _expected(usual: str, most: str, capped: bool) -> str:
    """Word a figure that depends on how long the replies are."""
    if not capped:
        return f"about {usual}"
    worst = f"{most} if every reply runs to its cap"
    return worst if usual == most else f"about {usual} ({worst})"
