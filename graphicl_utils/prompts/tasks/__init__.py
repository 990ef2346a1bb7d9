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
            f"Expected a task, such as gi.NodeClassification(graph), not {type(task).__name__}."
        )
