"""A running sweep in a notebook: progress, time left and a heat map that fills in."""

from __future__ import annotations

from collections.abc import Callable
from time import monotonic
from typing import Any

from IPython.display import DisplayHandle

from graphicl_utils.runs.results import Results

from .grid import Grid, make_grid
from .parts import html


class LiveSweep:
    """Pass one as `gi.sweep(..., progress=LiveSweep())`. It redraws at most every `interval` seconds.

    It is an output that is rewritten, and not a widget, so a saved notebook keeps its last state.
    """

    def __init__(self, interval: float = 0.5) -> None:
        self._interval = interval
        self._handle: Any = None

    def update(self, done: int, reused: int, total: int, results: Callable[[], Results]) -> None:
        now, self._finished = monotonic(), done == total
        self._count = f"{done:,} of {total:,} prompts" + (f" ({reused:,} stored earlier)" if reused else "")
        if self._handle is None:
            self._started, self._next_draw, self._next_map = now, now, 0.0
            self._map: tuple[Grid | None, int] = (None, 0)
            self._first: tuple[float, int] | None = None
        if self._first is None and done > reused:
            # The pace is measured from the first new replies, which leaves out loading the model.
            self._first, self._next_draw = (now, done - reused), now
        if now < self._next_draw:
            return
        if done and now >= self._next_map:
            self._map = _heat_map(results())
            # Summing up takes longer as a sweep grows, and may take a tenth of its time at most.
            # The first time says nothing, as it imports the plotting libraries.
            self._next_map = now + 10 * (monotonic() - now) * (self._next_map > 0)
        if self._first is None:
            left = "done" if self._finished else "building prompts, and waiting for the model"
        elif (answered := done - reused - self._first[1]) > 0:
            left = f"about {_duration((total - done) * (now - self._first[0]) / answered)} left"
        else:
            left = "working out the time left"
        self._show("grid.running", f"{self._count}; {left}", done, total, *self._map)
        self._next_draw = monotonic() + self._interval

    def close(self, results: Results) -> None:
        if self._handle is not None:
            ending = "Finished" if self._finished else f"Stopped ({results.stopped or 'error'})"
            line = f"{ending}: {self._count}, in {_duration(monotonic() - self._started)}."
            if recorded := (results.predictions["origin"] == "recorded").sum():
                line += f" The kit's recordings answered {recorded:,}."
            self._show("grid.finished", line, *_heat_map(results))
        self._handle = None

    def _show(self, macro: str, line: str, *arguments: Any) -> None:
        bundle = {"text/plain": line, "text/html": html(macro, line, *arguments)}
        if self._handle is None:
            self._handle = DisplayHandle()
            self._handle.display(bundle, raw=True)
        else:
            self._handle.update(bundle, raw=True)


def _heat_map(results: Results) -> tuple[Grid | None, int]:
    summary = results.summary() if len(results) else ()
    return (make_grid(summary), len(results.items)) if len(summary) else (None, 0)


def _duration(seconds: float) -> str:
    minutes = round(seconds / 60)
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{minutes} min" if minutes < 90 else f"{minutes // 60} h {minutes % 60} min"
