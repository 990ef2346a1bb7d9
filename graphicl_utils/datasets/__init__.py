"""Datasets by name."""

from __future__ import annotations

import os
from pathlib import Path

from ..errors import check_choice
from ..graph import TextGraph
from .cora import CORA
from .scipy_docs import SCIPY_DOCS
from .toy import TOY

DATASETS = {dataset.info.name: dataset for dataset in (CORA, SCIPY_DOCS, TOY)}


def load(name: str) -> TextGraph:
    """Return a dataset by name."""
    check_choice("The dataset", name, DATASETS)
    source = DATASETS[name].sources[0]
    paths = [Path(os.environ["GRAPHICL_MIRROR"], name, file.name) for file in source.files]
    return TextGraph(*source.read(*paths), DATASETS[name].info)
