"""Tables in files: delimited text, JSON, Excel, Parquet and graph files, told apart by their content."""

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

from graphicl_utils.datasets.publishers.raw import (
    LIMITS,
    ZIP,
    check_limit,
    decode,
    openings,
    read_bytes,
    unquoted,
)
from graphicl_utils.errors import DataError, GraphICLError, check_choice

from . import networks
from .table import HEAD, Row, Table, Wanted, as_text, filled, from_frame, from_rows, plain

XML = re.compile(rb"[\xef\xbb\xbf\xfe\xff\s]*<(\?xml|!--|!DOCTYPE|graphml|gexf)")
GML = re.compile(r"(\s*(Creator|Version|#).*\n)*\s*graph\s*\[")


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
    if XML.match(content[:1024].replace(b"\0", b"")):
        return networks.read_xml(content.lstrip(), path.name)
    text = decode(content, path.name, encoding)
    del content
    if re.match(r'\s*(\[\s*)?\{\s*["}]', text) or {".json", ".jsonl", ".ndjson"} & set(
        map(str.lower, path.suffixes)
    ):
        return _json(text, path.name, wanted)
    if ".gml" in map(str.lower, path.suffixes) or GML.match(text[:1024]):
        return networks.read_gml(text, path.name)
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
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    check_limit(name, sum(group.total_byte_size for group in groups), "bytes")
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
                or [title for title in titles if any(wanted.score(row) >= 2 for _, row in heads[title])]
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
    depths = openings(text, name)
    if re.match(r"\s*\{", text) and (depths == 1).sum() == 1 and re.search(r'"nodes"\s*:\s*\[', text):
        return networks.read_node_link(text, name, (depths == 3).sum())
    decoder = json.JSONDecoder(parse_float=str, parse_int=str)  # an id such as 2304.10 is not a number
    gap = re.compile(r"[\s,]*")
    records, lines, line, counted = [], [], 1, 0
    end = len(text.rstrip())
    # An array of records is read as JSON Lines are, one record at a time, to know each one's line.
    opening = re.match(r"\s*\[(?=\s*[\[{])", text)
    check_limit(name, (depths == (2 if opening else 1)).sum(), wanted.kind)
    at, end = (opening.end(), end - text.endswith("]", 0, end)) if opening else (0, end)
    while (at := gap.match(text, at).end()) < end:  # type: ignore[union-attr]
        line, counted = line + text.count("\n", counted, at), at
        try:
            record, at = decoder.raw_decode(text, at)
        except ValueError as error:
            raise DataError(
                f"{name}, line {line}: this is not JSON ({error}): {text[at : at + 30]!r}\nWrite one object a line."
            ) from error
        if isinstance(record, list) and wanted.kind == "edges":
            record = dict(zip(("source", "target"), record, strict=False))
        if not isinstance(record, dict):
            raise DataError(
                f'{name}, line {line}: write one object a line, such as {{"id": 1, "text": "..."}}.'
            )
        records.append({key: as_text(value) for key, value in record.items()})
        lines.append(line)
    cells = pd.DataFrame(records, lines, dtype="str").dropna(how="all")
    return Table(name, [str(key).strip() for key in cells.columns], cells)


def _delimited(text: str, name: str, wanted: Wanted) -> Table:
    csv.field_size_limit(LIMITS["bytes"])
    separator = _separator(text[:1_000_000], wanted)
    lines = len(unquoted(text.rstrip(), "\n")) + 1 if text.count("\n") >= LIMITS[wanted.kind] else 0

    def read(text: str, quoting: int = csv.QUOTE_MINIMAL) -> Table:
        return from_rows(_rows(text, separator, name, quoting), name, wanted, lines=lines)

    try:
        return read(text)
    except _QuoteError:
        # Many programs never quote between tabs, and people leave spaces after a closing quote.
        with suppress(DataError):
            if separator == "\t":
                return read(text, csv.QUOTE_NONE)
            return read(re.sub(rf'"[ \t]+(?=[{separator}\n]|\Z)', '"', text))
        raise


class _QuoteError(DataError):
    """A quoted cell does not end where it should."""


def _separator(sample: str, wanted: Wanted) -> str:
    # The sniffer is shown the header alone, or a headerless list's last edge, as titles and texts mislead it.
    lines = [line for line in sample.split("\n", HEAD)[:HEAD] if re.match(r"(?![#%] )\W*\w", line)] or [""]
    ranks = {line: wanted.rank(re.split(r"[\t;|,]", line)) for line in lines}
    line = max(ranks, key=ranks.__getitem__)
    if wanted.kind == "edges" and ranks[line][1] < 2:
        line = lines[-1]
    sniffer = csv.Sniffer()
    sniffer.preferred = list("\t;,| " if wanted.kind == "edges" else "\t;,|")
    line = re.sub('"[^"]*"|[\'"]', "x", line.strip()) + sniffer.preferred[-1]
    return sniffer.sniff(line, "".join(sniffer.preferred)).delimiter


def _rows(text: str, separator: str, name: str, quoting: Any) -> Iterator[Row]:
    lines = io.TextIOWrapper(io.BytesIO(text.encode(errors="replace")), "utf-8", newline="\n")
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True, quoting=quoting)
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
