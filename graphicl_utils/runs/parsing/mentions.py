"""Finding where a text names a class, or says yes or no. Each such place becomes one MARK."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import NamedTuple

from .text import normalize, plain

MARK = "\ue000"

_WORD = re.compile(r"[^\W_]+[+#]*|&")
_NUMERALS = {"1": "(?:1|i|one)", "2": "(?:2|ii|two)", "3": "(?:3|iii|three)"}
# Scripts written without spaces have no word boundaries to respect.
_LETTER = r"[^\W_\u0e00-\u0e7f\u3040-\u9fff]"

_LINK = r"(?:a |any )?(?:direct |citation )?(?:link|connection|edge)s?\b"
_LINKED = rf"(?:(?:likely|probably|indeed|directly|be|have|share) )*(?:linked|connected|{_LINK})"
_WITHIN = r"(?: (?!(?:and|but|so|because|since|if|whether|only|doubt|sure|certain|clear|know|say|tell)\b)\w+)"
_DENIAL = (
    rf"(?:n't|\b(?:not|cannot|no|never|neither|unlikely)){_WITHIN}{{0,7}}? {_LINKED}|\bun(?:linked|connected)"
)
_CLAIM = rf"\b(?:are|is|be|exists?|have|share) {_LINKED}(?! (?:if|when)\b)|\blink exists\b"
_STEP = re.compile(r"^\d+[.)] (?=\S)", re.M)


class Mention(NamedTuple):
    """A choice that a text names. It is `casual` if it may be an ordinary word, like "theory" or "no"."""

    choice: str
    casual: bool


def mark_classes(text: str, classes: tuple[str, ...]) -> tuple[str, list[Mention]]:
    """Return the plain text with a MARK for each class name, and what each stands for."""
    found = [(name, match) for name, pattern in _patterns(classes) for match in pattern.finditer(text)]
    # Of two that overlap, the longer wins, and then the one spelt just so.
    found.sort(key=lambda one: (-len(one[1][0]), normalize(one[0]).lower() != one[1][0].lower()))
    letters, mentions = list(text), {}
    for name, match in found:
        start, end = match.span()
        if start < end and "".join(letters[start:end]) == match[0]:
            letters[start:end] = [MARK, *[""] * (end - start - 1)]
            # A class in lower case, such as "special", shows by its article that it is an ordinary word.
            ordinary = name[0].isupper() or text.endswith((" a ", " an "), 0, start)
            mentions[start] = Mention(name, casual=match[0][0].islower() and ordinary)
    return plain("".join(letters)), [mentions[start] for start in sorted(mentions)]


def mark_verdicts(text: str, choices: tuple[str, ...]) -> tuple[str, list[Mention]]:
    """Do the same for yes and no, 1 and 0, and statements such as "they are not linked"."""
    no, yes = (re.escape(normalize(choice)) for choice in choices)
    # A verdict ends its phrase, which "no one", "0.5" and "1 means linked" do not.
    ends = r"(?= *(?:$|[\n;:!?()/|-]|[.,](?!\d)|\b(?:because|since|as|they|there|the|or|and)\b))"
    pattern = rf"(?<![\w.])(?:(?P<no>{no}|no|false|0)|(?P<yes>{yes}|yes|true|1))\b{ends}"
    pattern += rf"|(?P<denial>{_DENIAL})|(?P<claim>{_CLAIM})"
    text, mentions = plain(text), []

    def mark(match: re.Match[str]) -> str:
        said = match.lastgroup in ("no", "yes")
        mentions.append(Mention(choices[match.lastgroup in ("yes", "claim")], casual=True))
        return MARK if said else f" verdict= {MARK}"

    text = _STEP.sub("- ", text) if len(_STEP.findall(text)) > 1 else text
    return re.sub(pattern, mark, text, flags=re.I), mentions


@lru_cache(maxsize=32)
def _patterns(classes: tuple[str, ...]) -> list[tuple[str, re.Pattern[str]]]:
    words = {name: _WORD.findall(normalize(name).lower()) for name in classes}
    shared = set.intersection(*map(set, words.values())) if words else set()
    patterns = []
    for name, own in words.items():
        forms = [_phrase(own) if own else re.escape(normalize(name))]
        # A word that every class has tells none apart: "Type 2" is enough for "Type 2 diabetes".
        if len(short := [word for word in own if word not in shared]) > 1 and short != own:
            forms.append(_phrase(short))
        # Letter case is all that tells the class A from the article.
        flags = re.NOFLAG if name in ("A", "I") else re.I
        either = "|".join(forms) if flags else name
        patterns.append((name, re.compile(f"(?<!{_LETTER})(?:{either})(?!{_LETTER}|[+#])", flags)))
    return patterns


def _phrase(words: list[str]) -> str:
    parts = []
    for place, word in enumerate(words):
        if word in ("&", "and"):
            parts.append("(?:&|and)")
        elif word in _NUMERALS and place:
            parts.append(_NUMERALS[word])
        elif len(word) > 3 and word.isalpha():  # Any plural, and any hyphen: "Non-fiction", "e-mails".
            parts.append("-?".join(word.removesuffix("s")).replace("n-?o-?n-?", "non[- ]?") + "s?")
        else:
            parts.append(re.escape(word))
    return r"(?:[^\w\n]|_){0,3}".join(parts)
