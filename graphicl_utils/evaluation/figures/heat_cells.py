"""Where each template sits in a heat map, and what colour it takes. The figure and the widgets share these."""

from __future__ import annotations

import pandas as pd
import seaborn as sns
from matplotlib import colormaps
from matplotlib.colors import LinearSegmentedColormap, to_hex

from graphicl_utils.prompts.templates import DEMONSTRATIONS, SCOPES, SELECTORS, STRUCTURES, parse_template

LABELLED = "labelled"
"""The column of the paper's primed codes, each in the row of its structure: 1'SXX is at 1S."""
COLORS = {
    # Lightness rises all the way, so that the order survives a grey print and every kind of colour blindness.
    "accessible": LinearSegmentedColormap.from_list("accessible", ["#0a3470", "#a6a6a6", "#ffec80"]),
    "paper": colormaps["RdBu_r"],
}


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
