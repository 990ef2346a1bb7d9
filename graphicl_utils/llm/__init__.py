"""Models behind one interface: `connect` picks the backend."""

from __future__ import annotations

import importlib
import inspect
from typing import Any

from graphicl_utils.errors import SettingError, check_choice

from .base import LLM

DEFAULT_MODEL = "local:HuggingFaceTB/SmolLM2-135M-Instruct"

# A backend is a folder here with one LLM subclass, whose first argument is the text after the colon.
BACKENDS = {
    "local": ("local.backend", "LocalLLM"),
    "vllm": ("vllm.backend", "VllmLLM"),
    "openai": ("openai.backend", "OpenAILLM"),
    "ray": ("ray.backend", "RayLLM"),
}


def connect(spec: str = DEFAULT_MODEL, **options: Any) -> LLM:
    """Return the model named by "local:MODEL", "vllm:MODEL", "openai:MODEL" or "ray:BACKEND:MODEL".

    Options go to the backend; docs/models.md lists them. Weights load when the first reply is needed.
    """
    backend, colon, model = (part.strip() for part in str(spec).partition(":"))
    if not (colon and model):
        raise SettingError(f"{spec!r} does not name a backend and a model. Write, say, {DEFAULT_MODEL!r}.")
    check_choice("The backend", backend, BACKENDS)
    module, name = BACKENDS[backend]
    factory = getattr(importlib.import_module(f".{module}", __name__), name)
    signature = inspect.signature(factory)
    try:
        signature.bind(model, **options)
    except TypeError as error:
        known = ", ".join(list(signature.parameters)[1:])
        raise SettingError(f"The {backend} backend {error}. Its options are {known}.") from None
    return factory(model, **options)
