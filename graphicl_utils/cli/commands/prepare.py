"""Download, check and prepare datasets, so that they load later with no network.

They go under GRAPHICL_HOME. If GRAPHICL_MIRROR names a folder or an address, they come from there alone.
"""

from __future__ import annotations

import argparse
import sys

from graphicl_utils.errors import DataError


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("names", nargs="*", metavar="DATASET", help="with none, list them all and say which are at hand")
    add("--source", help="one release of the dataset, such as tape (default: the first that can be had)")
    add("--path", help="your own copy of a publisher's file, or a folder of such files")
    add("--no-verify", action="store_true", help="accept files with other checksums, if their counts hold")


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
            print(datasets.load(name, source=args.source, verify=not args.no_verify, path=args.path))
        except DataError as error:
            print(error, file=sys.stderr)
            failed = True
    return int(failed)
