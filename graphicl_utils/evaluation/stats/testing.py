"""Whether two accuracies differ, and the correction for asking that many times."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Real
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy import stats

from graphicl_utils.errors import SettingError, check_choice

from .arms import Arm
from .pairing import on_shared_items

CORRECTIONS = {"holm": "Holm's correction", "fdr": "false discovery rate control", None: "no correction"}


class Outcome(NamedTuple):
    """A test on `n` items, of which the first arm alone got `wins` right and the second alone `losses`."""

    n: int
    accuracy: float
    baseline: float
    difference: float
    wins: float
    losses: float
    p: float


def paired(arm: Arm, other: Arm) -> Outcome:
    """Test on the shared items: McNemar's exact test, or, for means over seeds or templates, `_mean_p`."""
    arm, other = on_shared_items([arm, other])
    ours, theirs = arm.hits.to_numpy(), other.hits.to_numpy()
    gaps = ours - theirs
    wins, losses = gaps[gaps > 0].sum(), np.abs(gaps[gaps < 0]).sum()
    if (noise := _seed_noise([arm, other])) or not np.isin(gaps, (-1, 0, 1)).all():
        p = _mean_p(gaps, noise)
    else:
        p = _sign_p(int(wins), int(losses))
    return Outcome(len(gaps), ours.mean(), theirs.mean(), gaps.mean(), wins, losses, p)


def paired_interval(arm: Arm, other: Arm) -> tuple[float, float]:
    """Return the 95% interval of the difference on the shared items, as Bonett and Price (2012) give it.

    They add one win and one loss, which keeps the interval honest when the arms seldom disagree.
    """
    arm, other = on_shared_items([arm, other])
    gaps = np.append(arm.hits.to_numpy() - other.hits.to_numpy(), [1, -1])
    variance = gaps.var() / len(gaps) + sum(part for part, _ in _seed_noise([arm, other]))
    half = stats.norm.ppf(0.975) * np.sqrt(variance)
    return max(-1.0, float(gaps.mean() - half)), min(1.0, float(gaps.mean() + half))


def across_splits(gaps: pd.Series) -> float:
    """Return the p of a paired t-test, given the difference of the scores on each split."""
    gaps = gaps.round(12)
    if gaps.nunique() == 1:  # With no spread t is infinite, however few the splits.
        return _sign_p(int((gaps > 0).sum()), int((gaps < 0).sum()))
    return float(stats.ttest_1samp(gaps, 0).pvalue)


def against_number(arm: Arm, level: float) -> Outcome:
    """Test against an accuracy that is taken as exact, since its items are unknown: the binomial test."""
    n, right = len(arm.hits), float(arm.hits.sum())
    if noise := _seed_noise([arm]):
        p = _t_p(abs(arm.accuracy - level) - 0.5 / n, level * (1 - level) / n, noise)
    else:
        p = float(stats.binomtest(round(right), n, level).pvalue)
    return Outcome(n, arm.accuracy, level, arm.accuracy - level, np.nan, np.nan, p)


def judge(outcomes: Sequence[Outcome], alpha: float = 0.05, correction: str | None = "holm") -> pd.DataFrame:
    """Lay out one family of tests, with `p_adjusted` and `significant`."""
    if not isinstance(alpha, Real) or not 0 < float(alpha) < 1:
        raise SettingError(f"alpha is a rate of false alarms between 0 and 1, such as 0.05, not {alpha!r}.")
    table = pd.DataFrame(list(outcomes), columns=Outcome._fields)
    adjusted = adjust(table["p"], correction)
    return table.assign(p_adjusted=adjusted, significant=adjusted < alpha)


def adjust(p: ArrayLike, correction: str | None = "holm") -> NDArray[np.float64]:
    """Correct p-values for their number: "holm", "fdr" (Benjamini and Hochberg) or None."""
    check_choice("correction", correction, CORRECTIONS)
    values = np.array(p, float)
    if correction is None or not len(values):
        return values
    if correction == "fdr":
        return stats.false_discovery_control(values)
    # SciPy lacks Holm's method. The tests hold these lines to statsmodels'.
    order = np.argsort(values, kind="stable")
    values[order] = np.maximum.accumulate(values[order] * np.arange(len(values), 0, -1))
    return values.clip(max=1)


def _sign_p(wins: int, losses: int) -> float:
    # The value of stats.binomtest at a tenth of its cost, since a ranking of 55 templates tests 1,485 pairs.
    return min(1.0, 2 * float(stats.binom.cdf(min(wins, losses), wins + losses, 0.5)))


def _seed_noise(arms: Sequence[Arm]) -> list[tuple[float, int]]:
    """Return, for each arm whose seeds disagree, the variance of their mean and its degrees of freedom."""
    repeats = [arm.by_seed.to_numpy() for arm in arms if len(arm.by_seed) > 1]
    return [(seeds.var(ddof=1) / len(seeds), len(seeds) - 1) for seeds in repeats if np.ptp(seeds)]


def _mean_p(gaps: NDArray[np.float64], noise: list[tuple[float, int]]) -> float:
    """McNemar's statistic with continuity correction, for fractional gaps, with the seeds' variance added.

    Each item counts once: pooling seeds as if they were new items would multiply the evidence.
    """
    n = len(gaps)
    return _t_p((abs(gaps.sum()) - np.abs(gaps).max()) / n, float(gaps @ gaps) / n**2, noise)


def _t_p(distance: float, item_variance: float, noise: list[tuple[float, int]]) -> float:
    if distance <= 0:
        return 1.0
    variance = item_variance + sum(part for part, _ in noise)
    # Welch and Satterthwaite's degrees of freedom: a few seeds say little about their own variance.
    freedom = variance**2 / sum(part**2 / df for part, df in noise) if noise else np.inf
    return 2 * float(stats.t.sf(distance / np.sqrt(variance), freedom))
