"""Models behind one interface: `connect` picks the backend."""

from __future__ import annotations

import inspect
import pkgutil
from typing import Any

from graphicl_utils.errors import SettingError, check_choice

from .base import LLM

DEFAULT_MODEL = "local:HuggingFaceTB/SmolLM2-135M-Instruct"

# A backend is a folder whose backend.py holds an LLM subclass. Its first argument is the text after the colon.
BACKENDS = {"local": "LocalLLM", "vllm": "VllmLLM", "openai": "OpenAILLM", "ray": "RayLLM"}


def connect(spec: str = DEFAULT_MODEL, **options: Any) -> LLM:
    """Return the model named by "local:MODEL", "vllm:MODEL", "openai:MODEL" or "ray:BACKEND:MODEL".

    Options go to the backend; docs/models.md lists them. Weights load when the first reply is needed.
    """
    backend, colon, model = (part.strip() for part in str(spec).partition(":"))
    if not (colon and model):
        raise SettingError(f"{spec!r} does not name a backend and a model. Write, say, {DEFAULT_MODEL!r}.")
    check_choice("The backend", backend, BACKENDS)
    factory = pkgutil.resolve_name(f"{__name__}.{backend}.backend:{BACKENDS[backend]}")
    signature = inspect.signature(factory)
    try:
        signature.bind(model, **options)
    except TypeError as error:
        known = ", ".join(list(signature.parameters)[1:])
        raise SettingError(f"The {backend} backend {error}. Its options are {known}.") from None
    return factory(model, **options)
