"""Loading from Hugging Face without waiting on a bad network."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from graphicl_utils.errors import ModelError

Loaded = TypeVar("Loaded")


def load_cached_first(name: str, load: Callable[..., Loaded]) -> Loaded:
    """Call `load(local_files_only=...)`, using the network only if the model is not on this machine."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    try:
        with _no_bars():
            return load(local_files_only=True)
    except Exception:  # The libraries report an absent or half-fetched model in many different ways.
        pass
    try:
        return load(local_files_only=False)
    except Exception as error:
        cause = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise ModelError(
            f"Cannot load {name!r}: {cause}\n"
            "Check the name and the network. A gated model needs `hf auth login`; "
            "with no network, give the path of a folder that holds the model."
        ) from error


@contextmanager
def _no_bars() -> Iterator[None]:
    """Hide the bar that transformers shows for reading weights, which would land in every notebook."""
    logging = sys.modules["transformers"].utils.logging if "transformers" in sys.modules else None
    if logging is None or not logging.is_progress_bar_enabled():
        yield
        return
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.enable_progress_bar()
