"""How each network is sized and trained."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from numbers import Real
from typing import Any

from graphicl_utils.errors import SettingError, check_choice, check_count

GROUPS, HEADS = 2, 4
"""RevGAT splits its channels into groups that update each other, each with several attention heads."""


@dataclass(frozen=True)
class Recipe:
    """What `gi.baseline` takes as a network's settings. docs/baselines.md describes each."""

    hidden: int = 64
    layers: int = 2
    dropout: float = 0.5
    learning_rate: float = 0.01
    weight_decay: float = 5e-4
    epochs: int = 300
    patience: int = 40

    def __post_init__(self) -> None:
        for name in ("hidden", "layers", "epochs", "patience"):
            object.__setattr__(self, name, check_count(name, getattr(self, name)))
        for name in ("dropout", "learning_rate", "weight_decay"):
            value = getattr(self, name)
            if not isinstance(value, Real) or not 0 <= float(value) < 1:
                raise SettingError(f"{name} must be at least 0 and below 1, not {value!r}.")
            object.__setattr__(self, name, float(value))


RECIPES = {"mlp": Recipe(), "gcn": Recipe(), "sage": Recipe(), "revgat": Recipe()}
FOR_LINKS: dict[str, Any] = {"dropout": 0.2, "weight_decay": 0.0}


def make_recipe(method: str, links: bool, settings: Mapping[str, Any]) -> Recipe:
    """Lay the user's settings over the method's defaults."""
    for name in settings:
        check_choice(f"A setting of {method}", name, [field.name for field in fields(Recipe)])
    recipe = replace(RECIPES[method], **{**(FOR_LINKS if links else {}), **settings})
    if method == "revgat" and recipe.hidden % (GROUPS * HEADS):
        raise SettingError(f"revgat needs hidden= to be a multiple of {GROUPS * HEADS}, not {recipe.hidden}.")
    return recipe
