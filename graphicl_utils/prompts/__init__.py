"""Turning a selection into the messages that a model reads."""

from .prompt import Cut, Part, Prompt

__all__ = ["Cut", "Part", "Prompt"]
