"""Which sections a prompt has, and in what order."""

from __future__ import annotations

from graphicl_utils.errors import SettingError

from .selection import LabelledNeighbor, Pick, Selection
from .templates import Template


def lay_out(
    wording: dict[str, str], template: Template, selection: Selection, cot: str
) -> tuple[str, dict[str, list[Pick]]]:
    """Return the user message with its placeholders, and what fills {neighbors} and {demonstrations}."""
    near, examples = _separate(selection)
    lists = {"neighbors": near, "demonstrations": examples}
    if template.anchor_last:
        keys = ["last_labelled_neighbors" if template.labelled else "last_neighbors"] * bool(near)
        if examples:
            # PageRank gives every item the same demonstrations. Put first, they are read once for all items.
            keys.insert(0 if template.demonstration_selector == "P" else 1, "last_demonstrations")
        keys.append("last_anchor")
    elif not near:
        keys = ["with_demonstrations" if examples else "plain"]
    elif not template.labelled:
        keys = ["with_both" if examples else "with_neighbors"]
    elif examples:
        keys = ["with_labelled_and_demonstrations"]
    else:
        keys, lists = ["with_labelled_neighbors"], {"demonstrations": near}
    message = "".join([wording[key] for key in keys])
    if cot == "inline" and "{cot}" not in message:
        raise SettingError(
            f'cot="inline" needs {{cot}} in the wording\'s {keys[-1]}. Add it, or use cot=True.'
        )
    return message, lists


def missing(template: Template, selection: Selection) -> tuple[str, ...]:
    """Name the sections that the template asks for and that have nothing to show."""
    near, examples = _separate(selection)
    absent = ("neighbors",) if template.hop and not near else ()
    return (*absent, "demonstrations") if template.scope and not examples else absent


def _separate(selection: Selection) -> tuple[list[Pick], list[Pick]]:
    """Return the neighbours, with or without labels, and the other demonstrations."""
    count = sum(isinstance(pick, LabelledNeighbor) for pick in selection.demonstrations)
    return selection.neighbors + selection.demonstrations[:count], selection.demonstrations[count:]
