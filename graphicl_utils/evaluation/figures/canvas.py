"""Making and saving figures without pyplot's global state."""

from __future__ import annotations

import io
from collections.abc import Iterable
from pathlib import Path
from textwrap import fill

from matplotlib import rc_context, rcParams
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_rgb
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
    """Return an empty figure of this size in inches. It is opaque, so that it reads on a page of any colour."""
    paper = to_rgb(rcParams["figure.facecolor"])
    figure = NotebookFigure(figsize=(width, height), layout="constrained", facecolor=paper)
    FigureCanvasAgg(figure)
    return figure


def literal(text: object) -> str:
    """Keep matplotlib from reading a user's dollar signs as mathematics."""
    return str(text).replace("$", r"\$")


def wrapped(lines: Iterable[str], width: float) -> str:
    """Return a caption that fits this many inches."""
    unbroken = (line.replace(" = ", "\xa0=\xa0") for line in lines if line)
    return literal("\n".join(fill(line, int(width * 12)) for line in unbroken).replace("\xa0", " "))


def save_figure(figure: Figure, path: PathLike) -> Path:
    """Write a PNG, SVG or PDF, as the file's name asks."""
    suffix = Path(path).suffix.lower()
    check_choice(f"The ending of {path}", suffix, _METADATA)
    with atomic(path) as scratch, rc_context({"svg.hashsalt": "graphicl", "pdf.fonttype": 42}):
        figure.savefig(scratch, dpi=150, metadata=_METADATA[suffix])
    return Path(path).expanduser()
