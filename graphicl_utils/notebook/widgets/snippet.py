"""The Python that reproduces a view. It names the user's model and never rebuilds it, so it holds no key."""

from __future__ import annotations

import json
import sys
from collections.abc import Collection, Sequence

from graphicl_utils.llm.base import LLM
from graphicl_utils.prompts.tasks import Task

from .catalog import Catalog
from .view import View


def python(views: Sequence[View], catalog: Catalog, llm: LLM | None, asked: Collection[View]) -> str:
    """Return code that leaves the current view's prompt in `prompt`, and a pinned one's in `pinned`."""
    given, model = _variable(catalog.given, "task"), _variable(llm, "llm")
    borrowed: dict[str, str] = {}
    lines, made = [], None
    for view, name in zip(views, ["pinned", "prompt"][-len(views) :], strict=True):
        if view.task is not made:
            made = view.task
            call, standalone = _construction(made, catalog, given)
            lines.append(f"explored = {call}")
            borrowed |= {} if standalone else {given: "task"}
        code, cot = f'"{view.template.code}"', f", cot={_literal(view.cot)}" if view.cot else ""
        fitted = f", llm={model}" if view.prompt.cuts else ""
        lines += [f"{name} = explored.prompt({view.item}, {code}{cot}{fitted})", f"print({name})"]
        if view in asked and view.part:
            where = f'items=[{view.item}], on="{view.part}"'
            lines.append(f'vote = gi.baseline(explored, "vote", template={code}, {where}{fitted})')
            lines += [f"results = gi.sweep(explored, {model}, {code}{cot}, {where})"] if llm else []
        if llm and (fitted or (view in asked and view.part)):
            borrowed[model] = "model"
    notes = [f"# `{name}` is the {what} that you gave the explorer." for name, what in borrowed.items()]
    return "\n".join(["import graphicl_utils as gi", "", *notes, *lines]) + "\n"


def _construction(task: Task, catalog: Catalog, given: str) -> tuple[str, bool]:
    """Return the call that makes a task, and whether it does without the given task's functions and data."""
    standalone = catalog.is_named(task.graph)
    arguments = [f'gi.load("{task.graph.name}")' if standalone else f"{given}.graph"]
    for name, value in task.arguments.items():
        literal = value is None or type(value) in (str, int, float, bool)
        arguments.append(f"{name}={_literal(value)}" if literal else f'{name}={given}.arguments["{name}"]')
        standalone &= literal
    own_class = type(task).__module__.split(".")[0] != __name__.split(".")[0]
    factory = f"type({given})" if own_class else f"gi.{type(task).__name__}"
    return f"{factory}({', '.join(arguments)})", standalone and not own_class


def _literal(value: object) -> str:
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str) else repr(value)


def _variable(value: object, default: str) -> str:
    """Return the name that the notebook gives an object."""
    names = vars(sys.modules["__main__"]).copy()
    found = [name for name, held in names.items() if held is value and not name.startswith("_")]
    return default if default in found or not found else found[0]
