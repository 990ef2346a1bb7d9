"""Asking a model about many prompts."""

from .labelling import predict
from .sweeping import sweep

__all__ = ["predict", "sweep"]
