"""Measure gi.predict against its targets. Finished runs are kept under GRAPHICL_HOME, so a stopped one resumes.

accuracy    no model, on three graphs, four amounts of labels and three draws
speed       no model, on all of facebook-pages
no-labels   facebook-pages from 500 of SmolLM3-3B's answers, about the recording's nodes or with --live about its own
"""

from __future__ import annotations

import argparse
import itertools
import resource
import time
from typing import Any

import numpy as np
import pandas as pd

import graphicl_utils as gi
from graphicl_utils.files import atomic, home
from graphicl_utils.hashing import shuffled
from graphicl_utils.studies.labelling import PROMPTS, TEMPLATES, Ensemble
from graphicl_utils.studies.recorded import CAPABLE

DATASETS = ["cora", "wikispeedia", "facebook-pages"]
AMOUNTS = ["1", "5", "20", "5%"]
"""Labels a class, or a share of all nodes."""
DRAWS = 3


def thinned(graph: Any, amount: str, draw: int) -> Any:
    """Return the graph with only this amount of its labels."""
    nodes = graph.nodes.iloc[shuffled(len(graph), draw, "known")]
    kept = nodes.head(len(nodes) // 20) if amount == "5%" else nodes.groupby("label").head(int(amount))
    return graph.replace(nodes=graph.nodes.assign(label=kept["label"]))


def labelling_task(graph: Any) -> Any:
    known = graph.label_codes() >= 0
    return gi.NodeClassification(graph, split={"train": known, "test": ~known})


def calibration_error(confidence: Any, right: Any) -> float:
    """Return the mean gap between confidence and accuracy, over ten bins of equal width."""
    bins = np.minimum(10 * confidence, 9).astype(int)
    return float(np.abs(np.bincount(bins, right - confidence)).sum() / len(right))


def trial(graph: Any, amount: str, draw: int) -> dict[str, Any]:
    """Do what `gi.predict(graph)` does, and keep each method's own predictions to compare with."""
    ensemble = Ensemble(labelling_task(thinned(graph, amount, draw)))
    table = ensemble.table()
    right = (table["prediction"] == graph.nodes["label"][table.index]).to_numpy()
    truth = graph.label_codes()[table.index]
    alone = {
        name: (said[table.index].argmax(axis=1) == truth).mean() for name, said in ensemble.evidence.items()
    }
    row = {"accuracy": right.mean(), "best_alone": max(alone.values()), **alone}
    if "accuracy" in table.attrs:
        row |= {"expected": table.attrs["accuracy"], "low": table.attrs["low"], "high": table.attrs["high"]}
    if "confidence" in table:
        row["calibration_error"] = calibration_error(table["confidence"].to_numpy(), right)
    return row


def accuracy(args: argparse.Namespace) -> None:
    path = home() / "benchmarks" / f"predict-{gi.__version__}.csv"
    rows = pd.read_csv(path, dtype={"labels": str}).to_dict("records") if path.exists() else []
    done = {(row["dataset"], row["labels"], row["draw"]) for row in rows}
    for dataset in args.datasets:
        graph = gi.load(dataset)
        for draw, amount in itertools.product(range(DRAWS), AMOUNTS):
            if (dataset, amount, draw) not in done:
                rows.append({"dataset": dataset, "labels": amount, "draw": draw} | trial(graph, amount, draw))
                with atomic(path) as scratch:
                    pd.DataFrame(rows).to_csv(scratch, index=False)
    table = pd.DataFrame(rows)
    print(table.drop(columns="draw").groupby(["dataset", "labels"], sort=False).mean().round(3).to_string())
    stated = table.dropna(subset="low")
    held = stated["accuracy"].between(stated["low"], stated["high"]).sum()
    errors = table.loc[table["labels"].isin(["20", "5%"]), "calibration_error"]
    lead = 100 * (table["accuracy"] - table["best_alone"]).mean()
    print(f"Against the best single method: {lead:+.1f} points over {len(table)} runs (target: -2 or more)")
    print(f"Calibration error: mean {errors.mean():.3f}, worst {errors.max():.3f} (target: under 0.05)")
    print(f"The interval holds the accuracy in {held} of {len(stated)} runs that state one (target: 9 of 10)")


def speed(args: argparse.Namespace) -> None:
    graph = thinned(gi.load("facebook-pages"), "5%", 0)
    gi.predict(graph)
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024  # Linux counts kilobytes.
    print(f"{time.process_time():.0f} CPU seconds and {megabytes:,.0f} MB in all (target: 60 and 2,000)")


def no_labels(args: argparse.Namespace) -> None:
    graph = gi.load("facebook-pages")
    bare = thinned(graph, "0", 0)
    llm = gi.connect(CAPABLE.model, **CAPABLE.options)
    if args.live:
        table = gi.predict(bare, llm)
    else:
        # These test nodes are a random sample, as gi.predict's own are when there is no label.
        answers = gi.sweep(gi.NodeClassification(graph), llm, TEMPLATES[0], n=PROMPTS)
        table = Ensemble(labelling_task(bare)).table(answers)
    right = table["prediction"] == graph.nodes["label"]
    print(f"{right.mean():.1%} of {len(table):,} right from {PROMPTS} prompts (target: 88%)")


def main() -> None:
    parts = {"accuracy": accuracy, "speed": speed, "no-labels": no_labels}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--datasets", nargs="+", default=DATASETS)
    parser.add_argument(
        "--live", action="store_true", help="let gi.predict choose the nodes, and use no recording"
    )
    args = parser.parse_args()
    parts[args.part](args)


if __name__ == "__main__":
    main()
