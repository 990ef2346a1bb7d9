"""The paper's two tasks."""

from graphicl_utils.errors import SettingError

from .base import Task
from .links import LinkPrediction
from .nodes import NodeClassification

__all__ = ["TASKS", "LinkPrediction", "NodeClassification", "Task", "check_task"]

TASKS: dict[str, type[NodeClassification | LinkPrediction]] = {
    "node": NodeClassification,
    "link": LinkPrediction,
}
"""Each task by its `kind`."""


def check_task(task: object) -> None:
    """Refuse anything that is not a task."""
    if not isinstance(task, Task):
        raise SettingError(
            f"This needs a task, not {type(task).__name__}. "
            "Make one with gi.NodeClassification(graph) or gi.LinkPrediction(graph)."
        )
