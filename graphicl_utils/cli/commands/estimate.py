"""Count the prompts, tokens, cost and hours of a sweep before running it."""

from __future__ import annotations

import argparse

from . import options


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_task_options(parser)
    options.add_model_options(parser)
    options.add_sweep_options(parser)
    group = parser.add_argument_group("cost and time")
    group.add_argument("--input-price", type=float, metavar="PRICE", help="for a million input tokens")
    group.add_argument("--output-price", type=float, metavar="PRICE", help="for a million output tokens")
    group.add_argument(
        "--pilot", type=int, default=0, metavar="N", help="send, time and store N prompts (default: none)"
    )


def run(args: argparse.Namespace) -> None:
    from graphicl_utils.runs.estimates import estimate

    llm, task = options.make_llm(args), options.make_task(args)
    prices = {"input_price": args.input_price, "output_price": args.output_price}
    print(estimate(task, llm, **options.sweep_arguments(args), **prices, pilot=args.pilot))
