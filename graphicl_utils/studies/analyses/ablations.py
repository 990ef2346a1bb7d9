"""What neighbours and a chain of thought add: Tables 5 and 7."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from graphicl_utils.errors import SettingError
from graphicl_utils.evaluation.stats.arms import SEEDS, Arm, Given, arms_of, average, grouped, renamed
from graphicl_utils.evaluation.stats.pairing import on_shared_items
from graphicl_utils.prompts.templates import SELECTORS, Template, parse_template
from graphicl_utils.runs.results import Run

from .analysis import Analysis
from .parts import PAIRED, against, beside, dot_plot, model_runs, paper_rows, usual_notes

_COT = ("cot", "cot_form", "max_tokens", "answer", "thinking", "second_turn", "arm")


def hops(results: Given, *, published: bool = True) -> Analysis:
    """Compare each template with the same demonstrations and no neighbours, as Table 5 does."""
    arms = arms_of(results)
    pairs: list[tuple[Arm, Arm | None]] = []
    for run in model_runs(arms):
        for family in grouped(run, lambda arm: _family(parse_template(arm.template))):
            family = sorted(on_shared_items(family), key=lambda arm: parse_template(arm.template).hop)
            bare = None if parse_template(family[0].template).hop else family[0]
            pairs += [(arm, None if arm is bare else bare) for arm in family]
    table = against(pairs, arms)
    table["gain"] = [
        arm.accuracy / bare.accuracy - 1 if bare and bare.accuracy else np.nan for arm, bare in pairs
    ]
    table = beside(table, paper_rows(arms if published else [], 5))
    table.insert(
        table.columns.get_loc("template") + 1, "hop", [parse_template(c).hop for c in table["template"]]
    )
    notes = [
        "Difference and gain are over the template that has the same demonstrations and no neighbours, "
        f"where that was run. {PAIRED}"
    ]
    draw = dot_plot(["model", "variant", "family"], ["reach"], _name_families)
    return Analysis("Hops", table, notes + usual_notes(table, arms), draw)


def cot(results: Given, *, published: bool = True) -> Analysis:
    """Compare each template with and without a chain of thought, as Table 7 does. Both must have generated.

    A model connected with `thinking=True` is a further arm, set against the same model without it.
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
    theirs = theirs.assign(
        cot=np.where(theirs["cot"], "appended", "none"),
        template=theirs["template"].replace("", "mean"),
        difference=theirs["gain"],
    )
    table = beside(table, theirs)
    notes = [
        "Every arm generated its answers. Unparsed, ambiguous and cut-off replies count as wrong; tokens are means "
        f"for a prompt. {PAIRED}"
    ]
    draw = dot_plot(
        ["template", "model", "variant"], ["request"], lambda t: t.assign(request="CoT: " + t["cot"])
    )
    return Analysis("Chain of thought", table, notes + usual_notes(table, arms), draw)


def _counterparts(reasoning: list[Arm], runs: list[list[Arm]]) -> dict[str, Arm]:
    """Find, by template, the run that differs only in having no chain of thought."""
    first, codes = reasoning[0], {arm.template for arm in reasoning}
    plain = [run for run in runs if _request(run[0]) == "none" and codes & {arm.template for arm in run}]
    alike = [run for run in plain if not run[0].settings.differences(first.settings, _COT)]
    if generated := [run for run in alike if run[0].settings["answer"] == "generate"]:
        second = first.settings.get("second_turn")
        chosen = max(
            generated,
            key=lambda run: (run[0].settings.get("second_turn") == second, run[0].settings["max_tokens"]),
        )
        return {arm.template: arm for arm in chosen}
    cause = "has no run without it on the same task and templates"
    if alike:
        cause = (
            f"would be compared with answer={alike[0][0].settings['answer']!r}, "
            "which mixes the effect of reasoning with that of generating and parsing"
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
    kept = {
        name: model[name] for name in model if not name.startswith(("thinking", "chat_template", "opening"))
    }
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
