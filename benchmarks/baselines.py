"""Measure the baselines on a dataset's test items, or make one of the recordings of tuned rivals."""

from __future__ import annotations

import argparse
import shlex
import sys
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

import graphicl_utils as gi
from graphicl_utils.baselines import METHODS
from graphicl_utils.baselines.graph_llms import SYSTEMS
from graphicl_utils.files import recorded_folder
from graphicl_utils.runs.results import Results

VOTES = {"node": ["XXGS", "1'SXX", "2'SXX"], "link": ["XXGS"]}
SHORT = {"epochs": 150, "patience": 15}
NETWORK_TRIALS: list[dict[str, Any]] = [
    {"dropout": 0.5, "weight_decay": 5e-4, **SHORT},
    {"dropout": 0.0, "weight_decay": 5e-3, **SHORT},
    {"dropout": 0.2, "weight_decay": 1e-5, "layers": 3, **SHORT},
]
LLAGA_TRIALS: list[dict[str, Any]] = [
    {"learning_rate": 1e-3, "steps": 150},
    {"learning_rate": 3e-4, "steps": 150},
    {"learning_rate": 1e-3, "steps": 300},
]
TRIALS = {"gcn": NETWORK_TRIALS, "sage": NETWORK_TRIALS, "llaga-ho": LLAGA_TRIALS}
"""What each method is tuned among, by its accuracy on validation nodes. Logistic regression tunes itself."""
SHOTS = (1, 5, 20, 100, None)
SEEDS = 3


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


def measure(args: argparse.Namespace) -> Results:
    """Run every method with its defaults, on all the test items."""
    make_task = gi.LinkPrediction if args.links else gi.NodeClassification
    task = make_task(gi.load(args.dataset), setting=args.setting)
    wanted = [call for call in calls(task.kind, args) if not args.methods or call[0] in args.methods]
    results = Results.merge(gi.baseline(task, method, **options) for method, options in wanted)
    if args.save:
        # The command is kept without any folder of this machine's.
        words = [word.replace(args.save, f"data/recorded/{Path(args.save).name}") for word in sys.argv[1:]]
        as_recorded(results, words).save(args.save)
    return results


def as_recorded(results: Results, words: list[str]) -> Results:
    """Mark results as recorded, with the command that made them."""
    facts = {
        "origin": "recorded",
        "command": shlex.join(["python", "benchmarks/baselines.py", *words]),
        "date": datetime.now(UTC).date().isoformat(),
    }
    runs = {key: {**run, **facts} for key, run in results.runs.items()}
    # Four decimals keep a file small.
    scores = results.predictions["scores"].map(lambda row: tuple(round(value, 4) for value in row), "ignore")
    return Results(results.predictions.assign(origin="recorded", scores=scores), runs)


def valid_accuracy(results: Results) -> float:
    (run,) = results.runs.values()
    chosen = run["chosen"]
    return chosen["stages"][-1]["merit"][0] if "stages" in chosen else chosen["valid_accuracy"]


def tuned(tasks: list[Any], method: str, features: str, n: int) -> Results:
    """Return a run for each task, under the settings that do best on the first one's validation nodes."""
    run = partial(gi.baseline, method=method, features=features, n=n)
    if method not in TRIALS:
        return Results.merge(run(task, seeds=[seed]) for seed, task in enumerate(tasks))
    trials = []
    for settings in TRIALS[method]:
        trials.append(run(tasks[0], seeds=1, **settings))
        print(f"  {settings}: {valid_accuracy(trials[-1]):.1%} on validation", flush=True)
    best = max(trials, key=valid_accuracy)
    settings = TRIALS[method][trials.index(best)]
    others = [run(task, seeds=[seed], **settings) for seed, task in enumerate(tasks[1:], 1)]
    return Results.merge([best, *others])


def rivals(name: str) -> Iterator[tuple[list[Any], str, str, int]]:
    """Yield the tasks, method, features and number of test nodes of each part of a recording."""
    if name == "pubmed-words-baselines":
        task = gi.NodeClassification(gi.load("pubmed-words"))
        for method in ("logistic-neighbors", "gcn", "sage"):
            yield [task] * SEEDS, method, "bow", 150
        return
    whole = gi.NodeClassification(gi.load("facebook-pages"))
    for method in ("logistic-neighbors", "gcn", "llaga-ho"):
        for shots in SHOTS:
            draws = [whole] * SEEDS
            if shots:
                # With the split given, split_seed draws other training labels and leaves the test nodes alone.
                draws = [
                    whole.replace(split=whole.split, shots=shots, split_seed=seed) for seed in range(SEEDS)
                ]
            yield draws, method, "sbert", 500


def record(name: str, methods: list[str] | None) -> Results:
    """Add to a recording the parts that it lacks, saving after each, so that a stopped run resumes."""
    path = recorded_folder() / f"{name}.parquet"
    parts = [gi.load_results(path)] if path.exists() else []
    done = {(run["method"], run.get("shots")) for part in parts for run in part.runs.values()}
    for tasks, method, features, n in rivals(name):
        shots = tasks[0].shots
        if (method, shots) in done or (methods and method not in methods):
            continue
        print(f"{method}, shots={shots}, {len(tasks[0].valid):,} validation labels", flush=True)
        parts.append(as_recorded(tuned(tasks, method, features, n), ["--record", name]))
        Results.merge(parts).save(path)
    return Results.merge(parts)


def show(results: Results) -> None:
    rows = results.summary()
    rows["shots"] = [results.runs[key].get("shots") or "all" for key in rows["run"]]
    rows["valid"] = [results.runs[key].get("chosen", {}).get("valid_accuracy") for key in rows["run"]]
    rows[["accuracy", "valid"]] = 100 * rows[["accuracy", "valid"]].apply(pd.to_numeric)
    table = rows.groupby(["method", "template", "model", "shots"], sort=False).agg(
        seeds=("accuracy", "size"),
        test=("accuracy", "mean"),
        std=("accuracy", "std"),
        valid=("valid", "mean"),
    )
    print(f"Accuracy in percent:\n{table.to_string(float_format='{:.2f}'.format, na_rep='')}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--record", choices=["pubmed-words-baselines", "facebook-pages-labels"])
    parser.add_argument("--methods", nargs="+", choices=list(METHODS), help="default: all")
    parser.add_argument("--dataset", default="cora")
    parser.add_argument("--links", action="store_true", help="predict links, not classes")
    parser.add_argument("--setting", default="supervised", choices=["supervised", "semi-supervised"])
    parser.add_argument("--features", nargs="+", default=["bow", "sbert"])
    parser.add_argument("--seeds", type=int, default=SEEDS)
    parser.add_argument("--save", metavar="PATH", help="a .parquet file for gi.load_results")
    args = parser.parse_args()
    show(record(args.record, args.methods) if args.record else measure(args))


if __name__ == "__main__":
    main()
