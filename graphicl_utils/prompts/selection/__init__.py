"""Choosing the neighbours and demonstrations that a prompt shows."""

from .picker import Item, LabelledNeighbor, Pick, Picker, Selection
from .selectors import Selector, Selectors

__all__ = ["Item", "LabelledNeighbor", "Pick", "Picker", "Selection", "Selector", "Selectors"]
