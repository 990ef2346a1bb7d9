"""Download, check and prepare datasets, so that they load later with no network."""

from __future__ import annotations

import argparse
import sys

from graphicl_utils.errors import DataError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("names", nargs="*", metavar="DATASET", help="with none, list them all")
    parser.add_argument("--source", help="one release of the dataset, such as tape")
    parser.add_argument("--no-verify", action="store_true", help="accept files with other checksums")


def run(args: argparse.Namespace) -> int:
    from graphicl_utils import datasets

    if not args.names:
        for name in datasets.names():
            print(f"{name:<12}{'on this computer' if datasets.available(name) else 'needs a download'}")
    for name in args.names:
        datasets.available(name)  # a mistyped name should not wait for the downloads before it
    failed = False
    for name in args.names:
        try:
            print(datasets.load(name, source=args.source, verify=not args.no_verify))
        except DataError as error:
            print(error, file=sys.stderr)
            failed = True
    return int(failed)
