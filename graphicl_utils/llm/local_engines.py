"""Deciding when a model may take the shortcut of shared prefixes."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from .local_llama import LlamaEngine, suits
from .local_plain import PlainEngine
from .local_shared import SharedEngine


class Engines:
    """The plain and the fast way to run one model, and the longest sequence for which the fast one is exact."""

    def __init__(self, model: Any, terminator: int, share_prefixes: bool = True) -> None:
        eos = getattr(model.generation_config, "eos_token_id", None)
        self.stop = {terminator, *(eos if isinstance(eos, list) else [] if eos is None else [eos])}
        self.plain, self.shared_up_to = PlainEngine(model, self.stop), 0.0
        fastest_first = [LlamaEngine, SharedEngine] if suits(model) else [SharedEngine]
        for engine in fastest_first if share_prefixes else []:
            self.shared = engine(model, self.stop)
            if self._agree(model):
                self.shared_up_to = _uniform_length(model.config)
                break

    def for_length(self, length: int) -> PlainEngine | SharedEngine:
        """Return the fastest engine that is right for sequences of this many tokens."""
        return self.shared if length <= self.shared_up_to else self.plain

    def _agree(self, model: Any) -> bool:
        """Try a small tree both ways. Recurrent layers and ALiBi ignore the mask or the positions."""
        layers = set(getattr(model.config.get_text_config(), "layer_types", None) or [])
        if layers - {"full_attention", "sliding_attention", "chunked_attention"}:
            return False
        ids = [number % model.get_input_embeddings().num_embeddings for number in range(11, 600, 37)]
        questions = [
            (ids[:5], [ids[5:7]]),
            (ids[:2] + ids[7:12], [ids[12:14]]),
            (ids[:1] + ids[14:], [ids[:2]]),
        ]
        try:
            shared = self.shared.score(questions)
            list(self.shared.generate([prompt for prompt, _ in questions], [2, 2, 2]))
        except Exception:  # Whatever the architecture objects to, the plain engine serves it.
            return False
        tolerance = 1e-3 if model.dtype == torch.float32 else 0.5
        return bool(np.allclose(shared, self.plain.score(questions), rtol=0, atol=tolerance))


def _uniform_length(config: Any) -> float:
    """Return the length up to which each token sees all earlier ones, at positions that never rescale."""
    config = config.get_text_config()
    if getattr(config, "alibi", False) or "local" in getattr(config, "attention_layers", ()):
        return 0
    limits = [getattr(config, name, None) for name in ("sliding_window", "attention_chunk_size")]
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") in ("longrope", "dynamic"):
        limits += [rope.get("original_max_position_embeddings"), config.max_position_embeddings]
    return min(filter(None, limits), default=np.inf)
