"""Gather the wheels that another platform needs.

`pip download --platform` judges environment markers by the machine that it runs on, so it would miss Windows'
dependencies and add Linux's. So uv resolves for the target, and pip fetches exactly that list.
"""

from __future__ import annotations

import os
import subprocess
import sys
import tomllib
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from urllib.parse import unquote

from tqdm.auto import tqdm

from graphicl_utils.cli.installing import requirements, torch_builds
from graphicl_utils.errors import DataError, require

GLIBCS = ["2014", *(f"_2_{minor}" for minor in range(5, 29))]
PLATFORMS = {
    "linux": ("x86_64-manylinux_2_28", [f"manylinux{glibc}_x86_64" for glibc in GLIBCS]),
    "linux-arm": ("aarch64-manylinux_2_28", [f"manylinux{glibc}_aarch64" for glibc in GLIBCS]),
    "macos": ("aarch64-apple-darwin", ["macosx_14_0_arm64"]),
    "macos-intel": ("x86_64-apple-darwin", ["macosx_14_0_x86_64"]),
    "windows": ("x86_64-pc-windows-msvc", ["win_amd64"]),
}
"""Each platform as uv names it and as pip does. macOS 14 and glibc 2.28 are PyTorch's own limits."""
BATCH = 25
"""pip saves nothing until it has fetched everything, so an interruption costs at most this many wheels."""


def gather(
    kit: Path, folder: Path, platform: str, python: str, with_torch: bool = True, extras: Sequence[str] = ()
) -> list[Path]:
    """Fetch into `folder` what the kit needs on a platform, and return those wheels. PyTorch may be absent."""
    triple, tags = PLATFORMS[platform]
    pip = [sys.executable, "-m", "pip", "download", "--no-deps", "--dest", ".", "--implementation", "cp"]
    pip += [f"--platform={tag}" for tag in tags]
    uv = [require("uv", "Gathering wheels", "bundle").find_uv_bin(), "pip", "compile", "-", "--no-header"]
    uv += ["--python", sys.executable, "--python-platform", triple]
    call = partial(_call, folder, platform, python)

    folder.mkdir(parents=True, exist_ok=True)
    for wheel in folder.glob("*.whl"):
        if not zipfile.is_zipfile(wheel):  # An interrupted run cut it short.
            wheel.unlink()
    lines = requirements.wanted(kit, set(extras) - set(requirements.TORCH_EXTRAS), torch=False)
    if with_torch and (pin := requirements.pin_of("torch", whole := requirements.wanted(kit, extras))):
        # Linux's ordinary build brings gigabytes of CUDA, which has no place on a stick.
        sources = torch_builds.sources(pin, "cpu") if "linux" in platform else [["--no-index", pin], [pin]]
        for source in sources:
            with suppress(DataError):
                call([*pip, *source])
                lines = [source[-1] if line == pin else line for line in whole]
                break
    if build := requirements.pyproject(kit)["build-system"]["requires"]:
        lines += [*build, "editables"]  # hatchling asks for it as it builds, so no metadata names it.

    # Resolving from the folder alone proves that a laptop will need no network.
    alone = [*uv, "--no-config", "--no-index", "--format", "pylock.toml"]
    try:
        lock = call(alone, lines)
    except DataError:
        pins = call([*uv, "--no-annotate"], lines).split()
        for start in tqdm(range(0, len(pins), BATCH), unit="batch", leave=False, disable=None):
            call([*pip, *pins[start : start + BATCH]])
        lock = call(alone, lines)
    found = (wheel for package in tomllib.loads(lock)["packages"] for wheel in package["wheels"])
    return [folder / unquote(wheel.get("url") or wheel["path"]).rpartition("/")[2] for wheel in found]


def _call(folder: Path, platform: str, python: str, command: list[str], lines: Sequence[str] = ()) -> str:
    """Return what pip or uv prints, given these `lines` as its input."""
    done = subprocess.run(
        [*command, "--find-links", ".", "--only-binary", ":all:", "--python-version", python],
        input="\n".join(lines).encode(),
        capture_output=True,
        cwd=folder,
        env=os.environ | {"MACOSX_DEPLOYMENT_TARGET": "14.0", "PIP_DISABLE_PIP_VERSION_CHECK": "1"},
    )
    if done.returncode:
        raise DataError(
            f"Cannot gather the wheels for {platform}-{python}:\n{done.stderr.decode(errors='replace')[-600:]}"
            "Check the network. If a package has no wheel for it, leave out that platform or Python."
        )
    return done.stdout.decode(errors="replace")
