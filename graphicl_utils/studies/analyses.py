"""The paper's analyses, and a few that it lacks, on any Results or list of them. Each returns an Analysis.

`published=True` puts the paper's own rows for the dataset after yours. Where the paper disagrees with itself,
the table's `note` column says so.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from graphicl_utils.baselines.graph_llms import SYSTEMS
from graphicl_utils.errors import SettingError, check_choice
from graphicl_utils.evaluation import charts, significance, stats
from graphicl_utils.evaluation import published as paper
from graphicl_utils.evaluation.arms import (
    MEASURES,
    SEEDS,
    SPLITS,
    Arm,
    Given,
    arms_of,
    average,
    caveats,
    comparable_groups,
    on_shared_items,
    renamed,
    same_split,
    without_votes,
)
from graphicl_utils.evaluation.significance import PAIRED, compare_pairs
from graphicl_utils.prompts.tasks import Task
from graphicl_utils.prompts.templates import SELECTORS, Template, parse_template
from graphicl_utils.runs.record import Reasoning, Run, differing_settings, fields, grouped, join_words
from graphicl_utils.runs.results import Results, origin_of

from .analysis import (
    Analysis,
    Caveat,
    cell,
    estimates,
    measured,
    readable,
    row_names,
)

__all__ = [
    "Analysis",
    "by_agreement",
    "by_degree",
    "by_labels",
    "confusion",
    "cost",
    "cot",
    "cross_domain",
    "findings",
    "hops",
    "in_domain",
    "links",
    "models",
    "per_class",
    "ranking",
    "selectors",
    "varied",
    "what_helps",
]

Pair = tuple[Arm, Arm | None]
"""A row of a table, and what it is tested against, if anything."""
_NAMES = ["method", "model", "template", "variant"]


# What each part of a prompt adds.

CLAIMS = [
    ("1-hop neighbours help", "Table 5", r"^1\w", "XX"),
    ("2-hop neighbours help", "Table 5", r"^2\w", "XX"),
    ("Similar neighbours beat random ones", "Table 6, for nodes", r"^(\w'?)S", r"\1R"),
    ("Similar neighbours beat PageRank's", "Table 6, for nodes", r"^(\w'?)S", r"\1P"),
    ("Global demonstrations help", "not tested", r"^(\w'?\w)G\w", r"\1XX"),
    ("Class-aware demonstrations help", "not tested", r"^(\w'?\w)C\w", r"\1XX"),
    ("Labels on the neighbours help", "not tested", "'", ""),
]
"""Each claim, where the paper makes it, and the substitution in a template's code that gives its twin."""
PARTS = [
    ("Neighbours' texts", "1RXX against XXXX", "^1RXX$", "XXXX"),
    ("Labels on the neighbours", "1'RXX against 1RXX", "^1'RXX$", "1RXX"),
    ("Similar demonstrations", "XXGS against XXXX", "^XXGS$", "XXXX"),
]
"""The same for `what_helps`, with one pair of twins for each part."""
_VERDICTS = {"better": "holds", "worse": "reversed", "about equal": "negligible", "unclear": "open"}


def findings(results: Given, measure: str = "accuracy") -> Analysis:
    """Test the paper's findings about neighbours, and three claims about labels that it does not test.

    A claim is tested on all twins: templates that differ only in what it is about, such as 1SGP and XXGP for
    neighbours, or 1'SXX and 1SXX for their labels. It "holds" if the gain is significant, and is "reversed" if
    the loss is. Otherwise it is "negligible" if its whole interval lies within 2 points of zero, or else "open".

    `measure="log-probability"` compares the log-probability of the true class, with a margin of 0.05. It needs
    answers by class scores, and often settles a claim with fewer items.

    >>> results = gi.recorded.load("cora-nodes").select(template=["1SXX", "1'SXX"])
    >>> gi.analyses.findings(results).table[["claim", "verdict"]].values.tolist()
    [['Labels on the neighbours help', 'holds']]
    """
    arms = arms_of(results)
    table = _gains(arms, CLAIMS, ["claim", "paper"], measure).replace({"verdict": _VERDICTS})
    rows = table.assign(name=table["claim"] + "\n(paper: " + table["paper"] + ")")
    return _gain_analysis("Findings", table, arms, measure, rows, ["model", "variant"])


def what_helps(results: Given, measure: str = "accuracy") -> Analysis:
    """Show what neighbours, their labels and demonstrations each add, on one graph or several.

    Every graph is judged by the same twins, so it needs some of XXXX, 1RXX, 1'RXX and XXGS. The graph whose
    neighbours add most comes first. `measure` and the verdicts are those of `gi.stats.compare`.

    >>> gi.analyses.what_helps(gi.recorded.load("cora-nodes")).table["twins"].tolist()
    ['1RXX against XXXX', "1'RXX against 1RXX", 'XXGS against XXXX']
    """
    arms = arms_of(results)
    table = _gains(arms, PARTS, ["part", "twins"], measure).drop(columns="template_pairs")
    # Each graph's first row is that of its neighbours.
    first = table.groupby(["dataset", "task", "model", "variant"])["difference"].transform("first")
    table = table.iloc[np.argsort(-first, kind="stable")].reset_index(drop=True)
    names = row_names(table, ["task", "model", "variant"])
    names = table["dataset"] + table["n"].map(", n = {:,}\n".format) + names
    rows = table.assign(name=names, panel=table["part"] + "\n" + table["twins"])
    return _gain_analysis("What each part of a prompt adds", table, arms, measure, rows, ["verdict"])


def _gains(arms: list[Arm], claims: list[Any], columns: list[str], measure: str) -> pd.DataFrame:
    """Test each claim on each model's twins. `columns` are the headings of the words that describe a claim."""
    rows = []
    means: list[Any] = []
    for run in _model_runs(arms):
        for *words, pattern, replacement in claims:
            pairs = [pair for pair in _twins(run, pattern, replacement) if pair[1]]
            if pairs:
                about = dict(zip(columns, words, strict=True), template_pairs=len(pairs))
                rows.append(stats.identify(run[0]) | about)
                means.append(tuple(map(average, zip(*pairs, strict=True))))
    if not rows:
        raise SettingError("No two templates differ in one part. Run the paper's, or XXXX and 1RXX.")
    tests = compare_pairs(means, measure, correction=None)
    tests = tests[["n", measure.replace("-", "_"), "difference", "low", "high", "verdict"]]
    return pd.DataFrame(rows).drop(columns=["method", "template"]).join(tests)


def _twins(run: list[Arm], pattern: str, replacement: str) -> list[Pair]:
    """Give each template the other one that a substitution in its code names, if that was run."""
    known = {arm.template: arm for arm in run}
    twins = [(arm, known.get(re.sub(pattern, replacement, arm.template))) for arm in run]
    return [(arm, None if twin is arm else twin) for arm, twin in twins]


def _gain_analysis(
    title: str, table: pd.DataFrame, arms: list[Arm], measure: str, rows: pd.DataFrame, series: list[str]
) -> Analysis:
    dots = _dots(rows.assign(accuracy=rows["difference"], vote=np.nan), ["name"], series)
    draw = partial(dots, gains=MEASURES[measure])
    note = Caveat(
        "Gains are paired by item, between templates that differ in one part. No correction is made for their number."
    )
    # Under another name, a difference is not printed as points.
    names = {} if measure == "accuracy" else {"difference": "log_probability_gain"}
    return _analysis(
        f"{title}, by {measure}", table, arms, [note], draw, lambda rows: readable(rows.rename(columns=names))
    )


def hops(results: Given, *, published: bool = False) -> Analysis:
    """Compare each template with the same demonstrations and no neighbours, as Table 5 does.

    >>> results = gi.recorded.load("cora-nodes").select(template=["XXXX", "1SXX", "2SXX"])
    >>> gi.analyses.hops(results).table["accuracy"].tolist()
    [0.42, 0.465, 0.435]
    """
    arms = arms_of(results)
    # Labelled neighbours have no such twin, since it would lack their labels too.
    pairs = [pair for run in _model_runs(arms) for pair in _twins(on_shared_items(run), r"^\w\w", "XX")]
    table = _tested(pairs, arms).assign(gain=[_gain(*pair) for pair in pairs])
    table = _beside(table, _paper_rows(arms, published, 5))
    table.insert(4, "hop", [parse_template(code).hop for code in table["template"]])
    note = f"Difference and relative gain are over the same demonstrations with no neighbours. {PAIRED}"
    rows = table.assign(hops=table["hop"].map("hop {}".format))
    return _analysis("Hops", table, arms, [note], _dots(rows, _NAMES[1:], ["hops"]))


def selectors(results: Given, role: str = "neighbors", *, published: bool = False) -> Analysis:
    """Average each selector of "neighbors" or "demonstrations" over templates that differ in nothing else.

    A node with few neighbours gets one prompt from every selector. `differing` is the share of prompts
    that the selector changed, and `accuracy_differing` the accuracy on those.

    >>> results = gi.recorded.load("cora-nodes").select(template=["XXGR", "XXGS"])
    >>> gi.analyses.selectors(results, "demonstrations").table[["selector", "accuracy"]].values.tolist()
    [['random', 0.195], ['similarity', 0.675]]
    """
    examples = {"neighbors": "1RXX and 1SXX", "demonstrations": "XXGR and XXGS"}
    check_choice("role", role, examples)
    arms = arms_of(results)
    pairs: list[Pair] = []
    extras = []
    for run in _model_runs(arms):
        by_letter = _by_selector(run, role.removesuffix("s") + "_selector")
        first = None
        for letter, members in by_letter.items():
            arm = average(members, SELECTORS.get(letter, letter))
            pairs.append((arm, first))
            first = first or arm
            # The other selectors' templates show which of these prompts were the same whoever chose.
            twins = zip(members, *by_letter.values(), strict=True)
            right = pd.concat(_where_prompts_differ(*twin) for twin in twins)
            votes = [stats.score(member, arms)["vote"] for member in members]
            extras.append([np.mean(votes), len(members), len(right) / len(arm.rows), right.mean()])
    if not pairs:
        raise SettingError(
            f"No two templates differ only in their selector of {role}. Run, say, {examples[role]}."
        )
    table = _tested(pairs, arms).rename(columns={"template": "selector"})
    table[["vote", "templates", "differing", "accuracy_differing"]] = pd.DataFrame(extras)
    theirs = _paper_rows(arms, published and role == "neighbors", 6)
    changed = table.assign(accuracy=table["accuracy_differing"], prompts="prompts that differ")
    table = _beside(table, theirs.assign(selector=theirs["method"]))
    rows = pd.concat([table.assign(prompts="all prompts"), changed.drop(columns=["low", "high", "vote"])])
    note = (
        "Differing is the share of prompts on which the selectors did not all agree; only there can accuracy differ. "
        f"Difference is from the first selector, and an item counts once over all its templates. {PAIRED}"
    )
    title = "Selectors of neighbours" if role == "neighbors" else "Selectors of demonstrations"
    draw = _dots(rows.reset_index(), ["selector", "model", "variant"], ["prompts"])
    return _analysis(title, table, arms, [note], draw)


def _by_selector(run: list[Arm], field: str) -> dict[str, list[Arm]]:
    """Return each selector's arms, in the surroundings where every selector was run, on the same items."""
    surroundings: dict[Template, dict[str, Arm]] = defaultdict(dict)
    for arm in run:
        template: Any = parse_template(arm.template)
        if getattr(template, field):
            surroundings[replace(template, **{field: ""})][getattr(template, field)] = arm
    fullest = max(surroundings.values(), key=len, default=())
    if len(fullest) < 2:
        return {}
    letters = sorted(fullest, key=lambda letter: f"RPS{letter}".index(letter))
    complete = [found for found in surroundings.values() if found.keys() >= set(letters)]
    arms = on_shared_items([found[letter] for found in complete for letter in letters])
    return {letter: arms[place :: len(letters)] for place, letter in enumerate(letters)}


def _where_prompts_differ(arm: Arm, *twins: Arm) -> pd.Series:
    """Return whether `arm` was right, for each prompt that some twin did not share."""
    shared = set.intersection(*(set(twin.rows["prompt"]) for twin in twins))
    return arm.rows.loc[~arm.rows["prompt"].isin(shared), "correct"]


def cot(results: Given, *, published: bool = False) -> Analysis:
    """Compare each template with and without a chain of thought, as Table 7 does. Both must have generated.

    A model connected with `thinking=True` gets a further row, set against the same model without it.

    >>> gi.analyses.cot(gi.recorded.load("cora-cot")).table["cot"].unique().tolist()
    ['none', 'appended']
    """
    reasoning = [*fields(Reasoning), "max_tokens", "arm"]
    arms = renamed(list(map(_thinking_apart, arms_of(results))), [*SEEDS, *reasoning])
    # Two forms of the request share one plain row, if they share its items too.
    pairs: dict[Any, Pair] = {}
    for run in _model_runs(arms):
        if _reasoning(run[0]) == "none":
            continue
        plain = _plain_twins(run, arms, reasoning)
        matched = [on_shared_items([plain[arm.template], arm]) for arm in run if arm.template in plain]
        if len(matched) > 1:
            matched.append(list(map(average, zip(*matched, strict=True))))
        for without, arm in matched:
            pairs[without.key(), arm.template, len(arm.hits)] = (without, None)
            pairs[arm.key(), arm.template] = (arm, without)
    if not pairs:
        raise SettingError(
            'These results hold no chain of thought. Give a sweep with cot=True and one with answer="generate".'
        )
    table = _tested(list(pairs.values()), arms)
    shown = [arm for arm, _ in pairs.values()]
    table.insert(4, "cot", list(map(_reasoning, shown)))
    for status in ("unparsed", "ambiguous", "cut_off"):
        table[status] = [arm.rows["status"].eq(status).mean() for arm in shown]
    for tokens in ("prompt_tokens", "completion_tokens"):
        table[tokens] = [arm.rows.query("status != 'failed'")[tokens].mean() for arm in shown]
    theirs = _paper_rows(arms, published, 7).replace({"template": {"": "mean"}})
    table = _beside(
        table, theirs.assign(cot=np.where(theirs["cot"], "appended", "none"), difference=theirs["gain"])
    )
    note = f"Unparsed, ambiguous and cut-off replies count as wrong. Tokens are means for a prompt. {PAIRED}"
    draw = _dots(table.assign(cot="CoT: " + table["cot"]), ["template", "model", "variant"], ["cot"])
    return _analysis("Chain of thought", table, arms, [note], draw)


def _thinking_apart(arm: Arm) -> Arm:
    """Make thinking a setting of its own, and leave out of the model's identity what changes with it."""
    model = arm.settings.identity or {}
    kept = {key: model[key] for key in model if not key.startswith(("thinking", "chat_template", "opening"))}
    return replace(arm, settings=Run(arm.settings, identity=kept, thinking=model.get("thinking")))


def _reasoning(arm: Arm) -> str:
    forms = [arm.settings.cot_form, "thinking" if arm.settings.thinking else ""]
    return " and ".join(filter(None, forms)) or "none"


def _plain_twins(run: list[Arm], arms: list[Arm], reasoning: list[str]) -> dict[str, Arm]:
    """Find, by template, the results that differ from a run only in having no chain of thought."""
    ours = run[0].settings
    codes = {arm.template for arm in run}
    alike = [
        arm
        for arm in arms
        if arm.template in codes
        and _reasoning(arm) == "none"
        and not arm.settings.differences(ours, reasoning)
    ]
    generated = [arm for arm in alike if arm.settings.answer == "generate"]
    if not generated:
        cause = "has no run without it on the same task and templates"
        if alike:
            cause = f"would be compared with answer={alike[0].settings.answer!r}, which differs in more than reasoning"
        raise SettingError(
            f"The chain of thought of {ours.model} on {ours.dataset} {cause}.\n"
            'Add the same sweep with answer="generate", and no cot= or thinking=.'
        )
    # The fairest comes last, and so stays: it had the same second turn, and the most room to answer.
    generated.sort(key=lambda arm: (arm.settings.second_turn == ours.second_turn, arm.settings.max_tokens))
    return {arm.template: arm for arm in generated}


# Prompting against other methods, and one model against another.


def in_domain(results: Given, *, published: bool | int = False) -> Analysis:
    """Set each model's two best templates against zero-shot prompts and methods trained on the dataset.

    `published` adds the paper's rows: True for Tables 1 and 11, or 10 for its stronger GNNs. `gain` is your best
    template's accuracy relative to the row's. As in the paper, the best are chosen on the items that score them.
    Several datasets are printed side by side.

    >>> results = gi.recorded.load("cora-nodes").select(template=["XXXX", "XXGS"])
    >>> gi.analyses.in_domain(results).table[["method", "accuracy"]].values.tolist()
    [['zero-shot', 0.42], ['GraphICL-S1', 0.675]]
    """
    check_choice("published", published, [True, False, 10, 11])
    arms = [arm for arm in arms_of(results) if _setting(arm) != "cross-domain"]
    tables = [published] if published > 1 else [1, 11]
    return _comparison("In-domain node classification", arms, "node", published, *tables)


def cross_domain(results: Given, *, published: bool = False) -> Analysis:
    """Set prompting against systems trained elsewhere: Tables 2 and 12, and predictions with `trained_on=`.

    >>> results = gi.recorded.load("cora-nodes").select(template="XXGS")
    >>> gi.analyses.cross_domain(results, published=True).table["origin"].unique().tolist()
    ['recorded', 'published (Table 2)']
    """
    arms = [
        arm for arm in arms_of(results) if arm.method in ("llm", "vote") or _setting(arm) == "cross-domain"
    ]
    return _comparison("Cross-domain node classification", arms, "node", published, 2, 12)


def links(results: Given, *, published: bool = False) -> Analysis:
    """Set prompting against other methods of link prediction, as Table 3 does.

    >>> results = gi.recorded.load("cora-links").select(template=["XXXX", "1SXX"])
    >>> gi.analyses.links(results).table["accuracy"].tolist()
    [0.55, 0.48]
    """
    return _comparison("Link prediction", arms_of(results), "link", published, 3)


def _comparison(title: str, everything: list[Arm], kind: str, published: int, *tables: int) -> Analysis:
    arms = [arm for arm in without_votes(everything) if arm.settings.kind == kind]
    if not arms:
        raise SettingError(f"These results hold nothing for this comparison. Give a sweep of a {kind} task.")
    arms = _named_within(arms, _setting)
    ours = pd.concat(_compared(on_shared_items(group), everything) for group in comparable_groups(arms))

    theirs = _paper_rows(arms, published, *tables)
    theirs["model"] = theirs["model"].mask(theirs["model"] == "", theirs["features"])
    # Table 3 repeats its prompted rows under each setting of the trained ones.
    theirs["setting"] = theirs["setting"].mask(theirs["template"] != "", "in-context")
    theirs = theirs.drop_duplicates(["dataset", "method", "model", "setting"])
    best = ours[ours["method"] == "GraphICL-S1"].groupby("dataset")["accuracy"].max()
    gains = best.reindex(theirs["dataset"]).to_numpy() / theirs["accuracy"] - 1
    table = _beside(
        ours.assign(published_gain=np.nan), theirs.assign(published_gain=theirs["gain"], gain=gains)
    )

    notes = []
    if "GraphICL-S2" in set(ours["method"]):
        notes.append(Caveat("S1 and S2 are the best templates on these same items, so they are optimistic."))
    draw = _dots(table, [*_NAMES, "setting"])
    if ours["dataset"].nunique() == 1:
        gain = f"Gain is the best measured template's accuracy relative to the row's. {PAIRED}"
        return _analysis(title, table, arms, [gain, *notes], draw)
    sizes = dict.fromkeys(f"{row.dataset} {row.n:,}" for row in ours.itertuples())
    return _analysis(title, table, arms, [f"Items: {', '.join(sizes)}.", *notes], draw, _by_dataset)


def _compared(group: list[Arm], everything: list[Arm]) -> pd.DataFrame:
    """Return the rows of one dataset and split, each tested against the best template."""
    candidates = [arm for arm in group if arm.method == "llm" and arm.template != "XXXX"]
    candidates.sort(key=lambda arm: -arm.accuracy)
    names = {
        arm: "zero-shot" if arm.method == "llm" else arm.method for arm in group if arm not in candidates
    }
    # Any candidate might have come first, so each one's tests count in the correction. The best's come first.
    tests = compare_pairs([(arm, other) for arm in candidates for other in names])[: len(names)]
    for run in grouped(candidates, Arm.key):
        names.update(zip(run, ["GraphICL-S1", "GraphICL-S2"], strict=False))
    names |= {arm: "GraphICL-searched" for arm in candidates if arm.searched and arm not in names}
    table = pd.DataFrame(stats.score(arm, everything) for arm in names)
    table["template"] = table["template"].mask(table["template"] == table["method"], "")
    table.insert(4, "setting", list(map(_setting, names)))
    best = next(iter(candidates), None)
    gains = [_gain(best, arm) for arm in names]
    return table.assign(method=list(names.values()), gain=gains, p_adjusted=tests["p_adjusted"].astype(float))


def _by_dataset(table: pd.DataFrame) -> pd.DataFrame:
    """Lay a comparison out as the paper does: a row for each method, and a column for each dataset."""
    table = table.assign(origin=table["origin"].where(measured(table), "published"))
    table = table.sort_values("origin", key=lambda origin: origin == "published", kind="stable")
    names = row_names(table, ["method", "model", "setting", "variant", "origin"])
    lines: dict[tuple[str, str], dict[str, Any]] = {}
    for name, estimate, row in zip(names, estimates(table, "accuracy"), table.itertuples(), strict=True):
        # The best template is another on each dataset, so it gets a line under the score.
        template = "" if row.method == "zero-shot" else row.template
        for label, content in {
            name: estimate,
            "its template": template,
            "its vote": cell("vote", row.vote),
        }.items():
            lines.setdefault((name, label), {"method": label})[row.dataset] = content
    shown = pd.DataFrame(lines.values()).fillna("")
    return shown[shown.iloc[:, 1:].map(str).ne("").any(axis=1)]


def _setting(arm: Arm) -> str:
    run = arm.settings
    if run.get("trained_on") not in (None, run.dataset):
        return "cross-domain"
    return f"{run.shots}-shot" if run.shots is not None and run.setting == "supervised" else run.setting


def models(results: Given, *, published: bool = False) -> Analysis:
    """Compare models under the same template on the same items, as Table 4 does.

    >>> both = [gi.recorded.load(name).select(template="XXXX") for name in ("cora-nodes-3b", "cora-nodes")]
    >>> gi.analyses.models(both).table[["wording", "accuracy"]].values.tolist()
    [['v3', 0.78], ['v1', 0.47]]
    """
    arms = arms_of(results)
    rivals = comparable_groups(list(chain(*_model_runs(arms))))
    groups = [group for alike in rivals for group in grouped(alike, lambda arm: arm.template)]
    table = stats.rank([group for group in groups if len(group) > 1] or groups, arms).drop(columns="method")
    table = _beside(table, _paper_rows(arms, published, 4))
    note = f"Tied marks the models that cannot be told from their template's best. {PAIRED}"
    return _analysis("Models", table, arms, [note], _dots(table, ["template", "model", "wording", "variant"]))


def ranking(results: Given) -> Analysis:
    """Rank every template and method, and mark those that cannot be told from the best.

    >>> results = gi.recorded.load("cora-nodes").select(template=["XXXX", "XXGS"])
    >>> gi.analyses.ranking(results).table["template"].tolist()
    ['XXGS', 'XXXX']
    """
    table = stats.tied_with_best(results)
    note = f"Tied marks the rows that cannot be told from the best, which does not make them equal. {PAIRED}"
    rows = table.assign(
        verdict=np.where(table["tied"], "cannot be told from the best", "worse than the best")
    )
    return _analysis("Ranking", table, arms_of(results), [note], _dots(rows, _NAMES, ["verdict"]))


def cost(results: Given) -> Analysis:
    """Set accuracy against the processor seconds that training took, for prompts, votes and trained models.

    Of a sweep it keeps `XXXX` and the best template. Controls with `shuffled=True` are left out.

    >>> gi.analyses.cost(gi.recorded.load("cora-graph-llms")).table["family"].unique().tolist()
    ['graph LLM', 'vote', 'no LLM']
    """
    arms = [arm for arm in arms_of(results) if not arm.settings.get("shuffled")]
    if not arms:
        raise SettingError("These results hold only shuffled controls. Add the runs that they control.")
    families = {"llm": "prompt", "vote": "vote"} | dict.fromkeys(SYSTEMS, "graph LLM")
    rows = []
    for run in grouped(_named_within(on_shared_items(arms), _setting), Arm.key):
        best = max(run, key=lambda arm: arm.accuracy)
        for arm in run:
            if arm.method != "llm" or arm is best or arm.template == "XXXX":
                seconds = 0 if arm.method in ("llm", "vote") else (arm.settings.chosen or {}).get("seconds")
                family = families.get(arm.method, "no LLM")
                rows.append(dict(stats.score(arm), setting=_setting(arm), family=family, seconds=seconds))
    table = pd.DataFrame(rows).astype({"seconds": float})
    timed = table.assign(name=row_names(table, _NAMES), panel=table["setting"]).sort_values("seconds")
    # A method has one line across the settings' panels, so its name gives the range of its times.
    times = timed.dropna(subset="seconds").groupby("name")["seconds"].agg(charts.span, ",.0f") + " s"
    draw = _dots(timed.join(times.rename("time"), on="name"), ["name", "time"], ["family"])
    note = Caveat(
        "The time is one seed's training, without making features or answering. "
        "Of several templates, the best on these same items is shown, which is optimistic."
    )
    return _analysis("Accuracy against training cost", table, arms, [note], draw)


def by_labels(results: Given) -> Analysis:
    """Show accuracy against the training labels that each class has, on the items that all results share.

    Give runs on one graph with several values of `shots=`. A template that shows no label stands at 0, and its
    level is drawn across the figure.

    >>> runs = [gi.baseline(task.replace(shots=shots), "logistic", features="tfidf") for shots in (1, None)]
    >>> gi.analyses.by_labels(runs).table["labels_a_class"].tolist()
    [1, 'all']
    """

    def labels(arm: Arm) -> float:
        if arm.method == "llm" and not shows_labels(arm.template):
            return 0
        return np.inf if arm.settings.shots is None else arm.settings.shots

    given = sorted(arms_of(results, SPLITS), key=labels)
    # Named among those with as many labels, a method has one name along its curve.
    arms = _named_within(on_shared_items(given), labels, SPLITS)
    table = pd.DataFrame(map(stats.score, arms))
    table.insert(5, "labels_a_class", ["all" if np.isinf(count) else count for count in map(labels, arms)])

    steps = table["labels_a_class"].astype(str)
    rows = table.assign(series=row_names(table, [*_NAMES, "origin"]))
    rows["Training labels a class"] = pd.Categorical(steps, steps.unique())
    draw = partial(charts.lines, rows, "Training labels a class", across="0")
    note = Caveat("Validation labels, which tune the trained methods, are not counted. Repeats are averaged.")
    return _analysis("Accuracy against the number of labels", table, given, [note], draw)


# Where the mistakes are. `gi.stats` computes these tables, and here they gain a caption and a figure.


def confusion(results: Results, template: str | None = None) -> Analysis:
    """Count one template's or method's predictions for each true class, over all its seeds.

    >>> gi.analyses.confusion(gi.recorded.load("cora-links"), "XXXX").table["count"].tolist()
    [45, 5, 40, 10]
    """
    arm = stats.only_arm(results, template)
    counts = stats.confusion(results, template)
    shown = counts.astype(str).rename_axis(index="true class", columns=None).reset_index()
    shares = counts.div(counts.sum(axis=1).clip(lower=1), axis=0)
    table = counts.stack().rename("count").reset_index()
    draw = partial(charts.matrix, shares, counts, "Share of the true class (%)")
    return _one_method("Predictions for each true class", table, arm, draw, lambda _: shown)


def per_class(results: Results, template: str | None = None) -> Analysis:
    """Give one template's or method's precision, recall and F1 for each class, with seeds averaged.

    A class that was never predicted has no precision.

    >>> gi.analyses.per_class(gi.recorded.load("cora-links"), "XXXX").table["recall"].tolist()
    [0.9, 0.2]
    """
    arm = stats.only_arm(results, template)
    table = stats.class_scores(arm).astype({"class": "str"}).rename(columns={"n": "items"})
    shares = table.set_index("class")[["precision", "recall", "f1"]]
    return _one_method(
        "Scores by class", table, arm, partial(charts.matrix, shares, round(100 * shares, 1), "Per cent")
    )


def _one_method(title: str, table: pd.DataFrame, arm: Arm, *showing: Any) -> Analysis:
    facts = {"dataset": arm.settings.dataset, "model": arm.label, "n": len(arm.hits), "origin": arm.origin}
    return _analysis(title, table.assign(**facts, answer=arm.settings.answer), [arm], [], *showing)


def by_degree(results: Given, task: Task) -> Analysis:
    """Show accuracy by the number of neighbours that prompts could see.

    >>> gi.analyses.by_degree(gi.sweep(task, llm, "1'SXX"), task).table["n"].tolist()
    [1, 2, 9]
    """
    return _breakdown("degree", stats.by_degree(results, task), results)


def by_agreement(results: Given, task: Task) -> Analysis:
    """Show accuracy by the share of a node's neighbours that have its true class.

    >>> gi.analyses.by_agreement(gi.sweep(task, llm, "1'SXX"), task).table["n"].tolist()
    [1, 2, 9]
    """
    return _breakdown("agreement", stats.by_agreement(results, task), results)


def _breakdown(column: str, table: pd.DataFrame, results: Given) -> Analysis:
    rows = table.assign(series=row_names(table, [*_NAMES, "origin"]), right=table["n"] * table["accuracy"])
    totals = rows.groupby("series")[["right", "n"]].sum()
    # More lines than this cannot be told apart.
    best = (totals["right"] / totals["n"]).nlargest(6).index
    notes = [Caveat(f"The figure shows the best 6 of {len(totals)}.")] if len(totals) > 6 else []
    draw = partial(charts.lines, rows[rows["series"].isin(best)], column)
    return _analysis(f"Accuracy by {column}", table, arms_of(results), notes, draw)


# One setting's effect.


def varied(
    results: Given, by: str | None = None, *, metric: str = "accuracy", against: Any = None
) -> Analysis:
    """Give the mean and standard deviation over splits for each value of a setting, with a paired test.

    Args:
        by: the setting, "template", or "name" for the names that `results.named` gave. By default it is the
            first in which the runs differ.
        metric: "accuracy" or "macro_f1".
        against: the value that the others are tested against; by default the first.

    Several splits get a paired t-test, which speaks of this graph and not of others like it. One split gets
    a paired test over its items, of accuracy alone. A value that changed no prompt is not tested.

    >>> gi.analyses.varied(gi.vary(task, llm, "1'SXX", max_neighbors=[1, 6])).title
    'Accuracy by max_neighbors'
    """
    metrics = {"accuracy": "Accuracy", "macro_f1": "Macro-F1"}
    check_choice("metric", metric, metrics)
    arms = arms_of(results, SPLITS)
    runs = [arm.settings for arm in arms if arm.method == "llm"] or [arm.settings for arm in arms]
    differing = differing_settings(runs, SPLITS)
    asked = [name for name in runs[0].varied or () if name in differing]
    by = by or [*asked, *differing, "template"][0]
    # The record's word for a run's name means nothing to a reader.
    by = "name" if by == "arm" else by
    setting = "arm" if by == "name" else by
    check_choice("by", by, sorted({"template", "name"}.union(*runs) - {"arm", *SPLITS}))

    def level(arm: Arm) -> Any:
        value = arm.template if by == "template" else arm.settings.label(setting)
        if value in (None, "", {}):
            return "default"
        return str(value) if isinstance(value, list | dict) else value

    levels = list(dict.fromkeys(map(level, arms)))
    against = levels[0] if against is None else against
    check_choice(f"Among the values of {by}, against", against, levels)
    # The name that `Results.named` gave a run is its variant.
    column = "variant" if by == "name" else by
    series = [name for name in ("dataset", "task", *_NAMES) if name != column]
    arms = _named_within(arms, level, [*SPLITS, setting])
    # On one split, the means rest on the same items as their differences.
    if all(len(_splits(arm)) == 1 for arm in arms):
        arms = [arm for group in comparable_groups(arms) for arm in on_shared_items(group)]
    rows = []
    for line in grouped(arms, lambda arm: tuple(map(stats.identify(arm).get, series))):
        references = line
        if by == "template" and line[0].method != "llm":  # A GCN has no templates, so it meets the model's.
            references = line + [
                arm for arm in arms if arm.settings.fingerprint == line[0].settings.fingerprint
            ]
        reference = next((arm for arm in references if level(arm) == against), None)
        for arm in line:
            rows.append(stats.identify(arm) | {by: level(arm)} | _over_splits(arm, reference, metric))
    table = pd.DataFrame(rows)
    tested = table.pop("p").dropna()
    table["p_adjusted"] = pd.Series(significance.adjust(tested, "holm"), tested.index, float)
    over = "splits" if table["splits"].max() > 1 else "seeds"

    # One line may join recorded and live points, and its name then says both.
    origins = table.groupby(series)["origin"].transform(origin_of)
    names = list(map(join_words, row_names(table, series), origins))
    points = table.assign(accuracy=table["mean"], vote=np.nan, series=names)
    label = f"{metrics[metric]} (%)"
    if table["sd"].notna().any():
        points = points.assign(low=table["mean"] - table["sd"], high=table["mean"] + table["sd"])
        label += f", mean and sd over {over}"
    elif metric == "accuracy":
        label += ", with 95% interval"
    numeric = all(isinstance(value, Real) for value in levels)
    points[by] = pd.Categorical(table[by], sorted(levels) if numeric else levels)
    draw = partial(charts.lines, points, by, y=label, joined=numeric)

    test = "a t-test across splits" if over == "splits" else "a test of accuracy over items"
    note = (
        f"Mean and sd are over {over}. Each value is paired with {by}={against} ({test}; Holm's correction)."
    )
    title = f"{metrics[metric]} by {by}"
    return _analysis(title, table, arms, [note], draw, lambda table: readable(table.astype({by: "str"})))


def _over_splits(arm: Arm, reference: Arm | None, metric: str) -> dict[str, Any]:
    """Return an arm's mean and spread, and its test against `reference` on the splits that both have."""

    def score(one: Arm) -> float:
        return stats.by_run(one, metric).mean()

    ours = _splits(arm)
    scores = pd.Series(map(score, ours.values())) if len(ours) > 1 else stats.by_run(arm, metric)
    row = {"splits": len(ours), "n": min(len(part.hits) for part in ours.values()), "mean": scores.mean()}
    ends = stats.interval(arm.hits) if metric == "accuracy" and len(scores) == 1 else {}
    row |= {"low": ends.get("low", np.nan), "high": ends.get("high", np.nan), "sd": scores.std()}

    theirs = _splits(reference) if reference and reference is not arm else {}
    pairs: list[Any] = [[ours[name], theirs[name]] for name in ours if name in theirs]
    # A setting such as `negatives` draws other items, and the few that stay would hide its effect.
    same_items = all(same_split(*pair) for pair in pairs)
    if same_items:
        pairs = list(map(on_shared_items, pairs))
    gaps = pd.Series([score(one) - score(other) for one, other in pairs], dtype=float)
    # The same prompts are no test, and would only weaken the others' correction.
    changed = any(gaps) or any(
        set(one.rows["prompt"]) != set(other.rows["prompt"]) - {""} for one, other in pairs
    )
    p = np.nan
    if changed and len(pairs) > 1:
        p = significance.across_splits(gaps)
    elif changed and same_items and metric == "accuracy":
        p = compare_pairs(pairs, correction=None)["p"].item()
    return row | {"difference": gaps.mean(), "p": p}


def _splits(arm: Arm) -> dict[Any, Arm]:
    """Part an arm by split. Its seed names a split, which `shots` may thin, unless splits were given by hand."""
    column = "split_seed" if arm.rows["split_seed"].nunique() == arm.rows["split"].nunique() else "split"
    return {name: replace(arm, rows=rows) for name, rows in arm.rows.groupby(column)}


# What the analyses have in common.


def shows_labels(code: str) -> bool:
    template = parse_template(code)
    return template.labelled or bool(template.scope)


def _model_runs(arms: Sequence[Arm]) -> list[list[Arm]]:
    """Gather each model's templates under one set of settings."""
    runs = grouped((arm for arm in arms if arm.method == "llm"), Arm.key)
    if not runs:
        raise SettingError("These results hold no model's answers. Give the results of gi.sweep.")
    return runs


def _named_within(
    arms: list[Arm], column: Callable[[Arm], Any], ignoring: Sequence[str] = SEEDS
) -> list[Arm]:
    """Leave out of each arm's variant what a column of its table will say."""
    return [arm for alike in grouped(arms, column) for arm in renamed(alike, ignoring)]


def _tested(pairs: list[Pair], arms: list[Arm]) -> pd.DataFrame:
    """Return the row of each pair's first arm, with its test. `arms` may hold their votes."""
    tested = {place: pair for place, pair in enumerate(pairs) if pair[1]}
    tests = compare_pairs(list(tested.values())).set_axis(list(tested))[["difference", "p_adjusted"]]
    return (
        pd.DataFrame(stats.score(arm, arms) for arm, _ in pairs)
        .drop(columns="method")
        .join(tests.astype(float))
    )


def _gain(arm: Arm | None, other: Arm | None) -> float:
    """Return one arm's accuracy relative to another's, as the paper gives its gains."""
    if arm and other and arm is not other and other.accuracy:
        return arm.accuracy / other.accuracy - 1
    return np.nan


def _paper_rows(arms: list[Arm], published: int, *tables: int) -> pd.DataFrame:
    """Return what these tables of the paper print for the arms' tasks and datasets, if that was asked for."""
    wanted = [(arm.settings.kind, arm.settings.dataset) for arm in arms if published]
    rows = paper.table(*tables).dropna(subset="accuracy")
    rows = rows[rows.set_index(["task", "dataset"]).index.isin(wanted)]
    return rows.assign(
        origin=[f"published (Table {n})" for n in rows["table"]], variant="", answer="", wording=""
    )


def _beside(ours: pd.DataFrame, theirs: pd.DataFrame) -> pd.DataFrame:
    """Put the paper's rows after each dataset's own, with the paper's inconsistencies in `note`."""
    table = pd.concat([ours.assign(note=""), theirs.filter([*ours, "note"])])
    return pd.concat([rows for _, rows in table.groupby(["task", "dataset"], sort=False)], ignore_index=True)


def _dots(table: pd.DataFrame, rows: list[str], series: Sequence[str] = ()) -> Callable[..., Figure]:
    """Return a dot plot with a panel for each dataset. The columns `rows` name its lines, and `series` colour them."""
    panels = table["dataset"] + table["task"].map({"node": "", "link": ", links"})
    colours = [name or "measured" for name in row_names(table, [*series, "origin"])]
    drawn = table.assign(row=row_names(table, rows), series=colours, panel=table.get("panel", panels))
    return partial(charts.dots, drawn)


def _analysis(title: str, table: pd.DataFrame, arms: list[Arm], notes: list[Any], *showing: Any) -> Analysis:
    """Add the notes that any table needs. `showing` is how to draw it and, if need be, how to print it."""
    notes += map(Caveat, caveats(arms))
    if not measured(table).all():
        notes.append("Published rows come from other models, prompts and perhaps items, and are not tested.")
    return Analysis(title, table, notes, *showing)
