"""What the publishers' readers share: reading their CSVs and zips, and cleaning their text."""

from __future__ import annotations

import html
import re
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
from numpy.typing import ArrayLike

TAGS = re.compile(r"</?(?:br|p|b|i|u|li|ul|ol|div|span|strong|em|h\d)\b[^<>]*>", re.I)


def read_csv(path: Path) -> pd.DataFrame:
    """Read a publisher's CSV as text, so that `007`, `NA` and `None` stay as written."""
    return pd.read_csv(path, dtype="str", keep_default_na=False, encoding="utf-8-sig")


def squeeze(texts: pd.Series) -> pd.Series:
    """Collapse each run of white space to one space."""
    return texts.map(lambda text: " ".join(text.split()))


def unmark(texts: pd.Series) -> pd.Series:
    """Turn the HTML entities and tags in a shop's text into plain text."""
    return squeeze(texts.map(lambda text: TAGS.sub(" ", html.unescape(text))))


def split_column(count: int, members: Mapping[str, ArrayLike]) -> pd.Series:
    """Return each node's part, from the node indices in each part."""
    parts = pd.Series(None, range(count), "str")
    for part, indices in members.items():
        parts.iloc[indices] = part
    return parts


@contextmanager
def inside(path: Path, top: str) -> Iterator[Path | zipfile.Path]:
    """Yield the folder `top` in a zip, or in the folder that the zip was unpacked to."""
    if path.is_dir():
        yield path / top if (path / top).is_dir() else path
        return
    with zipfile.ZipFile(path) as archive:
        root = zipfile.Path(archive)
        yield root / top if (root / top).exists() else root
