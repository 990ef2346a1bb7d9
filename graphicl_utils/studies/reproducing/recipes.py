"""Which runs each table needs. They are read off the published rows, so the two cannot drift apart."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import pandas as pd

from graphicl_utils.baselines.graph_llms import SYSTEMS
from graphicl_utils.datasets import DATASETS, available
from graphicl_utils.datasets.graph import TextGraph
from graphicl_utils.errors import check_choice, check_count
from graphicl_utils.evaluation import published
from graphicl_utils.prompts.templates import NODE_TEMPLATES, SELECTORS, parse_template
from graphicl_utils.studies import analyses

Datasets = str | TextGraph | Iterable[str | TextGraph] | None
NETWORKS = ("MLP", "GCN", "SAGE", "RevGAT")
SOURCES = ("arxiv", "pubmed")
"""What Table 3's cross-domain rows were trained on. Table 2 mixed other datasets for each system."""


class Recipe(NamedTuple):
    about: str
    analysis: Callable[..., analyses.Analysis] | None
    every_template: bool = False
    trained: bool = False
    """Whether its networks are trained unless the user says otherwise."""
    sample: int | None = None


RECIPES = {
    "table1": Recipe("in-domain node classification", analyses.in_domain),
    "table2": Recipe("cross-domain node classification", analyses.cross_domain),
    "table3": Recipe("link prediction on Cora", analyses.links),
    "table4": Recipe("models compared", analyses.models, sample=1000),
    "table5": Recipe("no neighbours, 1 hop and 2 hops", analyses.hops),
    "table6": Recipe("selectors of neighbours", analyses.selectors),
    "table7": Recipe("chain of thought", analyses.cot),
    "table8": Recipe("the best templates", analyses.ranking, every_template=True),
    "table9": Recipe("the datasets' sizes, with no model", None),
    "table10": Recipe(
        "trained networks on other features", partial(analyses.in_domain, published=10), trained=True
    ),
    "table11": Recipe("in-domain, on Photo, Children and History", analyses.in_domain, trained=True),
    "table12": Recipe("cross-domain, on Photo, Children and History", analyses.cross_domain),
    "figure3": Recipe("the heat map of 55 templates on PubMed", analyses.ranking, every_template=True),
}


def recipe_name(name: str) -> str:
    """Accept "Table 5" and "fig-3" too."""
    key = re.sub(r"^fig(?=\d)", "figure", re.sub(r"[\W_]+", "", str(name).lower()))
    check_choice("The table or figure", key, RECIPES)
    return key


def given_graphs(datasets: Datasets) -> dict[str, TextGraph | None]:
    """Return the chosen datasets by name, with their graphs where the user gave those."""
    listed = [datasets] if isinstance(datasets, str | TextGraph) else datasets or []
    return dict((d.name, d) if isinstance(d, TextGraph) else (str(d).lower(), None) for d in listed)


def targets(
    name: str, datasets: Datasets = None, trained: bool | None = None, graph_llms: bool = False
) -> pd.DataFrame:
    """Return the published rows that the kit can run. `codes` lists the templates that each row averages."""
    rows = published.figure3() if name == "figure3" else published.table(int(name.removeprefix("table")))
    for dataset in (chosen := given_graphs(datasets)):
        check_choice(f"A dataset of {name}", dataset, rows["dataset"].unique())
    rows = rows[rows["dataset"].isin(list(chosen))] if chosen else rows
    rows = rows.assign(codes=[_codes(row) for row in rows.itertuples()])
    if name == "table9":
        return rows
    prompted = rows["codes"].map(bool)
    networks = rows["method"].isin(NETWORKS) & (rows["setting"] != "cross-domain")
    # Table 3 repeats its prompted rows under each setting of the trained ones.
    rows = rows.assign(setting=rows["setting"].mask(prompted, ""))
    rivals = rows["method"].str.lower().isin(SYSTEMS) | (rows["setting"] == "cross-domain")
    trained = RECIPES[name].trained if trained is None else trained
    rows = rows[prompted | (networks & trained) | (rivals & graph_llms)]
    return rows.drop_duplicates(
        ["dataset", "task", "method", "model", "template", "cot", "setting", "features"]
    )


def plan(
    name: str,
    n: int | None = None,
    *,
    datasets: Datasets = None,
    trained: bool | None = None,
    graph_llms: bool = False,
) -> pd.DataFrame:
    """List a reproduction's sweeps without loading data or a model. Counts are for one model.

    `prompts` is an upper limit, since equal prompts and stored replies are not sent again.
    """
    name = recipe_name(name)
    recipe = RECIPES[name]
    n = recipe.sample if n is None else check_count("n", n)
    steps = []
    for (dataset, task, cot), rows in targets(name, datasets, trained, graph_llms).groupby(
        ["dataset", "task", "cot"], sort=False
    ):
        codes = [code for listed in rows["codes"] for code in listed]
        codes = list(NODE_TEMPLATES if recipe.every_template else dict.fromkeys(codes))
        items = min(size := _test_size(dataset, task), n or size) if codes else 0
        step = {"dataset": dataset, "task": task, "cot": cot, "templates": codes, "items": items}
        step |= {"prompts": items * len(codes), "networks": (~rows["codes"].map(bool)).sum()}
        steps.append({**step, "on_this_computer": available(dataset)})
    table = pd.DataFrame(steps)
    return table.sort_values(
        "dataset", key=lambda names: names.factorize()[0], kind="stable", ignore_index=True
    )


def _codes(row: Any) -> tuple[str, ...]:
    if row.table == 6:
        # The paper does not say what it averaged, so take every template that has the selector.
        letter = next(letter for letter, word in SELECTORS.items() if word == row.method)
        return tuple(code for code in NODE_TEMPLATES if parse_template(code).neighbor_selector == letter)
    return NODE_TEMPLATES if row.method == "mean" else (row.template,) if row.template else ()


def _test_size(name: str, task: str) -> int:
    dataset = DATASETS[name]
    if task == "link":
        return 2 * round(0.1 * dataset.counts["edges"])
    return dataset.info.test_sample or dataset.counts["nodes"] - int(0.8 * dataset.counts["nodes"])
