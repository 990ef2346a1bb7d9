"""The paper's Figure 3: every template's accuracy against a baseline."""

from __future__ import annotations

from textwrap import fill
from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from graphicl_utils.errors import SettingError
from graphicl_utils.evaluation.stats.arms import arms_of
from graphicl_utils.evaluation.stats.baselines import Baseline
from graphicl_utils.files import PathLike
from graphicl_utils.prompts.templates import DEMONSTRATIONS, SELECTORS, STRUCTURES, parse_template
from graphicl_utils.runs.results import Results

from .canvas import literal, new_figure, save_figure
from .heat_marks import frame_published, judge_cells, star_cells

LABELLED = "labelled"
"""The column of the paper's primed codes, each in the row of its structure: 1'SXX is at 1S."""


def heat_map(
    results: Results,
    baseline: Baseline | None = None,
    *,
    published: bool = False,
    alpha: float = 0.05,
    correction: str | None = "holm",
    path: PathLike | None = None,
) -> Figure:
    """Draw structure against demonstrations, red above `baseline` and blue below, and star significant cells.

    `baseline` is the results of `gi.baseline`, a `gi.published.value`, a template's code (by default `XXXX`)
    or an accuracy from 0 to 1. `published` frames the cells that the paper gives. `path` also saves the figure.
    """
    summary = _one_run(results)
    run = results.runs[summary["run"].iloc[0]]
    verdict = judge_cells(arms_of(results.select(run=run["id"])), baseline, alpha, correction)
    grid = accuracy_grid(summary)
    gaps = summary.assign(accuracy=summary["template"].map(verdict.gaps).fillna(0.0))
    points = 100 * accuracy_grid(gaps)
    figure = new_figure(9.4, (7.6 if published else 6.9) + 0.5 * max(0, len(grid) - len(STRUCTURES)))
    axes = figure.subplots()
    reach = max(1.0, float(np.nanmax(np.abs(points))))
    sns.heatmap(
        points,
        ax=axes,
        annot=100 * grid,
        fmt=".1f",
        cmap="RdBu_r",
        vmin=-reach,
        vmax=reach,
        linewidths=1,
        xticklabels=[_column_label(column) for column in grid.columns],
        yticklabels=[_row_label(row) for row in grid.index],
        cbar_kws={"label": "Points above or below the baseline"},
    )
    if LABELLED in grid:
        axes.axvline(len(grid.columns) - 1, color="white", linewidth=10)
    axes.tick_params(length=0, labelrotation=0, labelsize=9)
    axes.set(xlabel="Demonstrations", ylabel="Structure: the neighbours shown")
    figure.suptitle(literal(_title(run)), fontsize=12, fontweight="bold", wrap=True)
    caption = f"{_method(run, summary, results.stopped)}\n{fill('Baseline: ' + verdict.baseline, 105)}"
    axes.set_title(literal(caption), fontsize=10)

    def corner(code: str) -> tuple[int, int]:
        row, column = cell_of(code)
        return grid.columns.get_loc(column), grid.index.get_loc(row)

    legend = star_cells(axes, verdict, corner) + (
        frame_published(axes, run, summary, corner) if published else []
    )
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
    cells = {
        cell_of(code): value for code, value in zip(summary["template"], summary["accuracy"], strict=True)
    }
    rows = order_rows([row for row, _ in cells])
    columns = sorted(dict.fromkeys([*DEMONSTRATIONS, *(column for _, column in cells)]), key=LABELLED.__eq__)
    return pd.DataFrame(
        [[cells.get((row, column), np.nan) for column in columns] for row in rows], rows, columns
    )


def order_rows(rows: list[str]) -> list[str]:
    """Put the paper's rows first. Those that were not run stay, empty, unless there are further structures."""
    further = any(row[0] == "W" or "'" in row or "+" in row for row in rows)
    return list(dict.fromkeys([*(row for row in STRUCTURES if row in rows or not further), *rows]))


def _one_run(results: Results) -> pd.DataFrame:
    if not isinstance(results, Results):
        raise SettingError(f"A heat map takes the results of gi.sweep, not {type(results).__name__}.")
    summary = results.summary()
    if (summary["method"] == "llm").any():
        summary = summary[summary["method"] == "llm"]
    if summary.empty:
        raise SettingError(
            "These results hold no finished item with a known label, so there is nothing to draw."
        )
    runs = [results.runs[key] for key in summary["run"].unique()]
    if len(runs) > 1:
        differing = [key for key in runs[0] if any(run.get(key) != runs[0][key] for run in runs)]
        key = next((key for key in differing if key in summary), "run")
        raise SettingError(
            f"A heat map shows one run, and these results hold {len(runs)}, which differ in {', '.join(differing)}.\n"
            f"Choose one, as in results.select({key}={summary[key].tolist()[0]!r})."
        )
    return summary


def _title(run: dict[str, Any]) -> str:
    task = "node classification" if run["kind"] == "node" else "link prediction"
    return f"{run['dataset']}, {task}: accuracy (%) of {run['model'] or run['method']}"


def _method(run: dict[str, Any], summary: pd.DataFrame, stopped: str | None) -> str:
    fewest, most = summary["n"].min(), summary["n"].max()
    count = f"{most:,}" if fewest == most else f"{fewest:,} to {most:,}"
    words = [f"n = {count} {run['on']} {'nodes' if run['kind'] == 'node' else 'pairs'}"]
    words += [f"answer={run['answer']}"] if run["answer"] else []
    words += ["chain of thought"] if run["cot"] else []
    words += [run["ablation"]] if run.get("ablation") else []
    words += [
        " and ".join(summary["origin"].unique())
        + " run"
        + (f", stopped early ({stopped})" if stopped else "")
    ]
    if unread := summary[["unparsed", "ambiguous", "cut_off", "refused", "failed"]].to_numpy().sum():
        words.append(f"{unread / summary['n'].sum():.1%} with no usable answer")
    return ", ".join(words)


def _row_label(row: str) -> str:
    template = parse_template(row.partition("+")[0] + "XX")
    reach = "2 hops or less" if template.within else f"{template.hop}-hop"
    selector = SELECTORS.get(template.neighbor_selector, "own")
    return f"{row}\n{reach}, {'labelled, ' * template.labelled}{selector}" if template.hop else f"{row}\nnone"


def _column_label(column: str) -> str:
    if column == LABELLED:
        return "′XX\nlabelled\nneighbours"
    scope = "global" if column[0] == "G" else "per class"
    return "XX\nnone" if column == "XX" else f"{column}\n{scope}\n{SELECTORS.get(column[1], 'own')}"
