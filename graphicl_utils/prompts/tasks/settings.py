"""The settings that both tasks share, and the paper's preset."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from graphicl_utils.datasets.embeddings import DEFAULT_EMBEDDINGS, Source
from graphicl_utils.errors import SettingError, check_choice, check_count
from graphicl_utils.files import PathLike
from graphicl_utils.prompts.selection import Selector
from graphicl_utils.prompts.wording import NAMED


@dataclass(frozen=True, eq=False)
class Settings:
    """What a task takes as keyword arguments. docs/api.md describes each."""

    split_seed: int = 0
    seed: int = 0
    setting: str = "supervised"
    max_neighbors: int = 6
    max_demonstrations: int = 6
    exclude_neighbors: bool = True
    text: str = "short"
    embeddings: Source = DEFAULT_EMBEDDINGS
    selectors: Mapping[str, Selector] | None = None
    wording: PathLike | None = None
    ablation: str | None = None
    preset: str | None = None

    def __post_init__(self) -> None:
        for name in ("split_seed", "seed", "max_neighbors", "max_demonstrations"):
            object.__setattr__(self, name, check_count(name, getattr(self, name), minimum=0))
        if max(self.seed, self.split_seed) >= 2**32:
            raise SettingError("Seeds must be below 2**32, as NumPy's legacy generator draws the split.")
        check_choice("setting", self.setting, ["supervised", "semi-supervised"])
        check_choice("exclude_neighbors", self.exclude_neighbors, [True, False])
        check_choice("text", self.text, ["short", "full"])
        check_choice("ablation", self.ablation, [None, "random-neighbors", "shuffled-labels"])
        check_choice("preset", self.preset, [None, "paper"])


def make_settings(given: Mapping[str, Any], defaults: Mapping[str, Any], others: list[str]) -> Settings:
    """Lay the user's settings over the preset's and the task's. `others` are the task's own arguments."""
    for name in given:
        check_choice("A task's setting", name, [field.name for field in fields(Settings)] + others)
    preset = {"text": "full"} if given.get("preset") == "paper" else {}
    return Settings(**{**defaults, **preset, **given})


def differences_from_paper(settings: Settings, embeddings: str, dataset: str, kind: str) -> list[str]:
    """List what still differs from the paper's set-up under its preset."""
    differences = {
        "Wording: this project's own sentences. Pass wording= for another file.": settings.wording
        in (None, *NAMED),
        f"Embeddings: {embeddings}, where the paper used GIA.": not embeddings.startswith("given:"),
        f"Split seed: {settings.split_seed}. The paper names none.": True,
        "Text: titles only for neighbours and demonstrations.": settings.text != "full",
        "Cora's text: gaps are left empty, where TAPE's copy repeats the previous paper's.": dataset
        == "cora",
        "Pairs: drawn here, as LLaGA's cannot be regenerated.": kind == "link",
    }
    return [difference for difference, holds in differences.items() if holds]
