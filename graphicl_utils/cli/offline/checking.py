"""The findings of `check` that need nothing installed, and how findings are printed."""

from __future__ import annotations

import importlib.util
import platform
import shutil
import textwrap
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from . import manifest

ROOM = 3 * 10**9
"""Bytes that an installation with PyTorch's CPU build needs, with a margin."""


class Finding(NamedTuple):
    what: str
    present: bool
    detail: str = ""
    remedy: str = ""


def show(findings: Iterable[Finding]) -> dict[str, bool]:
    """Print findings as they come, and return what is present."""
    present = {}
    for finding in findings:
        present[finding.what] = finding.present
        line = f"{'ok' if finding.present else 'MISSING':9}{finding.what}"
        print(f"{line}: {finding.detail}" if finding.detail else line, flush=True)
        if finding.remedy and not finding.present:
            print(textwrap.indent(finding.remedy, " " * 11))
    return present


def python() -> Finding:
    return Finding("Python", True, f"{platform.python_version()} on {manifest.this_platform()}")


def bundle(root: Path, installed: bool) -> Iterator[Finding]:
    """Check the bundle that the kit runs from, if it does. Once installed, its wheels no longer matter."""
    found = manifest.read(root)
    if found is None:
        return
    target = manifest.this_target()
    if not installed and target in found.targets:
        torch = "with" if found.has_torch(target) else "without"
        yield Finding("Wheels", True, f"the bundle has them for {target}, {torch} PyTorch")
    elif not installed:
        yield Finding("Wheels", False, "installing will need a network", found.mismatch(target))
    if damaged := found.damaged(root, "" if installed else target):
        detail = f"{len(damaged)} absent or cut short, such as {damaged[0]}"
        yield Finding("Bundled files", False, detail, "Copy the bundle's folder from the stick again.")
    else:
        remedy = "The bundle was not finished. Its maker should run the same bundle command again."
        yield Finding("Bundled files", found.complete, remedy=remedy)
    for name in manifest.overriding_variables(root):
        yield Finding("Use of the bundle", False, f"{name} points elsewhere", f"Unset {name}.")


def before_install(root: Path, started: bool) -> int:
    """Say whether an installation can work here, and what to run next."""
    free = shutil.disk_usage(root).free
    venv = all(importlib.util.find_spec(name) for name in ("venv", "ensurepip"))
    state = "unfinished, moved or out of date" if started else "not installed yet"
    source = "the bundle" if manifest.read(root) else "the network"
    show(
        [
            python(),
            Finding("venv", venv, remedy="On Debian or Ubuntu run: sudo apt install python3-venv"),
            Finding(
                "Disk space",
                started or free >= ROOM,
                f"{free / 1e9:.1f} GB free",
                "Installing needs about 3 GB.",
            ),
            *bundle(root, installed=False),
            Finding("Packages", False, state, f"Install them from {source}: python run.py setup"),
        ]
    )
    print("\nUntil then you can read README.md, docs/ and figures/. Afterwards, check again.")
    return 1
