"""Asking a model about many prompts."""

from .sweeping import sweep

__all__ = ["sweep"]
