"""Weights laid out once in the form that MKL multiplies fastest, where it would redo that for every product."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch

LARGEST = 400_000_000
"""Packing keeps a second copy of the weights, so it is for models with at most this many parameters."""


def pack_weights(model: Any, rows: int) -> None:
    """Speed up the model's linear layers on inputs of exactly `rows` tokens. Other inputs run as before."""
    if model.device.type != "cpu" or model.dtype != torch.float32 or model.num_parameters() > LARGEST:
        return
    # These operators serve PyTorch's compiler; builds without MKL, such as Arm's, lack them.
    if not (torch.backends.mkl.is_available() and hasattr(torch.ops.mkl, "_mkl_linear")):
        return
    for layer in model.base_model.modules():
        if type(layer) is torch.nn.Linear:
            packed = torch.ops.mkl._mkl_reorder_linear_weight(layer.weight.detach(), rows)
            layer.forward = partial(_multiply, packed, layer.weight, layer.bias, rows)


def _multiply(packed: Any, weight: Any, bias: Any, rows: int, inputs: Any) -> Any:
    return torch.ops.mkl._mkl_linear(inputs, packed, weight, bias, rows)
