"""What an arm is held against: a template, measured results, a published value, a plain number or its vote."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from numbers import Real

from graphicl_utils.errors import SettingError
from graphicl_utils.evaluation.published import Value
from graphicl_utils.prompts.templates import parse_template
from graphicl_utils.runs.results import Results

from .arms import SPLITS, Arm, arms_of, distinct, grouped, renamed
from .pairing import same_ground
from .testing import Outcome, against_number, paired

Baseline = Results | Value | float | str
Opponent = Arm | Value | float

_SELECTION = (
    *("kind", "fingerprint", "split", "on", "max_neighbors", "max_demonstrations", "exclude_neighbors"),
    *("embeddings", "ablation", "order"),
)
"""The settings that decide which labels a prompt shows, and in what order."""


def opponents(arms: Sequence[Arm], baseline: Baseline) -> list[tuple[Arm, Opponent]]:
    """Give each arm its opponent: of its own split, and of its own template if the baseline has several."""
    if isinstance(baseline, str):
        return _against_template(arms, baseline)
    arms = distinct(arms)
    if isinstance(baseline, Results | list | tuple):
        return _against_results(arms, distinct(arms_of(baseline)))
    if isinstance(baseline, Value):
        for kind, dataset in {(arm.settings["kind"], arm.settings["dataset"]) for arm in arms}:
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
    for vote in (vote for name in windows for vote in votes if vote.settings.get("fitted_to") == name):
        if _selection(vote) == _selection(arm):
            same_seeds = vote.rows[vote.rows["seed"].isin(arm.rows["seed"].unique())]
            if arm.hits.index.isin(same_seeds.index).all():
                return replace(vote, rows=same_seeds).on(arm.hits.index)
    return None


def without_votes(arms: Sequence[Arm]) -> list[Arm]:
    """Leave out the votes that have a template's row to stand beside."""
    prompted = [arm for arm in arms if arm.method == "llm"]

    def accompanies(vote: Arm) -> bool:
        return any(arm.template == vote.template and same_ground(arm, vote) for arm in prompted)

    return [arm for arm in arms if arm.method != "vote" or not accompanies(arm)]


def _selection(arm: Arm) -> list[object]:
    selectors = [arm.settings["selectors"].get(letter) for letter in arm.template]
    return [*map(arm.settings.get, _SELECTION), *selectors]


def _against_template(arms: Sequence[Arm], name: str) -> list[tuple[Arm, Opponent]]:
    code = name if any(arm.template == name for arm in arms) else parse_template(name).code
    named = [arm for arm in without_votes(arms) if arm.template == code]
    if not named:
        raise SettingError(f"These results do not hold {code}. Run it too, or choose another baseline.")
    pairs: list[tuple[Arm, Opponent]] = []
    own, different = {arm.key(): arm for arm in named}, distinct(named)
    for arm in distinct([arm for arm in arms if arm not in named]):
        near = [other for other in different if same_ground(arm, other)]
        if other := near[0] if len(near) == 1 else own.get(arm.key()):
            pairs.append((arm, other))
    return pairs


def _against_results(arms: Sequence[Arm], others: list[Arm]) -> list[tuple[Arm, Opponent]]:
    methods = grouped(renamed(others, SPLITS), lambda arm: (arm.method, arm.settings["model"], arm.variant))
    if len(methods) > 1:
        runs = list(dict.fromkeys(run for arm in methods[0] for run in arm.by_seed.index))
        raise SettingError(
            f"The baseline holds several methods or settings: {'; '.join(m[0].label for m in methods[:6])}.\n"
            f"Choose one, as in baseline.select(run={runs!r})."
        )
    several = len({other.template for other in others}) > 1
    pairs: list[tuple[Arm, Opponent]] = []
    for arm in arms:
        if found := [other for other in others if other.template == arm.template or not several]:
            pairs.append((arm, next((other for other in found if same_ground(arm, other)), found[0])))
    if not pairs:
        raise SettingError(
            "The baseline holds several templates, and none that these results have. "
            f"Choose one, as in baseline.select(template={others[0].template!r})."
        )
    return pairs
