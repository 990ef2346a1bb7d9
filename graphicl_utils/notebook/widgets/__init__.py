"""Interactive views for Jupyter: the prompt explorer, the results browser and a running sweep."""

from .browser import browse
from .explorer import explore
from .live import LiveSweep

__all__ = ["LiveSweep", "browse", "explore"]
