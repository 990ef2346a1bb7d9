"""Accuracy by template, with its interval and with what went wrong."""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import lru_cache

import pandas as pd

from .record import Run, variants
from .schema import RUN_COLUMNS, STATUSES, origin_of


@lru_cache(maxsize=4096)
def wilson(correct: float, total: int) -> tuple[float, float]:
    """Return Wilson's 95% interval. A count that is a mean over repeats is rounded outwards."""
    from scipy.stats import binomtest  # It takes a second to import.

    ends = [binomtest(k, total).proportion_ci(method="wilson") for k in {int(correct), math.ceil(correct)}]
    return float(min(end.low for end in ends)), float(max(end.high for end in ends))


def summarize(predictions: pd.DataFrame, runs: Iterable[Run]) -> pd.DataFrame:
    """Return one row for each run and template. Every item with a known truth is in the denominator."""
    rows = predictions[predictions["truth"].notna()]
    statuses = dict.fromkeys([*STATUSES, *rows["status"].unique()])
    faults = {status: rows["status"] == status for status in statuses if status != "ok"}
    groups = rows.assign(**faults, shortened=rows["cuts"] > 0).groupby(["run", "template"], sort=False)
    n, correct = groups.size(), groups["correct"].sum()
    ends = pd.DataFrame(map(wilson, correct, n), n.index, ["low", "high"], dtype=float)
    counts = groups[
        [*faults, "second_turn", "missing", "shortened", "prompt_tokens", "completion_tokens"]
    ].sum()
    shares = [groups["yes_share"].mean()] if "source" in rows else []
    facts = [groups[list(RUN_COLUMNS)].first(), groups["origin"].agg(origin_of)]
    summary = pd.concat(
        [n.rename("n"), (correct / n).rename("accuracy"), ends, counts, *shares, *facts], axis=1
    )
    summary = summary.reset_index()
    return summary.assign(variant=summary["run"].map(variants(runs)), run=summary.pop("run"))
