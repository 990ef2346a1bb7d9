"""The object that every analysis returns, and how its table is printed: as text, as HTML and as LaTeX."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from textwrap import fill
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from graphicl_utils.display import html
from graphicl_utils.evaluation.charts import save_figure, span
from graphicl_utils.files import PathLike, atomic
from graphicl_utils.runs.record import join_words
from graphicl_utils.runs.spreadsheets import as_csv

_CAPTIONED = {
    "dataset": "{}",
    "task": "{} task",
    "model": "{}",
    "setting": "{}",
    "variant": "{}",
    "wording": "wording {}",
    "answer": "answer mode {}",
    "n": "n = {:,.0f}",
    "origin": "{}",
}
"""The columns that move into the caption when all rows agree, with their words there."""
_FRACTIONS = (
    dict.fromkeys(["accuracy", "vote", "mean", "sd", "behind", "precision", "recall", "f1"], ".1f")
    | dict.fromkeys(["differing", "accuracy_differing", "unparsed", "ambiguous", "cut_off"], ".1f")
    | {"difference": "+.1f", "gain": "+.1f", "published": ".2f", "published_gain": "+.2f"}
)
"""The columns that are printed in percent, or in points, with their formats."""
_HEADERS = {"p_adjusted": "corrected p", "f1": "F1"}
_MEANINGS = {
    "vote": "Vote is the accuracy of the commonest label in the prompt, with no model.",
    "published gain": "Published gain is the paper's own.",
}
"""What a reader must be told of a column, wherever it is printed."""

_SIGNATURE = "% Written by graphicl_utils. It needs \\usepackage{booktabs,graphicx}.\n"
_ESCAPES = str.maketrans(
    {char: rf"\{char}" for char in "&%$#_{}"}
    | {char: f"{{{char}}}" for char in "[]*"}  # After a row's end these would be read as options.
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "\n": " ", "\r": " "}
)
_COLUMN_WIDTH = 48
"""About as many characters as fit across one column of a two-column page."""
_PAGE_ROWS = 30
"""About as many rows as fit on a page under a long caption."""


class Caveat(str):
    """A note that a figure repeats in its caption, since the figure would mislead without it."""


@dataclass(frozen=True)
class Estimate:
    """A printed number with its 95% interval. The `best` of a dataset is bold in LaTeX."""

    value: str
    interval: str
    best: bool

    def __str__(self) -> str:
        return f"{self.value} {self.interval}".strip()


def measured(table: pd.DataFrame) -> pd.Series:
    """Mark the rows that do not come from the paper."""
    return ~table["origin"].str.startswith("published")


def shared(table: pd.DataFrame) -> dict[str, Any]:
    """Return the facts that hold for every row."""
    facts = {}
    for name in table.columns.intersection(list(_CAPTIONED)):
        values = set(table[name].astype(object).fillna(""))
        if name in ("answer", "wording"):  # Only a model's own rows have these.
            values.discard("")
        if len(values) == 1 and "" not in values:
            facts[name] = values.pop()
    return facts


def caption(table: pd.DataFrame) -> str:
    return ", ".join(_CAPTIONED[name].format(value) for name, value in shared(table).items())


def cell(column: str, value: Any) -> str:
    if pd.isna(value):
        return ""
    if isinstance(value, str):
        return value
    if pd.api.types.is_bool(value):
        return "yes" if value else "no"
    if column in _FRACTIONS:
        return format(100 * value, _FRACTIONS[column])
    if column == "p_adjusted":
        return "<0.001" if value < 0.001 else f"{value:.3f}"
    return f"{value:+.2f}" if column.startswith("log_probability") else f"{value:,.0f}"


def estimates(table: pd.DataFrame, column: str) -> list[Estimate]:
    """Join a column with the interval in `low` and `high`, and mark each dataset's best measured score."""
    best = pd.Series(False, table.index)
    if column in ("accuracy", "mean"):
        # A breakdown has a best for each of its bins, and a lone row is the best of nothing.
        bins = [table[name] for name in ("dataset", "task", "degree", "agreement") if name in table]
        scores = table[column].where(measured(table))
        rivals = scores.groupby(bins)
        best = (scores == rivals.transform("max")) & (rivals.transform("count") > 1)
    cells = []
    for value, low, high, bold in zip(table[column], table["low"], table["high"], best, strict=True):
        interval = "" if pd.isna(low) else f"({cell(column, low)} to {cell(column, high)})"
        cells.append(Estimate(cell(column, value), interval, bold))
    return cells


def plainly_named(table: pd.DataFrame) -> pd.DataFrame:
    """Leave out the models' publishers, unless they tell models apart, and a template that repeats its method."""
    table = table.copy()
    if "model" in table:
        short = table["model"].str.replace(".*/", "", regex=True)
        if short.nunique() == table["model"].nunique():
            table["model"] = short
    if "method" in table:
        table.loc[table["template"] == table["method"], "template"] = ""
    return table


def row_names(table: pd.DataFrame, columns: Sequence[str]) -> list[str]:
    """Name each row by these columns, less what the caption says."""
    said = shared(table)
    kept = [name for name in columns if name not in said]
    return [join_words(*row) for row in plainly_named(table)[kept].fillna("").astype(str).to_numpy()]


def readable(table: pd.DataFrame) -> pd.DataFrame:
    """Write out every cell, leaving out what the caption says and the columns that are empty."""
    table = plainly_named(table)
    columns: dict[str, Any] = {
        name: [cell(name, value) for value in table[name]]
        for name in table.columns.drop([*shared(table), "low", "high", "note"], errors="ignore")
    }
    if "low" in table:  # An interval belongs to the column before it.
        name = table.columns[table.columns.get_loc("low") - 1]
        columns[name] = estimates(table, name)
    if set(columns.get("method", ())) == {"llm"}:
        del columns["method"]
    filled = {name: cells for name, cells in columns.items() if any(map(str, cells))}
    return pd.DataFrame(filled).rename(columns=lambda name: _HEADERS.get(name, name.replace("_", " ")))


def latex(shown: pd.DataFrame, words: str) -> str:
    """Return floats that fit a page of one column or two. A long table continues in further floats."""
    texts = shown.map(str)
    # Numbers stand to the right. One with an interval stands to the left, in line with those that have none.
    numeric = [cells.str.fullmatch(r"[<+\-\d,.]*").all() for _, cells in texts.items()]
    width = sum(cells.str.len().max() + 3 for _, cells in texts.items())
    environment = "table*" if width > _COLUMN_WIDTH else "table"
    # A heading of several words is stacked, so that it does not widen its column.
    headings = " & ".join(r"\shortstack{" + _escaped(name).replace(" ", r"\\") + "}" for name in shown)
    rows = [" & ".join(map(_latex_cell, row)) + r" \\" for row in shown.to_numpy()]
    if r"\textbf" in "".join(rows):
        words += " Bold marks the highest measured score."
    lines = []
    for start in range(0, len(rows), _PAGE_ROWS):
        lines += [
            rf"\begin{{{environment}}}",
            r"\centering\small\setlength{\tabcolsep}{4pt}",
            rf"\caption{{{_escaped('Continued.' if start else words)}}}\smallskip",
            # This shrinks a table that is still too wide, and leaves any other as it is.
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{''.join('r' if number else 'l' for number in numeric)}}}",
            rf"\toprule {headings} \\ \midrule",
            *rows[start : start + _PAGE_ROWS],
            r"\bottomrule\end{tabular}}",
            rf"\end{{{environment}}}",
        ]
    return _SIGNATURE + "\n".join(lines) + "\n"


def _latex_cell(content: Estimate | str) -> str:
    if not isinstance(content, Estimate):
        return _escaped(content)
    text = _escaped(content.value)
    if content.best:
        text = rf"\textbf{{{text}}}"
    return rf"{text} {{\scriptsize {_escaped(content.interval)}}}" if content.interval else text


def _escaped(text: str) -> str:
    # TeX would join two hyphens into a dash, and would set a minus sign as a hyphen.
    text = re.sub(r"-(?=-)", "-{}", text.translate(_ESCAPES))
    return re.sub(r"(?<![^\s(])-(?=\d)", "$-$", text)


def _is_our_latex(path: Path) -> bool:
    """Recognise a file that `to_latex` wrote, and to which nobody has added text before or after."""
    text = path.read_text(encoding="utf-8")
    return text.startswith(_SIGNATURE) and text.rstrip().endswith((r"\end{table}", r"\end{table*}"))


@dataclass(frozen=True, eq=False, repr=False)
class Analysis:
    """A tidy `table`, in which accuracies and gains are fractions, with the `notes` needed to read it.

    >>> analysis = gi.analyses.ranking(gi.recorded.load("cora-nodes").select(template=["XXXX", "XXGS"]))
    >>> figure, latex = analysis.figure("ranking.pdf"), analysis.to_latex("ranking.tex")
    """

    title: str
    table: pd.DataFrame
    notes: Sequence[str]
    _draw: Callable[[str, str], Figure]
    """Draws the figure, given its title and caption."""
    _arrange: Callable[[pd.DataFrame], pd.DataFrame] = readable

    @property
    def caption(self) -> str:
        """What all rows have in common, which is said once and left out of the printed table."""
        return caption(self.table)

    def figure(self, path: PathLike | None = None) -> Figure:
        """Draw the analysis. `path` also saves it, as .png, .svg or .pdf."""
        ours = self.table[measured(self.table)]
        facts = caption(ours) if len(ours) == len(self.table) else f"Measured: {caption(ours)}"
        # A figure has no column for the number of items.
        if "n" in ours and ours["n"].nunique() > 1:
            facts += f", n = {span(ours['n'], ',.0f')}"
        caveats = [note for note in self.notes if isinstance(note, Caveat)]
        figure = self._draw(self.title, "\n".join([facts, *caveats]))
        if path is not None:
            save_figure(figure, path)
        return figure

    def to_latex(self, path: PathLike | None = None) -> str:
        """Return a captioned table that fits a page of one column or two. It needs booktabs and graphicx.

        `path` saves it, and replaces only a file that this method wrote.
        """
        heading, shown, notes = self._printed()
        text = latex(shown, " ".join([heading, *notes]))
        if path is not None:
            with atomic(path, _is_our_latex) as scratch:
                scratch.write_text(text, "utf-8")
        return text

    def to_csv(self, path: PathLike | None = None) -> str:
        """Return `table` as CSV in which no text is a spreadsheet's formula.

        `path` saves it, and replaces only a table with the same columns.
        """
        text = as_csv(self.table).replace("\r\n", "\n")
        header = text.partition("\n")[0] + "\n"
        if path is not None:
            # The byte-order mark is what makes Excel read UTF-8.
            with atomic(path, lambda old: old.read_text("utf-8-sig").startswith(header)) as scratch:
                scratch.write_text(text, "utf-8-sig")
        return text

    def _printed(self) -> tuple[str, pd.DataFrame, list[str]]:
        """Return the heading, the cells and the notes that every printed form shows."""
        shown = self._arrange(self.table)
        heading = f"{self.title} ({self.caption})." if self.caption else f"{self.title}."
        notes = [meaning for name, meaning in _MEANINGS.items() if name in shown]
        if self.table.columns.isin(["accuracy", "mean", "f1"]).any():
            notes.insert(
                0, "Scores are in percent and differences in points, with any 95% interval in brackets."
            )
        return heading, shown, [*notes, *self.notes]

    def __repr__(self) -> str:
        heading, shown, notes = self._printed()
        return "\n".join([fill(heading, 110), shown.to_string(index=False), fill(" ".join(notes), 110)])

    def _repr_html_(self) -> str:
        return html(
            '{% set heading, shown, notes = printed %}<b>{{ heading }}</b><div style="max-height:36em;overflow:auto">'
            "{{ shown.to_html(index=False, border=0) | safe }}</div><small>{{ notes | join(' ') }}</small>",
            printed=self._printed(),
        )
