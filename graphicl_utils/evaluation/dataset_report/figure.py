"""The dataset report's picture: class sizes beside the distribution of degrees."""

from __future__ import annotations

from itertools import pairwise

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from graphicl_utils.datasets.graph import GraphInfo
from graphicl_utils.evaluation.figures.canvas import literal, new_figure
from graphicl_utils.prompts.render import shorten

MOST_CLASSES = 50
COLOR = "#4c78a8"


def draw(info: GraphInfo, classes: pd.DataFrame, degrees: pd.Series) -> Figure:
    sizes = classes["nodes"].sort_values(ascending=False, kind="stable")[:MOST_CLASSES]
    figure = new_figure(10, max(3.2, 1.2 + 0.19 * len(sizes)))
    figure.suptitle(literal(info.name))
    left, right = figure.subplots(1, 2)

    bars = left.barh(range(len(sizes)), sizes, color=COLOR)
    left.bar_label(bars, [f"{size:,}" for size in sizes], padding=2, fontsize=8)
    left.set_yticks(range(len(sizes)), [literal(shorten(name, 36)) for name in sizes.index], fontsize=9)
    title = f"The {len(sizes)} largest of {len(classes)} classes" if len(sizes) < len(classes) else "Classes"
    left.set(title=title, xlim=(0, 1.15 * max([1, *sizes])), ylim=(len(sizes) - 0.4, -0.6))
    left.set_xlabel(literal(info.plural.capitalize()))
    left.xaxis.set_major_locator(MaxNLocator(5, integer=True))

    # Bins double in width, so that hubs and isolated nodes both show.
    bounds = [0, *(2**power for power in range(int(degrees.max()).bit_length() + 1))]
    names = [str(low) if high == low + 1 else f"{low}–{high - 1}" for low, high in pairwise(bounds)]
    counts = np.histogram(degrees, bounds)[0]
    bars = right.bar(range(len(counts)), counts, color=COLOR)
    right.bar_label(bars, [f"{count:,}" for count in counts], padding=2, fontsize=7)
    right.set_xticks(range(len(counts)), names, rotation=45, ha="right", rotation_mode="anchor", fontsize=9)
    right.set(title="Degrees", xlabel="Neighbours", ylabel=literal(info.plural.capitalize()))
    right.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    right.margins(y=0.1)
    for axes in (left, right):
        axes.spines[["top", "right"]].set_visible(False)
    return figure
