"""Tables of tests between templates and methods."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations

import pandas as pd

from ..errors import SettingError
from .arms import Arm, Given, arms_of, grouped, on_shared_items
from .baselines import Baseline, contest, opponents, source
from .scoring import identify, score
from .testing import judge, paired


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


def pairwise(results: Given, *, alpha: float = 0.05, correction: str | None = "holm") -> pd.DataFrame:
    """Test every two templates or methods on a dataset, correcting for the number of pairs."""
    groups = grouped(arms_of(results), lambda arm: arm.graph)
    pairs = [pair for group in groups for pair in combinations(group, 2)]
    if not pairs:
        raise SettingError("There is only one result for each dataset. Run another template to compare.")
    names = pd.DataFrame([{**identify(arm), "against": source(other)} for arm, other in pairs])
    return names.join(judge([paired(*pair) for pair in pairs], alpha, correction))


def tied_with_best(results: Given, *, alpha: float = 0.05, correction: str | None = "holm") -> pd.DataFrame:
    """Rank each dataset's templates and methods. `tied` marks those that cannot be told from the best.

    Votes appear beside their templates, in `vote`, unless the results hold nothing else.
    """
    arms = arms_of(results)
    prompted = {arm.template for arm in arms if arm.method == "llm"}
    ranked = [arm for arm in arms if not (arm.method == "vote" and arm.template in prompted)]
    groups = grouped(ranked, lambda arm: arm.graph)
    return pd.concat([rank(group, arms, alpha, correction) for group in groups], ignore_index=True)


def rank(
    rivals: Sequence[Arm], arms: Sequence[Arm], alpha: float = 0.05, correction: str | None = "holm"
) -> pd.DataFrame:
    """Order `rivals` on their shared items, and test each against the first. `arms` may hold their votes."""
    rivals = sorted(on_shared_items(rivals), key=lambda arm: -arm.accuracy)
    # The best was chosen after seeing the answers, so any pair could have been the one tested.
    tests = judge([paired(*pair) for pair in combinations(rivals, 2)], alpha, correction)[: len(rivals) - 1]
    return pd.DataFrame([score(arm, arms) for arm in rivals]).assign(
        behind=[0.0, *tests["difference"]],
        p_adjusted=[float("nan"), *tests["p_adjusted"]],
        tied=[True, *~tests["significant"]],
    )
