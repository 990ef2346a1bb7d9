"""Count the prompts, tokens, cost and hours of a sweep before running it."""

from __future__ import annotations

import argparse

import graphicl_utils as gi

from . import options


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_task_options(parser)
    options.add_model_options(parser)
    options.add_sweep_options(parser)
    options.add_cost_options(parser, budget=False)
    about = "send N prompts to measure speed and reply length; they are stored for the sweep (default: none)"
    parser.add_argument("--pilot", type=int, default=0, metavar="N", help=about)


def run(args: argparse.Namespace) -> None:
    llm, task = options.make_llm(args), options.make_task(args)
    prices = {"input_price": args.input_price, "output_price": args.output_price}
    print(gi.estimate(task, llm, **options.sweep_arguments(args), **prices, pilot=args.pilot))
