"""A Hugging Face model's files: whether they are on this computer, and fetching them without loading them."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from graphicl_utils.datasets.embeddings import ALIASES
from graphicl_utils.datasets.hub import load_cached_first
from graphicl_utils.errors import ModelError, SettingError

SMALL_FILES = ["*.json", "*.txt", "*.model", "*.jinja", "README.md", "LICENSE*", "NOTICE*"]
OTHER_FORMATS = ["onnx/*", "openvino/*", "coreml/*", "original/*", "runs/*", "consolidated*"]
WEIGHTS = ("model.safetensors", "pytorch_model.bin")
VOCABULARIES = ("tokenizer.json", "tokenizer.model", "spiece.model", "vocab.txt", "vocab.json")


def repository(name: str) -> str:
    """Return the Hugging Face name in "local:NAME", an alias such as "bert", or a plain name."""
    from huggingface_hub.utils import validate_repo_id

    name = name.removeprefix("local:")
    try:
        validate_repo_id(name := ALIASES.get(name, name))
    except ValueError:
        raise SettingError(
            f"{name!r} is not the name of a Hugging Face model, such as HuggingFaceTB/SmolLM2-360M-Instruct.\n"
            "A model in a folder of your own is simply copied to the stick."
        ) from None
    return name


def cached(name: str) -> Path | None:
    """Return the folder of a model's files if all that loading needs are there. It uses no network."""
    from huggingface_hub import try_to_load_from_cache

    config = try_to_load_from_cache(name, "config.json")
    folder = Path(config).parent if isinstance(config, str) else None
    return (
        folder
        if folder and _has_weights(folder) and any((folder / v).is_file() for v in VOCABULARIES)
        else None
    )


def fetch(name: str) -> Path:
    """Return the folder of a model's files, downloading them first if need be."""
    from huggingface_hub import snapshot_download

    def load(**where: Any) -> Path:
        for weights in (["*.safetensors"], ["*pytorch_model*.bin"]):
            if not cached(name):
                snapshot_download(
                    name, allow_patterns=SMALL_FILES + weights, ignore_patterns=OTHER_FORMATS, **where
                )
        if folder := cached(name):
            return folder
        raise ModelError("it has no config.json, tokenizer and weights that transformers reads")

    return load_cached_first(name, load)


def _has_weights(folder: Path) -> bool:
    for weights in WEIGHTS:
        index = folder / f"{weights}.index.json"
        try:
            shards = json.loads(index.read_bytes())["weight_map"].values() if index.is_file() else [weights]
        except (ValueError, KeyError):
            return False
        if all((folder / shard).is_file() for shard in set(shards)):
            return True
    return False
