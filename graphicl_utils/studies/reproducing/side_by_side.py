"""A reproduction's outcome: each published number, and the measured one beside it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from graphicl_utils.datasets.graph import TextGraph
from graphicl_utils.errors import SettingError
from graphicl_utils.evaluation import published
from graphicl_utils.evaluation.figures import heat_map
from graphicl_utils.evaluation.figures.charts import bars
from graphicl_utils.evaluation.stats.arms import Arm, arms_of, average, grouped
from graphicl_utils.evaluation.stats.scoring import score
from graphicl_utils.runs.results import Results
from graphicl_utils.studies.analyses import Analysis
from graphicl_utils.studies.analyses.parts import dot_plot, usual_notes

from .recipes import RECIPES

_COLUMNS = (
    *("dataset", "task", "method", "template", "cot", "setting", "features", "published_model", "published"),
    *("model", "answer", "n", "accuracy", "low", "high", "difference", "vote", "rank", "origin", "note"),
)


@dataclass(frozen=True, eq=False, repr=False)
class Reproduction(Analysis):
    """An Analysis whose `published` column is the paper's and whose `accuracy` was measured.

    `results` holds the runs, `missing` maps what could not be had to the cause, and `stopped` is as in Results.
    """

    name: str = ""
    results: Sequence[Results] = ()
    missing: dict[str, str] = field(default_factory=dict)
    stopped: str | None = None

    def analysis(self) -> Analysis:
        """Return the paper's own analysis of these runs, with its tests and the rows that the kit cannot run."""
        analyse = RECIPES[self.name].analysis
        return analyse(list(self.results)) if analyse else self


def accuracies(
    name: str, rows: pd.DataFrame, results: list[Results], missing: dict[str, str], stopped: str | None
) -> Reproduction:
    arms = arms_of(results) if results else []
    table = pd.DataFrame(
        [line for row in rows.itertuples() for line in _lines(name, row, arms)], columns=_COLUMNS
    )
    table["difference"] = table["accuracy"] - table["published"]
    notes = [
        "The published column is the paper's. It had other prompts and embeddings, so expect differences."
    ]
    if RECIPES[name].every_template:
        notes.append("Rank is the template's place among the 55 measured here.")
    if name == "table6":
        notes.append(
            "The paper does not list the templates that it averaged. Here each selector has all 16 of its own."
        )
    notes += usual_notes(table, arms) if arms else []
    notes += _absent(missing) + [f"Stopped early ({stopped}). Run it again to go on."] * bool(stopped)
    draw = _heat_map if name == "figure3" else _DOTS
    return Reproduction(
        _title(name), table, notes, draw, name=name, results=results, missing=missing, stopped=stopped
    )


def sizes(rows: pd.DataFrame, graphs: dict[str, TextGraph], missing: dict[str, str]) -> Reproduction:
    """Count each graph beside Table 9."""
    counts = {name: (len(graph), len(graph.edges), len(graph.classes)) for name, graph in graphs.items()}
    ours = pd.DataFrame.from_dict(counts, "index", columns=["nodes", "edges", "classes"]).astype("Int64")
    theirs = rows.set_index("dataset")
    table = theirs[ours.columns].add_prefix("published_").join(ours)
    table = table[[f"{prefix}{name}" for name in ours for prefix in ("published_", "")]]

    def draw(analysis: Analysis) -> Figure:
        return bars(table.iloc[:, :4].rename(columns=lambda name: name.replace("_", " ")), analysis.title, "")

    notes = ["Edges are counted here once for each pair of nodes, without self-loops.", *_absent(missing)]
    shown = table.assign(note=theirs["note"]).reset_index()
    return Reproduction(_title("table9"), shown, notes, draw, name="table9", missing=missing)


def _title(name: str) -> str:
    return f"{name.replace('table', 'Table ').replace('figure', 'Figure ')}: {RECIPES[name].about}"


def _absent(missing: dict[str, str]) -> list[str]:
    return [f"Could not be had, and so not run: {', '.join(missing)}."] if missing else []


def _lines(name: str, row: Any, arms: list[Arm]) -> Iterator[dict[str, Any]]:
    """Yield a published row once for each model that ran it, or once with no measurement."""
    line = {
        key: getattr(row, key) for key in ("dataset", "task", "method", "template", "setting", "features")
    }
    line |= {"note": row.note, "published_model": row.model, "published": row.accuracy}
    line["cot"] = row.cot if name == "table7" else None
    runs = grouped((arm for arm in arms if _answers(arm, row)), Arm.key)
    for run in runs:
        chosen = [arm for arm in run if arm.template in row.codes] if row.codes else run
        arm = chosen[0] if len(chosen) == 1 else average(chosen)
        own = {**score(arm, arms), **line, "model": arm.settings["model"] if row.codes or row.model else ""}
        if RECIPES[name].every_template:
            own["rank"] = 1 + sum(other.accuracy > arm.accuracy for other in run)
        yield own
    if not runs:
        yield {**line, "model": "", "answer": "", "accuracy": np.nan, "origin": "not run"}


def _answers(arm: Arm, row: Any) -> bool:
    s = arm.settings
    if (s["dataset"], s["kind"]) != (row.dataset, row.task):
        return False
    if row.codes:
        return arm.method == "llm" and s["cot"] == row.cot
    features = "gia" if s["model"].startswith("given:") else s["model"]
    setting = "cross-domain" if "trained_on" in s else s["setting"]
    # A graph LLM's row names its backbone, and ours stands beside it whatever its features.
    return (arm.method, setting) == (row.method.lower(), row.setting) and bool(
        row.model or features == row.features
    )


def _apart(table: pd.DataFrame) -> pd.DataFrame:
    """Give published and measured numbers rows of their own."""
    table = table.assign(cot=np.where(table["cot"].eq(True), "with CoT", ""))
    table["what"] = table["template"].where(table["template"] != "", table["method"])
    ours = table.dropna(subset="accuracy")
    theirs = table.assign(accuracy=table["published"], model=table["published_model"], origin="published")
    theirs = theirs.assign(low=np.nan, high=np.nan, vote=np.nan).dropna(subset="accuracy")
    rows = pd.concat([ours, theirs]).sort_index(kind="stable")
    if rows.empty:
        raise SettingError("Nothing has been measured yet, so there is nothing to draw. Run it again.")
    named = ["dataset", "what", "cot", "setting", "features", "model", "origin"]
    return rows.drop_duplicates(named, ignore_index=True)


_DOTS = dot_plot(["what", "cot", "setting", "features"], ["model"], _apart)


def _heat_map(outcome: Any) -> Figure:
    sweeps = [part for part in outcome.results if (part.predictions["method"] == "llm").any()]
    if len(sweeps) != 1:  # A heat map shows one model.
        return _DOTS(outcome)
    return heat_map(sweeps[0], published.value("pubmed", "sage", features="gia"), published=True)
