"""Where to find a PyTorch that does not bring gigabytes of CUDA to a machine that cannot use it."""

from __future__ import annotations

import os
import subprocess
import sys

CPU_INDEX = "https://download.pytorch.org/whl/cpu"


def wants_cpu_build() -> bool:
    """Say whether the ordinary build would be wasted here. Only on Linux does it bring CUDA."""
    if not sys.platform.startswith("linux"):
        return False
    try:
        listed = subprocess.run(["nvidia-smi", "-L"], capture_output=True, timeout=30)
    except (OSError, subprocess.TimeoutExpired):
        return True
    return listed.returncode != 0 or b"GPU" not in listed.stdout


def cpu_sources(pin: str) -> list[list[str]]:
    """Return pip's arguments for each place that may have the CPU build of `pin`, nearest first."""
    build = f"{pin}+cpu" if "==" in pin and "+" not in pin else pin
    sources = [["--no-index", build]]
    if index := os.environ.get("GRAPHICL_TORCH_INDEX", CPU_INDEX):
        sources.append(["--index-url", index, "--retries", "1", build])
    return sources
