"""The object that every analysis returns."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from textwrap import fill

import pandas as pd
from jinja2 import Template
from matplotlib.figure import Figure

from graphicl_utils.evaluation.figures import save_figure
from graphicl_utils.evaluation.stats.caveats import Caveat
from graphicl_utils.files import PathLike, atomic
from graphicl_utils.runs.results.spreadsheets import as_csv

from . import layout

_PAGE = Template(
    '<div class="tex2jax_ignore mathjax_ignore"><b>{{ analysis.title }}</b><br>{{ analysis.caption }}'
    '<div style="max-height:36em;overflow:auto">{{ table | safe }}</div>'
    '<ul style="font-size:90%">{% for note in analysis.notes %}<li>{{ note }}</li>{% endfor %}</ul></div>',
    autoescape=True,
)


@dataclass(frozen=True, eq=False, repr=False)
class Analysis:
    """A tidy `table`, in which accuracies and gains are fractions, with the `notes` needed to read it.

    >>> analysis = gi.analyses.ranking(gi.recorded.load("cora-nodes").select(template=["XXXX", "XXGS"]))
    >>> figure, latex = analysis.figure("ranking.pdf"), analysis.to_latex("ranking.tex")
    """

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
        figure = self._draw(self)
        if path is not None:
            save_figure(figure, path)
        return figure

    def to_latex(self, path: PathLike | None = None) -> str:
        """Return a captioned table for the booktabs package (a long one needs longtable). `path` saves it."""
        text = layout.latex(self._arrange(self.table), " ".join([self._heading, *self.notes]))
        return _saved(text, path, "utf-8")

    def to_csv(self, path: PathLike | None = None) -> str:
        """Return `table` as CSV in which no text is a spreadsheet's formula. `path` saves it."""
        return _saved(as_csv(self.table).replace("\r\n", "\n"), path, "utf-8-sig")

    @property
    def _heading(self) -> str:
        return f"{self.title} ({self.caption})." if self.caption else f"{self.title}."

    def __repr__(self) -> str:
        table = self._arrange(self.table).to_string(index=False)
        return "\n".join([fill(self._heading, 110), table, *(fill(note, 110) for note in self.notes)])

    def _repr_html_(self) -> str:
        return _PAGE.render(analysis=self, table=self._arrange(self.table).to_html(index=False, border=0))


def with_caveats(caption: str, analysis: Analysis) -> str:
    """Return a figure's caption, followed by the notes without which the figure would mislead."""
    return "\n".join([caption, *(note for note in analysis.notes if isinstance(note, Caveat))])


def _saved(text: str, path: PathLike | None, encoding: str) -> str:
    if path is not None:
        with atomic(path) as scratch:
            scratch.write_text(text, encoding=encoding)
    return text
