"""What a sweep will ask, worked out one item at a time so that no run holds all its prompts."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from graphicl_utils.datasets.hashing import digest
from graphicl_utils.errors import PromptTooLongError, SettingError, check_choice, check_count
from graphicl_utils.llm.base import LLM, Messages, Request
from graphicl_utils.prompts import Prompt
from graphicl_utils.prompts.selection import Item
from graphicl_utils.prompts.settings import cot_form
from graphicl_utils.prompts.tasks import Task, check_task

from .parsing import make_reader
from .results.record import Run


class Step(NamedTuple):
    """One item under one template. If its prompt cannot fit, it has only an `error`."""

    item: Item
    template: str
    prompt: Prompt | None = None
    request: Request | None = None
    key: str = ""
    error: str = ""


class Plan:
    """A sweep's checked arguments. Iterating gives, for each item, its steps."""

    def __init__(
        self,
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
    ) -> None:
        check_task(task)
        if not isinstance(llm, LLM):
            raise SettingError(f"Expected a model from gi.connect(...), not {llm!r}.")
        self.task, self.llm, self.cot, self.on = task, llm, cot_form(cot), on
        codes = [templates] if isinstance(templates, str) else templates
        self.templates = list(dict.fromkeys(map(task.template, task.templates if codes is None else codes)))
        self.items = task.sample(n, on) if items is None else check_items(task, items, n, on)
        if not (self.templates and self.items):
            raise SettingError("There is nothing to run. Give at least one template and one item.")
        self.answer = task.default_answer(llm, cot) if answer is None else answer
        check_choice(f"The answer mode of {llm.spec}", self.answer, llm.answers)
        if self.cot and self.answer != "generate":
            raise SettingError(f'A chain of thought is written out: use answer="generate", not {answer!r}.')
        self.reserve = task.reply_tokens(llm, self.answer, cot)
        if max_tokens is not None and self.answer != "score":
            self.reserve = check_count("max_tokens", max_tokens)
        self.max_tokens = 0 if self.answer == "score" else self.reserve
        check_choice("second_turn", second_turn, [False, True, *llm.answers])
        surest = next((mode for mode in llm.answers if mode != "generate"), "generate")
        mode = second_turn if isinstance(second_turn, str) else surest
        self.second_turn = mode if second_turn and self.answer != "score" else ""
        self.identity = llm.identity() | (llm.scoring_identity() if self.answer == "score" else {})
        self.model_key = digest(self.identity)
        self.read = make_reader({"kind": task.kind, "classes": task.classes, "choices": task.choices})

    def __len__(self) -> int:
        return len(self.items) * len(self.templates)

    def __iter__(self) -> Iterator[list[Step]]:
        for group, item in enumerate(self.items):
            steps = []
            for template in self.templates:
                try:
                    prompt = self.task.prompt(item, template, self.cot, self.llm, self.reserve)
                except PromptTooLongError as error:
                    steps.append(Step(item, template.code, error=str(error)))
                    continue
                request = self.request(prompt.messages, self.answer, self.max_tokens, group)
                steps.append(Step(item, template.code, prompt, request, request.key(self.model_key)))
            if group == 0 and all(step.error for step in steps):
                raise PromptTooLongError(steps[0].error)
            yield steps

    def request(self, messages: Messages, answer: str, max_tokens: int, group: int) -> Request:
        """Return the request that puts these messages to the model in one answer mode."""
        choices = () if answer == "generate" else tuple(self.task.choices)
        if answer == "score":
            return Request(messages, answer, choices, self.task.wording["answer_prefix"], 0, group)
        return Request(messages, answer, choices, "", max_tokens, group)

    def describe(self) -> Run:
        """Return the run's record, as `Results.runs` holds it."""
        return Run.of(
            self.task.describe(),
            method="llm",
            model=self.llm.name,
            identity=self.identity,
            context=self.llm.context,
            cot=bool(self.cot),
            cot_form=self.cot,
            answer=self.answer,
            max_tokens=self.max_tokens,
            on=self.on,
            **({"second_turn": self.second_turn} if self.second_turn else {}),
        )


def check_items(task: Task, items: Iterable[Item], n: int | None, on: str) -> list[Item]:
    """Return the first `n` distinct items, refusing any that are not in that part of the split."""
    check_choice("on", on, ["train", "valid", "test"])
    chosen = list(dict.fromkeys(task.check_item(item) for item in items))
    if strays := set(chosen) - set(getattr(task, on)):
        raise SettingError(f"Item {min(strays)} is not a {on} item. Name its part of the split with on=.")
    return chosen[: None if n is None else check_count("n", n)]
