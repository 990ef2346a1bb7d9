"""Any Hugging Face chat model, run in this process."""

from .backend import LocalLLM

__all__ = ["LocalLLM"]
