"""What every figure and table must say of its arms: what they used beyond the paper, and how they were chosen."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from .arms import Arm, called

_USUAL = (
    *("dataset", "kind", "fingerprint", "classes", "choices", "on", "arm"),
    *("split", "split_seed", "seed", "setting", "shots", "negatives", "train_share"),
    *("max_neighbors", "max_demonstrations", "exclude_neighbors", "text", "preset", "embeddings"),
    *("method", "model", "identity", "context", "cot", "cot_form", "answer", "max_tokens"),
    *("wording", "descriptions", "second_turn", "ablation", "selectors", "components"),
)
"""Settings that the paper has too, or that `_beyond` words itself. Any other is named, so none goes unsaid."""


class Caveat(str):
    """A note that a figure repeats in its caption."""


def caveats(arms: Sequence[Arm]) -> list[Caveat]:
    notes = []
    used = [list(_beyond(arm)) for arm in arms if arm.method == "llm"]
    if things := dict.fromkeys(thing for some in used for thing in some):
        said = [thing + " (in part)" * any(thing not in some for some in used) for thing in things]
        notes.append(f"Beyond the paper's set-up: {', '.join(said)}.")
    if parts := sorted({arm.settings["on"] for arm in arms} - {"test"}):
        named = " and ".join(parts).replace("valid", "validation")
        notes.append(f"Some or all results are on {named} items, not test items.")
    if ablations := sorted({arm.settings["ablation"] for arm in arms} - {None}):
        notes.append(f"Some or all results are under the ablation {' and '.join(ablations)}.")
    if chosen := dict.fromkeys(arm.template for arm in arms if arm.searched):
        notes.append(f"Chosen on validation items by gi.search: {', '.join(chosen)}.")
    return list(map(Caveat, notes))


def _beyond(arm: Arm) -> Iterator[str]:
    run, options = arm.settings, arm.template.partition("+")[2]
    model = run.get("identity", {})
    if (wording := run.get("labels", {}).get("wording", "v1")) != "v1":
        yield f"wording {wording}"
    if run.get("described") or "D" in options:
        yield "class descriptions"
    if model.get("dtype", "auto") not in ("auto", "float32"):
        yield f"{model['dtype']} precision"
    if model.get("thinking"):
        yield "thinking"
    if run.get("second_turn"):
        yield "a second turn for unread replies"
    for kind in ("selector", "component"):
        yield from (f"own {kind} {letter}" for letter in called(run, f"{kind}s", [arm.template]))
    for name in run.settings(_USUAL):
        if value := run.label(name):
            yield f"{name}={str(value).partition(':')[0]}" if isinstance(value, str | int | float) else name
