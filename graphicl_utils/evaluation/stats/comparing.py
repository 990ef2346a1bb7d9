"""Tables of tests between templates and methods."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations

import pandas as pd

from graphicl_utils.errors import SettingError
from graphicl_utils.runs.results import Results

from .arms import Arm, Given, arms_of, grouped, on_shared_items
from .baselines import Baseline, contest, opponents, source, without_votes
from .scoring import identify, score
from .testing import judge, paired, paired_interval


def compare(
    results: Given, baseline: Baseline = "XXXX", *, alpha: float = 0.05, correction: str | None = "holm"
) -> pd.DataFrame:
    """Test each template or method against a baseline, correcting for their number.

    A template's code or Results give paired tests on the shared items. A published value or a number
    is taken as exact. `correction` is "holm", "fdr" or None.
    """
    pairs = opponents(arms_of(results), baseline)
    if not pairs:
        raise SettingError("These results hold only the baseline. Run another template to compare with it.")
    names = pd.DataFrame([{**identify(arm), "against": source(other)} for arm, other in pairs])
    return names.join(judge([contest(*pair) for pair in pairs], alpha, correction))


def differences(results: Given, baseline: Results | str = "XXXX") -> pd.DataFrame:
    """Return each template's or method's lead over a baseline on the same items, with its 95% interval.

    `low` and `high` bound `difference`. Neither they nor `p` are corrected for the number of rows.
    """
    if not isinstance(baseline, Results | str):
        raise SettingError(
            "A paired difference needs the baseline's own predictions: give Results or a template's code. "
            "For a number, use gi.stats.compare."
        )
    rows = []
    for arm, other in opponents(arms_of(results), baseline):
        assert isinstance(other, Arm)
        low, high = paired_interval(arm, other)
        outcome = paired(arm, other)._asdict()
        rows.append({**identify(arm), "against": source(other), **outcome, "low": low, "high": high})
    if not rows:
        raise SettingError("These results hold only the baseline. Run another template to compare with it.")
    return pd.DataFrame(rows)


def pairwise(results: Given, *, alpha: float = 0.05, correction: str | None = "holm") -> pd.DataFrame:
    """Test every two templates or methods on a dataset, correcting for the number of pairs."""
    groups = grouped(arms_of(results), lambda arm: arm.ground)
    pairs = [pair for group in groups for pair in combinations(group, 2)]
    if not pairs:
        raise SettingError("There is only one result for each dataset. Run another template to compare.")
    names = pd.DataFrame([{**identify(arm), "against": source(other)} for arm, other in pairs])
    return names.join(judge([paired(*pair) for pair in pairs], alpha, correction))


def tied_with_best(results: Given, *, alpha: float = 0.05, correction: str | None = "holm") -> pd.DataFrame:
    """Rank each dataset's templates and methods. `tied` marks those that cannot be told from the best.

    Votes appear beside their templates, in `vote`, and are ranked only where the template was not run.
    """
    arms = arms_of(results)
    groups = grouped(without_votes(arms), lambda arm: arm.ground)
    return pd.concat([rank([group], arms, alpha, correction) for group in groups], ignore_index=True)


def rank(
    groups: Sequence[Sequence[Arm]], arms: Sequence[Arm], alpha: float = 0.05, correction: str | None = "holm"
) -> pd.DataFrame:
    """Order each group on its shared items, and test its arms against its best. `arms` may hold their votes."""
    groups = [sorted(on_shared_items(group), key=lambda arm: -arm.accuracy) for group in groups]
    # The best was chosen after seeing the answers, so any pair could have been the one tested.
    pairs = [pair for group in groups for pair in combinations(group, 2)]
    tests = dict(
        zip(pairs, judge([paired(*pair) for pair in pairs], alpha, correction).itertuples(), strict=True)
    )
    rows = []
    for best, *others in groups:
        rows.append({**score(best, arms), "behind": 0.0, "p_adjusted": float("nan"), "tied": True})
        for arm in others:
            test = tests[best, arm]
            verdict = {"behind": test.difference, "p_adjusted": test.p_adjusted, "tied": not test.significant}
            rows.append({**score(arm, arms), **verdict})
    return pd.DataFrame(rows)
