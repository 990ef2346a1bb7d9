"""A Llama model's arithmetic in fewer and larger steps, with its weights rearranged for a CPU."""

from __future__ import annotations

import ctypes
import sys
from typing import Any

import torch
from torch.nn import functional

BLOCK = 256
"""Tokens that go through a layer together: enough for efficient products, few enough to stay in the cache."""


class Layer:
    """One layer, less the attention between its two halves. Tokens are rows."""

    def __init__(self, layer: Any, config: Any) -> None:
        attention, mlp = layer.self_attn, layer.mlp
        self._heads, self._key_heads = config.num_attention_heads, config.num_key_value_heads
        self._width, self._epsilon = attention.head_dim, config.rms_norm_eps

        def paired(weight: Any) -> Any:
            """Put the two halves of each head side by side, so that a rotation is one complex product."""
            return weight.view(-1, 2, self._width // 2, weight.shape[1]).transpose(1, 2).reshape(weight.shape)

        inputs = [paired(attention.q_proj.weight), paired(attention.k_proj.weight), attention.v_proj.weight]
        # Each norm's own weights fold into the product that follows it.
        self._project = _Product(torch.cat(inputs) * layer.input_layernorm.weight)
        self._gate = _Product(mlp.gate_proj.weight * layer.post_attention_layernorm.weight)
        self._up = _Product(mlp.up_proj.weight * layer.post_attention_layernorm.weight)
        self._out, self._down = _Product(attention.o_proj.weight), _Product(mlp.down_proj.weight)

    def begin(self, states: Any, turn: Any) -> tuple[Any, Any]:
        """Return the queries, as (token, key head, its query heads, width), and the keys' and values' heads."""
        heads = self._project(_normalize(states, self._epsilon)).unflatten(1, (-1, self._width))
        torch.view_as_complex(heads[:, : -self._key_heads].unflatten(2, (-1, 2))).mul_(turn)
        return heads[:, : self._heads].unflatten(1, (self._key_heads, -1)), heads[:, self._heads :]

    def finish(self, states: Any, seen: Any) -> Any:
        """Return the layer's output, given what attention made of the queries."""
        states = self._out(seen.flatten(1)).add_(states)
        normal = _normalize(states, self._epsilon)
        gated = functional.silu(self._gate(normal), inplace=True).mul_(self._up(normal))
        return self._down(gated).add_(states)


class Llama:
    """The layers, and what comes before and after them."""

    def __init__(self, model: Any) -> None:
        """Take over the model's layers, one at a time, so that the weights are never held twice."""
        body, config = model.model, model.config
        self.width, self.memory_heads = body.layers[0].self_attn.head_dim, 2 * config.num_key_value_heads
        self.group = config.num_attention_heads // config.num_key_value_heads
        self.layers = []
        while len(body.layers):
            self.layers.append(Layer(body.layers.pop(0), config))
            _release()
        self._embed, self._rotary, self._epsilon = body.embed_tokens, body.rotary_emb, config.rms_norm_eps
        self._head, self._head_scale = _Product(model.lm_head.weight), body.norm.weight

    def enter(self, tokens: Any, positions: Any) -> tuple[Any, Any]:
        """Return the tokens' first states, and the rotation for each one's position."""
        states = self._embed(torch.as_tensor(tokens))
        cos, sin = self._rotary(states, torch.as_tensor(positions)[None])
        return states, torch.complex(cos[0], sin[0]).chunk(2, -1)[0][:, None]

    def logits(self, states: Any) -> Any:
        return self._head(_normalize(states, self._epsilon).mul_(self._head_scale))


def _release() -> None:
    """Hand freed memory back to the system, which glibc would keep."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def _normalize(states: Any, epsilon: float) -> Any:
    squares = torch.linalg.vector_norm(states, dim=-1, keepdim=True).square_()
    return states * squares.div_(states.shape[-1]).add_(epsilon).rsqrt_()


class _Product:
    """A linear map. Where there is MKL its weights are packed once, as MKL would for every product."""

    def __init__(self, weight: Any) -> None:
        self._weight, self._packed = weight, None
        if torch.backends.mkl.is_available() and hasattr(torch.ops.mkl, "_mkl_linear"):
            self._packed = torch.ops.mkl._mkl_reorder_linear_weight(weight, BLOCK)
            self._weight = weight.new_zeros(1).expand(weight.shape)  # From here on only its shape is read.

    def __call__(self, inputs: Any) -> Any:
        if self._packed is None:
            return functional.linear(inputs, self._weight)
        return torch.ops.mkl._mkl_linear(inputs, self._packed, self._weight, None, len(inputs))
