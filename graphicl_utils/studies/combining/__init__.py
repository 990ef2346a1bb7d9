"""Calibrating class scores, and weighing templates and the graph's vote against each other."""

from .combination import Combination, load_combination
from .fitting import combine

__all__ = ["Combination", "combine", "load_combination"]
