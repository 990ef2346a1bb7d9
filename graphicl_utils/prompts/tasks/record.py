"""What a task can build, and what a run records of it. `task` is a Task, whose methods hand over to these."""

from __future__ import annotations

from typing import Any

from graphicl_utils.datasets.hashing import digest
from graphicl_utils.errors import SettingError
from graphicl_utils.prompts.identity import is_kits, name_of, state_digest, uncached
from graphicl_utils.prompts.templates import Template
from graphicl_utils.prompts.wording import graph_words, wording_digest


def check_template(task: Any, template: Template) -> Template:
    """Return the template, unless it asks for something that the task lacks."""
    if template.labelled and task.kind == "link":
        raise SettingError(
            f"Link prediction has no labelled neighbours. Drop the prime from {template.code}."
        )
    if template.described and not task.descriptions:
        remedy = "Pass descriptions={class: text} to the task, or drop" if task.kind == "node" else "Drop"
        raise SettingError(
            f"This task has no descriptions of its classes. {remedy} the D from {template.code}."
        )
    if "E" in template.extras and "E" not in task.extras:
        raise SettingError(
            f"{task.graph.name} has no direction or text on its edges. Keep them when you read the graph "
            f"(directed= or edge_text=), or drop the E from {template.code}."
        )
    asked = template.neighbor_selector + template.demonstration_selector
    for kind, letters, known in (
        ("selector", asked, task.selectors.letters),
        ("component", template.extras, task.extras),
    ):
        if lacking := [letter for letter in letters if letter not in known]:
            raise SettingError(
                f"{template.code} asks for {kind} {lacking[0]}, which this task lacks. "
                f'To add your own, pass {kind}s={{"{lacking[0]}": function}} to the task.'
            )
    return template


def describe(task: Any) -> dict[str, Any]:
    """Return the task's side of a run's record. Each piece of a user's code appears as "name:digest"."""
    record = {
        "dataset": task.graph.name,
        "kind": task.kind,
        "fingerprint": task._fingerprint,
        "classes": task.classes,
        "choices": task.choices,
        **task.settings.describe(),
        **task._describe_split(),
        "embeddings": task._embedding_name,
        "wording": wording_digest(task.wording, task.kind, task.graph),
    }
    if task.arguments.get("descriptions") or task.wording.get("describe_classes"):
        record["descriptions"] = digest(task.descriptions)[:16]
    if transform := task.settings.transform:
        # It has already run, so its output says more than its code could.
        quoted = task._renderer.graph
        record["transform"] = f"{name_of(transform)}:{digest(quoted.fingerprint(), graph_words(quoted))[:8]}"
    if not is_kits(type(task)):
        record["subclass"] = f"{name_of(type(task))}:{state_digest([type(task), _own_attributes(task)])}"
    return record


def made_from(task: Any) -> list[Any]:
    """Return what stands for a task in the digest of a user's function that reads it."""
    return [task._fingerprint, task.arguments, _own_attributes(task)]


def _own_attributes(task: Any) -> dict[str, Any]:
    kits = {*task._set_by_kit, "_set_by_kit"}
    return {name: value for name, value in uncached(task, vars(task)).items() if name not in kits}
