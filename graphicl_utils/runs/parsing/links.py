"""Whether a reply says that two nodes are linked."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import lru_cache

from .text import answer_text, normalize

_MARKS = r"""[\s*_`"'\[\](){}<>#$]*"""
_LINKED = r"(?:linked|connected|(?:a |any )?(?:direct |citation )?(?:link|connection|edge)s?)\b"
_DENIAL = re.compile(
    rf"(?:\bnot|n't|\bno|\bunlikely)\b(?: \w+){{0,3}} {_LINKED}|\b(?:unlinked|unconnected)\b"
)
_CLAIM = re.compile(
    rf"\b(?:are|is|be|exists?|have|share)(?: (?:likely|probably|indeed|directly))? {_LINKED}|\blink exists\b"
)
_UNDECIDED = re.compile(r"\b(?:whether|if|cannot (?:say|tell|determine)|may|might|could)\b|\?")


def parse_link(reply: str, choices: Sequence[str] = ("No", "Yes")) -> str | None:
    """Return `choices[1]` for a reply of yes or 1, `choices[0]` for no or 0, and None for neither or both."""
    text = normalize(answer_text(reply))
    for pattern in _patterns(normalize(choices[0]), normalize(choices[1])):
        verdicts = [match["yes"] is not None for match in pattern.finditer(text)]
        if verdicts:
            announced = "answer" in pattern.pattern
            return choices[verdicts[-1]] if announced or len(set(verdicts)) == 1 else None
    for sentence in reversed(re.split(r"(?<=[.!?])\s+|\n", text)):
        if not _UNDECIDED.search(sentence) and (_DENIAL.search(sentence) or _CLAIM.search(sentence)):
            return choices[not _DENIAL.search(sentence)]
    return None


@lru_cache(maxsize=8)
def _patterns(no: str, yes: str) -> list[re.Pattern[str]]:
    """Return the ways to give a verdict, the most deliberate first."""
    either = f"(?:{re.escape(no)}|{re.escape(yes)}|yes|no|true|false|0|1)"
    # Not part of a number, not one of two options, and not being defined as in "'0' means ...".
    ends = rf"(?!\w|[.,]\d|%|{_MARKS}(?:or|and|/|,|\|){_MARKS}{either}\b|{_MARKS}(?:means|if)\b)"
    verdict = rf"(?:(?P<no>{re.escape(no)}|no|false|0)|(?P<yes>{re.escape(yes)}|yes|true|1)){ends}"
    alone = r"""(?=[ *_`"'\])}$]*(?:$|[\n.,;:!(<-]|\b(?:because|since|as|they|there|the|links?)\b))"""
    cues = (
        rf"\b(?:answer|prediction|conclusion|verdict|output|result)\b(?: \w+){{0,3}}?{_MARKS}(?:is|be|:|=)"
        rf"{_MARKS}:?|\\boxed|<answer>|\bi(?: would| will|'d)? (?:predict|say|answer|choose)\b"
    )
    opening = r"(?:^|(?<=[\n.!?:])(?<!\d\.)|\b(?:so|thus|therefore),?)"
    return [
        re.compile(rf"(?:{cues}){_MARKS}{verdict}{alone}"),
        re.compile(rf"\b(?:linked|connected|link){_MARKS}[:=?]{_MARKS}{verdict}{alone}"),
        # A "1." that opens a line and runs on into text numbers a step.
        re.compile(rf"{opening}{_MARKS}(?!\d[.):][* ]+\S.*\n+\W*\d[.):]|2){verdict}{alone}"),
    ]
