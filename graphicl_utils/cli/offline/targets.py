"""A platform and Python that a bundle serves, as uv, pip and environment markers each describe it."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from packaging import tags
from packaging.utils import parse_wheel_filename

from graphicl_utils.errors import SettingError, check_choice

MACOS = (14, 0)
"""The oldest macOS served, which is PyTorch's own limit."""
GLIBC = 28


class Platform(NamedTuple):
    system: str
    machine: str
    uv: str


PLATFORMS = {
    "linux": Platform("Linux", "x86_64", f"x86_64-manylinux_2_{GLIBC}"),
    "linux-arm": Platform("Linux", "aarch64", f"aarch64-manylinux_2_{GLIBC}"),
    "macos": Platform("Darwin", "arm64", "aarch64-apple-darwin"),
    "macos-intel": Platform("Darwin", "x86_64", "x86_64-apple-darwin"),
    "windows": Platform("Windows", "AMD64", "x86_64-pc-windows-msvc"),
}


@dataclass(frozen=True)
class Target:
    name: str
    python: str

    def __post_init__(self) -> None:
        check_choice("The platform", self.name, PLATFORMS)
        if not re.fullmatch(r"3\.(1[1-9]|[2-9]\d)", self.python):
            raise SettingError(f"--python takes versions from 3.11 up, such as 3.12, not {self.python!r}.")

    def __str__(self) -> str:
        return f"{self.name}-{self.python}"

    @property
    def platform(self) -> Platform:
        return PLATFORMS[self.name]

    @cached_property
    def platform_tags(self) -> list[str]:
        system, machine, _ = self.platform
        if system == "Darwin":
            return list(tags.mac_platforms(MACOS, machine))
        if system == "Windows":
            return [f"win_{machine.lower()}"]
        versions = [*(f"_2_{minor}" for minor in range(GLIBC, 4, -1)), "2014", "2010", "1"]
        return [f"manylinux{version}_{machine}" for version in versions]

    @cached_property
    def _tags(self) -> set[tags.Tag]:
        version, abi = (3, int(self.python[2:])), "cp" + self.python.replace(".", "")
        return {
            *tags.cpython_tags(version, [abi], self.platform_tags),
            *tags.compatible_tags(version, abi, self.platform_tags),
        }

    def usable(self, wheels: Iterable[Path]) -> list[Path]:
        """Return the wheels that install here."""
        return [wheel for wheel in wheels if parse_wheel_filename(wheel.name)[3] & self._tags]

    def markers(self) -> dict[str, str]:
        system, machine, _ = self.platform
        return {
            "implementation_name": "cpython",
            "implementation_version": f"{self.python}.0",
            "os_name": "nt" if system == "Windows" else "posix",
            "platform_machine": machine,
            "platform_python_implementation": "CPython",
            "platform_release": "0",
            "platform_system": system,
            "platform_version": "",
            "python_full_version": f"{self.python}.0",
            "python_version": self.python,
            "sys_platform": "win32" if system == "Windows" else system.lower(),
        }
