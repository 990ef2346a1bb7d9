"""Deciding when a model may take the shortcut of shared prefixes."""

from __future__ import annotations

from typing import Any

import numpy as np

from .plain import PlainEngine
from .shared import SharedEngine


class Engines:
    """The fast way to run one model, the longest sequence for which it is exact, and the plain way for the rest."""

    def __init__(self, model: Any, terminator: int, share_prefixes: bool, exact: bool) -> None:
        eos = getattr(model.generation_config, "eos_token_id", None)
        self.stop = {terminator, *(eos if isinstance(eos, list) else [] if eos is None else [eos])}
        self.plain, self.shared = PlainEngine(model, self.stop), SharedEngine(model, self.stop)
        self.shared_up_to = uniform_length(model.config) if share_prefixes else 0
        if self.shared_up_to and not self._agree(1e-3 if exact else 1.0):
            self.shared_up_to = 0

    def for_length(self, length: int) -> PlainEngine | SharedEngine:
        """Return the fastest engine that is right for sequences of this many tokens."""
        return self.shared if length <= self.shared_up_to else self.plain

    def _agree(self, tolerance: float) -> bool:
        """Compare the engines on a small tree. Recurrent layers and ALiBi ignore the mask or the positions."""
        ids = [
            number % self.plain.model.get_input_embeddings().num_embeddings for number in range(11, 600, 37)
        ]
        questions = [
            (ids[:5], [ids[5:7]]),
            (ids[:2] + ids[7:12], [ids[12:14]]),
            (ids[:1] + ids[14:], [ids[:2]]),
        ]
        try:
            list(self.shared.generate([prompt for prompt, _ in questions], [2, 2, 2], 3))
            scores = self.shared.score(questions)
        except Exception:  # Whatever the architecture objects to, the plain engine serves.
            return False
        return bool(np.allclose(scores, self.plain.score(questions), rtol=0, atol=tolerance))


def uniform_length(config: Any) -> float:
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
