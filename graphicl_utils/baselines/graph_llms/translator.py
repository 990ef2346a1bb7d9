"""GraphTranslator's query transformer, which turns a node's embedding into a few tokens (as in BLIP-2)."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional

from .system import contrast

HEADS, LAYERS = 4, 2


class Translator(nn.Module):
    """Learned queries and a description share self-attention. Only the queries attend to the node."""

    def __init__(self, size: int, queries: int, words: int, length: int) -> None:
        super().__init__()
        self.queries, self.positions = (nn.Parameter(torch.randn(n, size) / 10) for n in (queries, length))
        self.words, self.next_word, self.matches = (
            nn.Embedding(words, size),
            nn.Linear(size, words),
            nn.Linear(size, 1),
        )
        # A node has one embedding. Giving it several slots leaves attention something to choose from.
        self.slots = nn.Sequential(
            nn.LayerNorm(size), nn.Linear(size, HEADS * size), nn.Unflatten(1, (HEADS, size))
        )
        self.crossing = nn.ModuleList(
            nn.MultiheadAttention(size, HEADS, batch_first=True) for _ in range(LAYERS)
        )
        self.shared = nn.ModuleList(
            nn.TransformerEncoderLayer(size, HEADS, 2 * size, batch_first=True) for _ in range(LAYERS)
        )

    def forward(
        self, nodes: Tensor, words: Tensor | None = None, mode: str = "apart"
    ) -> tuple[Tensor, Tensor]:
        """Return the queries' states and the words'. Word 0 is padding.

        The two are kept "apart" or read "together", or in "writing" a word sees the queries and earlier words.
        """
        words = nodes.new_zeros(len(nodes), 0, dtype=torch.int64) if words is None else words
        count, slots = len(self.queries), self.slots(nodes)
        queries, text = (
            self.queries.expand(len(nodes), -1, -1),
            self.words(words) + self.positions[: words.shape[1]],
        )
        places = torch.arange(count + words.shape[1], device=nodes.device)
        is_word = places >= count
        hidden = {
            "apart": is_word[:, None] != is_word,
            "together": None,
            "writing": is_word & (places[:, None] < places),
        }[mode]
        padding = functional.pad(words == 0, (count, 0))
        for crossing, shared in zip(self.crossing, self.shared, strict=True):
            states = torch.cat([queries + crossing(queries, slots, slots, need_weights=False)[0], text], 1)
            queries, text = shared(states, hidden, padding).tensor_split([count], 1)
        return queries, text

    def alignment(self, nodes: Tensor, words: Tensor) -> Tensor:
        """Return the sum of three losses: contrasting nodes with descriptions, matching them, and writing them."""
        queries, text = self(nodes, words)
        contrasted = contrast(queries.mean(1), text[:, 0])
        # Each node meets its own description and then another's.
        both, _ = self(nodes.repeat(2, 1), torch.cat([words, words.roll(1, 0)]), "together")
        own, other = self.matches(both).mean((1, 2)).chunk(2)
        matched = (functional.softplus(-own) + functional.softplus(other)).mean() / 2
        guesses = self.next_word(self(nodes, words[:, :-1], "writing")[1])
        return contrasted + matched + functional.cross_entropy(guesses.mT, words[:, 1:], ignore_index=0)
