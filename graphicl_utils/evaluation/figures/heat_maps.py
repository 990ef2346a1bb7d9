"""The paper's Figure 3: every template's accuracy against a baseline."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from graphicl_utils.errors import SettingError, check_choice
from graphicl_utils.evaluation.stats.arms import SEEDS, Arm, arms_of, distinct, grouped
from graphicl_utils.evaluation.stats.caveats import caveats
from graphicl_utils.evaluation.stats.comparing import Baseline
from graphicl_utils.files import PathLike
from graphicl_utils.prompts.templates import STRUCTURES
from graphicl_utils.runs.results import Results
from graphicl_utils.runs.results.record import telling
from graphicl_utils.runs.results.schema import origin_of

from .canvas import literal, new_figure, save_figure, wrapped
from .heat_cells import COLORS, LABELLED, accuracy_grid, cell_of, column_heading, paint, row_heading
from .heat_marks import frame_published, judge_cells, mark_cells, span

_WAYS = {"accessible": ("darker", "lighter"), "paper": ("blue", "red")}
_KEY = "← worse ({})        Points from the baseline        better ({}) →"


def heat_map(
    results: Results | Sequence[Results],
    baseline: Baseline | None = None,
    *,
    published: bool = False,
    alpha: float = 0.05,
    correction: str | None = "holm",
    colors: str | None = None,
    path: PathLike | None = None,
) -> Figure:
    """Draw one run's accuracies, structure against demonstrations. A triangle marks a significant difference.

    Args:
        results: one run, or a list of runs to draw side by side on one scale of colour.
        baseline: the results of `gi.baseline`, a `gi.published.value`, a template's code (by default `XXXX`)
            or an accuracy from 0 to 1. A cell's colour is its distance from this.
        published: frame the cells that the paper gives, and take the paper's colours.
        alpha, correction: the level of the tests, and their correction: "holm", "fdr" or None.
        colors: "accessible", in which lighter is better, or "paper", in which red is better and blue worse.
        path: also save the figure, as .png, .svg or .pdf.
    """
    colors = colors or ("paper" if published else "accessible")
    check_choice("colors", colors, COLORS)
    runs = results if isinstance(results, list | tuple) and results else [results]
    maps = [_Map(run, baseline, alpha, correction) for run in runs]
    if len(maps) > 1 and published:
        raise SettingError(
            "Published cells are framed on one heat map at a time. Give one run, or no published=."
        )
    figure = _alone(maps[0], colors, published) if len(maps) == 1 else _side_by_side(maps, colors)
    if path is not None:
        save_figure(figure, path)
    return figure


class _Map:
    """One run's cells: their accuracies in `grid`, and their distances from the baseline in `points`."""

    def __init__(self, run: Any, baseline: Baseline | None, alpha: float, correction: str | None) -> None:
        self.arms = arms = _one_run(run)
        self.verdict = judge_cells(arms, baseline, alpha, correction)
        cells = pd.DataFrame({"template": arm.template, "accuracy": arm.accuracy} for arm in arms)
        self.grid = accuracy_grid(cells)
        gaps = cells["template"].map(self.verdict.gaps).fillna(0.0)
        self.points = 100 * accuracy_grid(cells.assign(accuracy=gaps))
        self.reach = max(1.0, float(np.nanmax(np.abs(self.points))))
        self.caption = [_method(arms, run.stopped), *caveats(arms), f"Baseline: {self.verdict.baseline}"]
        settings = arms[0].settings
        task = "node classification" if settings["kind"] == "node" else "link prediction"
        self.subject = f"{settings['dataset']}, {task}: accuracy (%)"
        self.model = settings["model"] or settings["method"]

    def corner(self, code: str) -> tuple[int, int]:
        row, column = cell_of(code)
        return self.grid.columns.get_loc(column), self.grid.index.get_loc(row)

    def draw(self, axes: Axes, colors: str, reach: float, **options: Any) -> list[Artist]:
        """Draw the cells, with seaborn's `options`, and return the legend's entries."""
        paper = axes.figure.get_facecolor()
        scale = {"cmap": COLORS[colors], "vmin": -reach, "vmax": reach, "cbar": False}
        style = {"linewidths": 1, "linecolor": paper, **scale, **options}
        sns.heatmap(self.points, ax=axes, annot=100 * self.grid, **style)
        for text, gap in zip(axes.texts, self.points.stack().dropna(), strict=True):
            text.set_color(paint(gap / reach, colors)[1])
        if LABELLED in self.grid:
            axes.axvline(len(self.grid.columns) - 1, color=paper, linewidth=10)
        axes.tick_params(length=0, labelrotation=0, labelsize=9)
        axes.set(xlabel="Demonstrations", ylabel="Structure: the neighbours shown")
        return mark_cells(axes, self.verdict, self.corner)


def _alone(one: _Map, colors: str, published: bool) -> Figure:
    caption = wrapped(one.caption, 8.4)
    further = 0.5 * max(0, len(one.grid) - len(STRUCTURES))
    figure = new_figure(9.4, 6.9 + 0.7 * published + further + 0.17 * caption.count("\n"))
    axes = figure.subplots()
    legend = one.draw(
        axes,
        colors,
        one.reach,
        fmt=".1f",
        xticklabels=["\n".join(column_heading(column)) for column in one.grid.columns],
        yticklabels=["\n".join(row_heading(row)) for row in one.grid.index],
        cbar=True,
        cbar_kws={"label": _KEY.format(*_WAYS[colors])},
    )
    figure.suptitle(literal(f"{one.subject} of {one.model}"), fontsize=12, fontweight="bold", wrap=True)
    axes.set_title(caption, fontsize=10)
    if legend := legend + (frame_published(axes, one.arms, one.corner) if published else []):
        figure.legend(handles=legend, loc="outside lower left", frameon=False, fontsize=9)
    return figure


def _side_by_side(maps: list[_Map], colors: str) -> Figure:
    figure = new_figure(1 + 4.6 * len(maps), 2.9 + 0.42 * max(len(one.grid) for one in maps))
    panels, reach = figure.subplots(1, len(maps)), max(one.reach for one in maps)
    for axes, one in zip(panels, maps, strict=True):
        # There is no room to spell the columns out.
        columns = [column_heading(column)[0] for column in one.grid.columns]
        marks = one.draw(axes, colors, reach, fmt=".0f", xticklabels=columns, yticklabels=True)
        shared = sum(other.model == one.model for other in maps) > 1
        name = one.model + f", wording {one.arms[0].settings.label('wording')}" * shared
        axes.set_title(wrapped([name, *one.caption], 4.8), fontsize=9)
    key = figure.colorbar(panels[0].collections[0], ax=panels, aspect=30, pad=0.02)
    key.set_label(_KEY.replace("        ", "  ").format(*_WAYS[colors]), fontsize=8)
    key.outline.set_visible(False)
    subjects = "; ".join(dict.fromkeys(one.subject for one in maps))
    figure.suptitle(literal(subjects), fontsize=12, fontweight="bold", wrap=True)
    if marks:
        ways = ["Significantly better than the map's baseline", "Significantly worse"]
        figure.legend(marks, ways, loc="outside lower center", ncols=2, frameon=False, fontsize=9)
    return figure


def _one_run(results: Results) -> list[Arm]:
    if not isinstance(results, Results):
        raise SettingError(f"A heat map takes the results of gi.sweep, not {type(results).__name__}.")
    arms = arms_of(results)
    arms = [arm for arm in arms if arm.method == "llm"] or arms
    runs = grouped(arms, Arm.key)
    # Runs whose settings changed no prompt are one, if one of them has every template.
    if len(different := distinct(arms)) == max(map(len, runs)):
        return different
    records = [run[0].settings for run in runs]
    names = telling(records, SEEDS)
    plain = [name for name in names if isinstance(records[0].label(name), str | int | float)]
    choice = f"{plain[0]}={records[0].label(plain[0])!r}" if plain else f"run={records[0]['id']!r}"
    raise SettingError(
        f"A heat map shows one run, and these results hold {len(runs)}, which differ in "
        f"{', '.join(names) or 'their prompts or answers'}.\nChoose one, as in results.select({choice})."
    )


def _method(arms: list[Arm], stopped: str | None) -> str:
    run, rows = arms[0].settings, pd.concat(arm.rows[["origin", "status", "seed"]] for arm in arms)
    sizes = span(pd.Series([len(arm.hits) for arm in arms]), ",")
    seeds, unread = rows["seed"].nunique(), (rows["status"] != "ok").mean()
    facts = {
        run.get("arm", ""): "arm" in run,
        f"n = {sizes} {run['on'].replace('valid', 'validation')} {'nodes' if run['kind'] == 'node' else 'pairs'}": True,
        f"mean of {seeds} seeds": seeds > 1,
        f"answer={run['answer']}": run["answer"],
        "chain of thought": run["cot"],
        f"{origin_of(rows['origin'])} run": True,
        f"stopped early ({stopped})": stopped,
        f"{unread:.1%} with no usable answer": unread,
    }
    return ", ".join(fact for fact, holds in facts.items() if holds)
