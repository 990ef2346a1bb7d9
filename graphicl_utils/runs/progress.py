"""How a running sweep shows itself."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Protocol

from tqdm.auto import tqdm

from .results import Results


class Progress(Protocol):
    """A sweep calls these from its own thread. `results()` gives the items finished so far."""

    def update(self, done: int, reused: int, total: int, results: Callable[[], Results]) -> None:
        """Report that `done` of `total` prompts are answered, `reused` of them from the store."""

    def close(self, results: Results) -> None: ...


class Bar:
    """A progress bar whose time left is not fooled by replies that were already stored."""

    def __init__(self, label: str, shown: bool = True) -> None:
        self._label, self._shown = label, shown
        self._bar: tqdm | None = None

    def update(self, done: int, reused: int, total: int, results: Callable[[], Results]) -> None:
        if self._bar is None:
            self._bar = tqdm(
                total=total,
                desc=self._label,
                unit="prompt",
                smoothing=0,
                leave=False,
                disable=not self._shown,
            )
        self._bar.initial = reused
        self._bar.update(done - self._bar.n)

    def close(self, results: Results) -> None:
        if self._bar is not None:
            self._bar.close()


def make_display(progress: bool | Progress, label: str) -> Progress:
    """Return the display for a sweep's `progress`: a heat map that fills in under Jupyter, else a bar."""
    if not isinstance(progress, bool | None):
        return progress
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if progress and hasattr(shell, "kernel"):
        # The one place where a stage reaches for a later one, as notebooks should need no set-up for it.
        from graphicl_utils.notebook.widgets import LiveSweep

        return LiveSweep()
    return Bar(label, bool(progress))
