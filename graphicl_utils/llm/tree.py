"""Token sequences laid out as one tree, so that a prefix they share is computed once."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Places = NDArray[np.int64]


class Tree:
    """The distinct prefixes of some sequences, one token each, in depth-first order."""

    def __init__(self, sequences: Sequence[list[int]]) -> None:
        tokens: list[int] = []
        depths: list[int] = []
        self.paths: list[Places] = [np.empty(0, np.int64)] * len(sequences)
        """For each sequence, the place of each of its tokens."""
        previous: list[int] = []
        path = np.empty(0, np.int64)
        closed: list[tuple[Places, int]] = []
        for number in sorted(range(len(sequences)), key=sequences.__getitem__):
            sequence = sequences[number]
            shared = _shared_length(previous, sequence)
            closed.append((path[shared:], len(tokens)))
            path = np.concatenate([path[:shared], len(tokens) + np.arange(len(sequence) - shared)])
            tokens += sequence[shared:]
            depths += range(shared, len(sequence))
            self.paths[number], previous = path, sequence
        self.tokens, self.depths = np.array(tokens, np.int64), np.array(depths, np.int64)
        self.ends = np.full(len(tokens), len(tokens))
        """For each place, the first place after it that does not descend from it."""
        for places, end in closed:
            self.ends[places] = end

    def __len__(self) -> int:
        return len(self.tokens)

    def sees(self, queries: Places, keys: Places) -> NDArray[np.bool_]:
        """Return the attention mask: a token sees itself and its ancestors."""
        return (keys <= queries[:, None]) & (queries[:, None] < self.ends[keys])


def _shared_length(first: list[int], second: list[int]) -> int:
    length = min(len(first), len(second))
    differences = np.flatnonzero(np.array(first[:length]) != np.array(second[:length]))
    return int(differences[0]) if len(differences) else length
