"""Reading and checking wording files."""

from __future__ import annotations

import tomllib
from collections.abc import Iterator
from pathlib import Path
from string import Formatter
from typing import Any

from graphicl_utils.errors import SettingError, check_choice
from graphicl_utils.files import PathLike

SHIPPED = Path(__file__).with_name("wording.toml")
NAMED = {"v1": SHIPPED} | {file.stem: file for file in sorted(SHIPPED.with_name("wordings").glob("*.toml"))}
"""The wordings that `wording=` takes by name."""
VERSION = 1

_GRAPH = {"noun", "nouns", "relation", "description"}
_MESSAGE = _GRAPH | {"cot", "anchor"}
# For each key: the placeholders that it must use, and the others that it may. Keys set to None are literal.
_Rule = tuple[set[str], set[str]] | None
_COMMON: dict[str, _Rule] = {
    "plain": ({"anchor"}, _MESSAGE),
    "with_neighbors": ({"anchor", "neighbors"}, _MESSAGE | {"hop"}),
    "with_demonstrations": ({"anchor", "demonstrations"}, _MESSAGE),
    "with_both": ({"anchor", "neighbors", "demonstrations"}, _MESSAGE | {"hop"}),
    "last_neighbors": ({"neighbors"}, _GRAPH | {"hop", "cot"}),
    "last_demonstrations": ({"demonstrations"}, _GRAPH | {"cot"}),
    "last_anchor": ({"anchor"}, _MESSAGE),
    "full_text": (set(), {"title", "body"}),
    "neighbor": ({"text"}, _GRAPH | {"number"}),
    **dict.fromkeys(["answer_prefix", "separator", "cot_inline", "cot_appended"]),
}
_RULES: dict[str, dict[str, _Rule]] = {
    "node": {
        **_COMMON,
        "system": (set(), _GRAPH | {"classes"}),
        "class_item": ({"name"}, {"number"}),
        "class_separator": None,
        "describe_classes": None,
        "with_labelled_neighbors": ({"anchor", "demonstrations"}, _MESSAGE | {"hop"}),
        "with_labelled_and_demonstrations": ({"anchor", "neighbors", "demonstrations"}, _MESSAGE | {"hop"}),
        "last_labelled_neighbors": ({"neighbors"}, _GRAPH | {"hop", "cot"}),
        "described_class_item": ({"name", "about"}, {"number"}),
        "described_classes": ({"classes"}, _GRAPH),
        "anchor": ({"text"}, _GRAPH),
        "demonstration": ({"text", "label"}, _GRAPH | {"number"}),
    },
    "link": {
        **_COMMON,
        "system": (set(), _GRAPH | {"yes", "no"}),
        "anchor": ({"first", "second"}, _GRAPH),
        "demonstration": ({"first", "second", "label"}, _GRAPH | {"number"}),
        **dict.fromkeys(["yes", "no", "label_yes", "label_no"]),
    },
}
_BEYOND_THE_PAPER = ("last_", "described_", "with_labelled_and_")
"""How the keys begin that none of the paper's templates uses."""


def load_wording(kind: str, dataset: str, path: PathLike | None = None) -> dict[str, str]:
    """Return the wording of one task on one dataset: the shipped file, overlaid by the user's."""
    wording: dict[str, str] = {}
    for file in [SHIPPED] if path is None else [SHIPPED, NAMED.get(str(path)) or Path(path).expanduser()]:
        section = _read(file).get(kind, {})
        own = section.pop("datasets", {}).get(dataset, {})
        wording |= section | own
    if kind == "link" and len({wording["yes"].strip().lower(), wording["no"].strip().lower(), ""}) < 3:
        raise SettingError(f"{path}: link.yes and link.no must be two different answers.")
    return wording


def identifying(wording: dict[str, str], kind: str, dataset: str) -> dict[str, str]:
    """Return the keys that go into a run's id: the paper's templates', and any other that the user changed.

    The shipped text of the others is left out so that a stored run still joins a new one of the same
    settings. That text can therefore never change.
    """
    shipped = load_wording(kind, dataset)
    return {
        k: text for k, text in wording.items() if not k.startswith(_BEYOND_THE_PAPER) or text != shipped[k]
    }


def _read(file: Path) -> dict[str, Any]:
    try:
        content = tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except (OSError, UnicodeDecodeError, tomllib.TOMLDecodeError) as error:
        raise SettingError(
            f"Cannot read the wording file {file}: {error}\nIt must be TOML, in UTF-8, or one of {list(NAMED)}."
        ) from error
    if (version := content.pop("version", None)) != VERSION:
        raise SettingError(
            f"{file}: the wording's version is {version}, and this release reads version {VERSION}.\n"
            f"Begin the file with `version = {VERSION}`, or upgrade the kit if the file is newer."
        )
    for kind, section in content.items():
        check_choice(f"{file}: a section", kind, _RULES)
        for place, table in _tables(f"{file}: {kind}", section):
            for key, text in table.items():
                check_choice(f"{place}: a key", key, _RULES[kind])
                _check(f"{place}.{key}", text, _RULES[kind][key])
    return content


def _tables(place: str, section: Any) -> Iterator[tuple[str, dict[str, Any]]]:
    datasets = section.get("datasets", {}) if isinstance(section, dict) else None
    if not isinstance(datasets, dict) or not all(isinstance(table, dict) for table in datasets.values()):
        raise SettingError(f"{place} must be a table, with any dataset's own keys under [….datasets.NAME].")
    yield place, {key: text for key, text in section.items() if key != "datasets"}
    for name, table in datasets.items():
        yield f"{place}.datasets.{name}", table


def _check(place: str, text: Any, rule: _Rule) -> None:
    if place.endswith(".describe_classes"):
        check_choice(place, text, [True, False])
    elif not isinstance(text, str):
        raise SettingError(f"{place} must be text in quotes, not {text!r}.")
    if rule is None:
        return
    try:
        fields = [field[1:] for field in Formatter().parse(text) if field[1] is not None]
    except ValueError as error:
        raise SettingError(f"{place}: {error}. Write {{{{ and }}}} for literal braces.") from error
    required, optional = rule
    for name, spec, conversion in fields:
        if name not in required | optional or spec or conversion:
            known = ", ".join(f"{{{known}}}" for known in sorted(required | optional))
            raise SettingError(
                f"{place} uses {{{name}}}. It may use {known}, and {{{{ }}}} for literal braces."
            )
    if absent := required - {name for name, _, _ in fields}:
        raise SettingError(f"{place} must contain {{{min(absent)}}}.")
