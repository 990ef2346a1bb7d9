"""A prepared graph: one Parquet file with a row for each node, so that it is whole or absent."""

from __future__ import annotations

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from graphicl_utils.errors import DataError
from graphicl_utils.files import atomic, home

from .graph import TextGraph
from .spec import Dataset, Source

VERSION = 1
"""Raise this when the layout changes, or when a loader gives a different graph from the same files."""


def location(dataset: Dataset, source: Source) -> Path:
    return home() / "prepared" / f"{dataset.name}.{source.name}.parquet"


def save(graph: TextGraph, path: Path) -> None:
    # Edges are sorted by their lower end, so each node's higher neighbours are one slice of them.
    offsets = np.searchsorted(graph.edges[:, 0], np.arange(len(graph) + 1))
    neighbors = pa.LargeListArray.from_arrays(offsets, graph.edges[:, 1])
    table = pa.Table.from_pandas(graph.nodes, preserve_index=False).append_column("neighbors", neighbors)
    facts = {"version": VERSION, "classes": graph.classes, "notes": graph.info.notes}
    table = table.replace_schema_metadata({"graphicl": json.dumps(facts)})
    with atomic(path) as scratch:
        pq.write_table(table, scratch, compression="zstd", write_page_checksum=True)


def read(dataset: Dataset, path: Path) -> TextGraph | None:
    """Return a prepared graph, or None if it is absent, damaged or out of date."""
    try:
        with pq.ParquetFile(path, page_checksum_verification=True) as file:
            facts = json.loads(file.schema_arrow.metadata[b"graphicl"])
            current = facts["version"] == VERSION and dataset.info.notes.items() <= facts["notes"].items()
            table = file.read() if current else None
    except (OSError, ValueError, KeyError, TypeError, pa.ArrowException):
        return None
    if facts["version"] > VERSION:
        raise DataError(f"{path} was written by a newer version of the kit. Upgrade, or delete that file.")
    if table is None:
        return None
    neighbors = table["neighbors"].combine_chunks()
    edges = np.column_stack([pc.list_parent_indices(neighbors), neighbors.flatten()])
    nodes = table.drop_columns("neighbors").to_pandas()
    return TextGraph(nodes, edges, facts["classes"], replace(dataset.info, notes=facts["notes"]))
