"""Datasets by name: downloaded once, checked, and kept as Parquet."""

from __future__ import annotations

import shutil
from pathlib import Path

from graphicl_utils.errors import DataError, SettingError, check_choice, warn
from graphicl_utils.files import PathLike, atomic, home

from . import prepared
from .building import build
from .download import Fetcher
from .graph import TextGraph
from .publishers.amazon import AMAZON
from .publishers.arxiv import ARXIV, ARXIV_2023
from .publishers.cora import CORA
from .publishers.products import PRODUCTS
from .publishers.pubmed import PUBMED
from .publishers.scipy_docs import SCIPY_DOCS
from .publishers.toy import TOY
from .spec import Dataset, Source

__all__ = ["available", "copy_to_mirror", "load", "names"]

DATASETS = {d.name: d for d in (CORA, PUBMED, ARXIV, PRODUCTS, *AMAZON, ARXIV_2023, SCIPY_DOCS, TOY)}


def names() -> list[str]:
    """Return the names that `load` takes: the paper's nine, then the others."""
    return list(DATASETS)


def load(name: str, *, source: str | None = None, verify: bool = True) -> TextGraph:
    """Return a dataset, downloading and preparing it the first time.

    Args:
        name: cora, pubmed, arxiv, products, sports, computers, photo, children, history or arxiv-2023;
            or scipy-docs or toy, which need no download.
        source: one release, such as "tape". By default the first that can be had.
        verify: False accepts files with other checksums. Counts are checked either way.
    """
    dataset = _find(name)
    sources = _sources(dataset, source)
    for chosen in sources:
        if (graph := prepared.read(dataset, _location(dataset, chosen))) is not None:
            break
    else:
        graph, chosen, _ = build(dataset, sources, verify)
        _keep(dataset, chosen, graph)
    if chosen.caveat:
        message = f"{dataset.name} comes from the {chosen.name} release. {chosen.caveat}"
        warn(message)
    return graph


def available(name: str) -> bool:
    """Say whether a dataset needs no download: it is built in, prepared, or its files are at hand."""
    dataset = _find(name)
    copies = Fetcher(dataset).copies
    return any(
        _location(dataset, source).is_file() or all(map(copies, source.files)) for source in _sources(dataset)
    )


def copy_to_mirror(
    name: str, folder: PathLike, *, source: str | None = None, verify: bool = True
) -> list[Path]:
    """Put a dataset's checked files in `folder`, for use as GRAPHICL_MIRROR, and return their paths there."""
    dataset = _find(name)
    _, chosen, paths = build(dataset, _sources(dataset, source), verify)
    targets = []
    for file, path in zip(chosen.files, paths, strict=True):
        target = Path(folder).expanduser() / dataset.name / file.name
        if not (target.exists() and target.samefile(path)):
            with atomic(target) as scratch:
                if path.is_dir():  # a mirror served over HTTP cannot offer a folder
                    shutil.make_archive(str(scratch.with_suffix("")), "zip", path)
                else:
                    shutil.copyfile(path, scratch)
        targets.append(target)
    return targets


def _find(name: str) -> Dataset:
    key = str(name).strip().lower().replace("_", "-")
    for dataset in DATASETS.values():
        if key in (dataset.name, dataset.alias):
            return dataset
    if Path(str(name)).suffix:
        raise SettingError(f"gi.load takes a dataset's name. To read the file {name}, use gi.read_graph.")
    check_choice("The dataset", name, DATASETS)
    return DATASETS[name]


def _sources(dataset: Dataset, name: str | None = None) -> list[Source]:
    if name is None:
        return [source for source in dataset.sources if source.automatic]
    check_choice(f"The source of {dataset.name}", name, [source.name for source in dataset.sources])
    return [source for source in dataset.sources if source.name == name]


def _location(dataset: Dataset, source: Source) -> Path:
    return home() / "prepared" / f"{dataset.name}.{source.name}.parquet"


def _keep(dataset: Dataset, source: Source, graph: TextGraph) -> None:
    try:
        if dataset.keep:
            with atomic(_location(dataset, source)) as scratch:
                prepared.to_parquet(graph, scratch)
    except DataError as error:
        warn(f"{dataset.name} will be prepared again next time. {error}")
