"""The paper's Figure 3: every template's accuracy against a baseline."""

from __future__ import annotations

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib import colormaps
from matplotlib.colors import LinearSegmentedColormap, to_hex
from matplotlib.figure import Figure

from graphicl_utils.errors import SettingError, check_choice
from graphicl_utils.evaluation.stats.arms import SEEDS, Arm, arms_of, distinct, grouped
from graphicl_utils.evaluation.stats.caveats import caveats
from graphicl_utils.evaluation.stats.comparing import Baseline
from graphicl_utils.files import PathLike
from graphicl_utils.prompts.templates import DEMONSTRATIONS, SCOPES, SELECTORS, STRUCTURES, parse_template
from graphicl_utils.runs.results import Results
from graphicl_utils.runs.results.record import telling
from graphicl_utils.runs.results.schema import origin_of

from .canvas import literal, new_figure, save_figure, wrapped
from .heat_marks import frame_published, judge_cells, mark_cells, span

LABELLED = "labelled"
"""The column of the paper's primed codes, each in the row of its structure: 1'SXX is at 1S."""
COLORS = {
    # Lightness rises all the way, so that the order survives a grey print and every kind of colour blindness.
    "accessible": LinearSegmentedColormap.from_list("accessible", ["#0a3470", "#a6a6a6", "#ffec80"]),
    "paper": colormaps["RdBu_r"],
}
_WAYS = {"accessible": ("darker", "lighter"), "paper": ("blue", "red")}


def heat_map(
    results: Results,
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
        baseline: the results of `gi.baseline`, a `gi.published.value`, a template's code (by default `XXXX`)
            or an accuracy from 0 to 1. A cell's colour is its distance from this.
        published: frame the cells that the paper gives, and take the paper's colours.
        alpha, correction: the level of the tests, and their correction: "holm", "fdr" or None.
        colors: "accessible", in which lighter is better, or "paper", in which red is better and blue worse.
        path: also save the figure, as .png, .svg or .pdf.
    """
    colors = colors or ("paper" if published else "accessible")
    check_choice("colors", colors, COLORS)
    arms = _one_run(results)
    run, verdict = arms[0].settings, judge_cells(arms, baseline, alpha, correction)
    cells = pd.DataFrame({"template": arm.template, "accuracy": arm.accuracy} for arm in arms)
    grid = accuracy_grid(cells)
    points = 100 * accuracy_grid(cells.assign(accuracy=cells["template"].map(verdict.gaps).fillna(0.0)))
    caption = wrapped([_method(arms, results.stopped), *caveats(arms), f"Baseline: {verdict.baseline}"], 8.4)
    further = 0.5 * max(0, len(grid) - len(STRUCTURES))
    figure = new_figure(9.4, 6.9 + 0.7 * published + further + 0.17 * caption.count("\n"))
    axes, reach = figure.subplots(), max(1.0, float(np.nanmax(np.abs(points))))
    worse, better = _WAYS[colors]
    sns.heatmap(
        points,
        ax=axes,
        annot=100 * grid,
        fmt=".1f",
        cmap=COLORS[colors],
        vmin=-reach,
        vmax=reach,
        linewidths=1,
        linecolor=figure.get_facecolor(),
        xticklabels=["\n".join(column_heading(column)) for column in grid.columns],
        yticklabels=["\n".join(row_heading(row)) for row in grid.index],
        cbar_kws={"label": f"← worse ({worse})        Points from the baseline        better ({better}) →"},
    )
    for text, gap in zip(axes.texts, points.stack().dropna(), strict=True):
        text.set_color(paint(gap / reach, colors)[1])
    if LABELLED in grid:
        axes.axvline(len(grid.columns) - 1, color=figure.get_facecolor(), linewidth=10)
    axes.tick_params(length=0, labelrotation=0, labelsize=9)
    axes.set(xlabel="Demonstrations", ylabel="Structure: the neighbours shown")
    task = "node classification" if run["kind"] == "node" else "link prediction"
    title = f"{run['dataset']}, {task}: accuracy (%) of {run['model'] or run['method']}"
    figure.suptitle(literal(title), fontsize=12, fontweight="bold", wrap=True)
    axes.set_title(caption, fontsize=10)

    def corner(code: str) -> tuple[int, int]:
        row, column = cell_of(code)
        return grid.columns.get_loc(column), grid.index.get_loc(row)

    legend = mark_cells(axes, verdict, corner) + (frame_published(axes, arms, corner) if published else [])
    if legend:
        figure.legend(handles=legend, loc="outside lower left", frameon=False, fontsize=9)
    if path is not None:
        save_figure(figure, path)
    return figure


def cell_of(code: str) -> tuple[str, str]:
    """Return a template's row and column."""
    template = parse_template(code)
    if template.labelled and not (template.scope or template.options or template.within):
        return template.structure.replace("'", ""), LABELLED
    return template.structure + template.options, template.demonstrations


def accuracy_grid(summary: pd.DataFrame) -> pd.DataFrame:
    """Lay out one run's accuracies. Templates that were not run are missing, and a user's own add lines."""
    cells = dict(zip(map(cell_of, summary["template"]), summary["accuracy"], strict=True))
    columns = sorted(dict.fromkeys([*DEMONSTRATIONS, *(column for _, column in cells)]), key=LABELLED.__eq__)
    rows = [row for row, _ in cells]
    # The paper's rows come first. Those that were not run stay, empty, unless there are further structures.
    further = any(row[0] == "W" or "'" in row or "+" in row for row in rows)
    first = [row for row in STRUCTURES if row in rows or not further]
    return pd.Series(cells).unstack().reindex(index=list(dict.fromkeys(first + rows)), columns=columns)


def row_heading(row: str) -> list[str]:
    template = parse_template(row.partition("+")[0] + "XX")
    reach = "2 hops or less" if template.within else f"{template.hop}-hop"
    selector = SELECTORS.get(template.neighbor_selector, "own")
    return [row, f"{reach}, {'labelled, ' * template.labelled}{selector}" if template.hop else "none"]


def column_heading(column: str) -> list[str]:
    if column == LABELLED:
        return ["′XX", "labelled", "neighbours"]
    return ["XX", "none"] if column == "XX" else [column, SCOPES[column[0]], SELECTORS.get(column[1], "own")]


def paint(shade: float, colors: str = "accessible") -> tuple[str, str]:
    """Return a cell's colour, from -1 for the worst to 1 for the best, and the colour of its text."""
    background = COLORS[colors](0.5 + shade / 2)
    # Seaborn would write in white on the middle grey, where black has three times the contrast.
    return to_hex(background), "white" if sns.utils.relative_luminance(background) < 0.18 else "black"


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
        f"n = {sizes} {run['on']} {'nodes' if run['kind'] == 'node' else 'pairs'}": True,
        f"mean of {seeds} seeds": seeds > 1,
        f"answer={run['answer']}": run["answer"],
        "chain of thought": run["cot"],
        f"{origin_of(rows['origin'])} run": True,
        f"stopped early ({stopped})": stopped,
        f"{unread:.1%} with no usable answer": unread,
    }
    return ", ".join(fact for fact, holds in facts.items() if holds)
