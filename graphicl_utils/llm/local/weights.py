"""Choosing a device and a precision, and loading a model in them without ever holding it twice."""

import ctypes
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import psutil
import torch
import transformers
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file

from graphicl_utils.datasets.download import load_cached_first
from graphicl_utils.errors import DataError, ModelError, SettingError
from graphicl_utils.files import atomic, home
from graphicl_utils.hashing import digest
from graphicl_utils.llm.chat import ChatTokenizer

from . import products

WORKING_SHARE = 0.2
"""The memory that scoring takes beyond the weights, as a share of them."""
OVERFLOWING = ("gemma2", "gemma3", "gemma3_text", "glm4")
"""The architectures whose values outgrow float16."""
ROUNDED_FORMAT = "v1"
_TRIM_THRESHOLD = -1
_MMAP_THRESHOLD = -3


def choose_device(device: str | None) -> str:
    """Return the device named, or else the best one present."""
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    usable = [name for name, found in present.items() if found]
    device = str(device or usable[0])
    if device.partition(":")[0] not in usable:
        raise SettingError(f"PyTorch finds no device {device!r} here. Choose from {', '.join(usable)}.")
    return device


def choose_dtype(dtype: str | None, device: str, config: Any, small: bool) -> str:
    """Return the precision named, or else the one that suits the device and the model."""
    if dtype and dtype != "auto":
        return dtype
    half = "float32" if config.model_type in OVERFLOWING else "float16"
    if device.startswith("cuda"):
        return "bfloat16" if torch.cuda.is_bf16_supported(including_emulation=False) else half
    if dtype is None:
        return "float32"
    if device.startswith("mps"):
        return half
    return "int8" if products.has_onednn() and not small else "float32"


def free_memory(device: str) -> int:
    """Return the bytes that this device can still give."""
    if device.startswith("cuda"):
        held = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + held
    return psutil.virtual_memory().available + psutil.swap_memory().free


def release_memory() -> None:
    """Hand freed weights back to the system, as the allocators would keep them."""
    _glibc("malloc_trim", 0)
    if torch.accelerator.is_available():
        torch.accelerator.empty_cache()


def load(source: str, chat: ChatTokenizer, device: str, dtype: str, tuned: bool) -> Any:
    """Return the model, ready to run. Unless `tuned`, float32 stays as transformers makes it."""
    check_memory(source, chat.config, device, dtype)
    product = _product(dtype, tuned) if device == "cpu" else None
    open_model = partial(
        _model_class(chat.config).from_pretrained,
        source,
        revision=None if chat.is_folder else chat.revision,
        dtype="auto" if product else getattr(torch, dtype),
        # Weights go straight to a GPU, whose memory may exceed the computer's.
        device_map=None if device == "cpu" else device,
    )
    model = load_cached_first(source, open_model).requires_grad_(False)
    if product:
        _convert(model, chat, product)
    if device == "cpu":
        _tune_for_cpu(model)
    if product is None:
        return model
    try:
        model(torch.zeros(1, 2, dtype=torch.int64))
    except AttributeError as error:  # A few architectures, such as Mamba, reach into their layers' weights.
        if dtype == "int8":
            raise ModelError(f'{source} cannot run in int8 ({error}). Use dtype="bfloat16".') from error
        del model
        return load_cached_first(source, partial(open_model, dtype=getattr(torch, dtype)))
    return model


def check_memory(name: str, config: Any, device: str, dtype: str) -> None:
    """Refuse a model that cannot fit, before any weight is downloaded, and name a precision that would."""
    with torch.device("meta"):
        model = _model_class(config).from_config(config)
    count = model.num_parameters()
    needs = {"float32": 4 * count, "bfloat16": 2 * count, "float16": 2 * count}
    if device == "cpu":
        # Only linear layers are rounded, and embeddings stay on disk. A mixture's experts are neither.
        layers = [layer for layer in model.modules() if type(layer) in (torch.nn.Linear, torch.nn.Embedding)]
        small = sum(weight.numel() for weight in {layer.weight for layer in layers})
        rest = (count - small) * (2 if products.has_bfloat16() else 4)
        needs["int8"] = small + rest
        needs["bfloat16"] = 2 * small + rest
    if getattr(config, "quantization_config", None):
        # A GPU keeps such weights as they are, in 4 bits or more. For a CPU they are first widened to 16.
        needs = {kind: max(size, 2 * count) if device == "cpu" else count / 2 for kind, size in needs.items()}
    gigabytes = {kind: size * (1 + WORKING_SHARE) / 1e9 for kind, size in needs.items()}
    free = free_memory(device) / 1e9
    if gigabytes[dtype] <= free:
        return
    smallest = "int8" if device == "cpu" else "float16"
    remedy = f'dtype="{smallest}" would fit, in about {gigabytes[smallest]:.1f} GB.'
    if gigabytes[smallest] > free:
        elsewhere = "" if device == "cpu" else ', try dtype="int8", which runs on the CPU'
        remedy = f"No precision would fit there. Free some memory{elsewhere}, or use a smaller model."
    raise ModelError(
        f"{name} needs about {gigabytes[dtype]:.1f} GB in {dtype}, and {free:.1f} GB are free on {device}.\n{remedy}"
    )


def _model_class(config: Any) -> Any:
    if type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        return transformers.AutoModelForCausalLM
    # Some chat models, such as Mistral Small 3.2, come only with a vision tower. Text passes it by.
    if type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
        return transformers.AutoModelForImageTextToText
    raise ModelError(f"A model of the type {config.model_type} cannot write text. Use a chat model.")


def _product(dtype: str, tuned: bool) -> Any:
    """Return the layer that beats PyTorch's own in this precision on this processor, if there is one."""
    if dtype == "bfloat16" and not products.has_bfloat16():
        return products.Widened
    if dtype == "float32" and tuned and products.has_onednn():
        return products.Float32
    return products.Int8 if dtype == "int8" else None


def _convert(model: Any, chat: ChatTokenizer, product: Any) -> None:
    """Put `product` in place of every linear layer, and all between them in float32, or in bfloat16 for int8."""
    halved = product is products.Int8 and products.has_onednn() and products.has_bfloat16()
    between = torch.bfloat16 if halved else torch.float32
    # transformers maps the files into memory, where each page would stay once read. So we read them ourselves,
    # unless they are quantised: what transformers loaded is then not what they hold.
    paths = (
        [] if getattr(chat.config, "quantization_config", None) else chat.folder.glob("model*.safetensors")
    )
    files = [safe_open(path, "pt", backend="pread") for path in paths]
    stored = {key: file for file in files for key in file.keys()}  # noqa: SIM118
    keys = {weight: key for key, weight in model.named_parameters() if key in stored}
    rounded_folder = home() / "rounded" / ROUNDED_FORMAT / digest(chat.folder.name, chat.revision)[:16]

    def read(layer: Any) -> Any:
        key = keys.get(layer.weight)
        return stored[key].get_tensor(key) if key else layer.weight

    names = [name for name, layer in model.named_modules() if type(layer) is torch.nn.Linear]
    for name in reversed(names):  # The head is the largest, so it goes first.
        layer = model.get_submodule(name)
        if product is products.Int8:
            weight = _rounded(rounded_folder / f"{name}.safetensors", partial(read, layer))
        else:
            weight = read(layer)
        keys.pop(layer.weight, None)
        model.set_submodule(name, product(weight, None if layer.bias is None else layer.bias.to(between)))
        _glibc("malloc_trim", 0)
    if halved:
        # In bfloat16, logits come in steps of an eighth.
        model.get_output_embeddings().returns = torch.float32
    for layer in model.modules():
        if isinstance(layer, torch.nn.Embedding) and product is not products.Float32:
            layer.register_forward_hook(lambda _, inputs, rows: rows.to(between))  # Most rows are never read.
        else:
            for weight in layer.parameters(recurse=False):
                weight.data = weight.data.to(between)


def _rounded(path: Path, read: Callable[[], Any]) -> dict[str, Any]:
    """Return a layer's weights in int8. They are kept on disk, as rounding them is most of a model's start."""
    with suppress(OSError, SafetensorError):
        return load_file(path)
    rounded = products.round_weight(read())
    # A full disk only makes the next start slower.
    with suppress(DataError, SafetensorError), atomic(path) as scratch:
        save_file(rounded, scratch)
    return rounded


def _tune_for_cpu(model: Any) -> None:
    # glibc hands large temporaries back to the system, and faulting them in again costs more than using them.
    _glibc("mallopt", _MMAP_THRESHOLD, 32 << 20)
    _glibc("mallopt", _TRIM_THRESHOLD, 256 << 20)
    swappable = model.config._attn_implementation == "sdpa" and model._supports_attention_backend
    if swappable and model.dtype == torch.bfloat16 and products.has_onednn() and products.has_bfloat16():
        transformers.AttentionInterface.register("graphicl", products.attend)
        transformers.AttentionMaskInterface.register("graphicl", transformers.masking_utils.sdpa_mask)
        model.set_attn_implementation("graphicl")


def _glibc(function: str, *arguments: int) -> None:
    library = ctypes.CDLL(None) if sys.platform == "linux" else None
    if hasattr(library, function):
        getattr(library, function)(*arguments)
