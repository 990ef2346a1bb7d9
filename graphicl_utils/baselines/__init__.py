"""Trained models, and controls with no LLM, on a task's own split and items."""

from .running import baseline

__all__ = ["baseline"]
