"""The findings of `check` for an installed kit, and what they leave a student able to do."""

from __future__ import annotations

import importlib.util
import os
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from unittest.mock import patch

from graphicl_utils.errors import GraphICLError
from graphicl_utils.files import checkout, home

from . import checking, manifest
from .checking import Finding

PACKAGES = ("numpy", "scipy", "pandas", "pyarrow", "sklearn", "networkx", "matplotlib", "seaborn", "tqdm")
NOTEBOOKS = ("jupyterlab", "ipykernel", "ipywidgets")
EXTRAS = {"gnn": "torch_geometric", "ray": "ray", "vllm": "vllm"}
SET_UP = "Delete the kit's .venv folder, then run: python run.py setup"


def report(load_torch: bool = True) -> int:
    """Print the findings. Return 1 if the kit cannot be used at all, and 0 if at least part of it can."""
    root = checkout()
    bundle = manifest.read(root) if root else None
    has = checking.show(_software(load_torch))
    if not (has["Packages"] and has["The kit's files"]):
        print("\nNothing runs until that is put right.")
        return 1
    from graphicl_utils.datasets.embeddings import DEFAULT_EMBEDDINGS
    from graphicl_utils.llm import DEFAULT_MODEL

    chat = DEFAULT_MODEL.partition(":")[2]
    has |= checking.show(_datasets(["scipy-docs", "toy", "cora", *(bundle.datasets if bundle else [])]))
    has |= checking.show(
        map(_model, dict.fromkeys([chat, DEFAULT_EMBEDDINGS, *(bundle.models if bundle else [])]))
    )
    if root:
        count = len(list(root.glob("data/recorded/**/*.parquet")))
        remedy = "Copy data/recorded/ from a fresh copy of the kit."
        has |= checking.show(
            [Finding("Recorded results", count > 0, f"{count} file{'s' * (count != 1)}", remedy)]
        )
    print(f"\nExtras installed: {', '.join(e for e, module in EXTRAS.items() if _found(module)) or 'none'}")

    local = has["PyTorch"] and has[f"Model {chat}"]
    encoder = has["PyTorch"] and _found("sentence_transformers") and has[f"Model {DEFAULT_EMBEDDINGS}"]
    abilities = {
        "prompts, TF-IDF similarity and the no-LLM baselines": True,
        "the explorer and the workshop": has["JupyterLab"],
        "figures from recorded results": has.get("Recorded results", False),
        "a model on the teacher's server (openai:MODEL with base_url=)": _found("openai"),
        "the local model": local,
        "the main job, python run.py": local and (encoder or has.get("Embeddings of scipy-docs", False)),
        "embedding new text with a model": encoder,
    }
    for title, wanted in (("Works here with no internet:", True), ("Does not work offline yet:", False)):
        if chosen := [ability for ability, works in abilities.items() if works == wanted]:
            print(f"\n{title}", *chosen, sep="\n  ")
    return 0


def _found(module: str) -> bool:
    return importlib.util.find_spec(module) is not None


def _software(load_torch: bool) -> Iterator[Finding]:
    yield checking.python()
    for what, modules in (("Packages", PACKAGES), ("JupyterLab", NOTEBOOKS)):
        absent = [module for module in modules if not _found(module)]
        remedy = SET_UP if checkout() else 'Install the kit again with its "notebooks" extra.'
        yield Finding(what, not absent, f"no {', '.join(absent)}" if absent else "", remedy)
    yield _torch(load_torch)
    try:
        home().mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=home()).close()
        yield Finding("The kit's files", True, str(home()))
    except OSError as error:
        remedy = "Copy the kit to a folder that you can write to, or set GRAPHICL_HOME to one."
        yield Finding("The kit's files", False, f"cannot write to {home()} ({error.strerror})", remedy)
    if root := checkout():
        yield from checking.bundle(root, installed=True)


def _torch(load: bool) -> Finding:
    if not (_found("torch") and _found("transformers")):
        return Finding("PyTorch", False, "not installed", "With a network: python run.py setup --torch")
    if not load:
        return Finding("PyTorch", True, "installed, not tried")
    # In a process of its own, since on an unsuitable processor it crashes rather than raising.
    code = "import torch; torch.ones(2, 2) @ torch.ones(2, 2); print(torch.__version__)"
    done = subprocess.run([sys.executable, "-Pc", code], capture_output=True, text=True, errors="replace")
    if done.returncode == 0:
        return Finding("PyTorch", True, done.stdout.strip())
    cause = (done.stderr.strip() or f"it crashed with code {done.returncode}").splitlines()[-1]
    windows = "It needs Microsoft's Visual C++ Redistributable. " * (sys.platform == "win32")
    return Finding(
        "PyTorch", False, f"installed, but does not load: {cause}", f"{windows}To reinstall it: {SET_UP}"
    )


def _datasets(names: list[str]) -> Iterator[Finding]:
    from graphicl_utils import datasets
    from graphicl_utils.datasets import embeddings

    for name in dict.fromkeys(names):
        remedy = f"Notebooks use the built-in graph instead. With a network: python run.py prepare {name}"
        try:
            with warnings.catch_warnings(action="ignore"), _no_downloads():
                graph = datasets.load(name) if datasets.available(name) else None
        except GraphICLError as error:
            yield Finding(f"Dataset {name}", False, str(error).splitlines()[0], remedy)
            continue
        detail = "not downloaded" if graph is None else f"{len(graph):,} nodes"
        yield Finding(f"Dataset {name}", graph is not None, detail, remedy)
        if graph is not None:
            remedy = 'They are computed on first use, given PyTorch and the model. embeddings="tfidf" needs neither.'
            yield Finding(f"Embeddings of {name}", embeddings.is_ready(graph), remedy=remedy)


@contextmanager
def _no_downloads() -> Iterator[None]:
    """Keep a damaged file from being fetched afresh: with a folder for a mirror, nothing else is tried."""
    mirror = os.environ.get("GRAPHICL_MIRROR", "").strip()
    with patch.dict(
        os.environ, GRAPHICL_MIRROR=mirror if mirror and "://" not in mirror else str(home() / "downloads")
    ):
        yield


def _model(name: str) -> Finding:
    from . import models

    present = _found("huggingface_hub") and models.cached(name) is not None
    return Finding(
        f"Model {name}",
        present,
        remedy="It is downloaded on first use. With no network, ask for a bundle that has it.",
    )
