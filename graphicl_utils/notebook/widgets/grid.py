"""The heat map as plain cells, which redraw far faster than a figure."""

from __future__ import annotations

from typing import NamedTuple

import pandas as pd

from graphicl_utils.errors import SettingError


class Cell(NamedTuple):
    template: str
    text: str
    background: str
    ink: str


class Grid(NamedTuple):
    """`rows` and `columns` give the lines of each heading. Cells above `level`, that of `reference`, are yellow."""

    rows: dict[str, list[str]]
    columns: dict[str, list[str]]
    cells: dict[tuple[str, str], Cell]
    reference: str
    level: float


def make_grid(summary: pd.DataFrame) -> Grid:
    """Lay out one run's summary as `gi.heat_map` does. A method without templates, such as a GCN, has a row."""
    # The plotting libraries take seconds to import, which the explorer should not wait for.
    from graphicl_utils.evaluation.figures import heat_cells

    accuracies = dict(zip(summary["template"], summary["accuracy"], strict=True))
    try:
        places, table = list(map(heat_cells.cell_of, accuracies)), heat_cells.accuracy_grid(summary)
        rows = {name: heat_cells.row_heading(name) for name in table.index}
        columns = {name: heat_cells.column_heading(name) for name in table.columns}
    except SettingError:
        places = [(name, "all") for name in accuracies]
        rows, columns = {name: [name] for name in accuracies}, {"all": ["all"]}
    level = accuracies.get("XXXX", summary["accuracy"].mean())
    reach, cells = max(0.01, (summary["accuracy"] - level).abs().max()), {}
    for place, (template, accuracy) in zip(places, accuracies.items(), strict=True):
        cells[place] = Cell(template, f"{100 * accuracy:.1f}", *heat_cells.paint((accuracy - level) / reach))
    return Grid(rows, columns, cells, "XXXX" if "XXXX" in accuracies else "the mean", level)
