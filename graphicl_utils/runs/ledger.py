"""The rows of a sweep in progress."""

from __future__ import annotations

from collections import Counter, defaultdict
from datetime import UTC, datetime
from typing import Any

from graphicl_utils.llm.base import Failure, Reply

from .parsing import make_reader
from .plan import Plan, Step
from .results import Results
from .results.schema import make_table

_ASKED = ("template", "truth", "prompt", "neighbors", "demonstrations", "missing", "cuts", "yes_share")
_ANSWERED = ("predicted", "status", "reply", "scores", "error", "prompt_tokens", "completion_tokens")


class Ledger:
    """Keeps what each row asked and was answered, and not the prompts' text."""

    def __init__(self, plan: Plan) -> None:
        self.plan, self.run = plan, plan.describe()
        self._read = make_reader(self.run)
        self._asked: list[tuple[Any, ...]] = []
        self._answered: list[tuple[Any, ...] | None] = []
        self._waiting: dict[str, list[int]] = defaultdict(list)
        self._notes: Counter[str] = Counter()
        self.done = 0
        """How many rows have their answer."""

    def add(self, step: Step) -> bool:
        """Open a row. Return whether it is the first to wait for its reply."""
        prompt, truth = step.prompt, self.plan.task.truth(step.item)
        if prompt is None:
            self._asked.append((step.template, truth, "", 0, 0, False, 0, float("nan")))
            self._answered.append(self._answer(Failure(step.error)))
            self.done += 1
            return False
        labels = prompt.labels
        share = labels.count(True) / len(labels) if labels and self.run["kind"] == "link" else float("nan")
        shown = (len(prompt.neighbors), len(labels), bool(prompt.missing), len(prompt.cuts), share)
        self._asked.append((step.template, truth, step.key[:16], *shown))
        self._answered.append(None)
        self._waiting[step.key].append(len(self._answered) - 1)
        return len(self._waiting[step.key]) == 1

    def settle(self, key: str, outcome: Reply | Failure) -> None:
        """Fill every row that waits for this key."""
        answer = self._answer(outcome)
        for row in self._waiting.pop(key, []):
            self._answered[row] = answer
            self.done += 1
        if isinstance(outcome, Reply):
            self._notes.update(f"{name}: {value}" for name, value in outcome.notes.items())

    def results(self, stopped: str | None = None) -> Results:
        """Return the items that have every template's answer, so that templates are compared on equal terms."""
        width, answered = len(self.plan.templates), self._answered
        whole = [i for i in range(len(answered) // width) if all(answered[i * width : (i + 1) * width])]
        rows = [row for i in whole for row in range(i * width, (i + 1) * width)]
        columns = {
            name: [source[row][place] for row in rows]  # type: ignore[index]
            for names, source in ((_ASKED, self._asked), (_ANSWERED, answered))
            for place, name in enumerate(names)
        }
        run = {**self.run, "notes": dict(self._notes), "data": self.plan.task.graph.info.notes}
        run["date"] = datetime.now(UTC).date().isoformat()
        items = [self.plan.items[row // width] for row in rows]
        return Results(make_table(run, items, columns), {run["id"]: run}, stopped)

    def _answer(self, outcome: Reply | Failure) -> tuple[Any, ...]:
        if isinstance(outcome, Failure):
            return None, "failed", "", None, outcome.reason, 0, 0
        if outcome.scores:
            predicted, status = self.run["classes"][outcome.scores.index(max(outcome.scores))], "ok"
        elif outcome.finish == "stop":
            predicted = self._read(outcome.text)
            status = "unparsed" if predicted is None else "ok"
        else:
            predicted, status = None, "cut_off" if outcome.finish == "length" else "refused"
        # JSON can carry half of a surrogate pair, which Parquet cannot.
        text = outcome.text.encode(errors="replace").decode()
        return predicted, status, text, outcome.scores, "", outcome.prompt_tokens, outcome.completion_tokens
