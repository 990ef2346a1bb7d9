"""Whether a set of wheels can be installed on a target with no network, judged by their own metadata."""

from __future__ import annotations

import zipfile
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from packaging.metadata import RawMetadata, parse_email
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name, parse_wheel_filename

from graphicl_utils.errors import DataError

from .targets import Target


def choose(requirement: Requirement, wheels: Iterable[Path]) -> Path | None:
    """Return the newest of `wheels` that meets a requirement."""
    name, found = canonicalize_name(requirement.name), {}
    for wheel in wheels:
        has_name, version, *_ = parse_wheel_filename(wheel.name)
        if has_name == name and requirement.specifier.contains(version, prereleases=True):
            found[version] = wheel
    return found[max(found)] if found else None


def applying(lines: Iterable[str], target: Target, extras: Iterable[str] = ()) -> list[Requirement]:
    """Return the requirements whose markers hold on `target`."""
    settings = [target.markers() | {"extra": extra} for extra in ("", *extras)]
    requirements = map(Requirement, lines)
    return [one for one in requirements if not one.marker or any(map(one.marker.evaluate, settings))]


def needs(wheel: Path, target: Target, extras: Iterable[str] = ()) -> list[Requirement]:
    return applying(_metadata(wheel).get("requires_dist", []), target, extras)


def unmet(lines: Iterable[str], wheels: Iterable[Path], target: Target) -> list[str]:
    """Return what `lines` need on `target`, directly or not, and `wheels` do not give."""
    usable = [
        wheel
        for wheel in target.usable(wheels)
        if SpecifierSet(_metadata(wheel).get("requires_python", "")).contains(target.python)
    ]
    waiting, seen, missing = applying(lines, target), set(), []
    while waiting:
        if (requirement := waiting.pop()) in seen:
            continue
        seen.add(requirement)
        if wheel := choose(requirement, usable):
            waiting += needs(wheel, target, requirement.extras)
        else:
            missing.append(f"{requirement.name}{requirement.specifier}")
    return sorted(set(missing))


@cache
def _metadata(wheel: Path) -> RawMetadata:
    try:
        with zipfile.ZipFile(wheel) as archive:
            (name,) = (
                n for n in archive.namelist() if n.endswith(".dist-info/METADATA") and n.count("/") == 1
            )
            return parse_email(archive.read(name))[0]
    except (OSError, ValueError, zipfile.BadZipFile) as error:
        raise DataError(f"{wheel} is damaged ({error}).\nDelete it and run the command again.") from error
