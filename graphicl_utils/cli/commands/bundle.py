"""Gather the kit, wheels, datasets, embeddings and models into a folder for a USB stick.

From a copy of that folder, `python run.py` installs and runs with no network. Run the command again to finish
an interrupted bundle or to add to one.
"""

from __future__ import annotations

import argparse
import sys
import sysconfig
from pathlib import Path

from graphicl_utils.cli.offline import manifest
from graphicl_utils.errors import SettingError
from graphicl_utils.files import checkout
from graphicl_utils.llm import DEFAULT_MODEL

BUILT_IN = ("scipy-docs", "toy")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, help="a new folder, or an earlier bundle")
    for flag, count, about in [
        ("--platform", "+", "linux, linux-arm, macos, macos-intel or windows (default: this computer's)"),
        ("--python", "+", "versions, such as 3.12 3.13 (default: this one)"),
        ("--datasets", "*", "besides the built-in graphs (default: cora)"),
        ("--models", "*", "Hugging Face names (default: the default chat model and the embedding models)"),
        (
            "--embeddings",
            "*",
            "the models whose embeddings of each dataset go in (default: the kit's default)",
        ),
    ]:
        parser.add_argument(flag, nargs=count, action="extend", metavar="NAME", help=about)
    parser.add_argument(
        "--replies", action="store_true", help="add every model reply stored on this computer"
    )
    parser.add_argument(
        "--without-torch", action="store_true", help="leave out PyTorch, and by default models"
    )


def run(args: argparse.Namespace) -> int:
    from graphicl_utils import datasets
    from graphicl_utils.datasets.embeddings import DEFAULT_EMBEDDINGS

    from .offline import models, wheels
    from .offline.bundling import Bundle
    from .offline.targets import Target

    if (kit := checkout()) is None:
        raise SettingError(
            "A bundle copies the kit's notebooks too. In the kit's folder, run: python run.py bundle"
        )
    # Every name is checked before the first download.
    targets = [
        Target(platform, python)
        for platform in _names(args.platform, [manifest.this_platform()])
        for python in _names(args.python, [sysconfig.get_python_version()])
    ]
    names = _names([*_names(args.datasets, ["cora"]), *BUILT_IN], [])
    for name in names:
        datasets.available(name)
    vectors = [models.repository(v) for v in _names(args.embeddings, [DEFAULT_EMBEDDINGS]) if v != "tfidf"]
    usual = [] if args.without_torch else [DEFAULT_MODEL, *vectors]
    repositories = [models.repository(name) for name in _names(args.models, usual)]
    wheels.find_uv()

    bundle = Bundle(kit, args.folder)
    for target in targets:
        bundle.add_wheels(target, with_torch=not args.without_torch)
    for name in names:
        bundle.add_dataset(name, vectors)
    for name in repositories:
        bundle.add_model(name)
    if args.replies:
        bundle.add_replies()
    bundle.finish()

    lacking = [target for target in bundle.manifest.targets if not bundle.manifest.has_torch(target)]
    if lacking and not args.without_torch:
        print(
            f"Warning: no CPU build of PyTorch could be had for {', '.join(lacking)}. Those laptops will install "
            "without it. If the network was the cause, run the command again.",
            file=sys.stderr,
        )
    if bundle.failed:
        print(f"Not finished: {'; '.join(bundle.failed)}. Run the command again to go on.", file=sys.stderr)
        return 1
    print(
        f"\nThe bundle is in {bundle.folder}. Copy it to each laptop's own disk, and there run: python run.py"
    )
    return 0


def _names(given: list[str] | None, default: list[str]) -> list[str]:
    words = default if given is None else (name for word in given for name in word.split(",") if name)
    return list(dict.fromkeys(words))
