"""The commands that run and draw experiments. Each takes the flags that the table in `cli` gives it."""

import inspect
import re
import tempfile
import textwrap
from argparse import Namespace
from pathlib import Path
from typing import Any

import graphicl_utils as gi
from graphicl_utils import datasets
from graphicl_utils.datasets.embeddings import is_ready
from graphicl_utils.errors import DataError, GraphICLError, SettingError, check_choice, check_count
from graphicl_utils.evaluation.charts import save_figure
from graphicl_utils.files import checkout, home
from graphicl_utils.hashing import digest
from graphicl_utils.llm import DEFAULT_MODEL
from graphicl_utils.llm.base import LLM
from graphicl_utils.prompts.tasks import Task
from graphicl_utils.runs.budget import Budget
from graphicl_utils.runs.results import Results
from graphicl_utils.studies import gallery, reproducing
from graphicl_utils.studies import recorded as recordings
from graphicl_utils.studies.recorded import CAPABLE, RECORDINGS, SMALL_OPTIONS

from . import say

ASKING = ("templates", "on", "answer", "cot", "max_tokens")
BASELINE = "logistic-neighbors"
MOST_SCORES = 200_000
"""Past this many nodes times classes, the default baseline takes minutes, and so must be asked for."""


def _given(args: Namespace, *flags: str) -> dict[str, Any]:
    """Return those of these flags that were given, so that the others keep the library's defaults."""
    return {name: value for name, value in vars(args).items() if name in flags and value is not None}


def make_llm(args: Namespace) -> LLM:
    model = CAPABLE.model if args.capable else args.model or DEFAULT_MODEL
    options = _given(args, "base_url", "context") | dict(args.option)
    # A recording answers only in the precision and revision that made it, so they must not depend on the computer.
    if args.capable:
        options = {**CAPABLE.options, **options}
    elif model == DEFAULT_MODEL:
        options = {**SMALL_OPTIONS, **options}
    return gi.connect(model, **options)


def make_task(args: Namespace) -> Task:
    dataset = args.dataset or ("cora" if args.capable else "scipy-docs")
    read = gi.read_graph if args.edges or Path(dataset).suffix else gi.load
    options = _given(args, "edges") | dict(args.read)
    for name in options:
        check_choice("A name in --read", name, list(inspect.signature(read).parameters)[1:])
    kind = gi.LinkPrediction if args.task == "link" else gi.NodeClassification
    settings = _given(args, "seed", "split_seed", "embeddings", "wording", "preset") | dict(args.set)
    return kind(read(dataset, **options), **settings)


def _budget(args: Namespace) -> Budget | None:
    if args.max_cost is None:
        return None
    return Budget(cost=args.max_cost, input_price=args.input_price, output_price=args.output_price)


def _count(args: Namespace) -> int | None:
    return None if args.n == "all" else args.n


def _folder(args: Namespace, name: str, *parts: Results) -> Path:
    """Return --out, or a folder named after what was run, so that other runs do not overwrite it."""
    contents = [[*part.runs, *sorted(set(part.predictions["template"])), len(part)] for part in parts]
    return args.out or home() / "runs" / re.sub(r"[^\w.-]+", "_", f"{name}-{digest(contents)[:8]}")


def _exit_code(*parts: Results) -> int:
    return int(any(part.stopped or "failed" in set(part.predictions["status"]) for part in parts))


def sweep(args: Namespace) -> int:
    budget = _budget(args)
    llm = make_llm(args)
    task = make_task(args)
    print(repr(task).strip("<>"))
    how = _given(args, *ASKING)
    recording = args.capable and recordings.find(task, llm.name, **how)
    n = _count(args)
    if args.n is None:
        n = len(recording.items) if recording else 25
    # Before the model, so that a mistaken --baseline shows at once and not after hours.
    baseline = _baseline(args, task, n, recording)

    print(f"Asking {llm.name}")
    results = gi.sweep(
        task, llm, n=n, budget=budget, recorded=args.recorded, second_turn=args.second_turn, **how
    )
    if not results:
        return 1

    folder = _folder(args, f"{task.graph.name}-{task.kind}-n{len(results.items)}", results)
    saved = results.save(folder / "results.parquet")
    # An unfinished run is saved beside a fuller one, as results.partial.parquet, and its figures are named alike.
    picture = saved.with_name(saved.name.replace("results", "heat-map")).with_suffix(".png")
    figure = gi.heat_map(results, baseline, path=picture)
    figure.set_layout_engine("none")  # It is laid out now, and doing so again would double each save.
    save_figure(figure, picture.with_suffix(".svg"))
    save_figure(figure, picture.with_suffix(".pdf"))

    meaning = _meaning(results, baseline)
    if args.recheck and "recorded" in set(results.predictions["origin"]):
        meaning += " " + _recheck(task, llm, results, args.recheck, how)
    _print_best(task, results)
    print(f"\n{textwrap.fill(meaning, 100)}\n\nResults:  {saved}\nHeat map: {picture} (also .svg and .pdf)\n")
    if llm.spec == DEFAULT_MODEL:
        print("This model is tiny, and mostly copies the labels shown. --capable takes one that reads.")
    if checkout():
        print("Next: open the heat map, then `python run.py lab` and its notebook 00_start_here.")
    return _exit_code(results)


def _baseline(
    args: Namespace, task: Task, n: int | None, recording: Results | None
) -> Results | float | None:
    if args.baseline is None:
        # The recorded GNN was trained on the split that the recording used, and run on all its test nodes.
        gnn = recording and task.kind == "node" and args.on == "test" and gallery.best_gnn(task.graph.name)
        if gnn:
            return gnn
        if len(task.graph) * max(4, len(task.classes)) > MOST_SCORES:
            print(
                f"Skipping the baseline, which is slow on a graph this large. To run it: --baseline {BASELINE}"
            )
            return None
    method = args.baseline or BASELINE
    try:
        accuracy = float(method)
    except ValueError:
        print(f"Fitting the baseline, {method}")
        return gi.baseline(task, method, n=n, on=args.on) if task.train else None
    if not 0 <= accuracy <= 1:
        raise SettingError(f"--baseline is an accuracy from 0 to 1, such as 0.9018, not {method}.")
    return accuracy


def _print_best(task: Task, results: Results) -> None:
    best = results.best(5)
    print(
        f"\nThe best templates on {len(results.items)} {best['on'].iloc[0]} items (answer={best['answer'].iloc[0]}):"
    )
    # A recording needs no embeddings, and the vote is not worth downloading a model for.
    voting = is_ready(task.visible, task.settings.embeddings)
    print(f"  template    accuracy    95% interval{'  vote of the labels shown' if voting else ''}")
    for row in best.itertuples():
        template = task.template(row.template)
        vote = ""
        if voting and (template.labelled or template.scope):
            votes = gi.baseline(task, "vote", template=row.template, items=results.items, on=row.on)
            vote = f"{votes.predictions['correct'].mean():6.1%}"
        print(f"  {row.template:10}  {row.accuracy:8.1%}  {row.low:6.1%} - {row.high:6.1%}  {vote}")
    for status, count in results.predictions["status"].value_counts().items():
        if status != "ok":
            print(f"Counted as wrong: {count:,} {status}.")


def _meaning(results: Results, baseline: Results | float | None) -> str:
    """Say what the best accuracy shows, what it does not, and where the replies came from."""
    rows = results.predictions
    best = results.best(1).iloc[0]
    text = f"With {best['template']}, {best['model']} is right on {best['accuracy']:.1%} of these items."
    plain = rows[rows["template"] == "XXXX"]
    if len(plain) and best["template"] != "XXXX":
        text += f" Shown nothing of the graph (XXXX), it gets {plain['correct'].mean():.1%}."
    if isinstance(baseline, Results):
        same = baseline.predictions.merge(rows[results.item_columns].drop_duplicates())
        text += f" With no LLM, {same['method'].iloc[0]} gets {same['correct'].mean():.1%}."
    if rows["template"].nunique() > 1:
        text += " The best of many is partly lucky, and templates whose intervals overlap may be equal."
    replayed = (rows["origin"] == "recorded").sum()
    if replayed:
        text += (
            f" {replayed:,} of the {len(rows):,} replies come recorded with the kit. --live asks the model."
        )
    return text


def _recheck(task: Task, llm: LLM, results: Results, count: int, how: dict[str, Any]) -> str:
    """Ask the model about the first recorded items, and say how many of its answers equal the recording's."""
    replayed = results.select(origin="recorded", n=count)
    try:
        # With an empty store of its own, the sweep finds neither a recording nor an earlier reply.
        with tempfile.TemporaryDirectory() as scratch:
            live = gi.sweep(task, llm, items=replayed.items, store=Path(scratch, "replies.sqlite"), **how)
    except GraphICLError as error:
        return f"The model could not be asked here, so the recording was not checked. {str(error).splitlines()[0]}"
    pairs = replayed.predictions.merge(live.predictions, on=["template", *results.item_columns])
    agreed = (pairs["predicted_x"] == pairs["predicted_y"]).sum()
    return (
        f"Asked on this computer about {len(live.items)} of these items, the model agrees with the recording "
        f"in {agreed} of {len(pairs)} answers."
    )


def estimate(args: Namespace) -> None:
    how = _given(args, *ASKING, "recorded", "pilot", "input_price", "output_price")
    print(gi.estimate(make_task(args), make_llm(args), n=_count(args), **how))


def reproduce(args: Namespace) -> int:
    if args.name is None:
        for name, recipe in reproducing.RECIPES.items():
            print(f"{name:<9}{recipe.about}")
        return 0
    how = _given(args, "datasets", "trained", "graph_llms")
    steps = reproducing.plan(args.name, _count(args), **how)
    print(steps.to_string(index=False, max_colwidth=40))
    print(f"At most {steps['prompts'].sum():,} prompts in all: equal and stored ones are not sent again.")
    if args.plan:
        return 0

    llm = make_llm(args) if steps["prompts"].any() else None
    how |= _given(args, "train_on", "gia", "answer", "max_tokens") | dict(args.set)
    outcome = reproducing.reproduce(args.name, llm, _count(args), budget=_budget(args), **how)
    print(f"\n{outcome}")
    folder = _folder(args, outcome.name, *outcome.results)
    for kind, column in {"node": "node", "link": "source"}.items():
        parts = [part for part in outcome.results if column in part.item_columns]
        if parts:
            print("Results:", Results.merge(parts).save(folder / f"results-{kind}.parquet"))
    if outcome.stopped:
        return 1
    analyses: dict[str, Any] = {outcome.name: outcome}
    if outcome.results:
        analyses["analysis"] = outcome.analysis()
    for name, analysis in analyses.items():
        analysis.to_csv(folder / f"{name}.csv")
        analysis.to_latex(folder / f"{name}.tex")
        save_figure(analysis.figure(folder / f"{name}.png"), folder / f"{name}.pdf")
    print(f"Tables (.csv, .tex) and figures (.png, .pdf): {folder}")
    return _exit_code(*outcome.results)


def prepare(args: Namespace) -> int:
    # This also shows a mistyped name before the first download.
    for name in args.names or datasets.names():
        print(f"{name:<16}{'on this computer' if datasets.available(name) else 'needs a download'}")
    code = 0
    for name in args.names:
        try:
            print(datasets.load(name, source=args.source, verify=not args.no_verify, path=args.path))
        except DataError as error:
            say(f"Error: {error}")
            code = 1
    return code


def recorded(args: Namespace) -> int:
    if args.action is None:
        for name in recordings.names():
            print(f"{name:<26}{recordings.load(name)!r}")
        return 0
    if args.action == "figures":
        folder = args.out or (checkout() or Path()) / "figures"
        print(*gallery.rebuild(folder, args.format, args.names), sep="\n")
        return 0
    if args.n is not None:
        check_count("--n", args.n)
    for name in args.names:
        check_choice("The recording", name, RECORDINGS)
    usual = [name for name, recording in RECORDINGS.items() if recording.model == DEFAULT_MODEL]
    code = 0
    for name in args.names or usual:
        if args.action == "extend":
            print(f"{name}: {len(recordings.extend(name, args.n).items)} items")
            continue
        rows = recordings.check(name, args.n or 2)
        # Another processor may tip a near tie, or a long generation, the other way.
        agrees = rows["same_prediction"].mean() >= 0.98
        print(
            f"{name}: {'agrees' if agrees else 'DIFFERS'}. Of {len(rows)} rows, {rows['same_prompt'].sum()} have "
            f"the recorded prompt and {rows['same_prediction'].sum()} the recorded prediction."
        )
        gaps = rows.query("same_prompt")["score_difference"].dropna()
        if len(gaps):
            print(f"  Scores differ by at most {gaps.max():.1e}.")
        if not agrees:
            code = 1
    return code
