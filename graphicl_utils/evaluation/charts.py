"""Making and saving figures without pyplot's global state, and the charts that draw a tidy table."""

import io
from collections.abc import Iterable
from pathlib import Path
from textwrap import fill
from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib import rc_context, rcParams
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure

from graphicl_utils.errors import check_choice
from graphicl_utils.files import PathLike, atomic

from .arms import Measure

# Without dates, a figure that is rebuilt from the same results is the same file.
METADATA: dict[str, Any] = {".png": {}, ".svg": {"Date": None}, ".pdf": {"CreationDate": None}}
VOTE = "vote of the labels shown"
ACCURACY = "Accuracy (%), with 95% interval"
VERDICTS = {
    "better": "#009e73",
    "worse": "#d55e00",
    "unclear": "#777777",
    "cannot be told from the best": "#0173b2",
    "worse than the best": "#d55e00",
}
"""A verdict keeps its colour, so that a loss is never drawn in green."""
LINE = 0.17
"""The height of a line of small text, in inches."""


class NotebookFigure(Figure):
    """A Figure that Jupyter displays once, whether or not pyplot is active."""

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png", dpi=100)
        return image.getvalue()


def new_figure(width: float, height: float, title: str, caption: str = "") -> Figure:
    """Return a figure with this many inches free, under a bold title and a small caption."""
    heading = wrapped([title], 0.65 * width)
    text = wrapped(caption.splitlines(), width)
    title_height = 0.1 + 0.22 * len(heading.splitlines())
    total = height + title_height + LINE * len(text.splitlines())
    # The background is opaque, so that the figure reads on a page of any colour.
    figure = NotebookFigure((width, total), facecolor=to_rgb(rcParams["figure.facecolor"]))
    FigureCanvasAgg(figure)
    figure.set_layout_engine("constrained", rect=(0, 0, 1, height / total))
    figure.text(0.01, 1 - 0.07 / total, heading, va="top", fontsize=12, fontweight="bold")
    figure.text(0.01, 1 - title_height / total, text, va="top", fontsize=9)
    return figure


def save_figure(figure: Figure, path: PathLike) -> Path:
    """Write a PNG, SVG or PDF, as the file's name asks."""
    suffix = Path(path).suffix.lower()
    check_choice(f"The ending of {path}", suffix, METADATA)
    with atomic(path) as scratch, rc_context({"svg.hashsalt": "graphicl", "pdf.fonttype": 42}):
        figure.savefig(scratch, dpi=150, metadata=METADATA[suffix])
    return Path(path).expanduser()


def literal(text: object) -> str:
    """Keep matplotlib from reading a user's dollar signs as mathematics."""
    return str(text).replace("$", r"\$")


def wrapped(lines: Iterable[str], width: float) -> str:
    """Return small text that fits this many inches."""
    # No-break spaces keep "n = 100" on one line.
    return literal(
        "\n".join(fill(line.replace(" = ", "\xa0=\xa0"), int(width * 14)) for line in lines if line)
    )


def dots(table: pd.DataFrame, title: str, caption: str, gains: Measure | None = None) -> Figure:
    """Draw `accuracy` by `row`, coloured by `series`, in a panel for each `panel`. Published dots are hollow.

    With `gains`, the values are differences in that measure.
    """
    label = f"Gain in {gains.unit}, with\N{NO-BREAK SPACE}95% interval" if gains else ACCURACY
    scale = gains.scale if gains else 100
    places, rows = table["row"].factorize()
    # Dots that share a row are spread over it.
    sharing = table.groupby(["panel", "row"])["row"]
    table = table.assign(place=places + 0.7 * ((sharing.cumcount() + 0.5) / sharing.transform("size") - 0.5))
    panels = table["panel"].unique()
    colours = _colours(table)
    # Series of one colour, such as a verdict's live and recorded rows, differ in shape.
    shapes = pd.Series(colours).groupby(colours, sort=False).cumcount()
    rows = rows.map(lambda name: name if "\n" in name else fill(name, 50, break_on_hyphens=False))
    width = max(4.5, 2.3 * len(panels)) + max(2.5, 0.068 * max(map(len, "\n".join(rows).splitlines())))
    height = 1 + len(rows) * (0.12 + 0.08 * sharing.size().max()) + 0.1 * len(colours)
    # A name of two lines needs more room.
    figure = new_figure(width, height + 0.35 * "".join(rows).count("\n"), title, caption)
    # Panels on different scales would make a small gap look like a large one.
    grid = figure.subplots(1, len(panels), sharex=True, sharey=True, squeeze=False)
    for axes, name in zip(grid.flat, panels, strict=True):
        for series, part in table[table["panel"] == name].groupby("series", sort=False):
            filling = "none" if part["origin"].str.startswith("published").all() else "full"
            shape = "osD^"[shapes[series] % 4]
            style = {"fmt": shape, "fillstyle": filling, "color": colours[series], "label": literal(series)}
            axes.errorbar(scale * part["accuracy"], part["place"], xerr=scale * _errors(part), **style)
            if part["vote"].notna().any():
                axes.plot(scale * part["vote"], part["place"], "x", color="0.4", label=VOTE)
        if gains:
            axes.axvline(0, color="grey", linewidth=1)
        axes.set_title(literal(name) if len(panels) > 1 else "", fontsize=10)
        axes.set_xlabel(wrapped([label], 4.5 if len(panels) == 1 else 2), fontsize=9)
        axes.set_yticks(range(len(rows)), rows.map(literal))
        axes.set_ylim(len(rows) - 0.5, -0.5)
    return _finished(figure)


def lines(
    table: pd.DataFrame,
    x: str,
    title: str,
    caption: str,
    y: str = ACCURACY,
    joined: bool = True,
    across: str = "",
) -> Figure:
    """Draw `accuracy` along the categories of `x`, a line for each `series`, with any vote dotted.

    The level of a point in the category `across` is drawn across the figure.
    """
    steps = table[x].cat.remove_unused_categories()
    colours = _colours(table)
    figure = new_figure(8, 4.2 + 0.1 * len(colours), title, caption)
    axes = figure.subplots()
    for place, (series, part) in enumerate(table.assign(step=steps.cat.codes).groupby("series", sort=False)):
        part = part.sort_values("step")
        # Each line is shifted a little, so that the intervals do not hide one another.
        at = part["step"] + 0.05 * (place - (len(colours) - 1) / 2)
        style = {
            "marker": "os^Dv<>P"[place % 8],
            "linestyle": "-" if joined else "",
            "color": colours[series],
        }
        axes.errorbar(at, 100 * part["accuracy"], 100 * _errors(part), label=literal(series), **style)
        if part["vote"].notna().any():
            axes.plot(at, 100 * part["vote"], "x:", color=colours[series], label=VOTE)
        for level in part.loc[part[x] == across, "accuracy"]:
            axes.axhline(100 * level, color=colours[series], linestyle="--", linewidth=1)
    sizes = table.groupby(steps)["n"].agg(span)
    names = []
    for name, size in sizes.items():
        # A size that all the steps share stands in the caption.
        parts = [str(name), f"n = {size}"] if sizes.nunique() > 1 else [str(name)]
        names.append(wrapped(parts, 6.5 / len(sizes)))
    axes.set_xticks(range(len(names)), names)
    axes.set(xlabel=literal(x), ylabel=y, xlim=(-0.5, len(names) - 0.5))
    return _finished(figure)


def bars(panels: Any, title: str, caption: str) -> Figure:
    """Draw counts as labelled bars, in a panel for each column of a table or each Series of a dictionary."""
    panels = dict(panels)
    figure = new_figure(10, 1.2 + 0.2 * max(map(len, panels.values())), title, caption)
    for place, (name, counts) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(
            1, len(panels), place, title=literal(name), xticks=[], xmargin=0.3, frameon=False
        )
        drawn = axes.barh(-np.arange(len(counts)), counts.astype(float), tick_label=counts.index.map(literal))
        axes.set_ylim(0.4 - len(counts), 0.6)  # A missing count keeps its row.
        axes.bar_label(drawn, fmt="{:,.0f}", padding=2, fontsize=8)
        axes.tick_params(length=0, labelsize=9)
    return figure


def matrix(shades: pd.DataFrame, texts: pd.DataFrame, key: str, title: str, caption: str) -> Figure:
    """Draw a table of `texts`, shaded by shares from 0 to 1 which `key` explains."""
    figure = new_figure(5 + 0.4 * max(4, shades.shape[1]), 3 + 0.4 * len(shades), title, caption)
    shades = 100 * shades.rename(index=literal, columns=literal)
    axes = figure.subplots()
    draw_cells(axes, shades, annot=texts, fmt="", cmap="Blues", vmin=0, vmax=100, cbar_kws={"label": key})
    axes.tick_params(axis="x", labelrotation=90)
    return figure


def draw_cells(axes: Axes, shades: pd.DataFrame, **options: Any) -> None:
    """Draw a seaborn heat map in which every row and column is named."""
    paper = rcParams["figure.facecolor"]
    sns.heatmap(shades, ax=axes, linewidths=1, linecolor=paper, xticklabels=True, yticklabels=True, **options)
    axes.tick_params(length=0, labelrotation=0, labelsize=9)


def span(values: pd.Series, form: str = ",") -> str:
    """Give the range of some values, or their one value."""
    return " to ".join(dict.fromkeys(format(value, form) for value in (values.min(), values.max())))


def _colours(table: pd.DataFrame) -> dict[str, Any]:
    names = table["series"].unique()
    palette = sns.color_palette("colorblind" if len(names) <= 10 else "husl", len(names))
    return {
        name: VERDICTS.get(name.split(",")[0], colour) for name, colour in zip(names, palette, strict=True)
    }


def _errors(part: pd.DataFrame) -> Any:
    return np.abs(part[["low", "high"]].to_numpy(float).T - part["accuracy"].to_numpy(float))


def _finished(figure: Figure) -> Figure:
    """Tidy the axes, and gather their entries in one legend below."""
    entries: dict[str, Any] = {}
    for axes in figure.axes:
        axes.grid(color="0.5", alpha=0.15)
        axes.set_axisbelow(True)
        axes.tick_params(length=0, labelsize=9)
        axes.spines[["top", "right", "left"]].set_visible(False)
        handles, labels = axes.get_legend_handles_labels()
        entries.update(zip(labels, handles, strict=True))
    columns = max(1, int(figure.get_figwidth() * 13 // (8 + max(map(len, entries)))))
    figure.legend(
        entries.values(), entries, loc="outside lower center", ncols=columns, frameon=False, fontsize=9
    )
    return figure
