"""The ranked rules that say which of the classes in a reply is its answer. See docs/experiments.md."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from . import cues
from .mentions import MARK, Mention

SET_ASIDE, PASSING, MENTIONED, STATED, DECLARED = range(5)


class Candidate(NamedTuple):
    """The classes named at one place, and how firmly. With none, the reply gave something that is no class."""

    rank: int
    place: int
    mentions: list[Mention]


def decide(text: str, mentions: list[Mention]) -> set[str]:
    """Return the choices that a marked text puts forward: one if it answers, several if it is ambiguous."""
    text = text.lower()
    candidates = [*_candidates(text, mentions), *_answers_elsewhere(text)]
    if not candidates:
        return set()
    rank = max(candidate.rank for candidate in candidates)
    first = min(candidate.place for candidate in candidates if candidate.rank == rank)
    # The firmest rank overrules what came before it, but the next rank, coming later, may be a change of mind.
    firmest = [mention for c in candidates if c.rank == rank for mention in c.mentions]
    later = [mention for c in candidates if c.rank == rank - 1 and c.place > first for mention in c.mentions]
    if not firmest or (rank == PASSING and all(mention.casual for mention in firmest)):
        return set()
    return {mention.choice for mention in firmest + later}


def _candidates(text: str, mentions: list[Mention]) -> Iterator[Candidate]:
    taken = 0
    for start, end in _lists(text):
        named = mentions[taken : (taken := taken + text.count(MARK, start, end))]
        if rank := _rank(text, start, end):
            casual = rank == MENTIONED and all(mention.casual for mention in named)
            yield Candidate(PASSING if casual else rank, start, named)


def _lists(text: str) -> Iterator[tuple[int, int]]:
    for found in cues.LIST.finditer(text):
        start, end = found.span()
        # Two that a comma or a new line divides may be in different clauses, as in "not Theory, Rule Learning".
        paired = re.fullmatch(rf"{MARK}[,;\n-][\s-]*{MARK}", found[0].replace(" ", ""))
        if paired and not (_rank(text, start, start + 1) and _rank(text, end - 1, end)):
            yield from ((start, start + 1), (end - 1, end))
        else:
            yield start, end


def _rank(text: str, start: int, end: int) -> int:
    """Return how firmly the classes between `start` and `end` are put forward."""
    before, clause = text[max(0, start - 300) : start], _clause(text, start) + MARK
    sentence = _sentence(text, start)
    if cues.ASIDE.search(clause) or cues.REJECTED.match(text, end):
        return SET_ASIDE
    if cues.SUPPOSED.search(sentence + MARK):
        return PASSING
    closes = cues.CLOSES.match(text, end)
    alone = closes and cues.OPENS.fullmatch(before)
    first, last = not re.search(r"[^\W\d]{2}|\n", before), not re.search(r"\w|\n", text[end : end + 200])
    heads = first and "\n" not in text and (text.startswith(":", end) or text.count(" ") < 3)
    if cues.LABELLED.search(clause) or (alone and (first or last)) or heads:
        return DECLARED
    if cues.HEDGED.search(clause):
        return PASSING
    it_is = cues.IT_IS.search(clause)
    if cues.STATED.search(clause) or cues.PRAISED.match(text, end) or (it_is and closes):
        return DECLARED if re.search(cues.SO, sentence) else STATED
    return STATED if (closes or it_is) and re.search(f"{cues.SO}|{cues.TURN}", sentence) else MENTIONED


def _answers_elsewhere(text: str) -> Iterator[Candidate]:
    """Find answers that are no class, as in "Category: Robotics". They outrank a class that is only mentioned."""
    for found in cues.ELSEWHERE.finditer(text):
        clause = _clause(text, found.start())
        if not (cues.ASIDE.search(clause) or re.search(rf"\b(?:which|what)\b|{MARK}", clause)):
            yield Candidate(DECLARED if found["label"] else STATED, found.start(), [])


def _clause(text: str, end: int) -> str:
    return cues.CLAUSE_BREAK.split(_sentence(text, end))[-1].lstrip()


def _sentence(text: str, end: int) -> str:
    return re.split(r"[.!?]\s|\n", text[max(0, end - 300) : end])[-1]
