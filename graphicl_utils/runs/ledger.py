"""The rows of a sweep in progress."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any, NamedTuple

from graphicl_utils.llm.base import Failure, Reply, Request

from . import parsing
from .plan import Plan, Step
from .recordings import Recorded
from .results import Results
from .results.table import make_results
from .second_turn import follow_up

_ASKED = ("template", "truth", "prompt", "neighbors", "demonstrations", "missing", "cuts", "yes_share")


class Answer(NamedTuple):
    """The columns that a reply fills."""

    predicted: Any
    status: str
    reply: str = ""
    scores: tuple[float, ...] | None = None
    prompt_tokens: int = 0
    completion_tokens: int = 0
    error: str = ""
    origin: str = "live"
    second_turn: bool = False
    parser: int = parsing.VERSION


class Ledger:
    """Keeps what each row asked and was answered, and not the prompts' text. `done` rows have their answer."""

    def __init__(self, plan: Plan) -> None:
        self.plan, self.run, self.done = plan, plan.describe(), 0
        self._keys: list[str] = []
        self._asked: list[tuple[Any, ...]] = []
        self._answers: dict[str, Answer] = {}
        self._first_turns: dict[str, tuple[str, Answer]] = {}
        self._waiting: Counter[str] = Counter()
        self._notes: Counter[str] = Counter()

    def enter(self, steps: list[Step], requests: Mapping[str, Request], stored: Mapping[str, Reply]) -> None:
        """Open an item's rows, and fill those whose replies are stored."""
        for step in steps:
            self._add(step)
        for key, reply in stored.items():
            self.settle(key, reply, requests[key])

    def _add(self, step: Step) -> None:
        prompt, key = step.prompt, step.key or step.error
        if prompt is None:
            self._answers[key] = self._read(Failure(step.error))
            shown = (0, 0, False, 0, math.nan)
        else:
            labels = prompt.labels
            share = labels.count(True) / len(labels) if labels and self.run["kind"] == "link" else math.nan
            shown = (len(prompt.neighbors), len(labels), bool(prompt.missing), len(prompt.cuts), share)
        self._asked.append((step.template, self.plan.task.truth(step.item), step.key[:16], *shown))
        self._keys.append(key)
        if key in self._answers:
            self.done += 1
        else:
            self._waiting[key] += 1

    def settle(self, key: str, outcome: Reply | Failure, request: Request) -> Request | None:
        """Fill every row that waits for this key, or return the second turn that they now wait for."""
        answer = self._read(outcome)
        if isinstance(outcome, Reply):
            self._notes.update(f"{name}: {value}" for name, value in outcome.notes.items())
        if second := follow_up(self.plan, request, outcome):
            self._first_turns[second.key(self.plan.model_key)] = key, answer
            return second
        if key in self._first_turns:
            key, first = self._first_turns.pop(key)
            read = first.prompt_tokens + answer.prompt_tokens
            written = first.completion_tokens + answer.completion_tokens
            answer = Answer(*answer[:2], first.reply, None, read, written, answer.error, second_turn=True)
        self._answers[key] = answer
        self.done += self._waiting.pop(key, 0)
        return None

    def results(self, stopped: str | None = None) -> Results:
        """Return the items that have every template's answer, so that templates are compared on equal terms."""
        width, answers = len(self.plan.templates), [self._answers.get(key) for key in self._keys]
        whole = [i for i in range(len(answers) // width) if all(answers[i * width : (i + 1) * width])]
        rows = [row for i in whole for row in range(i * width, (i + 1) * width)]
        columns = {
            name: [source[row][place] for row in rows]  # type: ignore[index]
            for names, source in ((_ASKED, self._asked), (Answer._fields, answers))
            for place, name in enumerate(names)
        }
        run = {**self.run, "notes": dict(self._notes), "data": self.plan.task.graph.info.notes}
        run["date"] = datetime.now(UTC).date().isoformat()
        if self.plan.answer != "score":
            versions = set(columns["parser"]) or {parsing.VERSION}
            run["parser"] = versions.pop() if len(versions) == 1 else sorted(versions, key=str)
            if "recorded" in columns["origin"]:
                run["replies"] = False
        items = [self.plan.items[row // width] for row in rows]
        return make_results(self.plan.task, run, items, columns, stopped)

    def _read(self, outcome: Reply | Failure) -> Answer:
        if isinstance(outcome, Failure):
            return Answer(None, "failed", error=outcome.reason)
        # JSON can carry half of a surrogate pair, which Parquet cannot.
        text = outcome.text.encode(errors="replace").decode()
        kept = (text, outcome.scores, outcome.prompt_tokens, outcome.completion_tokens)
        if isinstance(outcome, Recorded):
            made = ("recorded", outcome.second_turn, outcome.parser)
            return Answer(outcome.predicted, outcome.status, *kept, "", *made)
        if outcome.scores:
            return Answer(self.run["classes"][outcome.scores.index(max(outcome.scores))], "ok", *kept)
        if outcome.finish == "stop":
            predicted, status = self.plan.read(outcome.text)
            return Answer(predicted, status, *kept)
        return Answer(None, "cut_off" if outcome.finish == "length" else "refused", *kept)
