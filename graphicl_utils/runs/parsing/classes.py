"""Which class a reply settles on."""

from __future__ import annotations

import re
from collections.abc import Sequence

from .mentions import Mention, find_mentions
from .text import answer_text, normalize

_MARKS = r"""[\s*_`"'\[\](){}<>#]"""
_FILLER = rf"(?:{_MARKS}|\\boxed|\\text|\$|\b(?:the|an?|of|as|to|be|in|category|class|field|area|arxiv|"
_FILLER += r"most|likely|clearly|probably|definitely|therefore|thus|indeed|best)\b)*+"
_NOUN = r"(?:answer|prediction|(?:sub-?)?category|class(?:ification)?|label|choice|fit|match|type|area|topic)"

# How a reply announces its answer, the most deliberate first.
_CUES = [
    re.compile(rf"(?:{cue})(?:{_FILLER}[:=-])?{_FILLER}$")
    for cue in (
        rf"\bfinal {_NOUN}{_MARKS}*(?:is|:)|\\boxed|<answer>",
        rf"\b(?:answer|prediction|conclusion){_MARKS}*(?::|is\b|would be\b)",
        rf"\b{_NOUN}{_MARKS}*[:=]|\b(?:best|appropriate|likely|suitable|fitting|correct|predicted|relevant) "
        rf"(?:\w+ ){{0,3}}{_NOUN}\b(?:[^.!?\n]|(?<=\w)\.(?=\w)){{0,160}}?\b(?:is|be)\b",
        rf"\b(?:belongs?|falls?|fits?)(?: \w+)? (?:to|in|into|under|within)\b|\b{_NOUN} (?:is|would be)\b|"
        r"\b(?:classif|categori[sz]|label|assign|plac)\w*(?: \w+){0,4} (?:as|under|in|into|to)\b|"
        r"\bi(?: would| will|'d|'ll)? (?:choose|pick|select|predict|go with|say)\b",
    )
]
_NEGATED = re.compile(
    r"(?:\bnot\b(?! only| just)|n't\b|\b(?:cannot|never|neither|nor|no|rather than|instead of|unlike|unrelated|"
    r"as opposed to|rul(?:e|es|ed|ing) out|exclud\w+|eliminat\w+|less (?:likely|so)|unlikely|more \w+ than|"
    r"nothing to do)\b)"
    r"(?:(?!\b(?:but|so|thus|hence|therefore|because|since|it is|it's|doubt)\b| - )[^.,;:!?\n]){0,60}\Z"
)
_REJECTED = re.compile(
    rf"{_MARKS}*(?:category )?(?:[:?-]{_MARKS}*(?:no|not)\b|"
    r"(?:is|are|does|do|would|seems?|can) ?(?:not\b(?! only| just)|n't)|"
    r"(?:is|are|seems?|can be) (?:unlikely|less likely|wrong|incorrect|irrelevant|ruled out|excluded))"
)
_AFFIRMED = re.compile(
    rf"{_MARKS}*(?:category )?(?:(?:is|seems|would be)(?: \w+){{0,2}} (?:the|my) "
    r"(?:best|most|correct|right|answer|closest|final|choice)|fits (?:\w+ ){0,3}best)"
)
_JOINER = re.compile(
    rf"(?:{_MARKS}|[,;/|&+•-]|\b\d+[.)]|\b(?:and|or|maybe|perhaps|possibly|versus|vs|nor|also)\b\.?)*+"
)
_ITEM = re.compile(r"(?:^|\n)[ \t]*(?:[-•]|\* |\d+[.)])[ *_]*$")
_CONCLUDING = re.compile(
    r"\b(?:so|thus|hence|therefore|overall|in conclusion|ultimately|instead|actually|but)\b[^.!?\n]*$"
)
_ABOUT_OTHERS = re.compile(
    r"\b(?:neighbou?rs?|neighbou?ring|examples?|demonstrations?)\b(?:(?!\b(?:target|this|it|so|i|my)\b)[^.,!?\n])*$"
)
_OR_NUMBER = re.compile(r"(?<=\d)(?: or | and |/)\d")
_FIELD = re.compile(r"^\W*(?:final )?(?:category|answer)[*]*:[ *]*\w.{0,60}$", re.M)
_EVIDENCE = re.compile(r"\b(?:due to|because|since|this determination)\b")


def parse_class(reply: str, classes: Sequence[str]) -> str | None:
    """Return the one class that a reply chooses, or None if it chooses none or several."""
    if reply.strip() in classes:
        return reply.strip()
    text = answer_text(reply)
    if "A" in classes:  # Letter case is all that tells this class from the article.
        text = re.sub(r"\ba(?= \w)", "one", text)
    text = normalize(text)
    lists = [group for group in _lists(text, find_mentions(text, tuple(classes))) if not _denied(text, group)]
    if not lists:
        return None
    own = [group for group in lists if not _ABOUT_OTHERS.search(_before(text, group))]
    if announced := _announced(text, own):
        return _only(announced)
    if _answers_something_else(text, lists):
        return None
    if len({mention.name for group in lists for mention in group}) == 1:
        return _only(lists[0])
    if not own:
        return None
    bold = [group for group in own if _before(text, group).endswith(("**", "["))]
    for candidates in ([_standing_alone(text, own)], [_concluding(text, own)], bold, own):
        if name := _only([mention for group in candidates for mention in group]):
            return name
    return None


def _lists(text: str, mentions: list[Mention]) -> list[list[Mention]]:
    """Group mentions that only commas, bullets or "or" divide: such a list is one answer, or none."""
    groups: list[list[Mention]] = []
    for mention in mentions:
        if groups and _continues(text, groups[-1], mention):
            groups[-1].append(mention)
        else:
            groups.append([mention])
    return groups


def _continues(text: str, group: list[Mention], mention: Mention) -> bool:
    gap = text[group[-1].end : mention.start]
    if "\n" in gap and _denied(text, group) and not _ITEM.search(gap):
        return False
    if gap.strip() in (",", ";") and len(group) == 1 and _REJECTED.match(text, mention.end):
        return False
    # "Not Theory, Neural Networks" corrects itself, where "not Theory or Neural Networks" denies both.
    if gap.strip() in (",", ";", "-") and len(group) == 1 and _denied(text, group):
        return bool(re.match(r",? (?:or|nor)\b|,", text[mention.end :]))
    return bool(_JOINER.fullmatch(gap))


def _before(text: str, group: list[Mention]) -> str:
    return text[max(0, group[0].start - 240) : group[0].start]


def _denied(text: str, group: list[Mention]) -> bool:
    """Say whether the reply rules these classes out, or leaves them open as in "Type 1 or 2"."""
    end = group[-1].end
    return bool(
        _NEGATED.search(_before(text, group)) or _REJECTED.match(text, end) or _OR_NUMBER.match(text, end)
    )


def _answers_something_else(text: str, groups: list[list[Mention]]) -> bool:
    """Say whether a line such as "Category: Robotics" gives an answer that is no class."""
    starts = [group[0].start for group in groups]
    return any(not any(line.start() <= s < line.end() for s in starts) for line in _FIELD.finditer(text))


def _only(mentions: list[Mention]) -> str | None:
    names = {mention.name for mention in mentions}
    return names.pop() if len(names) == 1 else None


def _announced(text: str, groups: list[list[Mention]]) -> list[Mention]:
    for level, cue in enumerate(_CUES):
        cued = [
            g
            for g in groups
            if cue.search(_before(text, g)) or (level == 2 and _AFFIRMED.match(text, g[-1].end))
        ]
        if not cued:
            continue
        # Several "Category: …" lines echo the examples or list options; they decide nothing.
        fields = [
            mention for g in cued if re.search(r"(?:^|\n)\W*category\W*$", _before(text, g)) for mention in g
        ]
        if fields and cued[-1][-1] is fields[-1] and not _only(fields):
            return _concluding(text, groups) or fields
        # In "belongs to X due to ...", what follows is evidence, whichever classes it names.
        if level == 3 and len(cued) > 1 and _EVIDENCE.search(text, cued[0][-1].end, cued[1][0].start):
            return _concluding(text, cued) or cued[0]
        return cued[-1]
    return []


def _standing_alone(text: str, groups: list[list[Mention]]) -> list[Mention]:
    """Return the mentions that make up a sentence of their own, as in "Theory. The paper proves ..."."""
    opens = re.compile(rf"(?:^|[\n.!?:]){_MARKS}*$")
    closes = re.compile(r"""[ *_`"'\])]*(?:$|[\n.!]|[,:(-]?\s*(?:because|since|as|due to)\b|\()""")
    return [m for g in groups if opens.search(_before(text, g)) and closes.match(text, g[-1].end) for m in g]


def _concluding(text: str, groups: list[list[Mention]]) -> list[Mention]:
    return groups[-1] if _CONCLUDING.search(_before(text, groups[-1])) else []
