"""A real graph that needs no download: the installed SciPy's functions and their cross-references."""

from __future__ import annotations

import importlib
import inspect
import re
from importlib.metadata import version

import pandas as pd

from graphicl_utils.datasets.graph import GraphInfo
from graphicl_utils.datasets.spec import Dataset, Source, Tables
from graphicl_utils.errors import DataError

SUBPACKAGES = [
    "fft",
    "integrate",
    "interpolate",
    "linalg",
    "ndimage",
    "optimize",
    "signal",
    "special",
    "stats",
]
PREFIX = re.compile(rf"\bscipy\.(?:(?:{'|'.join(SUBPACKAGES)})\b\.?)?|\b(?:{'|'.join(SUBPACKAGES)})\.(?=\w)")
SEE_ALSO = re.compile(r"^See also\n-+\n(.*?)(?=^\S[^\n]*\n---+$|\Z)", re.I | re.M | re.S)
BACKTICKS = re.compile(r"`~?([\w.]+)`")


def docstrings() -> dict[str, str]:
    """Return the docstring of each public callable, by qualified name."""
    found = {}
    for subpackage in SUBPACKAGES:
        module = importlib.import_module(f"scipy.{subpackage}")
        for name in sorted(set(module.__all__)):
            member = getattr(module, name, None)
            if callable(member) and not name.startswith("_") and member.__doc__:
                found[f"scipy.{subpackage}.{name}"] = inspect.cleandoc(member.__doc__)
    return found


def summary(docstring: str) -> str:
    """Return the first paragraph of prose. The rest of a docstring often names its own subpackage."""
    for paragraph in re.split(r"\n\s*\n", docstring):
        # Compiled functions open with one or two signatures.
        lines = [line for line in paragraph.splitlines() if not re.fullmatch(r"\s*\w+\(.*\)\s*", line)]
        if lines and not re.fullmatch(r"\s*\w+\([^()]*\)\s*", paragraph):
            text = re.sub(r":\w+:(?=`)|`~?", "", " ".join(lines))
            return " ".join(PREFIX.sub("", text).split())
    return ""


def references(docstring: str) -> list[str]:
    """Return the names that a docstring lists under See Also or puts in backticks."""
    names = BACKTICKS.findall(docstring)
    for section in SEE_ALSO.findall(docstring):
        for line in section.splitlines():
            if not line.startswith(" "):  # an indented line continues a description
                names += re.findall(r"[\w.]+", re.split(r"\s:\s?|:\s", line)[0])
    return names


def read() -> Tables:
    docs = docstrings()
    pairs = []
    for name, docstring in docs.items():
        for mention in references(docstring):
            spellings = (f"{name.rpartition('.')[0]}.{mention}", f"scipy.{mention}", mention)
            pairs += [(name, other) for other in spellings if other in docs and other != name][:1]
    if not pairs:
        raise DataError("SciPy has no docstrings here. Run Python without -OO or PYTHONOPTIMIZE=2.")
    linked = sorted({name for pair in pairs for name in pair})
    nodes = pd.DataFrame(
        [(name, name.split(".")[2], summary(docs[name]), name.split(".")[1]) for name in linked],
        columns=["id", "title", "body", "label"],
    )
    position = {name: index for index, name in enumerate(linked)}
    return nodes, [(position[a], position[b]) for a, b in sorted(set(pairs))], SUBPACKAGES


SCIPY_DOCS = Dataset(
    GraphInfo(
        "scipy-docs",
        noun="function",
        relation="cross-reference",
        citation="Virtanen et al., SciPy 1.0, Nature Methods 17, 2020.",
        terms="SciPy's documentation is under the BSD 3-Clause licence.",
        notes={"scipy": version("scipy")},
    ),
    (Source("installed", read, verbs=("refers to", "is referred to by")),),
)
