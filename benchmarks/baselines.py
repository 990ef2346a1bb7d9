"""Measure every baseline without an LLM on a dataset's test items, and save the predictions if asked."""

from __future__ import annotations

import argparse
import shlex
import sys
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import graphicl_utils as gi
from graphicl_utils.baselines import METHODS
from graphicl_utils.baselines.graph_llms import SYSTEMS
from graphicl_utils.runs.results import Results

VOTES = {"node": ["XXGS", "1'SXX", "2'SXX"], "link": ["XXGS"]}


def calls(kind: str, args: argparse.Namespace) -> Iterator[tuple[str, dict[str, Any]]]:
    for name, method in METHODS.items():
        if kind not in method.kinds or name in SYSTEMS or (kind == "link" and name in ("mlp", "revgat")):
            continue
        if "template" in method.options:
            yield name, {"template": VOTES[kind]}
            continue
        for features in args.features if "features" in method.options else [None]:
            # RevGAT takes as long as the other networks together.
            yield name, {"features": features, "seeds": 1 if name == "revgat" else args.seeds}


def recorded(results: Results, args: argparse.Namespace) -> Results:
    """Mark results as recorded, with the command that made them, less any folder of this machine's."""
    path = f"data/recorded/{Path(args.save).name}"
    words = [word.replace(args.save, path) for word in sys.argv[1:]]
    facts = {
        "origin": "recorded",
        "command": shlex.join(["python", "benchmarks/baselines.py", *words]),
        "date": datetime.now(UTC).date().isoformat(),
    }
    runs = {key: run | facts for key, run in results.runs.items()}
    return Results(results.predictions.assign(origin="recorded"), runs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dataset", default="cora")
    parser.add_argument("--links", action="store_true", help="predict links, not classes")
    parser.add_argument("--setting", default="supervised", choices=["supervised", "semi-supervised"])
    parser.add_argument("--methods", nargs="+", choices=list(METHODS), help="default: all")
    parser.add_argument("--features", nargs="+", default=["bow", "sbert"])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--save", metavar="PATH", help="a .parquet file for gi.load_results")
    args = parser.parse_args()
    make_task = gi.LinkPrediction if args.links else gi.NodeClassification
    task = make_task(gi.load(args.dataset), setting=args.setting)
    wanted = [call for call in calls(task.kind, args) if not args.methods or call[0] in args.methods]
    results = Results.merge(gi.baseline(task, method, **options) for method, options in wanted)
    if args.save:
        recorded(results, args).save(args.save)
    summary = results.summary()
    percent = (100 * summary["accuracy"]).groupby(
        [summary[c] for c in ("method", "template", "model")], sort=False
    )
    print(f"{task}\nTest accuracy in percent, over seeds:")
    print(percent.agg(["size", "mean", "std"]).to_string(float_format="{:.2f}".format, na_rep=""))


if __name__ == "__main__":
    main()
