"""What the analyses have in common: the paper's rows, the notes and the dot plot."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import pandas as pd
from matplotlib.figure import Figure

from graphicl_utils.errors import SettingError
from graphicl_utils.evaluation import published
from graphicl_utils.evaluation.figures.charts import dots
from graphicl_utils.evaluation.stats.arms import Arm, grouped, join_words
from graphicl_utils.evaluation.stats.caveats import caveats
from graphicl_utils.evaluation.stats.pairing import vote_for
from graphicl_utils.evaluation.stats.scoring import score
from graphicl_utils.evaluation.stats.testing import judge, paired
from graphicl_utils.prompts.templates import parse_template

from . import layout
from .analysis import Analysis, with_caveats

PAIRED = "Tests are paired on shared items, with Holm's correction."


def model_runs(arms: Sequence[Arm]) -> list[list[Arm]]:
    """Gather each model's templates under one set of settings."""
    runs = grouped((arm for arm in arms if arm.method == "llm"), Arm.key)
    if not runs:
        raise SettingError("These results hold no model's answers. Give the results of gi.sweep.")
    return runs


def against(pairs: Sequence[tuple[Arm, Arm | None]], arms: Sequence[Arm]) -> pd.DataFrame:
    """Return each arm's row, with its test against its reference if it has one."""
    outcomes = {at: paired(arm, other) for at, (arm, other) in enumerate(pairs) if other}
    tests = judge(list(outcomes.values())).set_axis(list(outcomes))[["difference", "p_adjusted"]]
    return pd.DataFrame(score(arm, arms) for arm, _ in pairs).drop(columns="method").join(tests.astype(float))


def gain(arm: Arm | None, other: Arm | None) -> float:
    """Return one arm's accuracy relative to another's, as the paper gives its gains."""
    if arm is None or other is None or arm is other or not other.accuracy:
        return float("nan")
    return arm.accuracy / other.accuracy - 1


def paper_rows(arms: Sequence[Arm], *tables: int) -> pd.DataFrame:
    """Return what these tables of the paper print for the arms' tasks and datasets."""
    rows = published.table(*tables)
    wanted = [(arm.settings["kind"], arm.settings["dataset"]) for arm in arms]
    rows = rows[pd.MultiIndex.from_frame(rows[["task", "dataset"]]).isin(wanted) & rows["accuracy"].notna()]
    return rows.assign(origin=[f"published (Table {n})" for n in rows["table"]], variant="", answer="")


def beside(ours: pd.DataFrame, theirs: pd.DataFrame) -> pd.DataFrame:
    """Put the paper's rows after each dataset's own, with the paper's inconsistencies in `note`."""
    table = pd.concat([ours.assign(note=""), theirs[theirs.columns.intersection([*ours, "note"])]])
    order = table.groupby(["task", "dataset"], sort=False).ngroup().to_numpy().argsort(kind="stable")
    return table.iloc[order].reset_index(drop=True)


def usual_notes(table: pd.DataFrame, arms: Sequence[Arm]) -> list[str]:
    """Say what a reader must know of any table: its caveats, faults, votes and the paper's rows."""
    notes: list[str] = [*caveats(arms)]
    statuses = pd.concat([arm.rows["status"] for arm in arms]).value_counts().drop("ok", errors="ignore")
    if len(statuses):
        notes.append(f"Counted as wrong: {', '.join(f'{n:,} {name}' for name, n in statuses.items())}.")
    if second := sum(arm.rows["second_turn"].sum() for arm in arms):
        notes.append(f"{second:,} answers come from a second turn.")
    if "vote" in table and table["vote"].notna().any():
        notes.append("Vote is the accuracy of the commonest label in the prompt, with no model.")
    elif "vote" in table and any(_lacks_vote(arm, arms) for arm in arms):
        notes.append('To see what the labels alone achieve, add gi.baseline(task, "vote", template=...).')
    if not layout.measured(table).all():
        notes.append("Published rows come from other models, prompts and perhaps items, and are not tested.")
    if "note" in table and (table["note"] != "").any():
        notes.append("The table's note column remarks on the paper's own numbers.")
    return notes


def shows_labels(code: str) -> bool:
    template = parse_template(code)
    return template.labelled or bool(template.scope)


def _lacks_vote(arm: Arm, arms: Sequence[Arm]) -> bool:
    return arm.method == "llm" and shows_labels(arm.template) and not vote_for(arm, arms)


def labels(table: pd.DataFrame, columns: Sequence[str]) -> list[str]:
    """Name each row by these columns, less what the caption says."""
    kept = [name for name in columns if name not in layout.shared(table)]
    return [join_words(*row) for row in table[kept].fillna("").astype(str).to_numpy()]


def dot_plot(
    rows: Sequence[str],
    series: Sequence[str] = (),
    prepare: Callable[[pd.DataFrame], pd.DataFrame] | None = None,
) -> Callable[[Analysis], Figure]:
    """Return a drawing in which `rows` name each line of dots, and `series` and the origin colour them."""

    def draw(analysis: Analysis) -> Figure:
        table = prepare(analysis.table) if prepare else analysis.table
        own = table[layout.measured(table)]
        # The caption names the measured rows' model and variant if they have only one.
        said = {"model", "variant"} & set(layout.shared(own))
        unsaid = table.assign(**{name: table[name].mask(layout.measured(table), "") for name in said})
        table = table.assign(
            row=labels(unsaid, rows),
            series=[join_words(*row) for row in table[[*series, "origin"]].to_numpy()],
            panel=table["dataset"] + table["task"].map({"node": "", "link": ", links"}),
        )
        caption = "Measured: " * (0 < len(own) < len(table)) + layout.caption(own)
        return dots(table, analysis.title, with_caveats(caption, analysis))

    return draw
