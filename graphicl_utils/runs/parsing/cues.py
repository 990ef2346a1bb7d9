"""The English phrases by which a reply puts a class forward or sets it aside. The text is in lower case."""

from __future__ import annotations

import re

from .mentions import MARK


def _any(words: str) -> str:
    """Return a pattern for any of these words, in which an underscore stands for a space."""
    return rf"\b(?:{'|'.join(words.split()).replace('_', ' ')})\b"


SO = _any("so thus hence therefore overall in_conclusion ultimately")
TURN = _any("but however wait actually instead on_reflection")
_BECAUSE = _any("because since due_to as_it as_the given")
CLAUSE_BREAK = re.compile(
    r"[;,(]| - |(?::| and) (?=(?:it|is|belongs|falls|concerns)\b)"
    rf"|(?<!anything )(?={SO}|{TURN}|{_BECAUSE})"
)
OPENS = re.compile(rf"\W*|\w[.):] |(?s:.*)(?:\n|[.!?] |(?:{SO}|{TURN})[,:]? )")
CLOSES = re.compile(rf" *(?:$|[\n.!,;(-]|{_BECAUSE}|{_any('as they there')})")

# Classes that only commas, bullets or "or" divide are one answer, or none.
_JOINER = rf"(?:[\s,;/|&+•-]|\b\d+[.)]|{_any('and or nor maybe perhaps possibly versus vs also')}\.?)*+"
LIST = re.compile(rf"{MARK}(?:{_JOINER}{MARK})*")

# Setting a class aside: before it in its clause, or just after it.
_NOT = _any(
    r"not(?!_only|_just) cannot never neither nor no(?!_doubt) non than instead_of unlike unrelated nothing "
    r"opposed rul\w+_out exclud\w+ eliminat\w+ less least unlikely hardly except anything_but i_doubt whether"
)
_RUNNER_UP = _any(r"second(?:ary)? third runner.up alternat\w+ (?:an)?other next nearby close_to followed")
_OTHERS = _any(r"neighbou?r\w* examples? demonstrations?") + rf"(?!.*{_any('target this it i my')})"
ASIDE = re.compile(rf"n't\b|{_NOT}|{_RUNNER_UP}|{_OTHERS}")
_POOR = _any("unlikely less wrong incorrect irrelevant ruled_out excluded")
REJECTED = re.compile(
    r"(?: category)?(?:\?| ?[:-] (?:no|not|none)\b|(?: is| as)? an? (?:\w+ )?(?:second|alternative)"
    rf"| ?(?:or|and|/) ?\d| (?:is|are|does|do|would|seems?|can)(?: be)?(?: ?not\b(?! only| just)|n't| {_POOR}))"
)
SUPPOSED = re.compile(rf"\bif\b(?:[^,]*|.*\bwould\b[^,]*){MARK}$")
HEDGED = re.compile(_any("could might may although though while also at_first initially") + f"|{_BECAUSE}")

# Putting a class forward.
_NOUN = _any(
    "answer prediction (?:sub-?)?category class(?:ification)? label choice pick fit match area topic "
    "subpackage conclusion verdict output result primary linked link connected"
)
_IDLE = _any(
    "the an? of as to be in under category class field area either both most likely clearly probably "
    "definitely therefore thus indeed really actually best mainly primarily"
)
_FILLER = rf"(?:[ :(-]|{_IDLE}|\w+\.(?={MARK}))*+"
_LABEL = rf"(?:^|{_any('the my final best top predicted correct likely')} ){_NOUN} ?[:=-]"
_LABEL += r"|\banswer(?::| is\b| would be\b)"
_STATEMENT = (
    rf"{_NOUN}(?:[:=]|(?: (?:for|of|that|here)\b[^,:.\n]{{0,80}}?)? (?:is|would be)\b)"
    r"|\b(?:belongs?|falls?|fits?|points?)(?: \w+)? (?:to|in|into|under|within)\b"
    r"|\b(?:classif|categori[sz]|label|assign|plac)\w*(?: \w+){0,4}? (?:as|under|in|into|to)\b"
    r"|\bi(?: would| will|'d|'ll)? (?:choose|pick|select|predict|go with|say|answer)\b"
)
LABELLED = re.compile(rf"(?:{_LABEL}){_FILLER}{MARK}$")
_ABOUT = rf"\bis in\b|(?:\bis|'s){_FILLER}(?:(?:more )?about|related to)"
STATED = re.compile(rf"(?:{_STATEMENT}|{_ABOUT}){_FILLER}{MARK}$")
IT_IS = re.compile(rf"\b(?:it|this)(?: is|'s){_FILLER}{MARK}$")
PRAISED = re.compile(
    r"(?: category)? (?:(?:is|seems|would be)(?: \w+){0,2} (?:the|my) "
    r"(?:best|better|most|correct|right|answer|final|choice)|fits(?: \w+){0,3} best|fits\.)"
)
ELSEWHERE = re.compile(
    rf"(?:(?P<label>{_LABEL})|{_STATEMENT})"
    rf"(?={_FILLER}[^\W_][^{MARK}.,;:\n]{{0,50}}?(?:$|[.,;\n]|{_BECAUSE}))"
    r"|\b(?:cannot|can't|unable to) (?:tell|say|determine|decide)|\bnone of\b",
    re.M,
)
