"""Making and saving figures without pyplot's global state."""

from __future__ import annotations

import io
from pathlib import Path

from matplotlib import rc_context
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from graphicl_utils.errors import check_choice
from graphicl_utils.files import PathLike, atomic

# Without dates, a figure that is rebuilt from the same results is the same file.
_METADATA: dict[str, dict[str, None]] = {".png": {}, ".svg": {"Date": None}, ".pdf": {"CreationDate": None}}


class NotebookFigure(Figure):
    """A Figure that Jupyter displays once, whether or not pyplot is active."""

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png", dpi=100)
        return image.getvalue()


def new_figure(width: float, height: float) -> Figure:
    """Return an empty figure of this size in inches, on white so that it reads in dark themes too."""
    figure = NotebookFigure(figsize=(width, height), layout="constrained", facecolor="white")
    FigureCanvasAgg(figure)
    return figure


def literal(text: object) -> str:
    """Keep matplotlib from reading a user's dollar signs as mathematics."""
    return str(text).replace("$", r"\$")


def figure_format(path: PathLike) -> str:
    """Return the file name's ending, refusing one that cannot be written."""
    suffix = Path(path).suffix.lower()
    check_choice(f"The ending of {path}", suffix, _METADATA)
    return suffix


def save_figure(figure: Figure, path: PathLike) -> Path:
    """Write a PNG, SVG or PDF, as the file's name asks."""
    suffix = figure_format(path)
    with atomic(path) as scratch, rc_context({"svg.hashsalt": "graphicl", "pdf.fonttype": 42}):
        figure.savefig(scratch, dpi=150, metadata=_METADATA[suffix])
    return Path(path).expanduser()
