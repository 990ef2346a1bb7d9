"""Gather the wheels that another platform needs.

`pip download --platform` judges environment markers by the machine that it runs on, so it would miss Windows'
dependencies and add Linux's. So uv resolves for the target, and pip fetches exactly that list.
"""

from __future__ import annotations

import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import parse_wheel_filename

from graphicl_utils.cli.launcher import requirements, torch_builds
from graphicl_utils.errors import DataError, MissingDependencyError, SettingError

from . import closure
from .targets import MACOS, Target

BATCH = 25
"""pip saves nothing until it has fetched everything, so an interruption costs at most this many wheels."""
EDITABLE = "editables"
"""hatchling asks for it only while it builds an editable install, so no metadata names it."""


def find_uv() -> list[str]:
    if importlib.util.find_spec("uv"):
        return [sys.executable, "-m", "uv"]
    if found := shutil.which("uv"):
        return [found]
    raise MissingDependencyError(
        'Gathering wheels needs uv. `python run.py bundle` installs it, as does: pip install ".[bundle]"'
    )


def gather(kit: Path, folder: Path, target: Target, with_torch: bool = True) -> list[Path]:
    """Fetch into `folder` what the kit needs on `target`, and return those wheels. PyTorch may be absent."""
    folder.mkdir(parents=True, exist_ok=True)
    pin = requirements.pin_of("torch", requirements.wanted(kit))
    torch = _torch(pin, folder, target) if pin and with_torch else None
    build = tomllib.loads((kit / "pyproject.toml").read_text(encoding="utf-8"))["build-system"]["requires"]
    lines = [*requirements.wanted(kit, torch=torch is not None), *build, *[EDITABLE] * bool(build)]
    try:
        closure.applying(lines, target)
    except InvalidRequirement as error:
        raise SettingError(f"A bundle takes only names and versions in requirements.txt.\n{error}") from error

    listing = folder / f"{target}.txt"
    for fresh in (False, True):  # An earlier run's list may be complete, and then no network is needed.
        if fresh:
            _resolve(lines, torch, target, listing)
            _fetch_listed(listing, folder, target)
        wheels = [wheel for wheel in (*_listed(listing, folder, target).values(), torch) if wheel]
        if not (missing := closure.unmet(lines, wheels, target)):
            return wheels
    raise DataError(f"The wheels for {target} lack {', '.join(missing)}.\nDelete {listing} and run again.")


def _present(folder: Path, target: Target) -> list[Path]:
    # macOS leaves a "._" twin of each file on a FAT stick.
    return target.usable(sorted(folder.glob("[!.]*.whl")))


def _listed(listing: Path, folder: Path, target: Target) -> dict[str, Path | None]:
    pins, present = requirements.read(listing) if listing.exists() else [], _present(folder, target)
    return {pin: closure.choose(Requirement(pin), present) for pin in pins}


def _torch(pin: str, folder: Path, target: Target) -> Path | None:
    # Linux's ordinary build brings gigabytes of CUDA, which has no place on a stick.
    for source in torch_builds.cpu_sources(pin) if target.platform.system == "Linux" else [[pin]]:
        if not closure.choose(Requirement(pin), _present(folder, target)):
            _download(source, folder, target)
    return closure.choose(Requirement(pin), _present(folder, target))


def _resolve(lines: list[str], torch: Path | None, target: Target, listing: Path) -> None:
    if torch:  # The index's build would bring CUDA, so this wheel's own needs stand in for it.
        lines = [*lines, *map(str, closure.needs(torch, target))]
    with tempfile.TemporaryDirectory() as scratch:
        excluded = Path(scratch) / "excluded.txt"
        excluded.write_text(parse_wheel_filename(torch.name)[0] if torch else "", encoding="utf-8")
        # uv keeps the versions already in its output file, so a resumed run fetches nothing twice.
        command = [*find_uv(), "pip", "compile", "-", "--quiet", "--no-header", "--no-annotate"]
        command += ["--only-binary", ":all:", "--excludes", excluded.name, "--output-file", str(listing)]
        command += ["--python", sys.executable, "--python-version", target.python]
        command += ["--python-platform", target.platform.uv]
        variables = os.environ | {"MACOSX_DEPLOYMENT_TARGET": "{}.{}".format(*MACOS)}
        done = subprocess.run(
            command, input="\n".join(lines).encode(), capture_output=True, cwd=scratch, env=variables
        )
    if done.returncode:
        raise DataError(
            f"Cannot work out the wheels for {target}:\n{done.stderr.decode(errors='replace').strip()}\n"
            "Check the network. If a package has no wheel for it, leave out that platform or Python."
        )


def _fetch_listed(listing: Path, folder: Path, target: Target) -> None:
    from tqdm.auto import tqdm

    absent = [pin for pin, wheel in _listed(listing, folder, target).items() if wheel is None]
    with tqdm(total=len(absent), desc=str(target), unit="wheel", leave=False, disable=None) as progress:
        for start in range(0, len(absent), BATCH):
            if problem := _download(batch := absent[start : start + BATCH], folder, target):
                raise DataError(
                    f"Cannot fetch the wheels for {target}: {problem}\nCheck the network and run the command again."
                )
            progress.update(len(batch))


def _download(arguments: list[str], folder: Path, target: Target) -> str | None:
    """Fetch wheels, moving each into `folder` only when whole. Return pip's complaint if it fails."""
    scratch = folder / ".part"
    shutil.rmtree(scratch, ignore_errors=True)
    command = [sys.executable, "-m", "pip", "download", "--quiet", "--disable-pip-version-check", "--no-deps"]
    command += ["--only-binary", ":all:", "--dest", str(scratch), "--python-version", target.python]
    command += ["--implementation", "cp", *(f"--platform={tag}" for tag in target.platform_tags)]
    done = subprocess.run([*command, *arguments], capture_output=True, text=True, errors="replace")
    for wheel in [] if done.returncode else scratch.glob("[!.]*.whl"):
        wheel.replace(folder / wheel.name)
    shutil.rmtree(scratch, ignore_errors=True)
    return (done.stderr.strip() or "pip failed").splitlines()[-1] if done.returncode else None
