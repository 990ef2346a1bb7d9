"""The Results object."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from graphicl_utils.errors import DataError, SettingError, check_choice
from graphicl_utils.files import PathLike
from graphicl_utils.prompts.templates import parse_template
from graphicl_utils.runs.parsing import make_reader

from . import storage
from .schema import describe_run, is_correct, item_columns, make_table
from .spreadsheets import write_table
from .summary import summarize

if TYPE_CHECKING:
    from graphicl_utils.prompts.tasks import Task


class Results:
    """Predictions of one or more runs.

    `predictions` has a row for each run, template and item. `runs` maps each run's id to its settings, seeds,
    model and data fingerprint. `stopped` is None, or why a sweep ended early: "interrupted" or "budget".
    """

    def __init__(
        self, predictions: pd.DataFrame, runs: Mapping[str, dict[str, Any]], stopped: str | None = None
    ) -> None:
        self.predictions = predictions.reset_index(drop=True)
        self.runs, self.stopped = dict(runs), stopped

    @classmethod
    def from_predictions(
        cls,
        task: Task,
        items: Sequence[Any],
        predicted: Sequence[Any],
        method: str,
        template: str = "",
        **facts: Any,
    ) -> Results:
        """Wrap another method's predictions (a class, or None, for each item). `facts` join the run's record."""
        if len(items) != len(predicted):
            raise SettingError(
                f"There are {len(items)} items but {len(predicted)} predictions. Give one for each."
            )
        for value in set(predicted) - {None}:
            check_choice("A prediction", value, task.classes)
        run = describe_run(task.describe(), method=method, **facts)
        columns = {
            "template": template or method,
            "truth": [task.truth(item) for item in items],
            "predicted": list(predicted),
            "status": ["unparsed" if value is None else "ok" for value in predicted],
        }
        return cls(make_table(run, items, columns), {run["id"]: run})

    @classmethod
    def merge(cls, parts: Iterable[Results]) -> Results:
        """Join results of one kind of task. Of two rows for one run, template and item, the later stays."""
        parts = list(parts)
        runs = {key: run for part in parts for key, run in part.runs.items()}
        if len({run["kind"] for run in runs.values()}) != 1:
            raise SettingError("Results merge only if there are some, and all are of nodes or all of links.")
        rows = pd.concat([part.predictions for part in parts], ignore_index=True)
        # An answer outranks a failed request, whichever came first.
        ranked = rows.iloc[(rows["status"] != "failed").argsort(kind="stable")]
        rows = ranked.drop_duplicates(["run", "template", *parts[0].item_columns], keep="last").sort_index()
        return cls(rows, runs, next((part.stopped for part in parts if part.stopped), None))

    def __add__(self, other: Results) -> Results:
        return Results.merge([self, other])

    def __len__(self) -> int:
        return len(self.predictions)

    @property
    def item_columns(self) -> list[str]:
        """The columns that name an item: node, or source and target."""
        return item_columns("node" if "node" in self.predictions else "link")

    @property
    def items(self) -> list[Any]:
        """The distinct items, in the order run."""
        rows = self.predictions[self.item_columns].drop_duplicates().to_numpy().tolist()
        return [row[0] if len(row) == 1 else tuple(row) for row in rows]

    def summary(self) -> pd.DataFrame:
        """Return accuracy (0 to 1) by template, with its 95% Wilson interval from `low` to `high`."""
        return summarize(self.predictions)

    def usage(self) -> dict[str, int]:
        """Return the requests and tokens behind these results. Templates that gave one prompt paid once."""
        rows = self.predictions
        rows = rows[(rows["prompt"] != "") & (rows["status"] != "failed")].drop_duplicates("prompt")
        tokens = {name: int(rows[name].sum()) for name in ("prompt_tokens", "completion_tokens")}
        return {"requests": len(rows), **tokens}

    def best(self, count: int = 5) -> pd.DataFrame:
        """Return the summary's most accurate rows. A maximum over many templates is optimistic."""
        return self.summary().sort_values("accuracy", ascending=False, kind="stable").head(count)

    def select(self, n: int | None = None, **values: Any) -> Results:
        """Keep the rows whose columns have these values (or lists of values), and the first `n` items."""
        rows = self.predictions
        for column, value in values.items():
            check_choice("A column", column, rows.columns)
            wanted = list(value) if isinstance(value, list | tuple | set) else [value]
            if column == "template":
                known = set(self.predictions["template"].unique())
                wanted = [code if code in known else parse_template(code).code for code in wanted]
            if not (kept := rows[column].isin(wanted)).any():
                raise SettingError(
                    f"No row has {column}={value!r}. There are: {rows[column].unique().tolist()[:60]}."
                )
            rows = rows[kept]
        if n is not None:
            rows = rows[rows.groupby(self.item_columns, sort=False).ngroup() < n]
        return Results(rows, {key: self.runs[key] for key in rows["run"].unique()}, self.stopped)

    def reparse(self, parser: Any = None) -> Results:
        """Read the generated replies again, with no model. `parser(reply, choices)` returns a choice or None."""
        rows = self.predictions.copy()
        for key, run in self.runs.items():
            if run["answer"] not in ("generate", "choice"):
                continue
            if not run.get("replies", True):
                raise DataError(f"Run {key} was saved without its replies, so it cannot be parsed again.")
            read = make_reader(run, parser)
            finished = (rows["run"] == key) & rows["status"].isin(["ok", "unparsed"])
            predicted = [read(reply) for reply in rows.loc[finished, "reply"]]
            rows.loc[finished, "predicted"] = pd.array(predicted, dtype=rows["predicted"].dtype)
            rows.loc[finished, "status"] = ["unparsed" if value is None else "ok" for value in predicted]
        return Results(rows.assign(correct=is_correct(rows)), self.runs, self.stopped)

    def save(self, path: PathLike, replies: bool = True) -> Path:
        """Write a .parquet file for `gi.load_results`. `replies=False` omits them, as they can quote the data."""
        rows = self.predictions if replies else self.predictions.assign(reply="")
        runs = self.runs if replies else {key: {**run, "replies": False} for key, run in self.runs.items()}
        return storage.write(path, rows, {"runs": runs, "stopped": self.stopped})

    def export(self, path: PathLike) -> Path:
        """Write the predictions for other programs, as .csv, .tsv, .xlsx, .jsonl or .parquet."""
        return write_table(self.predictions, path)

    def _headline(self) -> str:
        facts = {
            key: sorted({str(run[key]) for run in self.runs.values()} - {""}) for key in ("dataset", "model")
        }
        words = [*facts["dataset"], *facts["model"], *self.predictions["origin"].unique()]
        words += [f"{len(self.items):,} items", f"{self.predictions['template'].nunique()} templates"]
        if failed := (self.predictions["status"] == "failed").sum():
            words.append(f"{failed:,} failed requests counted as wrong")
        return ", ".join([*words, f"stopped early ({self.stopped})"] if self.stopped else words)

    def __repr__(self) -> str:
        return f"<Results: {self._headline()}>"

    def _repr_html_(self) -> str:
        summary = self.summary()
        varying = [
            key for key in ("method", "model", "cot", "answer", "seed", "on") if summary[key].nunique() > 1
        ]
        best = self.best(10)[["template", "n", "accuracy", "low", "high", *varying]]
        table = best.to_html(index=False, float_format="{:.1%}".format)
        more = f"The best 10 of {len(summary)} rows; summary() gives all." if len(summary) > 10 else ""
        return f'<div class="tex2jax_ignore mathjax_ignore">{escape(self._headline())}{table}{more}</div>'


def load_results(*paths: PathLike) -> Results:
    """Open saved results and merge them. A folder stands for every .parquet file in it."""
    files: list[Path] = []
    for path in (Path(path).expanduser() for path in paths):
        files += sorted(path.glob("[!.]*.parquet")) if path.is_dir() else [path]
    if not files:
        raise DataError(
            f"No results in {[str(path) for path in paths]}. Give files written by results.save()."
        )
    tables = map(storage.read, files)
    return Results.merge(Results(rows, header["runs"], header["stopped"]) for rows, header in tables)
