"""The committed figures, drawn from the recordings alone: no model and no dataset."""

from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import fmean

from matplotlib.figure import Figure

from graphicl_utils.errors import check_choice
from graphicl_utils.evaluation.arms import arms_of
from graphicl_utils.evaluation.charts import save_figure
from graphicl_utils.evaluation.heat_maps import heat_map
from graphicl_utils.runs.results import Results

from . import analyses, recorded
from .recorded import load


def best_gnn(dataset: str) -> Results | None:
    """Return the recorded GNN that did best on a dataset's validation nodes, over its seeds, if there is one."""
    if f"{dataset}-baselines" not in recorded.names():
        return None
    results = load(f"{dataset}-baselines")
    networks = [
        list(arm.by_seed.index) for arm in arms_of(results) if arm.method in ("gcn", "sage", "revgat")
    ]
    best = max(networks, key=lambda ids: fmean(results.runs[key]["chosen"]["valid_accuracy"] for key in ids))
    return results.select(run=best)


def _what_helps() -> Figure:
    # What a node's text is, and whether most edges join nodes of one class, as gi.report measures it.
    texts = {
        "cora-nodes-3b": "abstracts; neighbours agree",
        "pubmed-words-3b": "words; neighbours agree",
        "facebook-pages-seven-3b": "names; neighbours agree",
        "wikispeedia-seven-3b": "titles; neighbours differ",
    }
    return analyses.what_helps([load(name).named(text) for name, text in texts.items()]).figure()


def _labels_curve() -> Figure:
    results = load("facebook-pages-seven-3b")
    alone = results.select(template="XXXX").named("name alone")
    linked = results.select(template="1RXX").named("with neighbours' names")
    return analyses.by_labels([alone, linked, load("facebook-pages-labels")]).figure()


FIGURES: dict[str, Callable[[], Figure]] = {
    "pubmed-heat-map": lambda: heat_map(load("pubmed-words-3b"), best_gnn("pubmed-words"), colors="paper"),
    "what-helps": _what_helps,
    "labels-curve": _labels_curve,
    "facebook-pages-heat-map": lambda: heat_map(load("facebook-pages-3b")),
    "cora-heat-map": lambda: heat_map(load("cora-nodes-3b")),
    "cora-links-heat-map": lambda: heat_map(load("cora-links-3b")),
    "cora-model-size": lambda: heat_map(
        [load("cora-nodes").select(n=len(load("cora-nodes-3b").items)), load("cora-nodes-3b")]
    ),
    "cora-training-cost": lambda: analyses.cost([load("cora-graph-llms"), load("cora-nodes")]).figure(),
    "scipy-docs-heat-map": lambda: heat_map(load("scipy-docs-nodes")),
}


def rebuild(folder: Path, ending: str = "png", names: Sequence[str] = ()) -> list[Path]:
    """Draw the figures of these names, or all of them, into `folder`."""
    for name in names:
        check_choice("The figure", name, FIGURES)
    return [save_figure(FIGURES[name](), folder / f"{name}.{ending}") for name in names or FIGURES]
