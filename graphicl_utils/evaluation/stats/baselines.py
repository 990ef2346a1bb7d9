"""What an arm is held against: a template, measured results, a published value or a plain number."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Real

from graphicl_utils.errors import SettingError
from graphicl_utils.evaluation.published import Value
from graphicl_utils.prompts.templates import parse_template
from graphicl_utils.runs.results import Results

from .arms import Arm, arms_of
from .testing import Outcome, against_number, paired

Baseline = Results | Value | float | str
Opponent = Arm | Value | float

_SELECTION = (
    *("split", "on", "max_neighbors", "max_demonstrations", "exclude_neighbors"),
    *("embeddings", "selectors", "ablation"),
)


def opponents(arms: Sequence[Arm], baseline: Baseline) -> list[tuple[Arm, Opponent]]:
    """Give each arm its opponent. Votes under several templates meet the arms of the same template."""
    if isinstance(baseline, str):
        return _against_template(arms, baseline)
    if isinstance(baseline, Results | list | tuple):
        return _against_results(arms, arms_of(baseline))
    if isinstance(baseline, Value):
        for kind, dataset, _ in {arm.graph for arm in arms}:
            if (kind, dataset) != (baseline.task, baseline.dataset):
                raise SettingError(
                    f"This published value is of the {baseline.task} task on {baseline.dataset}, and the results "
                    f"are of the {kind} task on {dataset}. Choose another, or measure one with gi.baseline."
                )
        return [(arm, baseline) for arm in arms]
    if isinstance(baseline, bool) or not isinstance(baseline, Real) or not 0 <= float(baseline) <= 1:
        raise SettingError(
            f"The baseline is an accuracy from 0 to 1, such as 0.9018, not {baseline!r}.\n"
            "It can also be a template's code, the results of gi.baseline or a gi.published.value."
        )
    return [(arm, float(baseline)) for arm in arms]


def contest(arm: Arm, opponent: Opponent) -> Outcome:
    return paired(arm, opponent) if isinstance(opponent, Arm) else against_number(arm, float(opponent))


def source(opponent: Opponent) -> str:
    """Say what an opponent is, and where its number comes from."""
    if not isinstance(opponent, Arm):
        return opponent.label if isinstance(opponent, Value) else "given"
    seeds = f", mean of {len(opponent.by_seed)} seeds" if len(opponent.by_seed) > 1 else ""
    return f"{opponent.origin}: {opponent.label}{seeds}"


def vote_for(arm: Arm, arms: Sequence[Arm]) -> Arm | None:
    """Find the vote of the very labels that this arm's prompts showed, on all of its items."""
    if arm.method != "llm":
        return None
    votes = [other for other in arms if other.method == "vote" and other.template == arm.template]
    # A vote that was fitted to this model's window saw the same cuts, so it comes first.
    windows = (arm.settings["model"], None)
    for other in (vote for name in windows for vote in votes if vote.settings.get("fitted_to") == name):
        if other.graph == arm.graph and all(
            other.settings[name] == arm.settings[name] for name in _SELECTION
        ):
            same_seeds = other.rows[other.rows["seed"].isin(arm.rows["seed"].unique())]
            if arm.hits.index.isin(same_seeds.index).all():
                return Arm(other.template, other.settings, other.variant, same_seeds).on(arm.hits.index)
    return None


def without_votes(arms: Sequence[Arm]) -> list[Arm]:
    """Leave out the votes that have a template's row to stand beside."""
    prompted = {(arm.ground, arm.template) for arm in arms if arm.method == "llm"}
    return [arm for arm in arms if arm.method != "vote" or (arm.ground, arm.template) not in prompted]


def _against_template(arms: Sequence[Arm], name: str) -> list[tuple[Arm, Opponent]]:
    code = name if any(arm.template == name for arm in arms) else parse_template(name).code
    named = [arm for arm in without_votes(arms) if arm.template == code]
    if not named:
        raise SettingError(f"These results do not hold {code}. Run it too, or choose another baseline.")
    own = {arm.key(): arm for arm in named}
    pairs = [(arm, named[0] if len(named) == 1 else own.get(arm.key())) for arm in arms if arm not in named]
    return [(arm, other) for arm, other in pairs if other and other.graph == arm.graph]


def _against_results(arms: Sequence[Arm], others: list[Arm]) -> list[tuple[Arm, Opponent]]:
    if len(others) == 1:
        return [(arm, others[0]) for arm in arms]
    if len({(other.key(), other.variant) for other in others}) > 1:
        labels = list(dict.fromkeys(other.label for other in others))
        raise SettingError(
            f"The baseline holds several methods or settings: {'; '.join(labels[:6])}.\n"
            f"Choose one, as in baseline.select(run={others[0].by_seed.index.tolist()!r})."
        )
    by_template = {other.template: other for other in others}
    if not any(arm.template in by_template for arm in arms):
        raise SettingError(
            "The baseline holds several templates, and none that these results have. "
            f"Choose one, as in baseline.select(template={others[0].template!r})."
        )
    return [(arm, by_template[arm.template]) for arm in arms if arm.template in by_template]
