"""How long the explorer takes to answer a change. The target is 200 ms on Cora, with embeddings cached.

    python benchmarks/explorer.py [--dataset cora] [--changes 40] [--model local:MODEL]

A change is timed in the kernel, from a control's new value to the finished HTML. The browser's time to draw
it is not included. With --model, its tokenizer counts and fits each prompt; the model is never asked.
"""

from __future__ import annotations

import argparse
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import graphicl_utils as gi
from graphicl_utils.datasets.embeddings import DEFAULT_EMBEDDINGS, is_ready

TARGET = 200


def changes(explorer: Any, task: Any) -> dict[str, Callable[[int], None]]:
    """Return each kind of change as a function of the turn. Every turn differs from the one before."""
    controls, items = explorer._controls, explorer._items
    codes = [task.templates[place] for place in np.random.default_rng(0).permutation(len(task.templates))]
    words = [text.split()[0] for text in task.graph.texts()[:200] if text]
    words = list(dict.fromkeys(words))

    def compare(turn: int) -> None:
        explorer._pin.value = True
        items.forward.click()

    return {
        "template": lambda turn: setattr(controls.code, "value", codes[turn % len(codes)]),
        "item": lambda _: items.forward.click(),
        "search": lambda turn: setattr(items.search, "value", words[turn % len(words)]),
        "count": lambda turn: setattr(controls.counts["max_neighbors"], "value", turn % 13),
        "chain of thought": lambda turn: setattr(controls.cot, "value", turn % 2 == 0),
        "item, two templates": compare,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--dataset", default="cora")
    parser.add_argument("--embeddings", default=DEFAULT_EMBEDDINGS)
    parser.add_argument("--changes", type=int, default=40, help="of each kind")
    parser.add_argument("--model", help="BACKEND:MODEL")
    args = parser.parse_args()
    graph, llm = gi.load(args.dataset), args.model and gi.connect(args.model)
    if not is_ready(graph, args.embeddings):
        sys.exit(f"Compute the embeddings first: gi.NodeClassification(gi.load({args.dataset!r})).embeddings")
    print(f"{'task':6}{'change':22}{'median ms':>10}{'slowest ms':>12}")
    slowest = 0.0
    for kind in (gi.NodeClassification, gi.LinkPrediction):
        task = kind(graph, embeddings=args.embeddings)
        explorer = gi.explore(task, llm)
        for name, change in changes(explorer, task).items():
            explorer.show(template="2SGS")
            times = []
            for turn in range(args.changes):
                start = time.perf_counter()
                change(turn)
                times.append(1000 * (time.perf_counter() - start))
                if explorer.prompt is None:
                    sys.exit(f"The explorer showed an error: {explorer._status.value}")
            print(f"{task.kind:6}{name:22}{np.median(times):10.0f}{max(times):12.0f}")
            slowest = max(slowest, *times)
    print(f"The slowest change took {slowest:.0f} ms; the target is {TARGET} ms.")


if __name__ == "__main__":
    main()
