"""Link prediction."""

from __future__ import annotations

import hashlib
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

from graphicl_utils.datasets.embeddings import is_name
from graphicl_utils.datasets.graph import NodeIds, TextGraph, pair_keys
from graphicl_utils.datasets.hashing import uniform
from graphicl_utils.datasets.link_splits import link_split, thin
from graphicl_utils.errors import SettingError, check_choice, warn
from graphicl_utils.files import PathLike
from graphicl_utils.prompts.extensions import transformed
from graphicl_utils.prompts.selection import Item
from graphicl_utils.prompts.templates import LINK_TEMPLATES

from .base import Task
from .given import given_pairs


class LinkPrediction(Task):
    """Predict whether two nodes are linked. Items are (source, target) pairs of node indices.

    Args:
        negatives: "hard" draws non-edges two hops apart, in place of "uniform" ones.
        train_share: keep this share of the labelled training pairs. `setting="semi-supervised"` keeps 5%.
        pairs: your own split, as a DataFrame or a file with the columns source, target, linked and split.
            Numbers are positions in `graph.nodes` unless they fit the ids better; columns named source_id
            and target_id always hold ids.
        settings: those of `gi.NodeClassification`, from `split_seed` on. `max_demonstrations` is 3.

    >>> gi.LinkPrediction(gi.load("toy"), embeddings="tfidf")
    <LinkPrediction on toy: 112 train, 6 valid, 14 test; 49 templates>
    """

    kind = "link"

    def __init__(
        self,
        graph: TextGraph,
        *,
        negatives: str | None = None,
        train_share: float | None = None,
        pairs: pd.DataFrame | PathLike | None = None,
        **settings: Any,
    ) -> None:
        own = {"negatives": negatives, "train_share": train_share, "pairs": pairs}
        super().__init__(graph, own, settings, max_demonstrations=3)
        self.classes, self.choices = [False, True], [self.wording["no"], self.wording["yes"]]
        self.negatives, seed = negatives or "uniform", self.settings.split_seed
        check_choice("negatives", self.negatives, ["uniform", "hard"])
        self.split = link_split(graph, seed, self.negatives) if pairs is None else given_pairs(graph, pairs)
        if pairs is not None and not isinstance(pairs, pd.DataFrame):
            # Copies of the task, and packed studies, must not depend on the file.
            table, ids = self.pairs, graph.nodes["id"]
            self.arguments["pairs"] = table.assign(
                source=table["source"].map(ids), target=table["target"].map(ids)
            )
        edges = pair_keys(graph.edges, len(graph))
        linked = {part: pair_keys(p.ends[p.linked], len(graph)) for part, p in self.split.items()}
        self._linked = np.unique(np.concatenate([edges, *linked.values()]))
        held_out = np.isin(edges, np.concatenate([linked["valid"], linked["test"]]))
        self.visible = graph.replace(nodes=graph.nodes.assign(label=None), edges=graph.edges[~held_out])
        if train_share is None and self.settings.setting == "semi-supervised":
            train_share = 0.05
        if train_share is not None:
            if not isinstance(train_share, Real) or not 0 < float(train_share) <= 1:
                raise SettingError(f"train_share must be above 0 and at most 1, not {train_share!r}.")
            self.split["train"] = thin(self.split["train"], train_share, seed)
        self.train_share = train_share
        if pairs is not None and train_share in (None, 1):
            self.settings.ignore_split_seed()
        if not is_name(self.settings.embeddings):
            warn(
                "If these embeddings were trained on the graph, as GIA's are, they encode the held-out edges "
                "and link accuracy will be too high."
            )
        train = self.split["train"]
        order = np.argsort(pair_keys(train.ends, len(graph)))  # Ties go to the pair of lower indices.
        quoted = transformed(self.visible, self.settings.transform)
        names = [self.wording["label_no"], self.wording["label_yes"]]
        self._prepare(train.ends[order], train.linked[order].astype(np.int64), quoted, names)

    @property
    def templates(self) -> list[str]:
        return list(LINK_TEMPLATES)

    @property
    def pairs(self) -> pd.DataFrame:
        """Every pair of the split, with the columns source, target, linked and split."""
        tables = [
            pd.DataFrame({"source": ends[:, 0], "target": ends[:, 1], "linked": linked, "split": part})
            for part, (ends, linked) in self.split.items()
        ]
        return pd.concat(tables, ignore_index=True)

    def truth(self, item: Item) -> bool:
        """Return whether the two nodes are linked."""
        key = pair_keys(self.check_item(item), len(self.graph))[0]
        place = np.searchsorted(self._linked, key)
        return bool(place < len(self._linked) and self._linked[place] == key)

    def check_item(self, item: Item) -> tuple[int, int]:
        pair = tuple(item) if isinstance(item, tuple | list | np.ndarray) else ()
        known = all(isinstance(node, Integral) and 0 <= int(node) < len(self.graph) for node in pair)
        if len(pair) != 2 or not known or pair[0] == pair[1]:
            raise SettingError(
                f"{item!r} is not a pair of two different node indices from 0 to {len(self.graph) - 1}, "
                "like task.test[0]."
            )
        return int(pair[0]), int(pair[1])

    def _items(self, part: str) -> list[Item]:
        return [(source, target) for source, target in self.split[part].ends.tolist()]

    def _sample_order(self, part: str) -> NodeIds:
        ends, linked = self.split[part]
        draws = uniform(pair_keys(ends, len(self.graph)), self.settings.seed, "sample")
        order = np.argsort(draws, kind="stable")
        yes = linked[order]
        turn = np.where(yes, 2 * yes.cumsum(), 2 * (~yes).cumsum() + 1)
        return order[np.argsort(turn)]

    def _describe_split(self) -> dict[str, Any]:
        hasher = hashlib.sha256()
        for ends, linked in self.split.values():
            hasher.update(np.column_stack([ends, linked]).astype("<i8").tobytes() + b"|")
        return {
            "negatives": self.negatives,
            "train_share": self.train_share,
            "split": hasher.hexdigest()[:16],
        }
