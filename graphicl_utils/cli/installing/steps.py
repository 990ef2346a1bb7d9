"""Running pip as a named step with one bar, while its own output goes to a log."""

from __future__ import annotations

import re
import shutil
import subprocess
import sys
import time
from collections.abc import Mapping
from pathlib import Path

WIDTH = 20


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def run(command: list[str], log: Path, site: Path, variables: Mapping[str, str]) -> bool:
    """Run a command in the kit's folder, drawing its progress on a terminal, and say whether it worked."""
    with log.open("ab") as output:
        start, began = output.tell(), time.monotonic()
        with subprocess.Popen(
            command, cwd=log.parents[1], env=variables, stdout=output, stderr=output
        ) as pip:
            while sys.stderr.isatty() and pip.poll() is None:
                share, doing = progress(log.read_bytes()[start:].decode(errors="replace"), site)
                seconds = time.monotonic() - began
                bar = " " * (int(4 * seconds) % WIDTH) + "#" if share is None else "#" * round(share * WIDTH)
                _redraw(f"  [{bar:{WIDTH}}] {seconds:3.0f} s  {doing}")
                time.sleep(0.25)
    if sys.stderr.isatty():
        _redraw("")
    return pip.returncode == 0


def progress(output: str, site: Path) -> tuple[float | None, str]:
    """Read pip's output so far. Return how far its present job has come, if known, and what that job is."""
    if listed := re.search(r"Installing collected packages: (.+)", output):
        names = [re.sub(r"[-.]", "_", name) for name in listed[1].strip().lower().split(", ")]
        done = {path.name.partition("-")[0].lower().replace(".", "_") for path in site.glob("*.dist-info")}
        count = len(done.intersection(names))
        return count / len(names), f"unpacking, {count} of {len(names)}"
    *earlier, latest = output.split("Collecting ")
    if not earlier:
        return None, ""
    fetched = re.search(r"Progress (\d+) of ([1-9]\d*)\s*\Z", latest)
    name = re.split(r"[^\w.-]", latest)[0]
    return int(fetched[1]) / int(fetched[2]) if fetched else None, f"fetching {name} (package {len(earlier)})"


def _redraw(line: str) -> None:
    width = shutil.get_terminal_size().columns - 1
    print(f"\r{line:{width}.{width}}\r", end="", file=sys.stderr, flush=True)
