"""Predictions with their provenance, and the file that keeps them."""

from .record import Run
from .table import Results, load_results, make_results

__all__ = ["Results", "Run", "load_results", "make_results"]
