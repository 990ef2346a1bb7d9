"""A program written against a release keeps working. Never rewrite a pinned file."""

import json
import pkgutil
from pathlib import Path

from tests.released import surface

PINNED = json.loads((Path(__file__).with_name("v1") / "surface.json").read_text(encoding="utf-8"))


def test_every_released_name_takes_its_released_arguments():
    for path, before in PINNED["names"].items():
        now = surface.parameters(pkgutil.resolve_name(path))
        if before is None:
            continue
        by_position = [p for p in before if p[1] == "POSITIONAL_OR_KEYWORD"]
        assert now[: len(by_position)] == by_position, path
        defaults = {name: default for name, _, default in now}
        assert {name: defaults.get(name) for name, _, _ in before} == {p[0]: p[2] for p in before}, path
        added = [p for p in now if p[0] not in {name for name, _, _ in before}]
        assert all(default != "required" or kind.startswith("VAR") for _, kind, default in added), path


def test_every_released_flag_is_taken():
    now = surface.flags()
    for command, flags in PINNED["flags"].items():
        assert set(flags) <= set(now[command]), command


def test_prompts_reply_keys_and_run_ids_are_the_released_ones():
    assert surface.runs() == PINNED["runs"]
