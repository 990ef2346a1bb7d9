"""Arguments that several subcommands share, and the objects that they describe."""

from __future__ import annotations

import argparse
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import graphicl_utils as gi
from graphicl_utils.cli import INTERRUPTED
from graphicl_utils.files import home
from graphicl_utils.llm import DEFAULT_MODEL

if TYPE_CHECKING:
    from graphicl_utils.llm.base import LLM
    from graphicl_utils.prompts.tasks import Task
    from graphicl_utils.runs.budget import Budget
    from graphicl_utils.runs.results import Results
    from graphicl_utils.studies.recorded.catalog import Setup


def add_task_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("data and task")
    group.add_argument("--dataset", default="scipy-docs", help="a name or your file (default: %(default)s)")
    group.add_argument("--edges", metavar="FILE", help="your edge file")
    group.add_argument("--task", choices=["node", "link"], default="node")
    group.add_argument("--seed", type=int, help="seed of the sample and of random selection (default: 0)")
    group.add_argument("--split-seed", type=int, help="seed of the split (default: 0)")
    group.add_argument("--embeddings", help='a sentence-transformers model, "bert", "tfidf" or a .npy file')
    group.add_argument("--wording", metavar="FILE", help="your wording file, or a shipped one such as v2")
    group.add_argument("--preset", choices=["paper"], help="full texts and generated answers")
    add_pairs(group, "--set", "any other setting of the task, such as max_neighbors=3")


def add_model_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("model")
    which = group.add_mutually_exclusive_group()
    which.add_argument("--model", default=DEFAULT_MODEL, help="BACKEND:MODEL (default: %(default)s)")
    which.add_argument("--capable", action="store_true", help="SmolLM3-3B (6 GB), with a wording to suit")
    group.add_argument("--base-url", metavar="URL", help="an OpenAI-compatible server, for openai:MODEL")
    group.add_argument("--context", type=int, help="the model's window, in tokens")
    add_pairs(group, "--option", "any other option of the backend, such as dtype=float32 or batch=true")


def add_sweep_options(parser: argparse.ArgumentParser, n: int | None = None) -> None:
    group = parser.add_argument_group("what to ask")
    group.add_argument("--templates", nargs="+", metavar="CODE", help="default: all of the paper's")
    group.add_argument("--n", type=sample_size, default=n, help=f'items, or "all" (default: {n or "all"})')
    group.add_argument("--on", choices=["test", "valid"], default="test")
    group.add_argument("--answer", choices=["score", "generate", "choice"], help="default: the backend's")
    group.add_argument("--cot", nargs="?", const="appended", default=False, choices=["appended", "inline"])
    group.add_argument("--max-tokens", type=int, help="the longest generated reply")
    about = "ask the model even for replies that come recorded with the kit"
    group.add_argument("--live", dest="recorded", action="store_false", help=about)


def add_cost_options(parser: argparse.ArgumentParser, budget: bool = True) -> None:
    group = parser.add_argument_group("cost")
    if budget:
        group.add_argument("--max-cost", type=float, help="stop before spending more than this")
    group.add_argument("--input-price", type=float, help="per million prompt tokens")
    group.add_argument("--output-price", type=float, help="per million generated tokens")


def sample_size(text: str) -> int | None:
    if text != "all" and not (text.isdecimal() and int(text) > 0):
        raise argparse.ArgumentTypeError(f'give a number above 0, or "all", not {text!r}')
    return None if text == "all" else int(text)


def names(given: list[str] | None, default: Sequence[str] = ()) -> list[str]:
    """Return a flag's words once each, whether spaces or commas parted them."""
    words = default if given is None else (name for word in given for name in word.split(",") if name)
    return list(dict.fromkeys(words))


def setup(args: argparse.Namespace) -> Setup:
    """Return the model, its options and the task's settings. Other flags win over what --capable stands for."""
    from graphicl_utils.studies.recorded.catalog import CAPABLE, Setup

    model, options, settings = CAPABLE if args.capable else (args.model, {}, {})
    options = {**options, **_given(args, "base_url", "context"), **dict(args.option)}
    named = _given(args, "seed", "split_seed", "embeddings", "wording", "preset")
    return Setup(model, options, {**settings, **named, **dict(args.set)})


def make_task(args: argparse.Namespace) -> Task:
    own = args.edges or Path(args.dataset).suffix
    graph = gi.read_graph(args.dataset, args.edges) if own else gi.load(args.dataset)
    task = gi.NodeClassification if args.task == "node" else gi.LinkPrediction
    return task(graph, **setup(args).settings)


def make_llm(args: argparse.Namespace) -> LLM:
    return gi.connect(setup(args).model, **setup(args).options)


def make_budget(args: argparse.Namespace) -> Budget | None:
    if args.max_cost is None:
        return None
    return gi.Budget(cost=args.max_cost, input_price=args.input_price, output_price=args.output_price)


def sweep_arguments(args: argparse.Namespace) -> dict[str, Any]:
    """Return the keyword arguments of `gi.sweep` that `add_sweep_options` covers."""
    codes = args.templates and names(args.templates)
    return {"templates": codes, **_given(args, "n", "on", "answer", "cot", "max_tokens", "recorded")}


def run_folder(name: str) -> Path:
    return home() / "runs" / re.sub(r"[^\w.-]+", "_", name)


def exit_code(stopped: str | None, parts: Sequence[Results]) -> int:
    if stopped:
        return INTERRUPTED if stopped == "interrupted" else 1
    return int(any((part.predictions["status"] == "failed").any() for part in parts))


def _given(args: argparse.Namespace, *flags: str) -> dict[str, Any]:
    return {name: getattr(args, name) for name in flags if getattr(args, name, None) is not None}


def add_pairs(group: Any, flag: str, about: str) -> None:
    group.add_argument(flag, type=_pair, action="append", default=[], metavar="NAME=VALUE", help=about)


def _pair(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError("write NAME=VALUE")
    try:
        return name.replace("-", "_"), json.loads(value.lower() if value in ("True", "False") else value)
    except ValueError:
        return name.replace("-", "_"), value
