"""Tables for other programs, in which text stays text."""

from __future__ import annotations

import re
from pathlib import Path

import pandas as pd

from graphicl_utils.errors import SettingError, check_choice
from graphicl_utils.files import PathLike, atomic

_FORMULA = re.compile(r"\s*[=+\-@]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?%?")
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]")


def table_format(path: PathLike) -> str:
    """Return the file name's ending, refusing one that cannot be written."""
    suffix = Path(path).suffix.lower()
    check_choice(f"The ending of {path}", suffix, [".csv", ".tsv", ".xlsx", ".jsonl", ".parquet"])
    return suffix


def write_table(table: pd.DataFrame, path: PathLike) -> Path:
    """Write `table`, without its index, in the format that the file's name asks for."""
    target = Path(path).expanduser()
    suffix = table_format(target)
    with atomic(target) as scratch:
        if suffix == ".parquet":
            table.to_parquet(scratch, index=False)
        elif suffix == ".jsonl":
            table.to_json(scratch, orient="records", lines=True, force_ascii=False)
        elif suffix == ".xlsx":
            _write_excel(table, scratch)
        else:
            # The byte-order mark is what makes Excel read UTF-8.
            inert = table.astype(object).map(_inert).rename(columns=_inert)
            inert.to_csv(scratch, index=False, sep="," if suffix == ".csv" else "\t", encoding="utf-8-sig")
    return target


def _inert(value: object) -> object:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    risky = isinstance(value, str) and _FORMULA.match(value) and not _NUMBER.fullmatch(value)
    return f"'{value}" if risky else value


def _write_excel(table: pd.DataFrame, path: Path) -> None:
    if len(table) >= 2**20:
        raise SettingError(f"Excel holds about a million rows, and this table has {len(table):,}. Use .csv.")
    legal = table.astype(object).map(
        lambda value: _CONTROL.sub(" ", value) if isinstance(value, str) else value
    )
    with pd.ExcelWriter(path, engine="openpyxl") as writer:
        legal.to_excel(writer, index=False)
        for row in writer.book.active.iter_rows():
            for cell in row:
                if cell.data_type in ("f", "e"):
                    cell.data_type = "s"
