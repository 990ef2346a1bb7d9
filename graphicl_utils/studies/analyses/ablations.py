"""What neighbours, their selector and a chain of thought add: Tables 5 to 7."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from graphicl_utils.errors import SettingError, check_choice
from graphicl_utils.evaluation.stats.arms import SEEDS, Arm, Given, arms_of, average, grouped, renamed
from graphicl_utils.evaluation.stats.pairing import on_shared_items, vote_for
from graphicl_utils.prompts.templates import SELECTORS, Template, parse_template
from graphicl_utils.runs.results import Run

from . import layout
from .analysis import Analysis
from .parts import PAIRED, against, beside, dot_plot, gain, model_runs, paper_rows, usual_notes

_COT = ("cot", "cot_form", "max_tokens", "answer", "thinking", "second_turn", "arm")
_FIELDS = {"neighbors": "neighbor_selector", "demonstrations": "demonstration_selector"}


def hops(results: Given, *, published: bool = True) -> Analysis:
    """Compare each template with the same demonstrations and no neighbours, as Table 5 does.

    >>> results = gi.recorded.load("cora-nodes").select(template=["XXXX", "1SXX", "2SXX"])
    >>> gi.analyses.hops(results).table["accuracy"].tolist()
    [0.42, 0.465, 0.435]
    """
    arms = arms_of(results)
    pairs: list[tuple[Arm, Arm | None]] = []
    for run in model_runs(arms):
        for family in grouped(run, lambda arm: _family(parse_template(arm.template))):
            family = sorted(on_shared_items(family), key=lambda arm: parse_template(arm.template).hop)
            bare = None if parse_template(family[0].template).hop else family[0]
            pairs += [(arm, None if arm is bare else bare) for arm in family]
    table = against(pairs, arms)
    table["gain"] = [gain(arm, bare) for arm, bare in pairs]
    table = beside(table, paper_rows(arms if published else [], 5))
    distances = [parse_template(code).hop for code in table["template"]]
    table.insert(table.columns.get_loc("template") + 1, "hop", distances)
    notes = [
        "Difference and gain are over the template that has the same demonstrations and no neighbours, "
        f"where that was run. {PAIRED}"
    ]
    draw = dot_plot(["model", "variant", "family"], ["reach"], _name_families)
    return Analysis("Hops", table, notes + usual_notes(table, arms), draw)


def selectors(results: Given, role: str = "neighbors", *, published: bool = True) -> Analysis:
    """Average each selector of "neighbors" or "demonstrations" over templates that differ in nothing else.

    A node with few neighbours gets one prompt from every selector. `differing` is the share of prompts
    that the selector changed, and `accuracy_differing` the accuracy on those.

    >>> results = gi.recorded.load("cora-nodes").select(template=["XXGR", "XXGS"])
    >>> gi.analyses.selectors(results, "demonstrations").table[["selector", "accuracy"]].values.tolist()
    [['random', 0.195], ['similarity', 0.675]]
    """
    check_choice("role", role, _FIELDS)
    arms = arms_of(results)
    pairs: list[tuple[Arm, Arm | None]] = []
    rows = []
    for by_letter in filter(None, (_matched(run, _FIELDS[role]) for run in model_runs(arms))):
        changed, first = _changed(by_letter), len(pairs)
        for letter, members in by_letter.items():
            arm = average(members, SELECTORS.get(letter, letter))
            pairs.append((arm, pairs[first][0] if len(pairs) > first else None))
            votes = [vote.accuracy if (vote := vote_for(member, arms)) else np.nan for member in members]
            right = changed.loc[(changed["letter"] == letter) & changed["differs"], "correct"].astype(float)
            row = {"vote": np.mean(votes), "templates": len(members), "differing": len(right) / len(arm.rows)}
            rows.append(row | {"prompts_differing": len(right), "accuracy_differing": right.mean()})
    if not rows:
        example = "1RXX and 1SXX" if role == "neighbors" else "XXGR and XXGS"
        raise SettingError(f"No two templates differ only in their selector of {role}. Run, say, {example}.")
    table = against(pairs, arms).rename(columns={"template": "selector"}).assign(**pd.DataFrame(rows))
    theirs = paper_rows(arms if published and role == "neighbors" else [], 6)
    table = beside(table, theirs.assign(selector=theirs["method"]))
    notes = [
        "Differing is the share of prompts on which the selectors did not all agree; only there can accuracy differ.",
        f"Difference is from each run's first selector. {PAIRED} An item counts once, over all its templates.",
    ]
    draw = dot_plot(["selector", "model", "variant"], ["prompts"], _both_accuracies)
    title = f"Selectors of {'neighbours' if role == 'neighbors' else role}"
    return Analysis(title, table, notes + usual_notes(table, arms), draw)


def cot(results: Given, *, published: bool = True) -> Analysis:
    """Compare each template with and without a chain of thought, as Table 7 does. Both must have generated.

    A model connected with `thinking=True` is a further arm, set against the same model without it.

    >>> gi.analyses.cot(gi.recorded.load("cora-cot"), published=False).table["cot"].unique().tolist()
    ['none', 'appended']
    """
    arms = arms_of(results)
    apart = [replace(arm, settings=_thinking_apart(arm.settings)) for arm in arms]
    runs = model_runs(renamed(apart, [*SEEDS, "cot", "cot_form", "max_tokens", "answer", "thinking"]))
    pairs: dict[tuple[str, str, str], tuple[Arm, Arm | None]] = {}
    for reasoning in (run for run in runs if _request(run[0]) != "none"):
        plain = _counterparts(reasoning, runs)
        matched = [on_shared_items([plain[arm.template], arm]) for arm in reasoning if arm.template in plain]
        if len(matched) > 1:
            matched.append([average(side) for side in zip(*matched, strict=True)])
        for without, arm in matched:
            # Both forms of the request can share one plain row, if they share its items too.
            pairs.setdefault((without.key(), arm.template, str(len(arm.hits))), (without, None))
            pairs[arm.key(), arm.template, ""] = (arm, without)
    if not pairs:
        raise SettingError(
            'These results hold no chain of thought. Give a sweep with cot=True and one with answer="generate".'
        )
    table = against(list(pairs.values()), arms)
    shown = [arm for arm, _ in pairs.values()]
    table.insert(table.columns.get_loc("template") + 1, "cot", list(map(_request, shown)))
    table = table.join(pd.DataFrame([_costs(arm) for arm in shown]))
    theirs = paper_rows(arms if published else [], 7)
    theirs["cot"] = np.where(theirs["cot"], "appended", "none")
    theirs["template"] = theirs["template"].replace("", "mean")
    table = beside(table, theirs.assign(difference=theirs["gain"]))
    notes = [
        "Every arm generated its answers. Unparsed, ambiguous and cut-off replies count as wrong; tokens are means "
        f"for a prompt. {PAIRED}"
    ]
    draw = dot_plot(["template", "model", "variant"], ["cot"], lambda t: t.assign(cot="CoT: " + t["cot"]))
    return Analysis("Chain of thought", table, notes + usual_notes(table, arms), draw)


def _counterparts(reasoning: list[Arm], runs: list[list[Arm]]) -> dict[str, Arm]:
    """Find, by template, the run that differs only in having no chain of thought."""
    first, codes = reasoning[0], {arm.template for arm in reasoning}
    plain = [run for run in runs if _request(run[0]) == "none" and codes & {arm.template for arm in run}]
    alike = [run for run in plain if not run[0].settings.differences(first.settings, _COT)]

    def fairness(run: list[Arm]) -> tuple[bool, int]:
        settings = run[0].settings
        return settings.get("second_turn") == first.settings.get("second_turn"), settings["max_tokens"]

    if generated := [run for run in alike if run[0].settings["answer"] == "generate"]:
        return {arm.template: arm for arm in max(generated, key=fairness)}
    cause = "has no run without it on the same task and templates"
    if alike:
        mode = alike[0][0].settings["answer"]
        cause = (
            f"would be compared with answer={mode!r}, which mixes the effects of reasoning and of generating"
        )
    raise SettingError(
        f"The chain of thought of {first.settings['model']} on {first.settings['dataset']} {cause}.\n"
        'Add the same sweep with answer="generate", and no cot= or thinking=.'
    )


def _costs(arm: Arm) -> dict[str, Any]:
    rates = {status: (arm.rows["status"] == status).mean() for status in ("unparsed", "ambiguous", "cut_off")}
    answered = arm.rows[arm.rows["status"] != "failed"]
    return rates | {name: answered[name].mean() for name in ("prompt_tokens", "completion_tokens")}


def _request(arm: Arm) -> str:
    forms = [arm.settings["cot_form"], "thinking" if arm.settings["thinking"] else ""]
    return " and ".join(filter(None, forms)) or "none"


def _thinking_apart(run: Run) -> Run:
    """Make thinking a setting of its own, and leave out of the model's identity what changes with it."""
    model = run.get("identity", {})
    kept = {key: model[key] for key in model if not key.startswith(("thinking", "chat_template", "opening"))}
    return Run(run, identity=kept, thinking=model.get("thinking", False))


def _family(template: Template) -> str:
    return template.demonstrations + template.options


def _name_families(table: pd.DataFrame) -> pd.DataFrame:
    families, reaches = [], []
    for template in map(parse_template, table["template"]):
        selector = SELECTORS.get(template.neighbor_selector, template.neighbor_selector) or "no"
        families.append(f"{_family(template)}, {selector} {'labelled ' * template.labelled}neighbours")
        reaches.append(f"hop {template.reach}" if template.hop else "no neighbours")
    return table.assign(family=families, reach=reaches)


def _matched(run: list[Arm], field: str) -> dict[str, list[Arm]]:
    """Return each selector's arms, in the surroundings where every selector was run, on the same items."""
    surroundings: dict[Template, dict[str, Arm]] = defaultdict(dict)
    blank: dict[str, Any] = {field: ""}
    for arm in run:
        template = parse_template(arm.template)
        if letter := getattr(template, field):
            surroundings[replace(template, **blank)][letter] = arm
    fullest: dict[str, Arm] = max(surroundings.values(), key=len, default={})
    letters = sorted(fullest, key=lambda letter: ("RPS" + letter).index(letter))
    if len(letters) < 2:
        return {}
    complete = [found for found in surroundings.values() if found.keys() >= set(letters)]
    arms = on_shared_items([found[letter] for found in complete for letter in letters])
    return {letter: arms[place :: len(letters)] for place, letter in enumerate(letters)}


def _changed(by_letter: dict[str, list[Arm]]) -> pd.DataFrame:
    """Return every prediction, marked by whether any selector gave its item another prompt."""
    rows = pd.concat(
        arm.rows[["run", "prompt", "correct"]].assign(letter=letter, place=place).reset_index(names="item")
        for letter, members in by_letter.items()
        for place, arm in enumerate(members)
    ).reset_index(drop=True)
    return rows.assign(differs=rows.groupby(["run", "place", "item"])["prompt"].transform("nunique") > 1)


def _both_accuracies(table: pd.DataFrame) -> pd.DataFrame:
    own = table[layout.measured(table)]
    shares = own["differing"].map("{:.0%}".format).unique()
    name = f"the {shares[0]} of prompts that differ" if len(shares) == 1 else "prompts that differ"
    changed = own.assign(accuracy=own["accuracy_differing"], prompts=name)
    changed[["low", "high", "vote"]] = np.nan
    return pd.concat([table.assign(prompts="all prompts"), changed], ignore_index=True)
