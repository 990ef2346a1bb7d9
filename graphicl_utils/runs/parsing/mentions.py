"""Finding where a text names a class."""

from __future__ import annotations

import re
from collections import Counter
from functools import lru_cache
from typing import NamedTuple

from .text import normalize

_WORD = re.compile(r"[^\W_]+[+#]*|&")
_NUMERALS = {"1": "(?:1|i|one)", "2": "(?:2|ii|two)", "3": "(?:3|iii|three)"}
# Scripts written without spaces have no word boundaries to respect.
_LETTER = r"[^\W_\u0e00-\u0e7f\u3040-\u9fff]"


class Mention(NamedTuple):
    name: str
    start: int
    end: int


def find_mentions(text: str, classes: tuple[str, ...]) -> list[Mention]:
    """Return the mentions in normalized text, in order. Of two that overlap, the longer one wins."""
    found = [
        Mention(name, *match.span())
        for name, pattern in _patterns(classes)
        for match in pattern.finditer(text)
    ]
    # Between equal spans, the class spelt just so beats one reached through a plural or an alias.
    found.sort(key=lambda m: (m.start - m.end, normalize(m.name) != text[m.start : m.end]))
    taken, kept = bytearray(len(text)), []
    for mention in found:
        if not any(taken[mention.start : mention.end]):
            taken[mention.start : mention.end] = b"\1" * (mention.end - mention.start)
            kept.append(mention)
    return sorted(kept, key=lambda mention: mention.start)


@lru_cache(maxsize=32)
def _patterns(classes: tuple[str, ...]) -> list[tuple[str, re.Pattern[str]]]:
    words = {name: _WORD.findall(normalize(name)) for name in classes}
    shared = {
        word
        for word, count in Counter(w for ws in words.values() for w in set(ws)).items()
        if count == len(classes)
    }
    patterns = []
    for name, own in words.items():
        forms = [_phrase(own) if own else re.escape(normalize(name))]
        # A word that every class has tells none apart: "Type 2" is enough for "Type 2 diabetes".
        if len(short := [word for word in own if word not in shared]) > 1 and short != own:
            forms.append(_phrase(short))
        patterns.append((name, re.compile(f"(?<!{_LETTER})(?:{'|'.join(forms)})(?!{_LETTER}|[+#])")))
    return patterns


def _phrase(words: list[str]) -> str:
    parts = []
    for place, word in enumerate(words):
        if word in ("&", "and"):
            parts.append("(?:&|and)")
        elif word in _NUMERALS and place:
            parts.append(_NUMERALS[word])
        elif len(word) > 3 and word.isalpha():
            parts.append(re.escape(word.removesuffix("s")) + "s?")
        else:
            parts.append(re.escape(word))
    return r"(?:[^\w\n]|_){0,3}".join(parts)
