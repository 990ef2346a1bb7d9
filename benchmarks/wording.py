"""Measure how far accuracy moves when a wording file replaces the shipped wording, on the same test nodes."""

from __future__ import annotations

import argparse

import graphicl_utils as gi
from graphicl_utils.llm import DEFAULT_MODEL


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wording", help="a wording file")
    parser.add_argument("--dataset", default="cora")
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--templates", nargs="+", default=["XXXX", "XXGS", "1'SXX"])
    parser.add_argument("--n", type=int, default=100)
    args = parser.parse_args()
    task, llm = gi.NodeClassification(gi.load(args.dataset)), gi.connect(args.model)
    theirs, ours = (
        gi.sweep(t, llm, args.templates, args.n) for t in (task.replace(wording=args.wording), task)
    )
    table = gi.stats.differences(theirs, ours).set_index("template")
    table = table[["baseline", "accuracy", "difference", "low", "high"]]
    changed = theirs.predictions["predicted"] != ours.predictions["predicted"]
    table["answers changed"] = changed.groupby(ours.predictions["template"]).mean()
    print((100 * table.rename(columns={"baseline": "shipped", "accuracy": "the file's"})).round(1))


if __name__ == "__main__":
    main()
