"""Tidy tables as people read them: percentages, no empty columns, and LaTeX."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import pandas as pd

_SHARED = {
    "dataset": "{}",
    "task": "{} task",
    "model": "{}",
    "setting": "{}",
    "variant": "{}",
    "answer": "answer={}",
    "n": "n = {:,.0f}",
    "origin": "{}",
}
_SHARES = (
    *("accuracy", "published", "vote", "differing", "accuracy_differing", "unparsed", "ambiguous", "cut_off"),
    *("mean", "precision", "recall", "f1"),
)
_FORMATS: dict[str, Callable[[Any], str]] = {
    **dict.fromkeys(_SHARES, "{:.2%}".format),
    **dict.fromkeys(("gain", "published_gain"), "{:+.2%}".format),
    "difference": lambda value: f"{100 * value:+.2f}",
    **dict.fromkeys(("behind", "sd"), lambda value: f"{100 * value:.2f}"),
    "p_adjusted": lambda value: "<0.001" if value < 0.001 else f"{value:.3f}",
}
_HEADERS = {"p_adjusted": "corrected p", "f1": "F1"} | {
    name: f"{name} (points)" for name in ("difference", "behind", "sd")
}
_LATEX = str.maketrans(
    {char: rf"\{char}" for char in "&%$#_{}"}
    | {char: f"{{{char}}}" for char in "[]*"}  # After a row's end these would be read as options.
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "\n": " ", "\r": " "}
)
_LONG = 45
"""About as many rows as fit on a page."""


def measured(table: pd.DataFrame) -> pd.Series:
    """Mark the rows that do not come from the paper."""
    return ~table["origin"].str.startswith("published")


def shared(table: pd.DataFrame) -> dict[str, Any]:
    """Return the facts that hold for every row. Only a model's own rows have an answer mode."""
    facts = {}
    for name in _SHARED:
        values = table.get(name, pd.Series()).drop_duplicates()
        values = values[values != ""] if name == "answer" else values
        if len(values) == 1 and pd.notna(values.iloc[0]) and values.iloc[0] != "":
            facts[name] = values.iloc[0]
    return facts


def caption(table: pd.DataFrame) -> str:
    words = [_SHARED[name].format(value) for name, value in shared(table).items()]
    if "answer" in shared(table) and not measured(table).all():
        words[list(shared(table)).index("answer")] += " in the measured rows"
    return ", ".join(words)


def readable(table: pd.DataFrame) -> pd.DataFrame:
    """Write every cell as text, leaving out what the caption says and the columns that are empty."""
    columns = {}
    for name in table.columns.drop([*shared(table), "high", "note"], errors="ignore"):
        if name == "low":
            ends = zip(table["low"], table["high"], strict=True)
            columns["95% interval"] = [f"{100 * a:.1f} to {100 * b:.1f}" if a == a else "" for a, b in ends]
        elif name != "method" or (table[name] != "llm").any():
            columns[_HEADERS.get(name, name.replace("_", " "))] = [cell(name, value) for value in table[name]]
    return pd.DataFrame({name: cells for name, cells in columns.items() if any(cells)})


def cell(column: str, value: Any) -> str:
    if pd.isna(value):
        return ""
    if isinstance(value, str):
        return value
    if pd.api.types.is_bool(value):
        return "yes" if value else "no"
    return _FORMATS.get(column, "{:,.0f}".format)(value)


def latex(shown: pd.DataFrame, words: str) -> str:
    numeric = [cells.str.fullmatch(r"|[<+-]?[\d,.]+%?( .*)?").all() for _, cells in shown.items()]
    escaped = shown.map(_escaped).rename(columns=_escaped).style.hide()
    options: Any = {"environment": "longtable"} if len(shown) > _LONG else {"position_float": "centering"}
    columns = "".join("r" if is_number else "l" for is_number in numeric)
    text = escaped.to_latex(column_format=columns, caption=_escaped(words), hrules=True, **options)
    return text.replace("\\centering", "\\centering\\small", 1)


def _escaped(text: object) -> str:
    return str(text).translate(_LATEX)
