"""The chart of accuracy against training cost."""

from __future__ import annotations

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from .canvas import literal
from .charts import _ACCURACY, _errors, _legend, _palette, _tidy, _titled

FAMILIES = {"prompt": "o", "vote": "X", "no LLM": "s", "graph LLM": "D"}


def costs(table: pd.DataFrame, title: str, caption: str) -> Figure:
    """Draw each `name` at its `seconds` and `accuracy`, marked by `family`, in a panel for each `setting`."""
    panels = table.groupby("setting", sort=False)
    heights = [min(3.6, 0.8 + 0.22 * len(panel)) for _, panel in panels]
    figure = _titled(9, 1.6 + sum(heights), title, caption)
    colours = dict(zip(FAMILIES, _palette(len(FAMILIES)), strict=True))
    grid = figure.subplots(len(panels), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
    for axes, height, (setting, panel) in zip(grid, heights, iter(panels), strict=True):
        gap = 16 * max(panel["high"].max() - panel["low"].min(), 0.01) / height
        for family, part in panel.groupby("family", sort=False):
            style = {"fmt": FAMILIES[family], "color": colours[family], "label": family, "elinewidth": 0.6}
            axes.errorbar(part["seconds"], 100 * part["accuracy"], _errors(part), **style)
        # Names stand in a column to the right of each family's points, moved down until they are clear.
        for _, cluster in panel.groupby(panel["family"].replace("vote", "prompt")):
            x, y = 1.4 * cluster["seconds"].max() + 0.1, np.inf
            for row in cluster.sort_values("accuracy", ascending=False).itertuples():
                y, line = (
                    min(y - gap, 100 * row.accuracy),
                    {"arrowstyle": "-", "color": "0.7", "relpos": (0, 0.5)},
                )
                point = (row.seconds, 100 * row.accuracy)
                axes.annotate(literal(row.name), point, (x, y), va="center", fontsize=8, arrowprops=line)
        axes.set_xscale("symlog", linthresh=1)
        axes.xaxis.set_major_formatter("{x:,.0f}")
        axes.set(title=setting, xlim=(-0.15, 6 * (1 + table["seconds"].max())))
        _tidy(axes)
    grid[-1].set_xlabel("Training, in processor seconds")
    grid[0].set_ylabel(_ACCURACY)
    _legend(figure)
    return figure
