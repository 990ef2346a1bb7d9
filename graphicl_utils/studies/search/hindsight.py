"""The best template on the test items, where that is already known. No request is ever sent for it."""

from __future__ import annotations

import json

from graphicl_utils.errors import SettingError
from graphicl_utils.files import PathLike
from graphicl_utils.runs.ledger import Ledger
from graphicl_utils.runs.plan import Plan
from graphicl_utils.runs.results import Results
from graphicl_utils.runs.store import Store


def from_store(plan: Plan, path: PathLike | None) -> Results | None:
    """Return the plan's results if every reply is stored."""
    ledger = Ledger(plan)
    with Store(path) as store:
        for steps in plan:
            wanted = [step.key for step in steps if ledger.add(step)]
            replies = store.get(wanted)
            if len(replies) < len(wanted):
                return None
            for key, reply in replies.items():
                ledger.settle(key, reply)
    return ledger.results()


def from_results(plan: Plan, known: Results) -> Results:
    """Return the rows of `known` that answer the plan, refusing results of anything else."""
    if not isinstance(known, Results):
        raise SettingError(f"known= takes the Results of a sweep on test items, not {type(known).__name__}.")
    # Not the run's id: the same model served from another machine should still match.
    facts = [*plan.task.describe(), "method", "model", "cot_form", "answer", "on"]
    ours = plan.describe()
    differences = {
        key: [fact for fact in facts if json.dumps(run.get(fact)) != json.dumps(ours[fact])]
        for key, run in known.runs.items()
    }
    nearest = min(differences, key=lambda key: len(differences[key]))
    if differences[nearest]:
        raise SettingError(
            f"known= differs from this search in {', '.join(differences[nearest])}. "
            "Give a sweep of the same task and model on test items, or leave it out."
        )
    rows, codes = known.predictions, [template.code for template in plan.templates]
    asked = rows.set_index(known.item_columns).index.isin(plan.items)
    rows = rows[asked & (rows["run"] == nearest) & rows["template"].isin(codes)]
    if len(rows) < len(plan):
        raise SettingError(
            f"known= holds {len(rows):,} of the {len(plan):,} answers of these templates on these test items. "
            f"Search only its templates, with n_test={len(known.items)} at most."
        )
    return Results(rows, {nearest: known.runs[nearest]})
