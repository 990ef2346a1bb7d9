"""A linear layer for each precision on a CPU, and attention to go with them.

They call the oneDNN operators that PyTorch's own compiler uses, with the weights laid out once.
"""

import math
from functools import cache, lru_cache
from typing import Any

import numpy as np
import torch
from torch.nn import functional
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from graphicl_utils.hashing import uniform

ROWS = 256
"""The number of tokens that the weights are laid out for. Any other works too."""
SHIFT = 128
"""What makes an input unsigned, as the fast integer kernel needs."""
SPREAD = 3.7
"""How many times its typical value a row's range must hold. Without VNNI a processor adds pairs of products in
16 bits, and with this much room they overflow a few times in a million, by little."""


def has_onednn() -> bool:
    """Say whether this is an x86 processor on which PyTorch's oneDNN has fast kernels."""
    return bool(torch.backends.mkldnn.is_available() and torch.cpu.get_capabilities().get("avx2"))


def has_bfloat16() -> bool:
    """Say whether this processor multiplies in bfloat16 without emulating it."""
    return any(torch.cpu.get_capabilities().get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))


def attend(layer: Any, query: Any, key: Any, value: Any, mask: Any, **options: Any) -> tuple[Any, None]:
    """Attention as two plain products. In bfloat16, PyTorch's fused kernel is slow on AMD, and in training."""
    if mask is None or not mask.dtype == query.dtype == torch.bfloat16:
        return sdpa_attention_forward(layer, query, key, value, mask, **options)
    query = query * (options.get("scaling") or query.shape[-1] ** -0.5)
    grouped = (*key.shape[:2], -1)  # The heads that share keys are multiplied as one.
    scores = (query.reshape(*grouped, key.shape[-1]) @ key.mT).view(*query.shape[:3], -1)
    mixed = scores.add_(mask).softmax(-1).view(*grouped, key.shape[2]) @ value
    return mixed.view(*query.shape[:3], -1).transpose(1, 2).contiguous(), None


class Float32(torch.nn.Module):
    """Exact, and up to three times as fast on AMD's processors as PyTorch's default library."""

    def __init__(self, weight: Any, bias: Any) -> None:
        super().__init__()
        self._packed = torch.ops.mkldnn._reorder_linear_weight(weight.float(), ROWS)
        self._bias = bias

    def forward(self, inputs: Any) -> Any:
        return torch.ops.mkldnn._linear_pointwise(inputs, self._packed, self._bias, "none", [], "")


class Widened(torch.nn.Module):
    """Kept in bfloat16 and multiplied in float32, as emulating bfloat16 is five to ten times slower."""

    def __init__(self, weight: Any, bias: Any) -> None:
        super().__init__()
        self._weight = weight.bfloat16()
        self._bias = bias

    def forward(self, inputs: Any) -> Any:
        outputs = _multiply(inputs, self._weight)
        return outputs if self._bias is None else outputs.add_(self._bias)


class Int8(torch.nn.Module):
    """Weights from `round_weight`, multiplied with inputs that are rounded in the same way."""

    def __init__(self, weight: dict[str, Any], bias: Any) -> None:
        super().__init__()
        self.returns: torch.dtype | None = None
        """The outputs' type, where it is not to be the inputs'."""
        self._weight = weight["integers"]
        self._scales = weight["scales"].clone()  # A view would keep its whole file in memory.
        self._bias = bias
        self._packed = has_onednn()
        if self._packed:
            # The fast kernel takes unsigned inputs. This undoes their shift, which it would work out each time.
            self._shift = -SHIFT * weight["sums"] * self._scales
            self._zeros = torch.zeros(len(self._scales), dtype=torch.int64)
            self._weight = torch.ops.onednn.qlinear_prepack(self._weight, [ROWS, self._weight.shape[1]])

    def forward(self, inputs: Any) -> Any:
        rounded, units = _round_inputs(inputs, SHIFT if self._packed else 0)
        outputs = self.multiply(rounded, self.returns or inputs.dtype).mul_(units)
        return outputs if self._bias is None else outputs.add_(self._bias)

    def multiply(self, rounded: Any, dtype: torch.dtype = torch.float32) -> Any:
        """Return the product with rounded inputs, in their units."""
        if not self._packed:
            return _multiply(rounded.float(), self._weight).mul_(self._scales)
        operands = (rounded, 1.0, 0, self._weight, self._scales, self._zeros, self._shift)
        return torch.ops.onednn.qlinear_pointwise(*operands, 1.0, 0, dtype, "none", [], "")


def round_weight(weight: Any) -> dict[str, Any]:
    """Return a layer's weights as integers, with a scale and a sum for each output."""
    # In pieces, as a vocabulary's weights in float32 would be the peak of the whole run.
    integers, scales = zip(*(round_rows(piece.float(), 0) for piece in weight.split(128)), strict=True)
    sums = [piece.sum(1, dtype=torch.int32) for piece in integers]
    return {"integers": torch.cat(integers), "scales": torch.cat(scales).flatten(), "sums": torch.cat(sums)}


def round_rows(rows: Any, shift: int) -> tuple[Any, Any]:
    """Return the rows as integers within 127 of `shift`, and the size of each row's unit.

    A few of a token's values are far larger than the rest, which would all round to zero. So inputs and weights
    are first turned by one rotation, which spreads those values over the row and leaves the product as it was.
    """
    left, right = _rotation(rows.shape[-1], rows.dtype)
    turned = (left @ (rows.unflatten(-1, (len(left), -1)) @ right)).flatten(-2).float()
    typical = torch.linalg.vector_norm(turned, dim=-1, keepdim=True) / math.sqrt(turned.shape[-1])
    largest = torch.maximum(turned.amax(-1, keepdim=True), -turned.amin(-1, keepdim=True))
    units = (torch.maximum(largest, SPREAD * typical).clamp_(min=1e-30) / 127).to(rows.dtype)
    turned.div_(units.float())
    if shift:  # Conversion cuts towards zero, so a half more rounds. It is quickest by way of int16.
        return turned.add_(shift + 0.5).to(torch.int16).to(torch.uint8), units
    return turned.round_().to(torch.int8), units


# A layer's queries, keys and values come from one tensor, as do its gate and its up-projection.
_round_inputs = lru_cache(1)(round_rows)


def _multiply(inputs: Any, weight: Any) -> Any:
    """Widen the weights a piece at a time, so that each piece stays in the processor's cache."""
    return torch.cat([functional.linear(inputs, piece.float()) for piece in weight.split(512)], -1)


@cache
def _rotation(width: int, dtype: torch.dtype) -> tuple[Any, Any]:
    """Return two small orthogonal matrices that mix a row, folded into a rectangle, down and across.

    They are Hartley transforms with fixed random signs, which keep a run of equal values from piling up.
    """
    height = max(size for size in range(1, math.isqrt(width) + 1) if width % size == 0)

    def mixer(size: int) -> Any:
        signs = np.where(uniform(np.arange(size), "rotation") < 0.5, -1, 1)
        waves = np.fft.fft(np.diag(signs), norm="ortho")
        return torch.tensor(waves.real - waves.imag, dtype=dtype)

    return mixer(height).T.contiguous(), mixer(width // height)
