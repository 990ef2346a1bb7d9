"""Say what is present on this computer, what is missing, and what works without it. It uses no network.

It exits with 1 only if the kit cannot run at all.
"""

# run.py imports this before anything is installed, so the rest of the kit is imported where it is used.
from __future__ import annotations

import argparse
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import textwrap
import warnings
from importlib.util import find_spec
from pathlib import Path

from graphicl_utils.cli.installing import manifest, obstacle
from graphicl_utils.cli.installing.environment import Environment
from graphicl_utils.errors import GraphICLError

PACKAGES = ("numpy", "scipy", "pandas", "pyarrow", "sklearn", "networkx", "matplotlib", "huggingface_hub")
EXTRAS = {"gnn": "torch_geometric", "graph-llm": "peft", "ray": "ray", "vllm": "vllm"}
SET_UP = "Delete the kit's .venv folder, then run: python run.py setup"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--quick", action="store_true", help="do not load PyTorch, which takes seconds")


def before_install(env: Environment) -> int:
    """Say whether an installation can work here, and what to run next."""
    free, problem, started = shutil.disk_usage(env.root).free, obstacle(env), env.folder.exists()
    _found("Python", True, f"{platform.python_version()} on {manifest.this_platform()}")
    _found("A place to install", not problem, remedy=problem)
    _found("Disk space", started or free >= 3e9, f"{free / 1e9:.1f} GB free", "Installing needs about 3 GB.")
    if bundle := manifest.read(env.root):
        if (target := manifest.this_target()) in bundle.targets:
            _found("Wheels", True, f"{target}, {'with' if bundle.has_torch(target) else 'without'} PyTorch")
        else:
            _found("Wheels", False, "installing will need a network", bundle.mismatch(target))
        _bundle(env.root, bundle, target)
    state = "unfinished, moved or out of date" if started else "not installed yet"
    _found("Packages", False, state, "Install them, then check again: python run.py setup")
    return 1


def run(args: argparse.Namespace) -> int:
    """Print the findings. Return 1 if the kit cannot be used at all, and 0 if at least part of it can."""
    from graphicl_utils.files import checkout, home

    _found("Python", True, f"{platform.python_version()} on {manifest.this_platform()}")
    if not (_modules("Packages", *PACKAGES) and _writable(home())):
        print("\nNothing runs until that is put right.")
        return 1
    from graphicl_utils.cli.bundling.models import cached
    from graphicl_utils.datasets.embeddings import DEFAULT_EMBEDDINGS
    from graphicl_utils.llm import DEFAULT_MODEL
    from graphicl_utils.studies import recorded

    lab, torch = _modules("JupyterLab", "jupyterlab", "ipykernel", "ipywidgets"), _torch(args.quick)
    bundle = manifest.Manifest()
    if (root := checkout()) and (own := manifest.read(root)):
        _bundle(root, bundle := own, target="")  # Once installed, the wheels no longer matter.
    graphs = dict.fromkeys(["scipy-docs", "toy", "cora", *bundle.datasets])
    embedded = {name: _dataset(name) for name in graphs}
    chat, remedy = DEFAULT_MODEL.partition(":")[2], "It is downloaded on first use, or can come in a bundle."
    runs = {
        name: _found(f"Model {name}", cached(name) is not None, remedy=remedy) and torch
        for name in dict.fromkeys([chat, DEFAULT_EMBEDDINGS, *bundle.models])
    }
    figures = _found("Recorded results", bool(recorded.names()), remedy="Restore data/recorded/.")
    print("\nExtras installed:", ", ".join(name for name in EXTRAS if find_spec(EXTRAS[name])) or "none")
    abilities = {
        "prompts, TF-IDF similarity and the no-LLM baselines": True,
        "the explorer and the workshop": lab,
        "figures from recorded results": figures,
        "a model on the teacher's server (openai:MODEL with base_url=)": bool(find_spec("openai")),
        "the local model": runs[chat],
        "the main job, python run.py": runs[chat] and (runs[DEFAULT_EMBEDDINGS] or embedded["scipy-docs"]),
        "embedding new text with a model": runs[DEFAULT_EMBEDDINGS],
    }
    for title, wanted in (("Works here with no internet:", True), ("Does not work offline yet:", False)):
        if chosen := [ability for ability, works in abilities.items() if works == wanted]:
            print(f"\n{title}", *chosen, sep="\n  ")
    return 0


def _found(what: str, present: bool, detail: str = "", remedy: str = "") -> bool:
    """Print one finding, with its remedy if it needs one, and return `present`."""
    print(f"{'ok' if present else 'MISSING':9}{what}{f': {detail}' if detail else ''}", flush=True)
    if remedy and not present:
        print(textwrap.indent(remedy, " " * 11))
    return present


def _modules(what: str, *modules: str) -> bool:
    absent = ", ".join(module for module in modules if not find_spec(module))
    return _found(what, not absent, absent, SET_UP)


def _writable(home: Path) -> bool:
    try:
        home.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=home).close()
    except OSError as error:
        return _found("The kit's files", False, str(error), "Set GRAPHICL_HOME to a folder you can write to.")
    return _found("The kit's files", True, str(home))


def _bundle(root: Path, bundle: manifest.Manifest, target: str) -> None:
    if damaged := bundle.damaged(root, target):
        detail = f"{len(damaged)} absent or cut short, such as {damaged[0]}"
        _found("Bundled files", False, detail, "Copy the bundle's folder from the stick again.")
    else:
        _found("Bundled files", bundle.complete, remedy="It was not finished. Its maker should bundle again.")
    for name in manifest.overriding_variables(root):
        _found("Use of the bundle", False, f"{name} points elsewhere", f"Unset {name}.")


def _torch(quick: bool) -> bool:
    if not (find_spec("torch") and find_spec("sentence_transformers")):
        return _found("PyTorch", False, "not installed", "With a network: python run.py setup --torch")
    if quick:
        return _found("PyTorch", True, "installed, not tried")
    # In a process of its own, since on an unsuitable processor it crashes rather than raising.
    code = "import torch; torch.ones(2, 2) @ torch.ones(2, 2); print(torch.__version__)"
    done = subprocess.run([sys.executable, "-Pc", code], capture_output=True, text=True, errors="replace")
    detail = done.stdout.strip() or "does not load: " + (done.stderr.strip() or "it crashed").splitlines()[-1]
    windows = "It needs Microsoft's Visual C++ Redistributable. " * (sys.platform == "win32")
    return _found("PyTorch", done.returncode == 0, detail, windows + SET_UP)


def _dataset(name: str) -> bool:
    """Report on a dataset, and say whether its embeddings are ready."""
    from unittest.mock import patch

    from graphicl_utils import datasets
    from graphicl_utils.datasets.embeddings import is_ready
    from graphicl_utils.files import home

    # With a folder for a mirror nothing else is tried, so a damaged file is not fetched afresh.
    mirror = os.environ.get("GRAPHICL_MIRROR", "").strip()
    folder = mirror if mirror and "://" not in mirror else str(home() / "downloads")
    try:
        with warnings.catch_warnings(action="ignore"), patch.dict(os.environ, GRAPHICL_MIRROR=folder):
            graph = datasets.load(name)
    except GraphICLError as error:
        detail = str(error).splitlines()[0] if datasets.available(name) else "not downloaded"
        return _found(f"Dataset {name}", False, detail, f"With a network: python run.py prepare {name}")
    _found(f"Dataset {name}", True, f"{len(graph):,} nodes")
    remedy = 'They are computed on first use, given PyTorch and the model. embeddings="tfidf" needs neither.'
    return _found(f"Embeddings of {name}", is_ready(graph), remedy=remedy)
