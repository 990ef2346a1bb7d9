"""Ask a model the same prompts in int8 and in float32, and see how far int8 moves its answers.

    python benchmarks/precision.py
    python benchmarks/precision.py --model local:MODEL --dataset facebook-pages --templates XXXX 1RXX --n 150

Replies are stored, so the command resumes, and a recording answers where it can. The capable model needs about 14 GB.
Repeated prompts count once.
"""

from __future__ import annotations

import argparse
from contextlib import closing

import numpy as np

import graphicl_utils as gi
from graphicl_utils.studies.recorded import CAPABLE

TEMPLATES = ("XXXX", "1SXX", "1'SXX", "2SXX", "XXGS")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--model", default=CAPABLE.model)
    parser.add_argument("--dataset", default="cora")
    parser.add_argument("--templates", nargs="+", default=TEMPLATES)
    parser.add_argument("--n", type=int, default=62, help="how many test nodes")
    args = parser.parse_args()
    task = gi.NodeClassification(gi.load(args.dataset))

    def sweep(dtype: str) -> gi.Results:
        with closing(gi.connect(args.model, dtype=dtype, device="cpu")) as llm:
            return gi.sweep(task, llm, args.templates, args.n)

    int8 = sweep("int8")
    exact = sweep("float32")
    rows = exact.predictions.merge(int8.predictions, on=["template", "node"], suffixes=("", "_int8"))
    if not rows["prompt_tokens"].equals(rows["prompt_tokens_int8"]):
        raise SystemExit("Today's prompts are not the recorded ones, so the scores cannot be compared.")
    rows = rows.drop_duplicates("prompt")
    scores, rounded = (np.array(rows[column].tolist()) for column in ("scores", "scores_int8"))
    changed = scores.argmax(1) != rounded.argmax(1)
    second, first = np.sort(scores)[:, -2:].T
    print(
        f"{len(rows)} prompts about {len(exact.items)} nodes: {1 - changed.mean():.1%} of predictions agree."
    )
    print(f"Right: {rows['correct'].mean():.1%} in float32, and {rows['correct_int8'].mean():.1%} in int8.")
    print(f"The median change in a log-probability is {np.median(np.abs(scores - rounded)):.2f}.")
    print(f"The {changed.sum()} changed answers had led by", np.sort((first - second)[changed]).round(2))


if __name__ == "__main__":
    main()
