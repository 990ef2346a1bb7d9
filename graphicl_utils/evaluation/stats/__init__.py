"""Statistics on results. Each function returns a DataFrame; `gi.analyses` adds figures."""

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
