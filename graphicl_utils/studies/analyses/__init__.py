"""The paper's analyses, and a few that it lacks, on any results.

Each returns an Analysis, with `.table`, `.figure()`, `.to_latex()` and `.to_csv()`.
"""

from .ablations import cot, hops, selectors
from .analysis import Analysis
from .claims import findings
from .comparisons import cross_domain, in_domain, links, models
from .diagnoses import by_agreement, by_degree, confusion, per_class, ranking
from .variation import varied

__all__ = [
    "Analysis",
    "by_agreement",
    "by_degree",
    "confusion",
    "cot",
    "cross_domain",
    "findings",
    "hops",
    "in_domain",
    "links",
    "models",
    "per_class",
    "ranking",
    "selectors",
    "varied",
]
