"""What each class is about, for the templates that say so."""

from __future__ import annotations

import tomllib
from collections.abc import Mapping
from pathlib import Path

from graphicl_utils.datasets.graph import TextGraph
from graphicl_utils.errors import SettingError, check_choice

SHIPPED = Path(__file__).with_name("descriptions.toml")


def describe_classes(graph: TextGraph, given: Mapping[str, str] | None) -> dict[str, str]:
    """Return the descriptions that there are: the dataset's own, overlaid by the user's."""
    if given is not None and not isinstance(given, Mapping):
        raise SettingError(f'descriptions= maps classes to text, as in {{"{graph.classes[0]}": "..."}}.')
    for name, text in (given or {}).items():
        check_choice("A class in descriptions=", name, graph.classes)
        if not isinstance(text, str) or not text.strip():
            raise SettingError(f"The description of {name} must be some text, not {text!r}.")
    shipped = tomllib.loads(SHIPPED.read_text(encoding="utf-8")).get(graph.name, {})
    known = {**graph.info.notes.get("class_names", {}), **shipped, **(given or {})}
    return {name: known[name] for name in graph.classes if name in known}
