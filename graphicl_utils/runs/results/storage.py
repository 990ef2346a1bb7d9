"""Results on disk: one Parquet file, with the runs' records as JSON in its metadata."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from graphicl_utils.errors import DataError, SettingError
from graphicl_utils.files import PathLike, atomic

VERSION = 1
_KEY = b"graphicl.results"


def write(path: PathLike, predictions: pd.DataFrame, header: dict[str, Any]) -> Path:
    target = Path(path).expanduser()
    if target.suffix != ".parquet":
        raise SettingError(f"Results are saved as Parquet: end {target} in .parquet. For CSV, use export().")
    table = pa.Table.from_pandas(predictions, preserve_index=False)
    metadata = {**table.schema.metadata, _KEY: json.dumps({"version": VERSION, **header})}
    with atomic(target) as scratch:
        pq.write_table(table.replace_schema_metadata(metadata), scratch, compression="zstd")
    return target


def read(path: Path) -> tuple[pd.DataFrame, dict[str, Any]]:
    try:
        with path.open("rb") as file:
            table = pq.ParquetFile(file).read()
    except (OSError, pa.ArrowException) as error:
        raise DataError(
            f"Cannot read results from {path}: {error}\nGive a file written by results.save()."
        ) from error
    if _KEY not in (table.schema.metadata or {}):
        raise DataError(f"{path} is a Parquet file, but not one written by results.save().")
    header = json.loads(table.schema.metadata[_KEY])
    if header["version"] > VERSION:
        raise DataError(
            f"{path} has format {header['version']}, from a newer release. Upgrade the kit to open it."
        )
    predictions = table.to_pandas()
    predictions["scores"] = pd.Series([s and tuple(s) for s in table["scores"].to_pylist()], dtype=object)
    predictions["second_turn"] = predictions.get("second_turn", False)  # The first release had none.
    return predictions, header
