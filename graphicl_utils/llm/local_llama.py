"""A leaner forward pass for small Llama models, such as SmolLM2, on a CPU.

At this size transformers spends a third of its time outside the matrix products. The arithmetic here is the
same, in fewer and larger steps. It is used only after it has matched the plain pass on the loaded weights.
"""

from __future__ import annotations

from typing import Any

import torch
from torch.nn import functional

from .local_shared import SharedEngine
from .tree import Places

LARGEST = 400_000_000
"""The rearranged weights are a second copy, so this is for models with at most this many parameters."""


def suits(model: Any) -> bool:
    config = model.config
    return (
        config.model_type == "llama"
        and config.hidden_act == "silu"
        and not (config.attention_bias or config.mlp_bias)
        and (model.device.type, model.dtype) == ("cpu", torch.float32)
        and model.num_parameters() <= LARGEST
    )


class LlamaEngine(SharedEngine):
    """SharedEngine, with the layers computed here."""

    @torch.inference_mode()
    def __init__(self, model: Any, stop: set[int]) -> None:
        super().__init__(model, stop)
        self._layers = [_Layer(layer, model.config, self._chunk) for layer in model.model.layers]
        self._head = _Product(model.lm_head.weight * model.model.norm.weight, self._chunk)

    def _logits(self, tokens: Places, positions: Places, mask: Any, cache: Any, keep: Any) -> Any:
        body, config = self.model.model, self.model.config
        states = body.embed_tokens(self._tensor(tokens))
        cos, sin = body.rotary_emb(states, self._tensor(positions))
        turn = torch.complex(cos, sin).chunk(2, -1)[0][:, :, None]
        # The query heads that share a key head attend as one long sequence, each under the same mask.
        mask = mask[:, None].expand(-1, config.num_attention_heads // config.num_key_value_heads, -1, -1)
        mask = mask.contiguous()
        for number, layer in enumerate(self._layers):
            # Nothing reads the last layer's output but the head, so only the kept tokens go through it.
            states = layer(
                states, turn, mask, cache, number, keep if layer is self._layers[-1] else slice(None)
            )
        return self._head(_normalize(states, config.rms_norm_eps))


class _Layer:
    def __init__(self, layer: Any, config: Any, rows: int) -> None:
        attention, mlp = layer.self_attn, layer.mlp
        self._heads, self._key_heads = config.num_attention_heads, config.num_key_value_heads
        self._width, self._epsilon = attention.head_dim, config.rms_norm_eps

        def paired(weight: Any) -> Any:
            """Put the two halves of each head side by side, so that a rotation is one complex product."""
            return weight.view(-1, 2, self._width // 2, weight.shape[1]).transpose(1, 2).reshape(weight.shape)

        inputs = [paired(attention.q_proj.weight), paired(attention.k_proj.weight), attention.v_proj.weight]
        # Each norm's own weights fold into the product that follows it.
        self._project = _Product(torch.cat(inputs) * layer.input_layernorm.weight, rows)
        self._gate = _Product(mlp.gate_proj.weight * layer.post_attention_layernorm.weight, rows)
        self._up = _Product(mlp.up_proj.weight * layer.post_attention_layernorm.weight, rows)
        self._out, self._down = _Product(attention.o_proj.weight, rows), _Product(mlp.down_proj.weight, rows)

    def __call__(self, states: Any, turn: Any, mask: Any, cache: Any, number: int, keep: Any) -> Any:
        heads = self._project(_normalize(states, self._epsilon)).unflatten(-1, (-1, self._width))
        torch.view_as_complex(heads[:, :, : -self._key_heads].unflatten(-1, (-1, 2))).mul_(turn)
        queries, keys, values = heads.transpose(1, 2).split(
            [self._heads, self._key_heads, self._key_heads], 1
        )
        keys, values = cache.update(keys, values, number)
        states, queries, mask = states[:, keep], queries[:, :, keep], mask[:, :, keep]
        grouped = queries.reshape(len(states), self._key_heads, -1, self._width)
        seen = functional.scaled_dot_product_attention(grouped, keys, values, mask.flatten(1, 2)[:, None])
        seen = seen.unflatten(2, (-1, states.shape[1])).permute(0, 3, 1, 2, 4).flatten(2)
        states = self._out(seen).add_(states)
        normal = _normalize(states, self._epsilon)
        return self._down(functional.silu(self._gate(normal), inplace=True).mul_(self._up(normal))).add_(
            states
        )


def _normalize(states: Any, epsilon: float) -> Any:
    squares = torch.linalg.vector_norm(states, dim=-1, keepdim=True).square_()
    return states * squares.div_(states.shape[-1]).add_(epsilon).rsqrt_()


class _Product:
    """A linear map. Where there is MKL its weights are packed once, as MKL would for every product."""

    def __init__(self, weight: Any, rows: int) -> None:
        self._weight, self._packed = weight, None
        if torch.backends.mkl.is_available() and hasattr(torch.ops.mkl, "_mkl_linear"):
            self._packed = torch.ops.mkl._mkl_reorder_linear_weight(weight, rows)
            self._weight = weight.new_zeros(1).expand(weight.shape)  # From here on only its shape is read.

    def __call__(self, inputs: Any) -> Any:
        if self._packed is None:
            return functional.linear(inputs, self._weight)
        rows = inputs.numel() // inputs.shape[-1]
        return torch.ops.mkl._mkl_linear(inputs, self._packed, self._weight, None, rows)
