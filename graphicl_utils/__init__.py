"""In-context learning on text-attributed graphs, after the paper GraphICL.

import graphicl_utils as gi

task = gi.NodeClassification(gi.load("cora"))
results = gi.sweep(task, gi.connect("local:HuggingFaceTB/SmolLM2-135M-Instruct"), n=20)
gi.heat_map(results, baseline=0.85)
"""

from __future__ import annotations

import importlib
from typing import Any

__version__ = "0.1.0"

# Each name loads its module on first use, which keeps `import graphicl_utils` instant.
_EXPORTS = {
    "GraphICLError": "errors",
    "GraphICLWarning": "errors",
    "TextGraph": "graph",
    "load": "datasets",
    "read_graph": "reading",
    "report": "dataset_report",
    "NodeClassification": "tasks",
    "LinkPrediction": "tasks",
    "Prompt": "prompts",
    "connect": "llm",
    "sweep": "runs",
    "predict": "runs",
    "estimate": "runs.estimates",
    "Budget": "runs.budget",
    "Results": "results",
    "load_results": "results",
    "baseline": "baselines",
    "search": "racing",
    "combine": "combining",
    "load_combination": "combining",
    "reproduce": "reproducing",
    "read_predictions": "results.foreign",
    "heat_map": "figures",
    "explore": "widgets",
    "browse": "widgets",
}
_MODULES = ("analyses", "published", "recorded", "stats")
__all__ = [*_EXPORTS, *_MODULES]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f".{name}", __name__)
    if name not in _EXPORTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f".{_EXPORTS[name]}", __name__), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
