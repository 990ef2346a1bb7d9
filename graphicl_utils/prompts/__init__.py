"""From a graph and a template to the messages that a model reads.

One node's path is tasks/nodes.py, tasks/base.py, templates.py, selection.py and render.py.
"""

import sys

from . import selection
from .prompt import Cut, Part, Prompt

__all__ = ["Cut", "Part", "Prompt"]

# Former module names that other packages still import.
sys.modules |= {f"{__name__}.selection.{name}": selection for name in ("picker", "selectors", "structure")}
