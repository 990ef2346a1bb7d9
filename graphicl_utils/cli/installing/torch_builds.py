"""Which build of PyTorch suits a Linux computer, where the ordinary one brings gigabytes of CUDA 13."""

from __future__ import annotations

import os
import re
import subprocess
import sys


def suited() -> list[tuple[str, str]]:
    """Return the builds that suit this computer better than the ordinary one, best first, each with why."""
    if sys.platform != "linux":
        return []
    try:
        query = ["nvidia-smi", "--query-gpu=compute_cap,driver_version", "--format=csv,noheader"]
        listed = subprocess.run(query, capture_output=True, text=True, timeout=30).stdout
    except (OSError, subprocess.TimeoutExpired):
        listed = ""
    if not (cards := re.findall(r"^(\d+\.\d+), (\d+)", listed, re.MULTILINE)):
        return [("cpu", "nvidia-smi reports no GPU that it could use")]
    capability, driver = max((float(card[0]), int(card[1])) for card in cards)
    if driver >= 580 and capability >= 7.5:
        return []
    why = f"CUDA 13 needs driver 580 and compute capability 7.5, and this GPU has {driver} and {capability}"
    return [("cu126", why)] * (driver >= 525 and 5 <= capability < 10) + [("cpu", why)]


def sources(pin: str, build: str) -> list[list[str]]:
    """Return pip's arguments for each place that may have a build of `pin`, nearest first."""
    exact = f"{pin}+{build}" if "==" in pin and "+" not in pin else pin
    index = os.environ.get("GRAPHICL_TORCH_INDEX", f"https://download.pytorch.org/whl/{build}")
    return [["--no-index", exact]] + [["--index-url", index, "--retries", "1", exact]] * bool(index)
