"""Tune the graph LLMs on Cora's validation items, or record them on the templates' test items."""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

import numpy as np
from filelock import FileLock

import graphicl_utils as gi
from graphicl_utils.baselines.graph_llms import SYSTEMS
from graphicl_utils.files import home, recorded_folder
from graphicl_utils.runs.results import Results

CHEAP: dict[str, dict[str, Any]] = {
    "vote": {"template": ["XXGS", "1'SXX"]},
    "logistic-neighbors": {"features": "sbert"},
    "mlp": {"features": "sbert"},
    "gcn": {"features": "sbert"},
    "sage": {"features": "sbert"},
}
"""What the graph LLMs are set against, on the same features."""
ITEMS = 200
"""As many as the longest recordings of templates have."""


def likelihood(results: Results) -> float:
    """Return the mean log-probability of the true class."""
    (run,), rows = results.runs.values(), results.predictions
    pairs = zip(rows["scores"], rows["truth"], strict=True)
    return float(np.mean([scores[run["classes"].index(truth)] for scores, truth in pairs]))


def tune(task: Any, method: str, args: argparse.Namespace) -> None:
    for rate in args.rates:
        trial = gi.baseline(
            task, method, on="valid", n=128, steps=args.steps, valid_items=0, learning_rate=rate
        )
        print(
            f"{method} at {rate}: {trial.predictions['correct'].mean():.1%}, {likelihood(trial):.3f}",
            flush=True,
        )


def runs(task: Any, method: str, args: argparse.Namespace) -> Iterator[Results]:
    options: dict[str, Any] = {"n": args.n or ITEMS, **CHEAP.get(method, {})}
    options |= {"features": args.features} if args.features else {}
    if method == "vote" and task.kind == "link":
        options["template"] = "XXGS"
    if args.train_on:
        options["train_on"] = type(task)(gi.load(args.train_on))
    yield gi.baseline(task, method, **options)
    if method in SYSTEMS and args.control:
        yield gi.baseline(task, method, shuffled=True, **options)


def record(task: Any, method: str, args: argparse.Namespace) -> None:
    """Add a method's runs to the recording, in place of any earlier ones with their ids."""
    path = recorded_folder() / f"cora{'-link' * args.links}-graph-llms.parquet"
    made = {"origin": "recorded", "command": "python benchmarks/graph_llms.py record"}
    for results in runs(task, method, args):
        records = {
            key: run | made | {"date": str(datetime.now(UTC).date())} for key, run in results.runs.items()
        }
        new = Results(results.predictions.assign(origin="recorded"), records)
        with FileLock(home() / "recording.lock"):
            (gi.load_results(path) + new if path.exists() else new).save(path)
        fit = f", likelihood {likelihood(results):.3f}" if method in SYSTEMS else ""
        print(f"{method}: {results.predictions['correct'].mean():.1%}{fit}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["tune", "record"])
    parser.add_argument("methods", nargs="+", choices=[*SYSTEMS, *CHEAP], metavar="METHOD")
    parser.add_argument("--links", action="store_true", help="predict links, not classes")
    parser.add_argument("--setting", default="supervised", choices=["supervised", "semi-supervised"])
    parser.add_argument("--rates", nargs="+", type=float, default=[3e-4, 1e-3, 3e-3], help="to tune among")
    parser.add_argument("--steps", type=int, default=48, help="of each trial")
    parser.add_argument("--n", type=int, help="the test items to record")
    parser.add_argument("--features", help="such as gia")
    parser.add_argument("--train-on", metavar="DATASET", help="learn from this dataset, not from Cora")
    parser.add_argument("--control", action="store_true", help="also record the shuffled graph tokens")
    args = parser.parse_args()
    task = (gi.LinkPrediction if args.links else gi.NodeClassification)(gi.load("cora"), setting=args.setting)
    for method in args.methods:
        (tune if args.action == "tune" else record)(task, method, args)


if __name__ == "__main__":
    main()
