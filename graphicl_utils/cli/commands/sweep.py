"""Run templates on a dataset, print the best, and save the results and a heat map.

With no arguments: all 55 templates on the built-in graph with a small local model, which takes about five
minutes on two cores. Replies are stored, so running it again, or with a larger --n, computes only what is new.
"""

from __future__ import annotations

import argparse
import re
from pathlib import Path
from typing import TYPE_CHECKING

import graphicl_utils as gi
from graphicl_utils.cli import INTERRUPTED
from graphicl_utils.errors import SettingError
from graphicl_utils.files import home

from . import options

if TYPE_CHECKING:
    from graphicl_utils.prompts.tasks import Task
    from graphicl_utils.runs.results import Results

DEFAULT_N = 25


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_task_options(parser)
    options.add_model_options(parser)
    options.add_sweep_options(parser, n=DEFAULT_N)
    group = parser.add_argument_group("output")
    group.add_argument(
        "--out", type=Path, metavar="FOLDER", help="default: a folder under GRAPHICL_HOME/runs"
    )
    group.add_argument(
        "--baseline",
        default="logistic-neighbors",
        help="the heat map's: a method of gi.baseline, or an accuracy from 0 to 1 (default: %(default)s)",
    )
    options.add_budget_options(parser)


def run(args: argparse.Namespace) -> int | None:
    budget, task = options.make_budget(args), options.make_task(args)
    print(repr(task)[1:-1], flush=True)
    # Before the model, so that a mistaken --baseline shows at once and not after hours.
    baseline = _baseline(task, args)
    results = gi.sweep(task, options.make_llm(args), budget=budget, **options.sweep_arguments(args))
    if len(results):
        _print_best(task, results)
        _save(results, baseline, args.out)
    if results.stopped:
        return INTERRUPTED if results.stopped == "interrupted" else 1
    return 1 if (results.predictions["status"] == "failed").any() else None


def _baseline(task: Task, args: argparse.Namespace) -> Results | float | None:
    try:
        accuracy = float(args.baseline)
    except ValueError:
        return gi.baseline(task, args.baseline, n=args.n, on=args.on) if task.train else None
    if not 0 <= accuracy <= 1:
        raise SettingError(f"--baseline is an accuracy from 0 to 1, such as 0.9018, not {args.baseline}.")
    return accuracy


def _print_best(task: Task, results: Results) -> None:
    best = results.best(5)
    first = best.iloc[0]
    print(
        f"\nThe best templates for {first['model']} on {first['n']} {first['on']} items (answer={first['answer']}):"
    )
    width = max(8, best["template"].str.len().max())
    print(f"  {'template':{width}}  accuracy    95% interval  vote of the labels shown")
    for row in best.itertuples():
        template, vote = task.template(row.template), "-"
        if template.labelled or template.scope:
            votes = gi.baseline(task, "vote", template=row.template, items=results.items, on=row.on)
            vote = f"{votes.predictions['correct'].mean():.1%}"
        print(f"  {row.template:{width}}  {row.accuracy:8.1%}  {row.low:6.1%} - {row.high:6.1%}  {vote:>6}")
    counts = results.predictions["status"].value_counts().drop("ok", errors="ignore")
    if len(counts):
        print(
            "Counted as wrong: " + ", ".join(f"{count:,} {status}" for status, count in counts.items()) + "."
        )


def _save(results: Results, baseline: Results | float | None, folder: Path | None) -> None:
    from graphicl_utils.datasets.hashing import digest
    from graphicl_utils.evaluation.figures import save_figure

    (run,) = results.runs.values()
    if folder is None:
        codes = sorted(results.predictions["template"].unique())
        name = f"{run['dataset']}-{run['kind']}-{run['id'][:6]}{digest(codes)[:4]}-n{len(results.items)}"
        folder = home() / "runs" / re.sub(r"[^\w.-]+", "_", name)
    print(f"\nResults:  {results.save(folder / 'results.parquet')}")
    figure = gi.heat_map(results, baseline)
    picture = save_figure(figure, folder / "heat-map.png")
    figure.set_layout_engine("none")  # It is laid out now, and doing so again would double each save.
    for ending in (".svg", ".pdf"):
        save_figure(figure, picture.with_suffix(ending))
    print(f"Heat map: {picture} (also .svg and .pdf)")
