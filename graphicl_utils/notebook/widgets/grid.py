"""The heat map as plain cells, which redraw far faster than a figure."""

from __future__ import annotations

from html import escape
from typing import NamedTuple

import pandas as pd

from graphicl_utils.errors import SettingError
from graphicl_utils.prompts.templates import DEMONSTRATIONS, STRUCTURES


class Cell(NamedTuple):
    template: str
    accuracy: float
    background: str
    ink: str


class Grid(NamedTuple):
    rows: list[str]
    columns: list[str]
    cells: dict[tuple[str, str], Cell]
    key: str
    """What the colours mean."""


EMPTY = Grid(list(STRUCTURES), list(DEMONSTRATIONS), {}, "The heat map fills in as items finish.")


def make_grid(summary: pd.DataFrame) -> Grid:
    """Lay out one run's summary as `gi.heat_map` does. A method without templates, such as a GCN, has a row."""
    from matplotlib import colormaps
    from matplotlib.colors import to_hex

    from graphicl_utils.evaluation.figures.heat_maps import LABELLED, cell_of, order_rows

    accuracies = dict(zip(summary["template"], summary["accuracy"], strict=True))
    level = accuracies.get("XXXX", summary["accuracy"].mean())
    reach = max(0.01, *(abs(accuracy - level) for accuracy in accuracies.values()))
    cells, rows, columns = {}, EMPTY.rows, EMPTY.columns
    for template, accuracy in accuracies.items():
        try:
            place = cell_of(template)
        except SettingError:
            place, rows, columns = (template, "all"), [], []
        shade = (accuracy - level) / reach
        background = to_hex(colormaps["RdBu_r"](0.5 + 0.45 * shade))
        cells[place] = Cell(template, accuracy, background, "#fff" if abs(shade) > 0.7 else "#111")
    rows = (order_rows if rows else list)(list(dict.fromkeys(row for row, _ in cells)))
    columns = sorted(dict.fromkeys([*columns, *(column for _, column in cells)]), key=LABELLED.__eq__)
    base = "XXXX" if "XXXX" in accuracies else "the mean"
    return Grid(rows, columns, cells, f"Accuracy (%): red is above {base} ({level:.1%}), blue below.")


def heading(name: str) -> str:
    """Return a row's or a column's name as HTML. The primed codes' column is named as their codes end."""
    return "′XX" if name == "labelled" else escape(name)


def grid_html(grid: Grid) -> str:
    """Return a table whose styles are inline, so that it survives in a saved notebook."""
    box = "padding: 3px 0; width: 54px; text-align: center"
    lines = ["<th></th>" + "".join(f'<th style="{box}">{heading(column)}</th>' for column in grid.columns)]
    for row in grid.rows:
        line = f'<th style="{box}">{heading(row)}</th>'
        for column in grid.columns:
            if cell := grid.cells.get((row, column)):
                style = f"{box}; background-color: {cell.background}; color: {cell.ink}"
                line += f'<td style="{style}" title="{escape(cell.template)}">{100 * cell.accuracy:.1f}</td>'
            else:
                line += f'<td style="{box}">·</td>'
        lines.append(line)
    body = "".join(f'<tr style="background: none">{line}</tr>' for line in lines)
    return f'<table style="margin: 4px 0; border-collapse: separate; border-spacing: 2px">{body}</table>{grid.key}'
