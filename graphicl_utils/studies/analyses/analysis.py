"""The object that every analysis returns."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from html import escape
from pathlib import Path
from textwrap import fill
from typing import TYPE_CHECKING

import pandas as pd

from graphicl_utils.files import PathLike, atomic
from graphicl_utils.runs.results.spreadsheets import write_table

from . import layout

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Analysis:
    """A tidy `table`, in which accuracies and gains are fractions, with the `notes` needed to read it."""

    title: str
    table: pd.DataFrame
    notes: Sequence[str]
    _draw: Callable[[Analysis], Figure]
    _arrange: Callable[[pd.DataFrame], pd.DataFrame] = layout.readable

    @property
    def caption(self) -> str:
        """What all rows have in common, which is said once and left out of the printed table."""
        return layout.caption(self.table)

    def figure(self, path: PathLike | None = None) -> Figure:
        """Draw the analysis. `path` also saves it, as .png, .svg or .pdf."""
        from graphicl_utils.evaluation.figures import save_figure

        figure = self._draw(self)
        if path is not None:
            save_figure(figure, path)
        return figure

    def to_latex(self, path: PathLike | None = None) -> str:
        """Return a captioned table for the booktabs package (a long one needs longtable). `path` saves it."""
        text = layout.latex(self._arrange(self.table), " ".join([self._heading, *self.notes]))
        if path is not None:
            with atomic(path) as scratch:
                scratch.write_text(text, encoding="utf-8")
        return text

    def to_csv(self, path: PathLike | None = None) -> str:
        """Return `table` as CSV in which no text is a spreadsheet's formula. `path` saves it."""
        with tempfile.TemporaryDirectory() as folder:
            written = write_table(self.table, Path(folder) / "table.csv")
            if path is not None:
                with atomic(path) as scratch:
                    scratch.write_bytes(written.read_bytes())
            return written.read_text(encoding="utf-8-sig")

    @property
    def _heading(self) -> str:
        return f"{self.title} ({self.caption})." if self.caption else f"{self.title}."

    def __repr__(self) -> str:
        table = self._arrange(self.table).to_string(index=False)
        return "\n".join([fill(self._heading, 110), table, *(fill(note, 110) for note in self.notes)])

    def _repr_html_(self) -> str:
        table = self._arrange(self.table).to_html(index=False, border=0)
        notes = "".join(f"<li>{escape(note)}</li>" for note in self.notes)
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><b>{escape(self.title)}</b><br>{escape(self.caption)}'
            f'<div style="max-height:36em;overflow:auto">{table}</div><ul style="font-size:90%">{notes}</ul></div>'
        )
