"""Statistics on Results, or on a list of them. Each function returns a DataFrame; `gi.analyses` adds figures.

A row is an *arm*: one method under one template and one set of settings, which its `variant` names. Runs that
differ only in `seed` make one arm, in which an item counts once, and so do runs that gave the same prompts and
answers. Each split is scored on its own items. A changed copy of a graph pairs with the original if it keeps
its nodes in order, its truths, and its texts, edges or own ids.
"""

from .comparing import compare, differences, pairwise, tied_with_best
from .scoring import by_agreement, by_degree, confusion, per_class, scores, seed_spread

__all__ = [
    "by_agreement",
    "by_degree",
    "compare",
    "confusion",
    "differences",
    "pairwise",
    "per_class",
    "scores",
    "seed_spread",
    "tied_with_best",
]
