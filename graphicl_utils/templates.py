"""Template codes: which neighbours and which demonstrations a prompt shows."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import lru_cache

from .errors import SettingError

SELECTORS = {"R": "random", "P": "PageRank", "S": "similarity"}
SCOPES = {"G": "global", "C": "class-aware"}
STRUCTURES = ("XX", "1R", "1P", "1S", "2R", "2P", "2S")
LABELLED_STRUCTURES = ("1'R", "1'P", "1'S", "2'R", "2'P", "2'S")
DEMONSTRATIONS = ("XX", "GR", "GP", "GS", "CR", "CP", "CS")

LINK_TEMPLATES = tuple(structure + kind for structure in STRUCTURES for kind in DEMONSTRATIONS)
NODE_TEMPLATES = LINK_TEMPLATES + tuple(f"{structure}XX" for structure in LABELLED_STRUCTURES)

_CODE = re.compile(r"(?:XX|([12])(')?([A-WYZ]))(?:XX|([GC])([A-WYZ]))")
_PRIMES = str.maketrans(dict.fromkeys("’′‘`´", "'"))


@dataclass(frozen=True)
class Template:
    """The components behind a code such as `1SGP`. Zero and "" stand for a component left out."""

    hop: int = 0
    neighbor_selector: str = ""
    labelled: bool = False
    """Whether the neighbours are training nodes, shown with their labels: the prime in `1'SXX`."""
    scope: str = ""
    demonstration_selector: str = ""

    @property
    def structure(self) -> str:
        """The first half of the code."""
        prime = "'" if self.labelled else ""
        return f"{self.hop}{prime}{self.neighbor_selector}" if self.hop else "XX"

    @property
    def demonstrations(self) -> str:
        """The second half of the code."""
        return self.scope + self.demonstration_selector or "XX"

    @property
    def code(self) -> str:
        return self.structure + self.demonstrations

    def describe(self) -> str:
        """Say in words what the template adds to the anchor's text."""
        words = []
        if self.hop:
            kind = "labelled neighbours" if self.labelled else "neighbours"
            words.append(f"{self.hop}-hop {kind} ({_selector_name(self.neighbor_selector)})")
        if self.scope:
            words.append(
                f"{SCOPES[self.scope]} demonstrations ({_selector_name(self.demonstration_selector)})"
            )
        return " and ".join(words) or "the anchor's text alone"


def _selector_name(letter: str) -> str:
    return SELECTORS.get(letter, f"selector {letter}")


def parse_template(code: str | Template) -> Template:
    """Read a code, in either letter case and with any common form of the prime."""
    return _parse(code.code if isinstance(code, Template) else str(code))


@lru_cache(maxsize=1024)
def _parse(code: str) -> Template:
    match = _CODE.fullmatch(code.strip().translate(_PRIMES).upper())
    if not match:
        raise SettingError(
            f"{code!r} is not a template code. Write a structure ({' '.join(STRUCTURES)}) and then a kind of "
            f"demonstration ({' '.join(DEMONSTRATIONS)}), as in 1SGP, or labelled neighbours, as in 1'SXX."
        )
    hop, prime, neighbor_selector, scope, demonstration_selector = match.groups("")
    if prime and scope:
        raise SettingError(
            f"In {code!r} the labelled neighbours are the demonstrations, so end the code in XX."
        )
    return Template(int(hop or 0), neighbor_selector, bool(prime), scope, demonstration_selector)
