"""Say what is present on this computer, what is missing, and what works without it. It uses no network."""

from __future__ import annotations

import argparse


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--quick", action="store_true", help="do not try to load PyTorch, which takes seconds"
    )


def run(args: argparse.Namespace) -> int:
    from .offline import inventory

    return inventory.report(load_torch=not args.quick)
