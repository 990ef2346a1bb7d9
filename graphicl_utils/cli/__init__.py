"""The `graphicl` command. run.py imports this before anything is installed, so commands load on first use."""

from __future__ import annotations

import argparse
import importlib
import pkgutil
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from graphicl_utils import __version__
from graphicl_utils.errors import GraphICLError, GraphICLWarning

from . import commands

INTERRUPTED = 130


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="graphicl", description="In-context learning on text-attributed graphs."
    )
    parser.add_argument("--version", action="version", version=__version__)
    choices = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for found in pkgutil.iter_modules(commands.__path__):
        module = importlib.import_module(f".{found.name}", commands.__name__)
        if hasattr(module, "configure"):
            about = module.__doc__ or ""
            command = choices.add_parser(found.name, help=about.partition("\n")[0], description=about)
            module.configure(command)
            command.set_defaults(run=module.run)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    args = make_parser().parse_args(arguments)
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="replace")  # A Windows pipe cannot carry every class name.
    with warnings.catch_warnings():
        usual = warnings.showwarning

        def show(message: Warning | str, category: type[Warning], *rest: Any, **more: Any) -> None:
            if issubclass(category, GraphICLWarning):
                print(f"Warning: {message}", file=sys.stderr)
            else:
                usual(message, category, *rest, **more)

        warnings.showwarning = show
        try:
            return args.run(args) or 0
        except GraphICLError as error:
            print(f"Error: {error}", file=sys.stderr)
            return 1
        except KeyboardInterrupt:
            print("Interrupted. Run the command again to go on.", file=sys.stderr)
            return INTERRUPTED
