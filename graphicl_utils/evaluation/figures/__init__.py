"""Figures. Each function returns a matplotlib Figure, which shows itself in a notebook."""

from .canvas import save_figure
from .heat_maps import heat_map

__all__ = ["heat_map", "save_figure"]
