"""Tables of tests, in which an arm is held against another, a published value or a plain number."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations
from numbers import Real

import pandas as pd

from graphicl_utils.errors import SettingError
from graphicl_utils.evaluation.published import Value
from graphicl_utils.prompts.templates import parse_template
from graphicl_utils.runs.results import Results

from .arms import SPLITS, Arm, Given, arms_of, distinct, grouped, renamed
from .pairing import contrast, grounds, on_shared_items, same_ground, without_votes
from .scoring import identify, score
from .testing import Outcome, against_number, judge, paired, paired_interval

Baseline = Results | Value | float | str
Opponent = Arm | Value | float


def compare(
    results: Given, baseline: Baseline = "XXXX", *, alpha: float = 0.05, correction: str | None = "holm"
) -> pd.DataFrame:
    """Test each template or method against a baseline, correcting for their number.

    A template's code or Results give McNemar's test on the shared items, and `differs` names the settings that
    differ. A published value or a number gets the binomial test, which takes it as exact and so is weaker
    evidence. `correction` is "holm", "fdr" (Benjamini and Hochberg) or None.

    >>> results = gi.recorded.load("cora-nodes").select(template=["XXXX", "XXGS"])
    >>> gi.stats.compare(results)[["template", "difference", "significant"]].values.tolist()
    [['XXGS', 0.255, True]]
    """
    return _tested(opponents(arms_of(results), baseline), alpha, correction)


def differences(results: Given, baseline: Results | str = "XXXX") -> pd.DataFrame:
    """Return each template's or method's lead over a baseline on the same items, with its 95% interval.

    `low` and `high` bound `difference`. Neither they nor `p` are corrected for the number of rows.

    >>> results = gi.recorded.load("cora-nodes").select(template=["XXXX", "XXGS"])
    >>> gi.stats.differences(results)[["difference", "low", "high"]].round(2).values.tolist()
    [[0.26, 0.17, 0.33]]
    """
    if not isinstance(baseline, Results | list | tuple | str):
        raise SettingError(
            "A paired difference needs the baseline's own predictions: give Results or a template's code. "
            "For a number, use gi.stats.compare."
        )
    pairs = [(arm, other) for arm, other in opponents(arms_of(results), baseline) if isinstance(other, Arm)]
    ends = pd.DataFrame([paired_interval(*pair) for pair in pairs], columns=["low", "high"])
    return _tested(pairs).drop(columns=["p_adjusted", "significant"]).join(ends)


def pairwise(results: Given, *, alpha: float = 0.05, correction: str | None = "holm") -> pd.DataFrame:
    """Test every two templates or methods on a dataset and split, correcting for the number of pairs.

    >>> len(gi.stats.pairwise(gi.recorded.load("cora-nodes").select(template=["XXXX", "XXGS", "1'SXX"])))
    3
    """
    groups = grounds(distinct(arms_of(results)))
    return _tested([pair for group in groups for pair in combinations(group, 2)], alpha, correction)


def tied_with_best(results: Given, *, alpha: float = 0.05, correction: str | None = "holm") -> pd.DataFrame:
    """Rank each dataset's and split's templates and methods. `tied` ones cannot be told from the best.

    The correction covers all pairs, since any might have come first, so with few items nearly all are tied.
    Votes appear beside their templates, in `vote`, and are ranked only where the template was not run.

    >>> results = gi.recorded.load("cora-nodes").select(template=["XXXX", "XXGS", "1'SXX"])
    >>> gi.stats.tied_with_best(results).query("tied")["template"].tolist()
    ["1'SXX", 'XXGS']
    """
    arms = arms_of(results)
    groups = grounds(distinct(without_votes(arms)))
    return pd.concat([rank([group], arms, alpha, correction) for group in groups], ignore_index=True)


def rank(
    groups: Sequence[Sequence[Arm]], arms: Sequence[Arm], alpha: float = 0.05, correction: str | None = "holm"
) -> pd.DataFrame:
    """Order each group on its shared items, and test its arms against its best. `arms` may hold their votes."""
    groups = [sorted(on_shared_items(group), key=lambda arm: -arm.accuracy) for group in groups]
    # The best was chosen after seeing the answers, so any pair could have been the one tested.
    pairs = [pair for group in groups for pair in combinations(group, 2)]
    judged = judge([paired(*pair) for pair in pairs], alpha, correction)
    tests = dict(zip(pairs, judged.itertuples(), strict=True))
    rows = []
    for best, *others in groups:
        rows.append({**score(best, arms), "behind": 0.0, "p_adjusted": float("nan"), "tied": True})
        for arm in others:
            test = tests[best, arm]
            verdict = {"behind": test.difference, "p_adjusted": test.p_adjusted, "tied": not test.significant}
            rows.append({**score(arm, arms), **verdict})
    return pd.DataFrame(rows)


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


def _tested(
    pairs: Sequence[tuple[Arm, Opponent]], alpha: float = 0.05, correction: str | None = "holm"
) -> pd.DataFrame:
    if not pairs:
        raise SettingError("These results hold only one result for each dataset. Run another to compare.")
    names = pd.DataFrame(
        identify(arm)
        | {"against": source(other), "differs": contrast(arm, other) if isinstance(other, Arm) else ""}
        for arm, other in pairs
    )
    return names.join(judge([contest(*pair) for pair in pairs], alpha, correction))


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
