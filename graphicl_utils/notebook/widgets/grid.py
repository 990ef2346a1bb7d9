"""The heat map as plain cells, which redraw far faster than a figure."""

from __future__ import annotations

from typing import NamedTuple

import pandas as pd

from graphicl_utils.errors import SettingError
from graphicl_utils.prompts.templates import SCOPES, SELECTORS, parse_template


class Cell(NamedTuple):
    template: str
    text: str
    background: str
    ink: str


class Grid(NamedTuple):
    """`rows` and `columns` give the lines of each heading. Cells above `level`, that of `reference`, are red."""

    rows: dict[str, list[str]]
    columns: dict[str, list[str]]
    cells: dict[tuple[str, str], Cell]
    reference: str
    level: float


def make_grid(summary: pd.DataFrame) -> Grid:
    """Lay out one run's summary as `gi.heat_map` does. A method without templates, such as a GCN, has a row."""
    # The plotting libraries take seconds to import, which the explorer should not wait for.
    from matplotlib import colormaps, colors

    from graphicl_utils.evaluation.figures.heat_maps import accuracy_grid, cell_of

    accuracies = dict(zip(summary["template"], summary["accuracy"], strict=True))
    try:
        places, table = list(map(cell_of, accuracies)), accuracy_grid(summary)
        rows, columns = {n: _row_lines(n) for n in table.index}, {n: _column_lines(n) for n in table.columns}
    except SettingError:
        places = [(name, "all") for name in accuracies]
        rows, columns = {name: [name] for name in accuracies}, {"all": ["all"]}
    level = accuracies.get("XXXX", summary["accuracy"].mean())
    reach, cells = max(0.01, (summary["accuracy"] - level).abs().max()), {}
    for place, (template, accuracy) in zip(places, accuracies.items(), strict=True):
        shade = (accuracy - level) / reach
        paint = colors.to_hex(colormaps["RdBu_r"](0.5 + 0.45 * shade)), "#fff" if abs(shade) > 0.7 else "#111"
        cells[place] = Cell(template, f"{100 * accuracy:.1f}", *paint)
    return Grid(rows, columns, cells, "XXXX" if "XXXX" in accuracies else "the mean", level)


def _row_lines(row: str) -> list[str]:
    template = parse_template(row.partition("+")[0] + "XX")
    words = f"{template.reach}-hop, {'labelled, ' * template.labelled}"
    return [row, words + SELECTORS.get(template.neighbor_selector, "own") if template.hop else "none"]


def _column_lines(column: str) -> list[str]:
    if column != "XX" and column[0] not in SCOPES:
        return ["′XX", "labelled", "neighbours"]
    return [column, *(["none"] if column == "XX" else [SCOPES[column[0]], SELECTORS.get(column[1], "own")])]
