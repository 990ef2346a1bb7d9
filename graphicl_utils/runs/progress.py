"""What a sweep tells its user, while it runs and when it ends."""

from __future__ import annotations

import sys
from collections.abc import Callable
from statistics import median
from typing import Protocol

from tqdm.auto import tqdm

from graphicl_utils.errors import warn

from .results import Results

UNLIKELY = -12
"""A best log-probability below this, a few in a million, means that the model wanted to write something else."""
_WAITING = "waiting for the model's first reply"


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
        self._begun = False

    def update(self, done: int, reused: int, total: int, results: Callable[[], Results]) -> None:
        if not self._begun:
            # Building the first prompts may embed the graph, which has a bar of its own.
            self._begun = True
            return
        if self._bar is None:
            self._bar = tqdm(
                total=total,
                desc=self._label,
                postfix="" if done else _WAITING,
                unit="prompt",
                smoothing=0,
                leave=False,
                disable=not self._shown,
            )
        self._bar.initial = reused
        self._bar.set_postfix_str("" if done else _WAITING, refresh=False)
        self._bar.update(done - self._bar.n)

    def close(self, results: Results) -> None:
        if self._bar is not None:
            self._bar.close()


_in_jupyter: Callable[[], Progress | None] | None = None


def use_display(factory: Callable[[], Progress | None] | None) -> None:
    """Have `factory()` make the display of each sweep in a Jupyter kernel. None means the plain bar."""
    global _in_jupyter
    _in_jupyter = factory


def make_display(progress: bool | Progress, label: str) -> Progress:
    """Return the display for a sweep's `progress`: the one given, the one registered for Jupyter, or a bar."""
    if not isinstance(progress, bool | None):
        return progress
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    display = _in_jupyter() if progress and _in_jupyter and hasattr(shell, "kernel") else None
    return display or Bar(label, bool(progress))


def warn_of_faults(results: Results, asked: int) -> None:
    """Say what would make these results mislead. `asked` is the number of items that the sweep was given."""
    if results.stopped:
        cause = "The budget ran out" if results.stopped == "budget" else "Interrupted"
        share = f"{len(results.items)} of {asked}"
        warn(f"{cause}: these results cover {share} items. Run again to go on.")
    if errors := results.predictions.loc[results.predictions["status"] == "failed", "error"].tolist():
        warn(
            f"{len(errors)} of {len(results)} prompts got no answer and count as wrong; "
            f"running again retries them. The first: {errors[0]}"
        )
    scores = results.predictions.loc[results.predictions["origin"] == "live", "scores"].dropna()
    if len(scores) and median(map(max, scores)) < UNLIKELY:
        warn(
            "The model would almost never reply with a class name alone, so its scores say little about the "
            'classes. Ask for that form in the wording, as wording="v3" does, or use answer="generate".'
        )
