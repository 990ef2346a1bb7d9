"""The paper's two tasks."""

from .base import Task
from .links import LinkPrediction
from .nodes import NodeClassification

__all__ = ["LinkPrediction", "NodeClassification", "Task"]
