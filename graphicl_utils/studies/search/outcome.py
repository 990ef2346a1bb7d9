"""What a search found, and what it cost."""

from __future__ import annotations

from dataclasses import dataclass

import pandas as pd
from jinja2 import Template

from graphicl_utils.runs.results import Results

from .halving import Round

_PAGE = Template(
    '<div class="tex2jax_ignore mathjax_ignore">{{ words }}{% for title, table in tables.items() if table | length %}'
    '<p><b>{{ title }}</b></p>{{ table.to_html(index=False, float_format="{:.1%}".format) | safe }}{% endfor %}</div>',
    autoescape=True,
)


@dataclass(frozen=True, repr=False, eq=False)
class Search:
    """The template chosen on validation items, and how it did on test items."""

    winner: str | None
    """None if the search stopped before the race ended."""
    rounds: pd.DataFrame
    """One row for each finished round."""
    valid: Results | None
    """The race's predictions. Templates that lasted longer have more items."""
    test: Results | None
    """The winner's predictions on the test items."""
    best_on_test: pd.Series | None
    """The summary row of the template that does best on those items, if known. It is optimistic."""
    exhaustive: int
    """How many prompts every template on every validation item would be."""
    stopped: str | None
    """None, or why the search ended early: "interrupted" or "budget"."""

    @property
    def prompts(self) -> int:
        """How many prompts the race used, counting one for each template and item."""
        return 0 if self.valid is None else len(self.valid)

    def summary(self) -> pd.DataFrame:
        """Return the winner's test accuracy with its 95% interval, and the best on test if known."""
        rows = {}
        if self.test is not None and len(summary := self.test.summary()):
            rows["chosen on validation"] = summary.iloc[0]
        if self.best_on_test is not None:
            rows["best on test (optimistic)"] = self.best_on_test
        columns = ["choice", "template", "n", "accuracy", "low", "high", "origin"]
        return pd.DataFrame([{"choice": name, **row} for name, row in rows.items()], columns=columns)

    def _sentences(self) -> list[str]:
        cost = f"{self.prompts:,} of {self.exhaustive:,} validation prompts ({self.prompts / self.exhaustive:.0%})"
        if self.valid is not None:
            cost += f", {self.valid.usage()['requests']:,} of them distinct"
        sentences = [f"{self.winner or 'No template'} won, after {cost}."]
        if self.winner and len(self.rounds) and (tied := self.rounds["tied"].iloc[-1]):
            sentences.append(f"It is only the first listed of {tied + 1} that tied.")
        parts = [part.predictions for part in (self.valid, self.test) if part is not None]
        if failed := sum(int((rows["status"] == "failed").sum()) for rows in parts):
            sentences.append(f"{failed:,} failed requests counted as wrong, and may have decided the race.")
        if self.stopped:
            sentences.append(f"Stopped early ({self.stopped}). Run it again to go on.")
        return sentences

    def __repr__(self) -> str:
        scores = [
            f"{row.template}, {row.choice}: {row.accuracy:.1%} "
            f"({row.low:.1%} to {row.high:.1%}) of {row.n:,} test items."
            for row in self.summary().itertuples()
        ]
        return f"<Search: {' '.join(self._sentences() + scores)}>"

    def _repr_html_(self) -> str:
        tables = {"Test accuracy, with its 95% interval": self.summary(), "The validation race": self.rounds}
        return _PAGE.render(words=" ".join(self._sentences()), tables=tables)


def round_table(rounds: list[Round], codes: list[str]) -> pd.DataFrame:
    """Lay out the rounds. `items` and the leader's `accuracy` cover all rounds so far; `tied` counts its equals."""
    rows = []
    for number, one in enumerate(rounds, 1):
        most, seen = max(one.hits), one.items.stop
        lead = codes[one.templates[one.hits.index(most)]], most / seen, one.hits.count(most) - 1
        rows.append((number, len(one.templates), seen, one.prompts, *lead, len(one.kept)))
    columns = ["round", "templates", "items", "prompts", "leader", "accuracy", "tied", "kept"]
    return pd.DataFrame(rows, columns=columns)
