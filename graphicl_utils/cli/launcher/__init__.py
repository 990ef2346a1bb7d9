"""What run.py does: set up .venv, then hand over. It uses the standard library only."""

from __future__ import annotations

import difflib
import json
import os
from pathlib import Path

from graphicl_utils.cli.offline import checking, manifest
from graphicl_utils.errors import GraphICLError, SettingError

from .environment import Environment, say
from .installing import install, is_current

USAGE = """\
usage: python run.py [COMMAND] [--no-torch | --torch] [ARGUMENTS]

Sets up .venv if it is not up to date, then runs:

  [OPTIONS]         the main job, `graphicl sweep` (see: python run.py sweep --help)
  lab [OPTIONS]     JupyterLab, on the notebooks
  test [OPTIONS]    pytest
  setup [EXTRA...]  nothing more; the extras are gnn, ray, vllm, bundle and dev
  check             a report of what is present and what is missing; it installs nothing
  any other word    that `graphicl` command: {commands}

  --no-torch        do without PyTorch and sentence-transformers, until --torch is given"""
OWN_COMMANDS = ("lab", "test", "setup")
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
    env = Environment(Path(root))
    try:
        return _dispatch(env, arguments)
    except GraphICLError as error:
        say(f"Error: {error}")
    except OSError as error:
        say(
            f"Error: cannot set up {env.folder}: {error}.\n"
            "The kit needs a writable folder on the computer's own disk: from a USB stick, copy it over first."
        )
    except KeyboardInterrupt:
        say("Interrupted. Run the command again to go on.")
        return 130
    return 1


def _dispatch(env: Environment, arguments: list[str]) -> int:
    torch = False if "--no-torch" in arguments else True if "--torch" in arguments else None
    words = [word for word in arguments if word not in ("--no-torch", "--torch")]
    command, *rest = words if words and not words[0].startswith("-") else ["sweep", *words]
    commands = _graphicl_commands(env.root)
    if words[:1] in (["-h"], ["--help"], ["help"]) or (command == "setup" and {"-h", "--help"} & {*rest}):
        print(USAGE.format(commands=", ".join(commands)))
        return 0
    if command not in (known := [*OWN_COMMANDS, *commands]):
        hint = "".join(f" Did you mean {near}?" for near in difflib.get_close_matches(command, known, n=1))
        raise SettingError(f"There is no command {command!r}.{hint} See: python run.py --help")
    if command == "check":
        if is_current(env, env.state()):
            return env.hand_over("graphicl_utils", words)
        return checking.before_install(env.root, started=env.folder.exists())

    state = install(env, rest if command == "setup" else EXTRAS_FOR.get(command, []), torch)
    if manifest.read(env.root):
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
    return env.hand_over("graphicl_utils", ["--version"] if words == ["--version"] else [command, *rest])


def _graphicl_commands(root: Path) -> list[str]:
    # Importing them would need the packages, and a mistyped word should not wait for an install.
    modules = (root / "graphicl_utils" / "cli" / "commands").glob("[a-z]*.py")
    return sorted(path.stem for path in modules if b"def configure(" in path.read_bytes())


def _lab(env: Environment, arguments: list[str]) -> int:
    # Without this the page asks whether to fetch Jupyter's news, whatever the server was told.
    settings = env.folder / "share" / "jupyter" / "lab" / "settings" / "overrides.d" / "graphicl.json"
    if not settings.exists():
        settings.parent.mkdir(parents=True, exist_ok=True)
        settings.write_text(json.dumps(LAB_SETTINGS), encoding="utf-8")
    # Served from the kit's root, so that the notebooks' links to docs/ work.
    place = [f"--ServerApp.root_dir={env.root}"]
    if (env.root / "notebooks").is_dir():
        place.append(f"--FileContentsManager.preferred_dir={env.root / 'notebooks'}")
    chosen = any("root_dir" in word or "notebook-dir" in word for word in arguments)
    return env.hand_over("jupyterlab", [*LAB_OPTIONS, *([] if chosen else place), *arguments])
