"""Tables in files: delimited text, JSON Lines, Excel and Parquet, told apart by their content."""

from __future__ import annotations

import csv
import io
import json
import re
import zipfile
from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from graphicl_utils.datasets.publishers.raw import LIMITS, ZIP, check_limit, decode, impostor, read_bytes
from graphicl_utils.errors import DataError, GraphICLError, check_choice

from .table import HEAD, Row, Table, Wanted, as_text, filled, from_frame, from_rows, plain, usual_width


def read_table(path: Path, wanted: Wanted, sheet: str | None, encoding: str | None) -> Table:
    """Read the node or edge table in a file."""
    content = read_bytes(path)
    try:
        if content.startswith(b"PAR1"):
            return _parquet(content, path.name, wanted)
        if content.startswith(ZIP):
            return _excel(content, path.name, wanted, sheet)
    except (GraphICLError, MemoryError):
        raise
    except Exception as error:  # these libraries raise many kinds of error for a damaged file
        raise DataError(
            f"{path.name} is not a whole Parquet or .xlsx file ({error}).\n"
            "Save it again, or unpack it if it is an archive."
        ) from error
    text = decode(content, path.name, encoding)
    del content
    if kind := impostor(text[:1024].encode()):
        raise DataError(f"{path.name}, line 1: this is {kind}, not data. Download the file itself again.")
    if re.match(r'\s*(\[\s*)?\{\s*["}]', text) or {".json", ".jsonl", ".ndjson"} & set(path.suffixes):
        return _json(text, path.name, wanted)
    return _delimited(text, path.name, wanted)


def sheet_names(path: Path) -> list[str]:
    """Return a workbook's sheets, or nothing for another kind of file."""
    if not zipfile.is_zipfile(path):
        return []
    with closing(_workbook(path.read_bytes(), path.name)) as book:
        return list(book.sheetnames)


def _parquet(content: bytes, name: str, wanted: Wanted) -> Table:
    import pyarrow.parquet as pq

    file = pq.ParquetFile(io.BytesIO(content))
    check_limit(name, file.metadata.num_rows, wanted.kind)
    return from_frame(file.read().to_pandas(integer_object_nulls=True), name, wanted)


def _workbook(content: bytes, name: str) -> Any:
    from openpyxl import load_workbook

    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        check_limit(name, sum(member.file_size for member in archive.infolist()), "bytes")
    return load_workbook(io.BytesIO(content), read_only=True, data_only=True)


def _excel(content: bytes, name: str, wanted: Wanted, sheet: str | None) -> Table:
    def rows(title: str) -> Iterator[Row]:
        book[title].reset_dimensions()  # some programs record a sheet's size wrongly
        for number, cells in enumerate(book[title].iter_rows(values_only=True), 1):
            yield number, [as_text(cell) for cell in cells]

    with closing(_workbook(content, name)) as book:
        if sheet is None:
            heads = {page.title: list(islice(filled(rows(page.title)), HEAD)) for page in book.worksheets}
            titles = [title for title in heads if heads[title]] or list(heads)
            likely = (
                [title for title in titles if plain(title) == wanted.kind]
                or [title for title in titles if wanted.best(heads[title]) >= 2]
                or titles
            )
            if len(likely) > 1:
                option = "sheet" if wanted.kind == "nodes" else "edge_sheet"
                raise DataError(
                    f"{name}: any of the sheets {likely} could hold the {wanted.kind}. Pass {option}=."
                )
            sheet = likely[0]
        check_choice(f"The sheet of {name}", sheet, book.sheetnames)
        return from_rows(rows(sheet), f"{name}, sheet {sheet}", wanted, "row")


def _json(text: str, name: str, wanted: Wanted) -> Table:
    check_limit(name, text.count("\n{"), wanted.kind)
    decoder = json.JSONDecoder(parse_float=str, parse_int=str)  # an id such as 2304.10 is not a number
    gap = re.compile(r"[\s,]*")
    records, lines, line, counted = [], [], 1, 0
    end = len(text.rstrip())
    # An array of records is read as JSON Lines are, one record at a time, to know each one's line.
    opening = re.match(r"\s*\[(?=\s*[\[{])", text)
    at, end = (opening.end(), end - text.endswith("]", 0, end)) if opening else (0, end)
    while (at := gap.match(text, at).end()) < end:  # type: ignore[union-attr]
        line, counted = line + text.count("\n", counted, at), at
        try:
            record, at = decoder.raw_decode(text, at)
        except (ValueError, RecursionError) as error:
            raise DataError(
                f"{name}, line {line}: this is not JSON ({error}). Write one object a line."
            ) from error
        if isinstance(record, list) and wanted.kind == "edges":
            record = dict(zip(("source", "target"), record, strict=False))
        if not isinstance(record, dict):
            raise DataError(
                f'{name}, line {line}: write one object a line, such as {{"id": 1, "text": "..."}}.'
            )
        records.append({key: as_text(value) for key, value in record.items()})
        lines.append(line)
        check_limit(name, len(lines), wanted.kind)
    cells = pd.DataFrame(records, lines, dtype="str").dropna(how="all")
    return Table(name, [str(key).strip() for key in cells.columns], cells)


def _delimited(text: str, name: str, wanted: Wanted) -> Table:
    csv.field_size_limit(LIMITS["bytes"])
    if (
        text.count("\n") > LIMITS[wanted.kind]
    ):  # counting the lines outside quotes is far quicker than parsing
        check_limit(name, sum(part.count("\n") for part in text.split('"')[::2]) - HEAD, wanted.kind)
    separator = _separator(text[:1_000_000], wanted)
    try:
        return from_rows(_rows(text, separator, name), name, wanted)
    except _QuoteError:
        # Many programs never quote between tabs, and people leave spaces after a closing quote.
        with suppress(DataError):
            if separator == "\t":
                return from_rows(_rows(text, separator, name, quoting=csv.QUOTE_NONE), name, wanted)
            mended = re.sub(rf'"[ \t\u00a0]+(?=[{separator}\n]|\Z)', '"', text)
            return from_rows(_rows(mended, separator, name), name, wanted)
        raise


class _QuoteError(DataError):
    """A quoted cell does not end where it should."""


def _separator(sample: str, wanted: Wanted) -> str:
    def merit(separator: str) -> tuple[int, int]:
        head = list(islice(filled(_rows(sample, separator, "", strict=False)), HEAD))
        cells, rows = usual_width(head)
        return wanted.best(head), rows if cells > 1 else 0

    best = max(",;\t|", key=merit)
    return " " if wanted.kind == "edges" and merit(best)[0] < 2 and not merit(best)[1] else best


def _rows(text: str, separator: str, name: str, strict: bool = True, quoting: Any = 0) -> Iterator[Row]:
    lines = io.TextIOWrapper(io.BytesIO(text.encode(errors="replace")), "utf-8", newline="\n")
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict, quoting=quoting)
    start = 1
    try:
        for cells in reader:
            yield start, cells
            start = reader.line_num + 1
    except csv.Error as error:
        raise _QuoteError(
            f"{name}, line {start}: a quoted cell does not end where it should ({error}).\n"
            'Close the quote, and write any quote inside a cell twice ("").'
        ) from error
