"""Accuracy by template, with its interval and with what went wrong."""

from __future__ import annotations

from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from .schema import RUN_COLUMNS, STATUSES


def wilson(correct: ArrayLike, total: ArrayLike, confidence: float = 0.95) -> tuple[Any, Any]:
    """Return Wilson's interval for proportions: SciPy's formula, on arrays and without its slow import."""
    hits, n, z = (
        np.asarray(correct, float),
        np.asarray(total, float),
        NormalDist().inv_cdf((1 + confidence) / 2),
    )
    centre = (hits + z * z / 2) / (n + z * z)
    half = z * np.sqrt(hits * (n - hits) / n + z * z / 4) / (n + z * z)
    return np.where(hits == 0, 0.0, centre - half), np.where(hits == n, 1.0, centre + half)


def summarize(predictions: pd.DataFrame) -> pd.DataFrame:
    """Return one row for each run and template. Every item with a known truth is in the denominator."""
    rows = predictions[predictions["truth"].notna()]
    faults = {status: rows["status"] == status for status in STATUSES[1:]}
    groups = rows.assign(**faults, shortened=rows["cuts"] > 0).groupby(["run", "template"], sort=False)
    n, correct = groups.size(), groups["correct"].sum()
    low, high = wilson(correct, n)
    summary = pd.DataFrame({"n": n, "accuracy": correct / n, "low": low, "high": high})
    counts = groups[[*faults, "missing", "shortened", "prompt_tokens", "completion_tokens"]].sum()
    shares = [groups["yes_share"].mean()] if "source" in rows else []
    summary = pd.concat([summary, counts, *shares, groups[list(RUN_COLUMNS)].first()], axis=1).reset_index()
    return summary[[*summary.columns[1:], "run"]]
