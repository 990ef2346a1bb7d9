"""Predictions with their provenance, and the file that keeps them."""

from .table import Results, load_results

__all__ = ["Results", "load_results"]
