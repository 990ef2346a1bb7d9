"""Deciding when a model may take the shortcut of shared prefixes."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from .llama import LlamaEngine, suits
from .plain import PlainEngine
from .shared import SharedEngine

Engine = PlainEngine | SharedEngine | LlamaEngine


class Engines:
    """The fast way to run one model, the longest sequence for which it is exact, and the plain way for the rest."""

    def __init__(self, load: Callable[[], Any], terminator: int, share_prefixes: bool = True) -> None:
        model = load()
        eos = getattr(model.generation_config, "eos_token_id", None)
        self.stop = {terminator, *(eos if isinstance(eos, list) else [] if eos is None else [eos])}
        self.shared: Engine
        self.shared = self._plain = PlainEngine(model, self.stop)
        self.shared_up_to = _uniform_length(model.config) if share_prefixes else 0
        if not self.shared_up_to:
            return
        probe = _Probe(self._plain)
        if suits(model) and self.shared_up_to == np.inf:
            if lean := probe.passed_by(partial(LlamaEngine, model, self.stop)):
                self.shared = lean
                return
            model = self._plain.model = load()
        self.shared = probe.passed_by(partial(SharedEngine, model, self.stop)) or self._plain

    def for_length(self, length: int) -> Engine:
        """Return the fastest engine that is right for sequences of this many tokens."""
        return self.shared if length <= self.shared_up_to else self._plain


class _Probe:
    """A small tree and its plain scores. Recurrent layers and ALiBi ignore the mask or the positions."""

    def __init__(self, plain: PlainEngine) -> None:
        model = plain.model
        ids = [number % model.get_input_embeddings().num_embeddings for number in range(11, 600, 37)]
        self._questions = [
            (ids[:5], [ids[5:7]]),
            (ids[:2] + ids[7:12], [ids[12:14]]),
            (ids[:1] + ids[14:], [ids[:2]]),
        ]
        self._expected = plain.score(self._questions)
        self._tolerance = 1e-3 if model.dtype == torch.float32 else 0.5

    def passed_by(self, make: Callable[[], Engine]) -> Engine | None:
        try:
            engine = make()
            list(engine.generate([prompt for prompt, _ in self._questions], [2, 2, 2], 3))
            scores = engine.score(self._questions)
        except Exception:  # Whatever the architecture or this PyTorch objects to, a plainer engine serves.
            return None
        return engine if np.allclose(scores, self._expected, rtol=0, atol=self._tolerance) else None


def _uniform_length(config: Any) -> float:
    """Return the length up to which each token sees all earlier ones, at positions that never rescale."""
    config = config.get_text_config()
    layers = set(getattr(config, "layer_types", None) or [])
    if layers - {"full_attention", "sliding_attention", "chunked_attention"}:
        return 0
    if getattr(config, "alibi", False) or "local" in getattr(config, "attention_layers", ()):
        return 0
    limits = [getattr(config, name, None) for name in ("sliding_window", "attention_chunk_size")]
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") in ("longrope", "dynamic"):
        limits += [rope.get("original_max_position_embeddings"), config.max_position_embeddings]
    return min(filter(None, limits), default=np.inf)
