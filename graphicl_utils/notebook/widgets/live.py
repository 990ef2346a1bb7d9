"""A running sweep in a notebook: progress, time left and a heat map that fills in."""

from __future__ import annotations

from collections.abc import Callable
from time import monotonic
from typing import Any

from IPython.display import DisplayHandle

from graphicl_utils.runs.results import Results

from .grid import EMPTY, grid_html, make_grid
from .parts import AS_TEXT


class LiveSweep:
    """Pass one as `gi.sweep(..., progress=LiveSweep())`. It redraws at most every `interval` seconds.

    It is an output that is rewritten, and not a widget, so a saved notebook keeps its last state.
    """

    def __init__(self, interval: float = 0.5) -> None:
        self._interval = interval
        self._reset()

    def _reset(self) -> None:
        self._handle: Any = None
        self._counts = (0, 0, 0)
        self._first: tuple[float, int] | None = None
        """When the first new replies came, and how many. Loading the model is thus left out of the pace."""
        self._started = self._next_draw = self._next_map = 0.0
        self._map = grid_html(EMPTY)

    def update(self, done: int, reused: int, total: int, results: Callable[[], Results]) -> None:
        now, self._counts = monotonic(), (done, reused, total)
        if self._handle is None:
            self._started, self._next_draw = now, now
        if self._first is None and done > reused:
            self._first, self._next_draw = (now, done - reused), now
        if now < self._next_draw:
            return
        if done and now >= self._next_map:
            self._map = _heat_map(results()) or self._map
            # Summing up takes longer as a sweep grows, and may take a tenth of its time at most.
            # The first time says nothing, as it imports the plotting libraries.
            self._next_map = now + 10 * (monotonic() - now) * (self._next_map > 0)
        bar = (
            f'<progress value="{done}" max="{total}" style="width: 220px; vertical-align: middle"></progress>'
        )
        line = f"{self._count()}; {self._time_left(now)}"
        self._show(line, f"{bar} {line}{self._map}")
        self._next_draw = monotonic() + self._interval

    def close(self, results: Results) -> None:
        if self._handle is not None:
            done, _, total = self._counts
            ending = "Finished" if done == total else f"Stopped ({results.stopped or 'error'})"
            line = f"{ending}: {self._count()}, in {_duration(monotonic() - self._started)}."
            several = results.predictions["template"].nunique() > 1
            self._show(
                line, f"<details><summary>{line}</summary>{_heat_map(results)}</details>" if several else line
            )
        self._reset()

    def _count(self) -> str:
        done, reused, total = self._counts
        return f"{done:,} of {total:,} prompts" + (f" ({reused:,} stored earlier)" if reused else "")

    def _time_left(self, now: float) -> str:
        done, reused, total = self._counts
        if self._first is None:
            return "waiting for the model" if done < total else "done"
        since, answered = now - self._first[0], done - reused - self._first[1]
        if answered <= 0:
            return "working out the time left"
        return f"about {_duration((total - done) * since / answered)} left"

    def _show(self, line: str, html: str) -> None:
        bundle = {"text/plain": line, "text/html": f'<div class="{AS_TEXT}">{html}</div>'}
        if self._handle is None:
            self._handle = DisplayHandle()
            self._handle.display(bundle, raw=True)
        else:
            self._handle.update(bundle, raw=True)


def _heat_map(results: Results) -> str:
    summary = results.summary() if len(results) else ()
    if not len(summary):
        return ""
    return f"{grid_html(make_grid(summary))} Items finished: {len(results.items):,}."


def _duration(seconds: float) -> str:
    minutes = round(seconds / 60)
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{minutes} min" if minutes < 90 else f"{minutes // 60} h {minutes % 60} min"
