"""The paper's analyses, and a few that it lacks, on any Results or list of them. Each returns an Analysis.

The paper's own rows for the dataset follow yours, unless you pass `published=False`.
"""

from .ablations import cot, hops, selectors
from .analysis import Analysis
from .claims import findings
from .comparisons import cross_domain, in_domain, links, models
from .costs import cost
from .diagnoses import by_agreement, by_degree, confusion, per_class, ranking
from .variation import varied

__all__ = [
    "Analysis",
    "by_agreement",
    "by_degree",
    "confusion",
    "cost",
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
