"""What run.py does: set up .venv, then hand over. It uses the standard library only."""

from __future__ import annotations

import json
import os
from pathlib import Path

from graphicl_utils.errors import GraphICLError, check_choice

from .commands import check
from .installing import install, is_current, manifest
from .installing.environment import Environment
from .installing.steps import say

USAGE = """\
usage: python run.py [COMMAND] [--no-torch | --torch] [ARGUMENTS]

Sets up .venv if it is not up to date, then runs:

  [OPTIONS]         the main job, `graphicl sweep` (see: python run.py sweep --help)
  --capable         the main job with a larger model, which reads its prompts better
  lab [OPTIONS]     JupyterLab, on the notebooks
  test [OPTIONS]    pytest; --slow adds the models, notebooks, installs and browser
  setup [EXTRA...]  nothing more; the extras are gnn, graph-llm, ray, vllm, bundle and dev
  check             a report of what is present and what is missing; it installs nothing
  any other word    that `graphicl` command: {commands}

  --no-torch        do without PyTorch and sentence-transformers, until --torch is given"""
EXTRAS_FOR = {"test": ["dev"], "bundle": ["bundle"]}
LAB_OPTIONS = (
    "--LabApp.news_url=None",
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    "--LabApp.extension_manager=readonly",
)
LAB_SETTINGS = {
    "@jupyterlab/apputils-extension:notification": {"fetchNews": "false", "checkForUpdates": False}
}


def main(root: str, arguments: list[str]) -> int:
    try:
        return _dispatch(Environment(Path(root)), arguments)
    except GraphICLError as error:
        say(f"Error: {error}")
    except OSError as error:
        say(
            f"Error: cannot set up .venv: {error}.\nCopy the kit to a writable folder on this computer's disk."
        )
    except KeyboardInterrupt:
        say("Interrupted. Run the command again to go on.")
        return 130
    return 1


def _dispatch(env: Environment, arguments: list[str]) -> int:
    torch = False if "--no-torch" in arguments else True if "--torch" in arguments else None
    words = [word for word in arguments if word not in ("--no-torch", "--torch")]
    command, *rest = words if words and not words[0].startswith("-") else ["sweep", *words]
    # Importing the commands would need the packages, and a mistyped word should not wait for an install.
    modules = sorted(Path(check.__file__).parent.glob("[a-z]*.py"))
    commands = [path.stem for path in modules if b"def configure(" in path.read_bytes()]
    if words[:1] in (["-h"], ["--help"], ["help"]) or (command == "setup" and {"-h", "--help"} & {*rest}):
        print(USAGE.format(commands=", ".join(commands)))
        return 0
    check_choice("The command", command, ["lab", "test", "setup", *commands])
    if command == "check" and not is_current(env, env.state()):
        return check.before_install(env)

    state = install(env, rest if command == "setup" else EXTRAS_FOR.get(command, []), torch)
    for name in manifest.overriding_variables(env.root):
        say(
            f"Warning: {name} is set, so the kit looks there and not in the bundle. Unset it to work offline."
        )
    if command == "setup":
        say("Ready. Next: python run.py lab")
        return 0
    if command == "test":
        os.chdir(env.root)
        return env.hand_over("pytest", rest)
    if command == "lab":
        return _lab(env, rest)
    if not words and not state.torch:
        say("The main job's local model needs PyTorch, which was left out. This is what works without it.\n")
        command = "check"
    return env.hand_over("graphicl_utils", words if words == ["--version"] else [command, *rest])


def _lab(env: Environment, arguments: list[str]) -> int:
    # Without this the page asks whether to fetch Jupyter's news, whatever the server was told.
    settings = env.folder / "share/jupyter/lab/settings/overrides.d/graphicl.json"
    if not settings.exists():
        settings.parent.mkdir(parents=True, exist_ok=True)
        settings.write_text(json.dumps(LAB_SETTINGS), encoding="utf-8")
    # Served from the kit's root, so that the notebooks' links to docs/ work.
    place = [f"--ServerApp.root_dir={env.root}", f"--FileContentsManager.preferred_dir={env.root}/notebooks"]
    chosen = any("root_dir" in word or "notebook-dir" in word for word in arguments)
    return env.hand_over("jupyterlab", [*LAB_OPTIONS, *([] if chosen else place), *arguments])
