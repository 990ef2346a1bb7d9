"""The sweep: every template on every item, with no reply paid for twice.

It takes four steps, and the file follows them from the top.

1. A `Plan` checks the arguments, and lists the items and templates. Each pair of them is a row of the results.
2. A `Sweep` takes the rows that one of the kit's recordings holds.
3. It fills each other row in `Sweep._fill_row`: build the prompt, get the reply, read the answer.
4. A `Session` gets those replies, from the store or else from the model.

`_fill_row` is a generator, called a job. It pauses at each `yield requests`, and the session resumes it once they are
answered. Many jobs wait at once, so a backend stays busy even when a row takes several calls.

`ask`, at the end, puts any other prompts through a Session.
"""

from __future__ import annotations

import json
import math
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import replace
from datetime import date
from functools import cache
from itertools import chain, islice, product
from pathlib import Path
from statistics import median, mode
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from graphicl_utils.display import waiting
from graphicl_utils.errors import (
    DataError,
    ModelError,
    PromptTooLongError,
    SettingError,
    check_amount,
    check_choice,
    check_count,
    warn,
)
from graphicl_utils.files import PathLike, recorded_folder
from graphicl_utils.hashing import digest
from graphicl_utils.llm.base import LLM, BatchedReply, Failure, Messages, Outcome, Reply, Request
from graphicl_utils.prompts import Prompt
from graphicl_utils.prompts.selection import Item
from graphicl_utils.prompts.settings import cot_form
from graphicl_utils.prompts.tasks import Task, check_task

from . import parsing
from .budget import Budget
from .progress import Bar, Progress, in_jupyter, make_display
from .record import Run
from .results import Results, load_results, make_results
from .spreadsheets import RESULTS_KEY
from .store import Store

Requests = dict[str, Request]
"""Requests by the keys of their replies."""
Outcomes = dict[str, Reply | Failure]
Job = Iterator[Requests]

QUESTION = "Now give your final answer and nothing else. It must be one of these:\n{choices}"
UNLIKELY = -12
"""A best log-probability below this, a few in a million, means that the model wanted to write something else."""


def sweep(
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
    second_turn: bool | str = False,
    samples: int = 1,
    temperature: float = 0,
    budget: Budget | None = None,
    progress: bool | Progress = True,
    store: PathLike | None = None,
    recorded: bool = True,
) -> Results:
    """Ask `llm` about items under each template. A stored reply is never requested again, so a rerun resumes.

    What one of the kit's recordings holds for this task and model comes at once, with nothing downloaded or loaded.
    If `budget` runs out, or you interrupt a script, you get the finished items with a warning, and `results.stopped`
    is "budget" or "interrupted". In Jupyter an interrupt ends the cell, as a KeyboardInterrupt whose `results` holds
    those items. Every reply is stored either way.

    Args:
        templates: one code or several; by default the paper's.
        n, on, items: how many items (by default all) of the part "test", "valid" or "train", or which ones.
        answer: "score" every class, "generate" a reply and parse it, or generate a "choice" of class.
        cot: True appends a request for reasoning, and "inline" puts it in the instruction.
        max_tokens: the longest reply; by default 256, 512 with `cot`, and 2,048 for a thinking model.
        second_turn: True asks once more when no answer can be read from a reply. An answer mode says how.
        samples, temperature: draw this many replies to each prompt, and take their commonest answer. A tie goes
            to the earliest. Each of the task's seeds has draws of its own.
        budget, progress: a `gi.Budget`; False for silence, or a display.
        store: a SQLite file of replies, in place of the one under GRAPHICL_HOME and the kit's recordings.
        recorded: False asks the model even where a recording, which has no reply text, holds the answer.

    >>> results = gi.sweep(task, llm, ["XXXX", "1'SXX"], n=4)
    >>> results.summary()[["template", "n"]].values.tolist()
    [['XXXX', 4], ["1'SXX", 4]]
    """
    plan = Plan(
        task, llm, templates, n, cot, answer, on, max_tokens, items, second_turn, samples, temperature
    )
    display = make_display(progress, task.graph.name)
    running = Sweep(plan, store, recorded, budget, display)
    try:
        running.session.run(running.jobs())
    except KeyboardInterrupt:
        running.session.stopped = "interrupted"
    finally:
        results = running.results()
        running.show()
        display.close(results)
    share = f"{len(results.items):,} of {len(plan.items):,} items"
    # An interrupt must end a notebook's cell, and the kit's own loops and commands. Only a user's script goes on.
    called_by_kit = sys._getframe(1).f_globals.get("__name__", "").startswith("graphicl_utils.")
    if results.stopped == "interrupted" and (called_by_kit or in_jupyter()):
        interrupt = Interrupted(
            f"Interrupted with {share} finished, and every reply is stored. Run it again to go on, "
            "or add budget=gi.Budget(requests=0) to get what is finished."
        )
        interrupt.results = results
        raise interrupt
    if results.stopped:
        cause = "The budget ran out" if results.stopped == "budget" else "The sweep was interrupted"
        warn(f"{cause}: these results cover {share}. Run again to go on.")
    _warn_of_faults(results.predictions)
    return results


class Interrupted(KeyboardInterrupt):
    """A sweep was interrupted, and every reply is stored. `results` holds the finished items."""

    results: Results

    def _render_traceback_(self) -> list[str]:
        """Return what IPython shows in place of a traceback."""
        return [str(self)]


def _warn_of_faults(rows: pd.DataFrame) -> None:
    errors = rows.query("status == 'failed'")["error"].tolist()
    if errors:
        warn(
            f"{len(errors)} of {len(rows)} prompts got no answer and count as wrong; "
            f"running again retries them. The first: {errors[0]}"
        )
    scores = rows.query("origin == 'live'")["scores"].dropna()
    if len(scores) and median(map(max, scores)) < UNLIKELY:
        warn(
            "The model would almost never reply with a class name alone, so its scores say little about the "
            'classes. Ask for that form in the wording, as wording="v3" does, or use answer="generate".'
        )


# 1. What to ask


class Row(NamedTuple):
    """One item's result under one template. `Results` explains the columns."""

    status: str
    predicted: Any = None
    reply: str = ""
    scores: tuple[float, ...] | None = None
    error: str = ""
    origin: str = "live"
    second_turn: bool = False
    prompt_tokens: int = 0
    completion_tokens: int = 0
    prompt: str = ""
    other_prompts: str = ""
    neighbors: int = 0
    demonstrations: int = 0
    missing: bool = False
    cuts: int = 0
    yes_share: float = math.nan


Rows = dict[tuple[Item, str], Row]
"""Rows by item and template."""


class Plan:
    """A sweep's checked arguments. Making one costs nothing: the model is first consulted by `describe`."""

    def __init__(
        self,
        task: Task,
        llm: LLM,
        templates: str | Iterable[str] | None = None,
        n: int | None = None,
        cot: bool | str = False,
        answer: str | None = None,
        on: str = "test",
        max_tokens: int | None = None,
        items: Iterable[Item] | None = None,
        second_turn: bool | str = False,
        samples: int = 1,
        temperature: float = 0,
    ) -> None:
        check_task(task)
        _check_asking(llm, samples, temperature)
        self.task = task.for_model(llm)
        self.llm = llm
        self.samples = int(samples)
        codes = [templates] if isinstance(templates, str) else templates
        self.templates = list(dict.fromkeys(map(task.template, task.templates if codes is None else codes)))
        self.codes = [template.code for template in self.templates]
        self.items = task.sample(n, on) if items is None else check_items(task, items, n, on)
        if not len(self):
            raise SettingError("There is nothing to run. Give at least one template and one item.")
        answer = answer or ("generate" if temperature else task.default_answer(llm, cot))
        check_choice(f"The answer mode of {llm.spec}", answer, llm.answers)
        if (cot or temperature) and answer != "generate":
            raise SettingError(
                f'A chain of thought or a sampled reply is written out: use answer="generate", not {answer!r}.'
            )
        self._max_tokens = None if max_tokens is None else check_count("max_tokens", max_tokens)
        check_choice("second_turn", second_turn, [False, True, *llm.answers])
        if second_turn is True:  # The surest way to an answer that can be read.
            second_turn = next((way for way in llm.answers if way != "generate"), "generate")
        # A setting that is not used is None, which keeps it out of the run's id.
        self.settings = Run(
            model=llm.name,
            cot_form=cot_form(cot),
            answer=answer,
            on=on,
            second_turn=second_turn if second_turn and answer != "score" else None,
            samples=self.samples if samples > 1 else None,
            temperature=float(temperature) or None,
        )

    def __len__(self) -> int:
        return len(self.items) * len(self.codes)

    def describe(self) -> Run:
        """Return the record of the live run."""
        llm = self.llm
        return Run.of(
            self.task.describe(),
            method="llm",
            identity=llm.identity() | (llm.scoring_identity() if self.settings.answer == "score" else {}),
            context=llm.context,
            cot=bool(self.settings.cot_form),
            max_tokens=self.max_tokens(llm.context),
            **{name: value for name, value in self.settings.items() if value is not None},
        )

    def max_tokens(self, context: int) -> int:
        """Return the longest reply allowed in a window of this size, or 0 if none is written."""
        answer = self.settings.answer
        if answer == "score":
            return 0
        return self._max_tokens or self.task.reply_tokens(
            self.llm, answer, self.settings["cot_form"], context
        )

    def finished(self, rows: Rows) -> list[Item]:
        """Return the items that have a row for every template."""
        return [item for item in self.items if all((item, code) in rows for code in self.codes)]

    def lacking(self, rows: Rows) -> int:
        """Count the plan's rows that are not among these."""
        return sum(cell not in rows for cell in product(self.items, self.codes))

    def recorded_items(self) -> list[Item]:
        """Return the items that a recording answers under every template. Nothing is loaded to find out."""
        return self.finished(nearest_recording(self)[1])


def check_items(task: Task, items: Iterable[Item], n: int | None, on: str) -> list[Item]:
    """Return the first `n` distinct items, refusing any that are not in that part of the split."""
    check_choice("on", on, ["train", "valid", "test"])
    chosen = list(dict.fromkeys(map(task.check_item, items)))
    strays = set(chosen) - set(getattr(task, on))
    if strays:
        raise SettingError(f"Item {min(strays)} is not a {on} item. Name its part of the split with on=.")
    return chosen if n is None else chosen[: check_count("n", n)]


def _check_asking(llm: LLM, samples: int, temperature: float) -> None:
    if not isinstance(llm, LLM):
        raise SettingError(f"Expected a model from gi.connect(...), not {llm!r}.")
    check_amount("temperature", temperature)
    if check_count("samples", samples) > 1 and not (temperature or llm.sampled):
        raise SettingError("Every sample would be the same reply. Give a temperature above 0, such as 0.7.")


# 2. What is recorded already


def nearest_recording(plan: Plan) -> tuple[Run, Rows]:
    """Return the record and rows of the recorded run that answers most of a plan."""
    found = []
    for results in recorded_runs(plan):
        (run,) = results.runs.values()
        same_model = plan.llm.known_identity().items() <= run["identity"].items()
        if same_model and run.max_tokens == plan.max_tokens(run["context"]):
            table = results.predictions.assign(origin="recorded")
            cells = zip(table.set_index(results.item_columns).index, table["template"], strict=True)
            values = table.reindex(columns=Row._fields, fill_value="").itertuples(index=False)
            found.append((run, dict(zip(cells, map(Row._make, values), strict=True))))
    return min(found, key=lambda recording: plan.lacking(recording[1]), default=(Run(), {}))


def recorded_runs(plan: Plan) -> Iterator[Results]:
    """Yield the answered rows of each recorded run that has the plan's task, settings and model's name.

    It compares records alone, so it builds no prompt and needs neither the model nor the task's embeddings.
    """
    wanted = {"method": "llm", "dataset": plan.task.graph.name, **plan.settings}
    parts = defaultdict(list)
    for path in recording_files():
        try:
            # The footer says whose rows a file holds, so other runs' rows are never read.
            runs = json.loads(pq.read_schema(path).metadata[RESULTS_KEY])["runs"]
            for run in map(Run, runs.values()):
                # A record holds the source of a user's code, and not the values that it read.
                if run.selectors or run.components or run.subclass:
                    continue
                same = all(run.get(name) == value for name, value in wanted.items())
                if same and not run.task_differences(plan.task):
                    parts[run.id].append(load_results(path).select(run=run.id))
        except (OSError, pa.ArrowException, DataError, KeyError, TypeError) as error:
            warn(f"{path} cannot be read as a recording ({error}), so it is not used. Restore or remove it.")
    # `Results.merge` would part one run's files if a near tie had changed a single prompt.
    for files in parts.values():
        rows = pd.concat(file.predictions for file in files).query("status != 'failed'")
        yield Results(rows.drop_duplicates(["template", *files[0].item_columns]), files[0].runs)


def recording_files() -> list[Path]:
    return sorted(recorded_folder().glob("[!.]*.parquet"))


# 3. Filling the rows


class Sweep:
    """A plan's rows, as far as they have come. The recordings lie under the default store and no other."""

    def __init__(
        self, plan: Plan, store: PathLike | None, recorded: bool, budget: Budget | None, display: Progress
    ) -> None:
        self.plan = plan
        self.task = plan.task
        self.display = display
        self.session = Session(plan.llm, store, budget, self.show)
        self.record, self.rows = nearest_recording(plan) if recorded and store is None else (Run(), {})
        if plan.lacking(self.rows):
            self._go_live()
        self.done = self.reused = len(plan) - plan.lacking(self.rows)
        self.session.notes["graph"] = self.record.fingerprint
        self._recorded_prompts = {row.prompt: row for row in self.rows.values()}
        self._parse = parsing.make_reader(self.record)
        self._too_long = 0

    def _go_live(self) -> None:
        """Take the live model's record, and keep the recorded rows only if they are of that very run."""
        self.session.expect(self.plan.lacking(self.rows))
        live = Run(self.plan.describe(), date=str(date.today()))
        if self.rows and self.record.id != live.id:  # Another revision or precision is another model.
            self.session.expect(len(self.plan))
            self.rows = {}
        if live.answer != "score":
            live["parser"] = parsing.VERSION
            # Recorded rows have no text, and were read by the parser of their day.
            if self.rows and self.record.parser != parsing.VERSION:
                live["parser"] = [self.record.parser or 1, parsing.VERSION]
        self.record = live
        self._model_key = digest(live.identity)
        self._reserve = live.max_tokens or self.task.reply_tokens(self.plan.llm, "score")

    def jobs(self) -> Iterator[Job]:
        """Yield a job for each missing row. One item's rows come together, as their prompts begin alike."""
        for group, item in enumerate(self.plan.items):
            for code in self.plan.codes:
                if (item, code) not in self.rows:
                    yield self._fill_row(group, item, code)

    def _fill_row(self, group: int, item: Item, code: str) -> Job:
        """Build one row's prompt, wait for its replies and any second turns, and enter the answer."""
        asked: Requests = {}
        try:
            prompt = yield from self._build(item, code, asked)
        except (PromptTooLongError, _Unanswered) as error:
            # If no template fits the first item, hardly any will fit the rest.
            if group == 0 and not asked:
                self._too_long += 1
            if self._too_long == len(self.plan.codes):
                raise
            self.rows[item, code] = Row("failed", error=str(error), other_prompts=_hashes(asked))
            return
        request = self._request(
            prompt.messages, self.record.answer, self._reserve, group, self.record.temperature
        )
        requests = _draws(request, self.plan.samples, self._model_key)
        used = [*requests, *asked]
        # Two templates often give one prompt, and a recording may hold it under the other.
        row = self._recorded_prompts.get(used[0][:16])
        if row is None:
            yield requests
            draws = []
            for key in requests:
                draw = self._read(key)
                for second_key, second in self._second_turn(request, draw).items():
                    yield {second_key: second}
                    used.append(second_key)
                    draw = self._read(second_key)._replace(reply=draw.reply, scores=None, second_turn=True)
                draws.append(draw)
            row = self._vote(draws, used)
        labels = prompt.labels
        shows_links = labels and self.task.kind == "link"
        self.rows[item, code] = row._replace(
            neighbors=len(prompt.neighbors),
            demonstrations=len(labels),
            missing=bool(prompt.missing),
            cuts=len(prompt.cuts),
            yes_share=labels.count(True) / len(labels) if shows_links else math.nan,
        )
        if row.status != "failed":
            self.done += 1
            self.reused += self.session.sent.isdisjoint(used)

    def _build(self, item: Item, code: str, asked: Requests) -> Generator[Requests, None, Prompt]:
        """Build a prompt. What the task's own functions `ask` on the way is put in `asked`, and waited for."""
        while True:
            token = _building.set((self.session, asked))
            try:
                with suppress(_Pending):
                    return self.task.prompt(item, code, self.record["cot_form"], self.plan.llm, self._reserve)
            finally:
                _building.reset(token)
            yield asked

    def _request(
        self, messages: Messages, answer: str, reserve: int, group: int, temperature: float | None = None
    ) -> Request:
        choices = () if answer == "generate" else tuple(self.task.choices)
        if answer == "score":
            return Request(messages, answer, choices, self.task.wording["answer_prefix"], 0, group)
        # Each seed has draws of its own, or a spread over seeds would be made of one set of replies.
        draw = self.record.seed * self.plan.samples if temperature or self.plan.llm.sampled else 0
        return Request(messages, answer, choices, "", reserve, group, temperature or 0.0, draw)

    def _read(self, key: str) -> Row:
        """Return the answer that one outcome gives."""
        outcome = self.session.outcomes[key]
        if isinstance(outcome, Failure):
            return Row("failed", error=outcome.reason)
        text = _text(outcome)
        if outcome.scores:
            best = outcome.scores.index(max(outcome.scores))
            return Row("ok", self.task.classes[best], text, outcome.scores)
        if outcome.finish == "stop":
            predicted, status = self._parse(outcome.text)
            return Row(status, predicted, text)
        return Row("cut_off" if outcome.finish == "length" else "refused", None, text)

    def _second_turn(self, request: Request, draw: Row) -> Requests:
        """Return the request for a final answer, if this reply calls for one and the window can hold it."""
        answer = self.record.second_turn
        if not answer or draw.status not in ("unparsed", "ambiguous", "cut_off"):
            return {}
        messages = [
            *request.messages,
            {"role": "assistant", "content": draw.reply},
            {"role": "user", "content": QUESTION.format(choices="\n".join(self.task.choices))},
        ]
        reserve = self.task.reply_tokens(self.plan.llm, answer)
        if not self.plan.llm.fits(messages, reserve):
            return {}
        return _draws(self._request(messages, answer, reserve, request.group), 1, self._model_key)

    def _vote(self, draws: list[Row], used: list[str]) -> Row:
        """Return the first draw that gave the commonest answer, with what all of the row's requests took."""
        answers = [draw.predicted for draw in draws if draw.status == "ok"]
        # A vote is not counted while one of its requests has failed.
        winner = max(draws, key=lambda draw: (draw.status == "failed", answers.count(draw.predicted)))
        replies = [reply for reply in map(self.session.outcomes.get, used) if isinstance(reply, Reply)]
        return winner._replace(
            origin="unpacked" if any("origin" in reply.notes for reply in replies) else "live",
            prompt_tokens=sum(reply.prompt_tokens for reply in replies),
            completion_tokens=sum(reply.completion_tokens for reply in replies),
            prompt=used[0][:16],
            other_prompts=_hashes(used[1:]),
        )

    def show(self) -> None:
        self.display.update(self.done, self.reused, len(self.plan), lambda: self.results(with_failed=False))

    def results(self, with_failed: bool = True) -> Results:
        """Return the items that have every template's row, so that templates are compared on equal terms."""
        rows = {cell: row for cell, row in self.rows.items() if with_failed or row.status != "failed"}
        cells = list(product(self.plan.finished(rows), self.plan.codes))
        columns = pd.DataFrame([rows[cell] for cell in cells], columns=Row._fields, dtype=object)
        columns["template"] = [code for _, code in cells]
        items = [item for item, _ in cells]
        columns["truth"] = list(map(cache(self.task.truth), items))
        notes = Counter(
            f"{name}: {value}"
            for outcome in self.session.outcomes.values()
            for name, value in getattr(outcome, "notes", {}).items()
            if name not in ("graph", "origin")
        )
        record = Run(self.record, notes=dict(notes))
        return make_results(self.task, record, items, dict(columns), self.session.stopped)


def dry_run(plan: Plan, store: PathLike | None, recorded: bool = True) -> Sweep:
    """Return a sweep that shows nothing and may send nothing, even for a task's function that asks another model."""
    return Sweep(plan, store, recorded, Budget(requests=0), Bar("", False))


def stored_results(plan: Plan, store: PathLike | None = None) -> Results | None:
    """Return a plan's results if every reply is stored or recorded, and otherwise None. Nothing is sent."""
    dry = dry_run(plan, store)
    return None if any(dry.session.unanswered(dry.jobs())) else dry.results()


def _draws(request: Request, samples: int, model_key: str) -> Requests:
    """Return a request under its key, or one for each of its samples."""
    draws = [request, *(replace(request, draw=request.draw + number) for number in range(1, samples))]
    return {draw.key(model_key): draw for draw in draws}


def _hashes(keys: Iterable[str]) -> str:
    return " ".join(key[:16] for key in keys)


def _text(reply: Reply) -> str:
    # JSON can carry half of a surrogate pair, which Parquet cannot.
    return reply.text.encode(errors="replace").decode()


# 4. Getting the replies


class Session:
    """Gets jobs the outcomes of their requests: from the store, or else from the model while the budget lasts.

    It calls `show` about twice a second.
    """

    def __init__(
        self, llm: LLM, store: PathLike | None, budget: Budget | None, show: Callable[[], None] = lambda: None
    ) -> None:
        if not isinstance(budget, Budget | None):
            raise SettingError(
                f"budget= takes a gi.Budget, such as gi.Budget(requests=1000), not {budget!r}."
            )
        self.llm = llm
        self.store = Store(store)
        self.budget = budget
        self.notes: dict[str, str] = {}
        """What is noted on each new reply."""
        self.outcomes: Outcomes = {}
        self.sent: set[str] = set()
        self.stopped: str | None = None
        self.key_of = cache(lambda model: digest(model.identity()))
        """A model's part in the keys of what `ask` sends. Finding it can take a trip to a server."""
        self._blocked: dict[str, list[tuple[Job, Requests]]] = {}
        """Each key that has no outcome yet, with the jobs that wait for it and all that they still need."""
        self._unsent: Requests = {}
        self._in_flight: dict[int, tuple[str, Any]] = {}
        """Each request's key and charge, by its id: a backend hands back the very object that it took."""
        self._show = show
        self._next_show = time.monotonic() + 0.5

    def run(self, jobs: Iterator[Job]) -> None:
        """Run the jobs to their ends, or until the budget stops them."""
        told = False
        # A backend stops taking requests when there is none for the moment. What its last replies call for, and
        # what another sweep was asking, is left for the next round.
        while True:
            # Leaving the store commits every reply, even after an error. It also frees our failed requests, so two
            # sweeps never wait for each other.
            with self.store:
                any_sent = self._send(self._admitted(jobs))
            if self.stopped or not self._unsent:
                break
            if not any_sent:
                if not told:
                    warn(
                        f"Another sweep is asking {len(self._unsent):,} of these prompts. Waiting for its replies."
                    )
                told = True
                time.sleep(0.2 + len(self._unsent) / 5000)
        if self._blocked and not self.stopped:
            raise ModelError(f"{self.llm.spec} left some requests unanswered. Run again to send them.")

    def unanswered(self, jobs: Iterator[Job]) -> Iterator[Requests]:
        """Start the jobs a few at a time, and yield the requests that the store cannot answer."""
        count = 1
        while True:
            started = list(islice(jobs, count))
            # The first request leaves at once, and later ones share their trips to the store.
            count = min(2 * count, 256)
            for job in started:
                self._advance(job, {})
            new: Requests = {}
            while self._unsent:
                wanted = self._unsent
                self._unsent = {}
                for key, reply in self.store.get(wanted).items():
                    del wanted[key]
                    self.settle(key, reply)
                new |= wanted
            self._show_now_and_then()
            if new:
                yield new
            if not started:
                return

    def _admitted(self, jobs: Iterator[Job]) -> Iterator[Request]:
        """Yield the requests that nobody else is sending, while the budget lasts."""
        for new in self.unanswered(jobs):
            ours = self.store.claim(new)
            for key, request in new.items():
                if self.stopped:
                    return
                if key not in ours:
                    self._unsent[key] = request
                    continue
                charge = self.budget and self.budget.admit(request, self.llm)
                if self.budget and not charge:
                    self.stopped = "budget"
                    return
                self._in_flight[id(request)] = key, charge
                yield request

    def _send(self, requests: Iterator[Request]) -> bool:
        """Put the requests to the model, and store each reply as it arrives. Return whether there were any."""
        first = next(requests, None)
        if first is None:
            return False
        self._show()  # What was stored, before the model keeps us waiting.
        batches = self.llm.run(chain([first], requests))
        batch: list[Outcome] = []
        try:
            for batch in batches:
                self._save(batch)
                for request, outcome in batch:
                    key, charge = self._in_flight.pop(id(request))
                    if self.budget:
                        self.budget.settle(charge, outcome)
                    self.sent.add(key)
                    self.settle(key, outcome)
                self._show_now_and_then()
        finally:
            self._save(batch)  # An interrupt may have come just as these did, and they are paid for.
            getattr(batches, "close", lambda: None)()
        return True

    def _save(self, batch: list[Outcome]) -> None:
        self.store.put(
            (self._in_flight[id(request)][0], replace(reply, notes=reply.notes | self.notes))
            for request, reply in batch
            if isinstance(reply, Reply) and id(request) in self._in_flight
        )
        # A backend forgets a provider's batch as soon as we ask for more.
        if any(isinstance(reply, BatchedReply) for _, reply in batch):
            self.store.save()

    def settle(self, key: str, outcome: Reply | Failure) -> None:
        """Take an outcome, and resume the jobs that waited for it."""
        self.outcomes[key] = outcome
        for job, needed in self._blocked.pop(key):
            self._advance(job, needed)

    def _advance(self, job: Job, needed: Requests) -> None:
        """Run a job until it needs an outcome that has not come."""
        for requests in chain([needed], job):
            missing = {key: request for key, request in requests.items() if key not in self.outcomes}
            for key, request in missing.items():
                if key not in self._blocked:
                    self._blocked[key] = []
                    self._unsent[key] = request
            if missing:
                self._blocked[key].append((job, missing))  # The last to be sent is likely the last to come.
                return

    def _show_now_and_then(self) -> None:
        if time.monotonic() >= self._next_show:
            self._show()
            self._next_show = time.monotonic() + 0.5

    def get(self, requests: Requests) -> Outcomes:
        """Return the outcomes of these requests, as far as the budget reaches."""
        self.expect(len(requests))
        with waiting(f"Asking {self.llm.name}"):
            self.run(iter([{key: request}]) for key, request in requests.items())
        return self.outcomes

    def expect(self, prompts: int) -> None:
        """Let the model refuse costly work before it starts, unless the budget allows none."""
        if not self.budget or all(self.budget.limits.values()):
            self.llm.expect(prompts)


# Any other prompts, also from inside a sweep

_building: ContextVar[tuple[Session, Requests] | None] = ContextVar("building", default=None)
"""While a sweep builds a prompt: its session, and what has been asked for that prompt."""


class _Pending(BaseException):
    """Leaves a user's function, past any `except Exception`, until the replies that it asked for have come.

    A backend is taking requests at that moment and cannot be run again, so they join the sweep's own.
    """


class _Unanswered(ModelError):
    """Some of `ask`'s requests failed. In a sweep, only the rows that needed them fail."""


def ask(
    llm: LLM,
    prompts: Any,
    *,
    max_tokens: int = 256,
    samples: int = 1,
    temperature: float = 0,
    budget: Budget | None = None,
    store: PathLike | None = None,
) -> Any:
    """Return the model's reply to a prompt, or a list of replies to a list. Each is stored, so a rerun is free.

    A prompt is a string, a list of role/content messages, or what `task.prompt` returns. With `samples` and a
    `temperature`, several replies are drawn and the commonest is returned. The rest is as for `gi.sweep`.

    In a selector or component, the running sweep's budget and store apply, its rows count the tokens, and
    `gi.estimate` sends nothing. The sweep leaves your function when a reply is missing and calls it afresh once the
    reply has come, so the function should have no side effects.

    >>> len(gi.ask(llm, ["Name a fruit.", "Name a tree."], max_tokens=5))
    2
    """
    _check_asking(llm, samples, temperature)
    check_count("max_tokens", max_tokens)
    is_one = isinstance(prompts, str) or not isinstance(prompts, Iterable)
    listed = [prompts] if is_one else list(prompts)
    if any(isinstance(entry, Mapping) for entry in listed):  # These are the messages of one prompt.
        is_one = True
        listed = [listed]
    building = _building.get()
    session = building[0] if building else Session(llm, store, budget)
    if budget and budget is not session.budget:
        raise SettingError(
            "Inside a sweep, gi.ask spends the sweep's budget. Give budget= to gi.sweep instead."
        )
    questions = []
    for messages in map(_messages, listed):
        if not llm.fits(messages, max_tokens):
            raise PromptTooLongError(
                f"A prompt and {max_tokens} tokens of reply do not fit {llm.name}'s window of {llm.context:,}. "
                "Shorten the prompt, or lower max_tokens."
            )
        request = Request(messages, "generate", max_tokens=int(max_tokens), temperature=float(temperature))
        questions.append(_draws(request, samples, session.key_of(llm)))
    requests = {key: request for draws in questions for key, request in draws.items()}
    if building:
        _ask_within(*building, llm, requests)
    elif len(session.get(requests)) < len(requests):
        raise ModelError(
            f"The budget ran out with {len(session.outcomes):,} of {len(requests):,} replies stored. "
            "Run again to go on."
        )
    replies = []
    for draws in questions:
        texts = []
        for key in draws:
            outcome = session.outcomes[key]
            if isinstance(outcome, Failure):
                raise _Unanswered(f"A prompt got no answer; running again retries it. {outcome.reason}")
            texts.append(_text(outcome).strip())
        replies.append(mode(texts))
    return replies[0] if is_one else replies


def _messages(prompt: Any) -> Messages:
    if isinstance(prompt, str):
        return [{"role": "user", "content": prompt}]
    try:
        messages = getattr(prompt, "messages", prompt)
        return [{"role": message["role"], "content": str(message["content"])} for message in messages]
    except (TypeError, KeyError):
        raise SettingError(
            f'A prompt is a string, or a list like [{{"role": "user", "content": "Hello"}}], not {prompt!r:.80}.'
        ) from None


def _ask_within(outer: Session, asked: Requests, llm: LLM, requests: Requests) -> None:
    """Get a sweep's session what a task's own function asks, or leave that function until the session has it."""
    asked |= requests
    if requests.keys() <= outer.outcomes.keys():
        return
    if outer.key_of(llm) == outer.key_of(outer.llm):
        raise _Pending
    # Another model is not in the middle of a run, so it can answer now.
    inner = Session(llm, outer.store.path, outer.budget)
    outer.outcomes |= inner.get(
        {key: request for key, request in requests.items() if key not in outer.outcomes}
    )
    if inner.stopped:
        outer.stopped = inner.stopped
        raise _Pending
