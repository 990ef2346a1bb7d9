"""Getting at the part of a reply that holds the answer."""

from __future__ import annotations

import html
import json
import re
import unicodedata

_THOUGHTS = re.compile(r"^.*</(?:think|thinking|reasoning)>|<(?:think|thinking|reasoning)>.*$", re.S | re.I)
_FIELD = re.compile(
    r"""["']((?:final|predicted)?[ _]?(?:answer|category|class|label|prediction|linked|link|connected))["']"""
    r"""\s*:\s*("(?:[^"\\]|\\.)*"|'[^']*'|\[[^\]]*\]|\w+)""",
    re.I,
)
_TYPOGRAPHY = str.maketrans(
    {"’": "'", "‘": "'", "“": '"', "”": '"', "‑": "-", "‐": "-", "–": "-", "—": " - "}
)


def normalize(text: str) -> str:
    """Fold letter case, entities and typography, for replies and class names alike."""
    return unicodedata.normalize("NFKC", html.unescape(text)).translate(_TYPOGRAPHY).casefold().strip()


def answer_text(reply: str) -> str:
    """Drop hidden reasoning; of a JSON reply keep only the answer's field."""
    text = _THOUGHTS.sub("", reply)
    if fields := _FIELD.findall(text):
        decisive = [value for key, value in fields if key.lower().startswith(("final", "predicted"))]
        value = (decisive or [value for _, value in fields])[-1]
        try:
            decoded = json.loads(value)
        except ValueError:
            decoded = value
        return decoded if isinstance(decoded, str) else value
    return text.strip()
