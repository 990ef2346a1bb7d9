"""Tables of tests between templates and methods."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations

import pandas as pd

from graphicl_utils.errors import SettingError
from graphicl_utils.runs.results import Results

from .arms import Arm, Given, arms_of, distinct
from .opponents import Baseline, Opponent, contest, opponents, source, without_votes
from .pairing import contrast, grounds, on_shared_items
from .scoring import identify, score
from .testing import judge, paired, paired_interval


def compare(
    results: Given, baseline: Baseline = "XXXX", *, alpha: float = 0.05, correction: str | None = "holm"
) -> pd.DataFrame:
    """Test each template or method against a baseline, correcting for their number.

    A template's code or Results give paired tests on the shared items, and `differs` names the settings that
    differ. A published value or a number is taken as exact. `correction` is "holm", "fdr" or None.
    """
    return _tested(opponents(arms_of(results), baseline), alpha, correction)


def differences(results: Given, baseline: Results | str = "XXXX") -> pd.DataFrame:
    """Return each template's or method's lead over a baseline on the same items, with its 95% interval.

    `low` and `high` bound `difference`. Neither they nor `p` are corrected for the number of rows.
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
    """Test every two templates or methods on a dataset and split, correcting for the number of pairs."""
    groups = grounds(distinct(arms_of(results)))
    return _tested([pair for group in groups for pair in combinations(group, 2)], alpha, correction)


def tied_with_best(results: Given, *, alpha: float = 0.05, correction: str | None = "holm") -> pd.DataFrame:
    """Rank each dataset's and split's templates and methods. `tied` ones cannot be told from the best.

    Votes appear beside their templates, in `vote`, and are ranked only where the template was not run.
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


def _tested(
    pairs: Sequence[tuple[Arm, Opponent]], alpha: float = 0.05, correction: str | None = "holm"
) -> pd.DataFrame:
    if not pairs:
        raise SettingError(
            "These results hold only one result for each dataset. Run another to compare it with."
        )
    names = pd.DataFrame(
        identify(arm)
        | {"against": source(other), "differs": contrast(arm, other) if isinstance(other, Arm) else ""}
        for arm, other in pairs
    )
    return names.join(judge([contest(*pair) for pair in pairs], alpha, correction))
