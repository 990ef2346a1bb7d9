"""The settings that both tasks share, and the paper's preset."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Set
from dataclasses import dataclass, field, fields
from typing import Any

from graphicl_utils.datasets.embeddings import DEFAULT_EMBEDDINGS, Source
from graphicl_utils.datasets.hashing import shuffled
from graphicl_utils.errors import SettingError, check_choice, check_count, warn

from .extensions import Component, Selector, Transform, by_letter, check_function
from .identity import signature
from .templates import MEANINGS, SELECTORS
from .wording import NAMED, WordingSource


@dataclass(eq=False)
class Settings:
    """What a task takes as keyword arguments. `gi.NodeClassification` describes each."""

    split_seed: int = 0
    seed: int = 0
    setting: str = "supervised"
    max_neighbors: int = 6
    max_demonstrations: int = 6
    exclude_neighbors: bool = True
    text: str = "short"
    embeddings: Source = DEFAULT_EMBEDDINGS
    selectors: dict[str, Selector] = field(default_factory=dict)
    wording: WordingSource = None
    ablation: str | None = None
    preset: str | None = None
    components: dict[str, Component] = field(default_factory=dict)
    transform: Transform | None = None
    order: str | None = None
    class_order: str | list[Any] | None = None

    def __post_init__(self) -> None:
        for name in ("split_seed", "seed", "max_neighbors", "max_demonstrations"):
            setattr(self, name, check_count(name, getattr(self, name), minimum=0))
        if max(self.seed, self.split_seed) >= 2**32:
            raise SettingError("Seeds must be below 2**32, as NumPy's legacy generator draws the split.")
        check_choice("setting", self.setting, ["supervised", "semi-supervised"])
        check_choice("exclude_neighbors", self.exclude_neighbors, [True, False])
        check_choice("text", self.text, ["short", "full"])
        check_choice("ablation", self.ablation, [None, "random-neighbors", "shuffled-labels"])
        check_choice("preset", self.preset, [None, "paper"])
        check_choice("order", self.order, [None, "reversed", "best-first", "best-last", "random"])
        if isinstance(self.class_order, Collection) and not isinstance(self.class_order, str | Set):
            self.class_order = list(self.class_order)
        else:
            check_choice(
                "class_order, unless it lists the classes,", self.class_order, [None, "reversed", "random"]
            )
        self.selectors = by_letter(
            "selector", self.selectors, [*SELECTORS, "X"], "graph", "anchor", "candidates"
        )
        self.components = by_letter("component", self.components, MEANINGS, "graph", "item")
        if self.transform is not None:
            check_function("transform=", self.transform, "graph")

    def class_places(self, classes: list[Any]) -> list[int]:
        """Return the classes' positions, in the order that prompts show them."""
        order, places = self.class_order, list(range(len(classes)))
        if order == "random":
            return shuffled(len(classes), self.seed, "classes").tolist()
        if not isinstance(order, list):
            return places[::-1] if order else places
        for name in order:
            check_choice("A class in class_order=", name, classes)
        if sorted(chosen := [classes.index(name) for name in order]) != places:
            raise SettingError(f"class_order= must name each of {classes} once.")
        self.class_order = [classes[place] for place in chosen]
        return chosen

    def ignore_split_seed(self) -> None:
        """Forget a `split_seed` that changed nothing, so that its runs cannot pass for another split's."""
        if self.split_seed:
            warn(
                f"split_seed={self.split_seed} changes nothing, as the split is fixed. Runs record split_seed=0.\n"
                "To draw other splits, leave out split= or pairs=, and any split column of graph.nodes."
            )
        self.split_seed = 0

    def describe(self) -> dict[str, Any]:
        """Return the settings for a run's record. The last four enter only when used, to keep older runs' ids."""
        record = {setting.name: getattr(self, setting.name) for setting in fields(self)}
        for name in ("selectors", "components"):
            record[name] = {letter: signature(function) for letter, function in record[name].items()}
        later = ("components", "transform", "order", "class_order")
        return {name: value for name, value in record.items() if name not in later or value}

    def announce_preset(self, embeddings: str, dataset: str, kind: str) -> None:
        """Print what still differs from the paper's set-up under its preset."""
        cora = "Cora's text: gaps are left empty, where TAPE's copy repeats the previous paper's."
        shipped = self.wording in (None, *NAMED)
        differences = {
            "Wording: this project's own sentences. Pass wording= for another file.": shipped,
            f"Embeddings: {embeddings}, where the paper used GIA.": not embeddings.startswith("given:"),
            f"Split seed: {self.split_seed}. The paper names none.": True,
            "Text: titles only for neighbours and demonstrations.": self.text != "full",
            cora: dataset == "cora",
            "Pairs: drawn here, as LLaGA's cannot be regenerated.": kind == "link",
        }
        print("The paper's preset: full texts and generated answers. Still unlike the paper:")
        print("\n".join(f"- {difference}" for difference, holds in differences.items() if holds))


def make_settings(given: Mapping[str, Any], defaults: Mapping[str, Any], others: list[str]) -> Settings:
    """Lay the user's settings over the preset's and the task's. `others` are the task's own arguments."""
    for name in given:
        check_choice("A task's setting", name, [setting.name for setting in fields(Settings)] + others)
    preset = {"text": "full"} if given.get("preset") == "paper" else {}
    return Settings(**{**defaults, **preset, **given})


def cot_form(cot: bool | str) -> str:
    """Return "" for no chain of thought, or where it is requested: "appended" or "inline"."""
    if cot not in (False, None, "", True, "appended", "inline"):
        raise SettingError(
            f'cot must be False, True, "appended" (the same as True) or "inline", not {cot!r}.'
        )
    return "inline" if cot == "inline" else "appended" if cot else ""
