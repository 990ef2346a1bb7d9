"""Which packages to install, read from the kit's requirement files."""

from __future__ import annotations

import re
import tomllib
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from graphicl_utils.errors import SettingError, check_choice

NEED_TORCH = ("torch", "sentence-transformers")
TORCH_EXTRAS = ("gnn", "graph-llm", "vllm")
CHOSEN_BY_VLLM = ("torch", "transformers", "numpy")
"""vLLM has its own bounds on these, which the kit's pins fall outside."""


def name_of(requirement: str) -> str:
    """Return the package that a requirement names, as package indexes spell it."""
    return re.sub(r"[-_.]+", "-", re.split(r"[^\w.-]", requirement.strip())[0]).lower()


def pin_of(name: str, lines: Iterable[str]) -> str | None:
    return next((line for line in lines if name_of(line) == name), None)


def read(path: Path) -> list[str]:
    """Return the lines of a requirement file, less its comments."""
    lines = (re.sub(r"(^|\s)#.*", "", line).strip() for line in _text(path).splitlines())
    return [line for line in lines if line]


def extras(root: Path) -> dict[str, list[str]]:
    """Return each extra's pins, from the comments `# [extra] pin` in requirements.txt."""
    found: dict[str, list[str]] = {}
    for extra, pin in re.findall(r"^# \[([\w-]+)\] (.+)", _text(root / "requirements.txt"), re.MULTILINE):
        found.setdefault(extra, []).append(pin.strip())
    return found


def wanted(root: Path, chosen: Collection[str] = (), torch: bool = True) -> list[str]:
    """Return the requirements of the kit with the `chosen` extras."""
    lines, known = read(root / "requirements.txt"), extras(root)
    for extra in sorted(chosen):
        check_choice("An extra", extra, [*known, "dev"])
        if extra in TORCH_EXTRAS and not torch:
            raise SettingError(f"The {extra} extra needs PyTorch. Run: python run.py setup {extra} --torch")
        lines += read(root / "tests" / "requirements.txt") if extra == "dev" else known[extra]
    dropped = CHOSEN_BY_VLLM if "vllm" in chosen else () if torch else NEED_TORCH
    return [line for line in dict.fromkeys(lines) if name_of(line) not in dropped]  # Extras may share a pin.


def pyproject(root: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(_text(root / "pyproject.toml"))
    except tomllib.TOMLDecodeError as error:
        raise SettingError(f"Cannot read pyproject.toml: {error}.\nUndo the last change to it.") from error


def _text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise SettingError(f"Cannot read {path}: {error}.\nRestore it from a fresh kit.") from error
