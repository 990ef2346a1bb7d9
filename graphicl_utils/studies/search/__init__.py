"""Choosing a template on validation items, with a fraction of the prompts that a full sweep takes."""

from .searching import search

__all__ = ["search"]
