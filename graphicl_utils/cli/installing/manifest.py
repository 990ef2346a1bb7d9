"""A bundle's layout, and bundle.json, which says what it holds."""

from __future__ import annotations

import json
import os
import platform
import sys
import sysconfig
from dataclasses import dataclass, field
from pathlib import Path

from graphicl_utils.errors import DataError

VERSION = 1
NAME = "bundle.json"
WHEELS = Path("wheels")
# Datasets, embeddings and replies lie where the kit keeps them anyway, so no setting has to point at them.
HOME = Path("data")
MODELS = HOME / "models"


@dataclass
class Manifest:
    version: int = VERSION
    complete: bool = False
    targets: dict[str, list[str]] = field(default_factory=dict)
    """The wheels for each platform and Python, under a name such as "windows-3.12"."""
    datasets: list[str] = field(default_factory=list)
    models: list[str] = field(default_factory=list)
    sizes: dict[str, int] = field(default_factory=dict)
    """The size of each gathered file, which shows a copy that was cut short."""

    def has_torch(self, target: str) -> bool:
        return any(wheel.startswith("torch-") for wheel in self.targets[target])

    def mismatch(self, target: str) -> str:
        """Explain that there are no wheels for `target`."""
        system, _, python = target.rpartition("-")
        return (
            f"This computer is {target}, but the bundle has wheels for {', '.join(self.targets) or 'nothing'}.\n"
            f"Use one of those Pythons, or ask for a bundle made with --platform {system} --python {python}."
        )

    def damaged(self, root: Path, target: str) -> list[str]:
        """Return the files that `target` needs and that are absent or cut short."""
        own = {(WHEELS / wheel).as_posix() for wheel in self.targets.get(target, [])}
        needed = [name for name in self.sizes if name in own or Path(name).parent != WHEELS]
        return [n for n in needed if not (root / n).is_file() or (root / n).stat().st_size != self.sizes[n]]


def read(root: Path) -> Manifest | None:
    """Return the manifest of the bundle at `root`, or None if that is no bundle."""
    if not (path := root / NAME).is_file():
        return None
    try:
        if (stored := json.loads(path.read_bytes()))["version"] <= VERSION:
            return Manifest(**stored)
    except (OSError, ValueError, TypeError, KeyError) as error:
        raise DataError(f"{path} is damaged ({error}).\nCopy the bundle again, or make a new one.") from error
    raise DataError(f"{path} was written by a newer version of the kit. Upgrade to use it.")


def this_platform() -> str:
    """Name the running Python's platform as `graphicl bundle --platform` does."""
    if sys.platform == "win32":  # An Intel Python on an Arm laptop needs Intel wheels.
        return sysconfig.get_platform().replace("win-amd64", "windows")
    arm = platform.machine() in ("arm64", "aarch64")
    if sys.platform == "darwin":
        return "macos" if arm else "macos-intel"
    return f"{sys.platform}-arm" if arm else sys.platform


def this_target(python: str | None = None) -> str:
    return f"{this_platform()}-{python or sysconfig.get_python_version()}"


def overriding_variables(root: Path) -> list[str]:
    """Return the user's variables that send the kit away from the data and models of a bundle at `root`."""
    places = {"GRAPHICL_HOME": HOME, "HF_HUB_CACHE": MODELS, "SENTENCE_TRANSFORMERS_HOME": MODELS}
    given = {name: Path(os.environ[name]).expanduser().resolve() for name in places if os.environ.get(name)}
    return [name for name in given if read(root) and given[name] != (root / places[name]).resolve()]
